"""Buffer records in native memory, and write them in the background."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from pylog import _forks, _native
from pylog._clients.context import Context
from pylog._closing import Closing
from pylog._errors import Closed, Error, TopicFull, TopicNotFound
from pylog._native import Record, Route, Staging
from pylog._settings import GIB, KIB, MIB, check_callable, check_number
from pylog._storage.log import TopicLog
from pylog._storage.reader import Reader
from pylog._storage.view import Selection
from pylog._times import INT64_MAX, Timestamp
from pylog._topics.inputs import Data, Headers
from pylog._topics.topic import Topic

Acks = Literal[0, 1, "all"]
Serializer = Callable[[Any], Data]
Partitioner = Callable[[bytes | None, int], int]

_log = logging.getLogger("pylog")

_BUFFER_BYTES = 32 * MIB
_CHECK_EVERY_BYTES = 256 * KIB
# The thread is no daemon, so that a normal exit waits for it. It looks out for one this often.
_EXIT_CHECK = 0.05
_IDLE_LIFE = 1.0


@dataclass(slots=True)
class _Outbox:
    """Records for one topic."""

    log: TopicLog
    staging: Staging
    check_at_bytes: int


class Producer(Closing):
    """Get one from `Store.producer`. Threads may share it.

    In a forked child it starts empty: what the parent had buffered is the parent's to write.
    """

    def __init__(
        self,
        context: Context,
        store: object,
        acks: Acks,
        batch_bytes: int,
        linger_ms: int | timedelta,
        key_serializer: Serializer | None,
        value_serializer: Serializer | None,
        partitioner: Partitioner | None,
    ) -> None:
        if isinstance(acks, bool) or acks not in (0, 1, "all"):
            raise ValueError(f"acks must be 0, 1 or 'all', not {acks!r}")
        context.storage.check_writable()
        self._context = context
        self._store = store
        self._waits_for_sync = acks == "all"
        self._batch_bytes = check_number("batch_bytes", batch_bytes, 0, GIB)
        self._buffer_bytes = max(_BUFFER_BYTES, self._batch_bytes)
        self._linger = check_number("linger_ms", linger_ms, 0) / 1000
        self._key_serializer = check_callable("key_serializer", key_serializer)
        self._value_serializer = check_callable("value_serializer", value_serializer)
        self._partitioner = check_callable("partitioner", partitioner)
        self._closed = False
        self._after_fork()
        _forks.watch(self)
        context.clients.add(self)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        self._writing = threading.RLock()
        self._open: dict[object, _Outbox] = {}
        self._queue: deque[_Outbox] = deque()
        self._unsynced: set[tuple[TopicLog, int]] = set()
        self._due_at = math.inf
        self._failure: Exception | None = None
        self._running = False

    def send(
        self,
        topic: str | Topic,
        value: Any,
        *,
        key: Any = None,
        headers: Headers = None,
        timestamp: Timestamp | None = None,
        partition: int | None = None,
    ) -> None:
        """Check and buffer a record. Waits only while the buffer is full.

        If an earlier record has failed, raises that failure and leaves this one out.
        """
        if self._value_serializer is not None and value is not None:
            value = self._value_serializer(value)
        if self._key_serializer is not None and key is not None:
            key = self._key_serializer(key)
        outbox = self._open.get(topic)
        while True:
            if outbox is None or not (staging := outbox.staging).route.is_current:
                staging = (outbox := self._outbox(topic)).staging
            if (size_bytes := staging.add(value, key, headers, timestamp, partition)) is not None:
                break
            outbox = None
        if size_bytes >= outbox.check_at_bytes:
            self._on_growth(outbox)

    def _make_way(self, name: str) -> Route:
        """All of a send that may touch the disk."""
        if self._is_full():
            self._write_all()
        return self._context.route(name)

    def _outbox(self, topic: str | Topic) -> _Outbox:
        self._check()
        route = self._make_way(name := self._context.name_of(topic))
        log = self._context.storage.log(name)
        with self._changed:
            self._check()
            outbox = self._open.get(name)
            if outbox is None or outbox.staging.route is not route:
                self._seal(name)
                self._open[name] = outbox = _Outbox(log, Staging(route, self._partitioner), 0)
            return outbox

    def _would_wait(self, name: str) -> bool:
        """Whether send() might touch the disk."""
        if (outbox := self._open.get(name)) is not None and outbox.staging.route.is_current:
            return False
        return self._context.ready_route(name) is None or self._is_full()

    def _check(self) -> None:
        if self._closed:
            raise Closed("the producer is closed")
        self._raise_failure()

    def _raise_failure(self) -> None:
        with self._changed:
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _is_full(self) -> bool:
        with self._changed:
            outboxes = [*self._queue, *self._open.values()]
        return sum(outbox.staging.size_bytes for outbox in outboxes) >= self._buffer_bytes

    def _seal(self, *names: object) -> None:
        """The next send to these topics goes the slow way, and so meets any failure or wait."""
        for name in names:
            if (outbox := self._open.pop(name, None)) is not None:
                outbox.staging.sealed = True
                self._queue.append(outbox)

    def _on_growth(self, outbox: _Outbox) -> None:
        """After an outbox's first record, and then now and again."""
        size_bytes = outbox.staging.size_bytes
        outbox.check_at_bytes = size_bytes + _CHECK_EVERY_BYTES
        if size_bytes < self._batch_bytes:
            outbox.check_at_bytes = min(outbox.check_at_bytes, self._batch_bytes)
        with self._changed:
            if full := self._is_full():
                self._seal(*self._open)
        self._schedule(0 if full or size_bytes >= self._batch_bytes else self._linger)

    def _schedule(self, delay: float) -> None:
        with self._changed:
            if (due_at := time.monotonic() + delay) < self._due_at:
                self._due_at = due_at
                self._changed.notify()
            if self._running:
                return
            self._running = True
        try:
            threading.Thread(target=self._run, name="pylog_producer", daemon=False).start()
        except RuntimeError:  # The interpreter is shutting down, or has no thread to spare.
            self._running = False
            self._write_all()

    def _run(self) -> None:
        while self._await_turn():
            self._write_all()
            self._sync()
            if self._failure is not None:
                _log.error("a producer failed: %s", self._failure)

    def _await_turn(self) -> bool:
        """False when the thread is no longer needed."""
        idle_until = time.monotonic() + _IDLE_LIFE
        with self._changed:
            while True:
                now, ending = (
                    time.monotonic(),
                    self._closed or not threading.main_thread().is_alive(),
                )
                if self._due_at <= now or (ending and self._due_at < math.inf):
                    self._due_at = math.inf
                    return True
                if self._due_at == math.inf and (ending or now > idle_until):
                    self._running = False
                    return False
                self._changed.wait(min(self._due_at - now, _EXIT_CHECK))

    def _write_all(self) -> None:
        """Write what is buffered now. An interrupt leaves the rest queued."""
        with self._writing:
            with self._changed:
                self._seal(*self._open)
                remaining = list(self._queue)
            while remaining:
                # One write takes each topic once, and order within a topic must hold.
                firsts = {outbox.log.name: outbox for outbox in reversed(remaining)}
                self._write(list(firsts.values()))
                with self._changed:
                    done = set(map(id, firsts.values()))
                    self._queue = deque(each for each in self._queue if id(each) not in done)
                    queued = set(map(id, self._queue))
                remaining = [outbox for outbox in remaining if id(outbox) in queued]

    def _write(self, outboxes: list[_Outbox]) -> None:
        synced = False
        try:
            _native.write(tuple(each.staging for each in outboxes), False, self._waits_for_sync)
            synced = self._waits_for_sync
        except (Error, MemoryError) as error:
            if len(outboxes) > 1 and isinstance(error, TopicFull | TopicNotFound):
                for outbox in outboxes:  # These concern one topic, and wrote nothing of it.
                    self._write([outbox])
            else:
                self._fail(error, outboxes)
        finally:
            for outbox in () if synced else outboxes:
                self._unsynced.update((outbox.log, index) for index in outbox.staging.stored())

    def _sync(self) -> None:
        """Readers of a synced topic see nothing before this, whatever `acks` says."""
        while True:
            try:
                log, index = self._unsynced.pop()
            except KeyError:
                return
            try:
                if log.entry().settings.fsync:
                    log.partition(index).handle.sync(INT64_MAX)
            except (Closed, TopicNotFound):
                pass
            except Error as error:
                self._defer(error)

    def _fail(self, error: Exception, outboxes: list[_Outbox]) -> None:
        """What was sent to the same topics later is withheld too, or it would overtake."""
        with self._changed:
            self._seal(*self._open)
            logs = {outbox.log for outbox in outboxes}
            lost = [outbox for outbox in self._queue if outbox.log in logs]
            self._queue = deque(outbox for outbox in self._queue if outbox.log not in logs)
            self._defer(error, tuple(record for outbox in lost for record in _unsent(outbox)))

    def _defer(self, error: Exception, unsent: tuple[Record, ...] = ()) -> None:
        """Keep a failure for the next call to raise. The first one speaks for all."""
        with self._changed:
            self._seal(*self._open)
            failure = self._failure = self._failure or error
            if isinstance(failure, Error):
                failure.unsent += unsent + (
                    () if error is failure else getattr(error, "unsent", ())
                )

    def flush(self) -> None:
        """Return once all that was sent is stored, as `acks` defines that, or raise."""
        if self._closed:
            raise Closed("the producer is closed")
        self._write_all()
        if self._waits_for_sync:
            self._sync()
        elif self._unsynced:
            self._schedule(0)
        self._raise_failure()

    def close(self) -> None:
        """Flush, and refuse further records. Safe to repeat."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._write_all()
        self._sync()
        self._raise_failure()

    _close_with_store = close


def _unsent(outbox: _Outbox) -> list[Record]:
    records = []
    for index, batches in outbox.staging.unstored().items():
        cursor = Reader(outbox.log.name, index, 0).cursor(batches, 0, Selection(0, INT64_MAX))
        records += [
            Record(r.topic, index, -1, r.timestamp, r.key, r.value, r.headers) for r in cursor
        ]
    return records
