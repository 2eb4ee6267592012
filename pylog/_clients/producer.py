"""Buffer records in native memory, and write them in the background."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable

from pylog import _forks, _native
from pylog._api.producer import Producer, ProducerOptions
from pylog._api.topic import Topic
from pylog._clients.context import Context
from pylog._errors import Closed, Error, TopicFull, TopicNotFound
from pylog._native import NativeProducer, Record, Staging
from pylog._settings import KIB
from pylog._storage.log import TopicLog
from pylog._storage.reader import Reader
from pylog._storage.view import Selection
from pylog._times import INT64_MAX

_log = logging.getLogger("pylog")

_CHECK_EVERY_BYTES = 256 * KIB
# A topic with a capacity takes or refuses a write whole, so each must be a small part of that.
_WRITES_PER_CAPACITY = 8
# The thread is no daemon, so that a normal exit waits for it. It looks out for one this often.
_EXIT_CHECK = 0.05
_IDLE_LIFE = 1.0


class _Outbox(Staging):
    """Records for one topic."""

    log: TopicLog
    seal_at_bytes: int


class LocalProducer(NativeProducer, Producer):
    """`send` is native, and calls on `_outbox` and `_on_growth`."""

    def __init__(self, context: Context, store: object, options: ProducerOptions) -> None:
        context.storage.check_writable()
        self._context = context
        self._store = store
        self._waits_for_sync = options.acks == "all"
        self._batch_bytes = options.batch_bytes
        self._buffer_bytes = options.buffer_bytes
        self._linger = options.linger
        self._key_serializer = options.key_serializer
        self._value_serializer = options.value_serializer
        self._partitioner = options.partitioner
        self._closed = False
        self._after_fork()
        _forks.watch(self)
        context.clients.add(self)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        self._writing = threading.RLock()
        self._syncing = threading.RLock()
        self._open: dict[str, _Outbox] = {}
        self._shortcuts = {}
        """The open outboxes again, by whatever send() was given: a name or a Topic."""
        self._queue: deque[_Outbox] = deque()
        self._unsynced: dict[tuple[TopicLog, int], None] = {}
        self._due_at = math.inf
        self._failure: Exception | None = None
        self._running = False

    def _make_way(self, name: str) -> None:
        if self._is_full():
            self._write_all()
        self._context.route(name)

    def _outbox(self, topic: str | Topic) -> _Outbox:
        self._check()
        name = self._context.name_of(topic)
        if not self._caller_makes_way:
            self._make_way(name)
        route, log = self._context.route(name), self._context.storage.log(name)
        capacity_bytes = log.entry().settings.capacity_bytes
        seal_at_bytes = capacity_bytes // _WRITES_PER_CAPACITY if capacity_bytes else INT64_MAX
        with self._changed:
            self._check()
            outbox = self._open.get(name)
            if outbox is None or outbox.route is not route:
                self._seal(name)
                outbox = _Outbox(route, self._partitioner)
                outbox.log, outbox.seal_at_bytes = log, seal_at_bytes
                self._open[name] = outbox
            self._shortcuts[topic] = outbox
            return outbox

    def _would_wait(self, name: str) -> bool:
        if (outbox := self._open.get(name)) is not None and outbox.route.is_current:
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
        return sum(outbox.size_bytes for outbox in outboxes) >= self._buffer_bytes

    def _seal(self, *names: str) -> None:
        """The next send to these topics goes the slow way, and so meets any failure or wait."""
        for name in names:
            if (outbox := self._open.get(name)) is not None:
                # An interrupt comes only after a call, so the one call here must be last.
                outbox.sealed = True
                self._shortcuts = {}
                del self._open[name]
                self._queue.append(outbox)

    def _on_growth(self, outbox: _Outbox) -> None:
        """After an outbox's first record, and then now and again."""
        size_bytes = outbox.size_bytes
        outbox.check_at_bytes = min(size_bytes + _CHECK_EVERY_BYTES, outbox.seal_at_bytes)
        if size_bytes < self._batch_bytes:
            outbox.check_at_bytes = min(outbox.check_at_bytes, self._batch_bytes)
        with self._changed:
            if full := self._is_full():
                self._seal(*self._open)
            elif full := size_bytes >= outbox.seal_at_bytes:
                self._seal(outbox.log.name)
        self._schedule(0 if full or size_bytes >= self._batch_bytes else self._linger)

    def _schedule(self, delay: float) -> None:
        with self._changed:
            if (due_at := time.monotonic() + delay) < self._due_at:
                self._due_at = due_at
                self._changed.notify()
            if self._running:
                return
            self._running = True
        if not _start_thread(self._run):
            self._running, self._due_at = False, math.inf
            self._take_turn()

    def _run(self) -> None:
        while self._await_turn():
            self._take_turn()

    def _take_turn(self) -> None:
        try:
            self._write_all()
            self._sync()
        except Exception as error:  # Not the store's doing. The records stay queued.
            self._defer(error)
        if self._failure is not None:
            _log.error("a producer failed: %s", self._failure)

    def _await_turn(self) -> bool:
        """False when the thread is no longer needed."""
        idle_until = time.monotonic() + _IDLE_LIFE
        with self._changed:
            while True:
                now = time.monotonic()
                ending = self._closed or not threading.main_thread().is_alive()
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
            _native.write(tuple(outboxes), False, self._waits_for_sync)
            synced = self._waits_for_sync
        except Error as error:
            if len(outboxes) > 1 and isinstance(error, TopicFull | TopicNotFound):
                for outbox in outboxes:  # These concern one topic, and wrote nothing of it.
                    self._write([outbox])
            else:
                self._fail(error, outboxes)
        finally:
            for outbox in () if synced else outboxes:
                self._unsynced.update({(outbox.log, index): None for index in outbox.stored()})

    def _sync(self) -> None:
        """Readers of a synced topic see nothing before this, whatever `acks` says."""
        with self._syncing:
            while self._unsynced:
                (log, index), _ = self._unsynced.popitem()
                try:
                    if log.entry().settings.fsync:
                        log.partition(index).handle.sync(INT64_MAX)
                except (Closed, TopicNotFound):
                    pass
                except Error as error:
                    self._defer(error)

    def _fail(self, error: Error, outboxes: list[_Outbox]) -> None:
        """What was sent to the same topics later is withheld too, or it would overtake."""
        with self._changed:
            self._seal(*self._open)
            logs = {outbox.log for outbox in outboxes}
            lost = [outbox for outbox in self._queue if outbox.log in logs]
            self._queue = deque(outbox for outbox in self._queue if outbox.log not in logs)
            error.unsent = tuple(record for outbox in lost for record in _unsent(outbox))
            self._defer(error)

    def _defer(self, error: Exception) -> None:
        """Keep a failure for the next call to raise. The first that can hold records does so."""
        with self._changed:
            self._seal(*self._open)
            if not isinstance(self._failure, Error):
                self._failure = error
            elif isinstance(error, Error):
                self._failure.unsent += error.unsent

    def _flush(self) -> None:
        if self._closed:
            raise Closed("the producer is closed")
        self._write_all()
        if self._waits_for_sync:
            self._sync()
        elif self._unsynced:
            self._schedule(0)

    def _close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._write_all()
        self._sync()


def _start_thread(run: Callable[[], None]) -> bool:
    """False if there is none to spare, or in an atexit function, when nobody would wait for it."""
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive():
        return False
    try:
        threading.Thread(target=run, name="pylog_producer", daemon=False).start()
    except RuntimeError:
        return False
    return True


def _unsent(outbox: _Outbox) -> list[Record]:
    records = []
    for index, batches in outbox.unstored().items():
        cursor = Reader(outbox.log.name, index, 0).cursor(batches, 0, Selection(0, INT64_MAX))
        records += [
            Record(r.topic, index, -1, r.timestamp, r.key, r.value, r.headers) for r in cursor
        ]
    return records
