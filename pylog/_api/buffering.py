"""Buffer a producer's records in native memory, and have them written in the background."""

from __future__ import annotations

import logging
import math
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Protocol

from pylog import _forks
from pylog._api.producer import Producer, ProducerOptions
from pylog._api.topic import Topic
from pylog._api.transaction import Routes
from pylog._errors import Closed, Error
from pylog._native import Cursor, NativeProducer, Record, Route, Staging
from pylog._settings import KIB
from pylog._times import INT64_MAX

_log = logging.getLogger("pylog")

_CHECK_EVERY_BYTES = 256 * KIB
# The thread is no daemon, so that a normal exit waits for it. It looks out for one this often.
_EXIT_CHECK = 0.05
_IDLE_LIFE = 1.0


class Destination(Protocol):
    """One topic, and not another that has since taken its name. It can be hashed."""

    @property
    def name(self) -> str: ...


class ReadyRoutes(Routes, Protocol):
    def ready_route(self, name: str) -> Route | None:
        """The route, if it can be had without waiting."""

    def leads_to(self, route: Route, topic: Topic) -> bool:
        """Whether it is this very topic's, and not another's of the same name. Never waits."""


class Outbox(Staging):
    """Records for one topic."""

    log: Destination
    seal_at_bytes: int


class BufferedProducer(NativeProducer, Producer):
    """`send` is native, and calls on `_outbox` and `_on_growth`."""

    def __init__(self, routes: ReadyRoutes, store: object, options: ProducerOptions) -> None:
        self._routes = routes
        self._store = store
        self._batch_bytes = options.batch_bytes
        self._buffer_bytes = options.buffer_bytes
        self._linger = options.linger
        self._key_serializer = options.key_serializer
        self._value_serializer = options.value_serializer
        self._partitioner = options.partitioner
        self._closed = False
        self._after_fork()
        _forks.watch(self)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        self._writing = threading.RLock()
        self._open: dict[str, Outbox] = {}
        self._shortcuts = {}
        """The open outboxes again, by whatever send() was given: a name or a Topic."""
        self._queue: deque[Outbox] = deque()
        self._due_at = math.inf
        self._failure: Exception | None = None
        self._running = False

    def _make_way(self, topic: str | Topic) -> None:
        name = self._routes.name_of(topic)
        if self._is_full():
            self._write_all()
        self._routes.route(name)

    def _outbox(self, topic: str | Topic) -> Outbox:
        self._check()
        name = self._routes.name_of(topic)
        if not self._caller_makes_way:
            self._make_way(name)
        elif (outbox := self._open.get(name)) and self._routes.ready_route(name) is None:
            return outbox  # Its route has expired just now, and this caller must not wait.
        log, seal_at_bytes = self._destination(route := self._routes.route(name))
        with self._changed:
            self._check()
            outbox = self._open.get(name)
            if outbox is None or outbox.route is not route:
                self._seal(name)
                outbox = Outbox(route, self._partitioner)
                outbox.log, outbox.seal_at_bytes = log, seal_at_bytes
                self._open[name] = outbox
            self._shortcuts[topic] = outbox
            return outbox

    def _would_wait(self, topic: str | Topic) -> bool:
        if isinstance(topic, str):
            return self._ready_route(topic) is None
        route = self._ready_route(topic.name) if isinstance(topic, Topic) else None
        return route is None or not self._routes.leads_to(route, topic)

    def _ready_route(self, name: str) -> Route | None:
        """The route that a send would take, unless it would wait."""
        if (outbox := self._open.get(name)) is not None and outbox.route.is_current:
            return outbox.route
        return None if self._is_full() else self._routes.ready_route(name)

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

    def _on_growth(self, outbox: Outbox) -> None:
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

    @abstractmethod
    def _destination(self, route: Route) -> tuple[Destination, int]:
        """With the size past which an outbox for it takes no more."""

    @abstractmethod
    def _write(self, outboxes: list[Outbox]) -> None:
        """Store them, each for another topic, and give to `_fail` those that cannot be."""

    def _sync(self) -> None:
        """Whatever is still to do once records have been written."""
        return

    def _fail(self, error: Error, outboxes: list[Outbox]) -> None:
        """What was sent to the same topics later is withheld too, or it would overtake."""
        with self._changed:
            self._seal(*self._open)
            logs = {outbox.log for outbox in outboxes}
            lost = [outbox for outbox in self._queue if outbox.log in logs]
            self._queue = deque(outbox for outbox in self._queue if outbox.log not in logs)
            error.unsent += tuple(
                as_unsent(record)
                for outbox in lost
                for records in staged_records(outbox, outbox.log.name).values()
                for record in records
            )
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


def staged_records(staging: Staging, topic: str) -> dict[int, Cursor]:
    """For each partition, the records that are not yet stored. Their offsets count from 0."""
    everything = 0, INT64_MAX, -INT64_MAX, INT64_MAX, None
    return {
        index: Cursor(batches, topic, index, 0, False, lambda *batch: batch[-1], everything)
        for index, batches in staging.unstored().items()
    }


def as_unsent(r: Record) -> Record:
    return Record(r.topic, r.partition, -1, r.timestamp, r.key, r.value, r.headers)
