"""pylog.Consumer for asyncio.

A worker thread fetches, which moves no position. The records are handed over on the loop, after
the last await, so a cancelled poll has consumed nothing.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from time import monotonic
from typing import Any, Self

import pylog
from pylog._api.assignment import Upto
from pylog._api.consumer import RECORDS_PER_TURN, Partitions
from pylog._api.places import Place
from pylog._checks import check_number
from pylog._times import to_seconds
from pylog._values import TopicPartition
from pylog.aio._base import ClosingProxy, Workers
from pylog.aio._topic import Topic, unwrap

Hook = Callable[[list[TopicPartition]], Any]

# The interpreter waits for worker threads at exit, even if their loop was abandoned.
_LONGEST_TRIP = 1.0
# The next fetch meets these again, unless a seek has cured them.
_RECURRING = pylog.OffsetOutOfRange, pylog.CorruptLog, pylog.TopicNotFound, pylog.Closed

_log = logging.getLogger("pylog")
_in_hook = ContextVar("in_hook", default=False)


def open_consumer(
    store: pylog.Store, topics: list[str | pylog.Topic], **options: Any
) -> pylog.Consumer:
    """With its first assignment, so that the plain methods need not wait for one.

    `on_assign` is left to the first poll, when the caller has a name for the consumer.
    """
    consumer = store.consumer(topics, **options)
    try:
        consumer._start(announce=False)
    except BaseException:
        consumer.close()
        raise
    return consumer


def on_loop(hook: Hook | None) -> Hook | None:
    """Make a worker thread's call of the hook, a coroutine function or not, run on this loop."""
    if not callable(hook):
        return hook
    loop = asyncio.get_running_loop()

    async def run(partitions: list[TopicPartition]) -> Any:
        _in_hook.set(True)
        result = hook(partitions)
        return await result if inspect.isawaitable(result) else result

    return lambda partitions: asyncio.run_coroutine_threadsafe(run(partitions), loop).result()


class Consumer(ClosingProxy[pylog.Consumer]):
    """See `pylog.Consumer`. Hooks and deserializers run on the loop; a hook may be a coroutine."""

    def __init__(self, workers: Workers, make: Callable[[], Awaitable[pylog.Consumer]]) -> None:
        super().__init__(workers, make)
        self._polling = asyncio.Lock()
        self._committing = asyncio.Lock()
        self._abandoned: asyncio.Future[bool] | None = None
        self._holder: asyncio.Task[Any] | None = None
        """The task that may still be working on records, until it asks for more."""
        self._stopped = False

    async def _get(self) -> pylog.Consumer:
        consumer = await super()._get()
        if self._stopped:
            consumer.stop()
        return consumer

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> pylog.Record:
        consumer = self._made or await self._get()
        # What was fetched ahead is out of bounds while a worker thread may be taking it back.
        while (
            self._abandoned or self._polling.locked() or (record := consumer._next_ahead()) is None
        ):
            if not await self._fetch(consumer, RECORDS_PER_TURN, math.inf, one_partition=True):
                raise StopAsyncIteration
        return record

    async def poll(
        self, *, max_records: int = 500, timeout: float | None = None
    ) -> list[pylog.Record]:
        limit, seconds = check_number("max_records", max_records, 1), to_seconds(timeout)
        consumer = self._made or await self._get()
        found = await self._fetch(consumer, limit, seconds, one_partition=False)
        return consumer._hand_over() if found else []

    async def _fetch(
        self, consumer: pylog.Consumer, limit: int, timeout: float, *, one_partition: bool
    ) -> bool:
        deadline = monotonic() + timeout
        try:
            async with asyncio.timeout(None if timeout == math.inf else timeout):
                await self._polling.acquire()
        except TimeoutError:
            return False
        try:
            await self._collect_abandoned()
            if _has_finished(self._holder):
                self._holder = None
            while True:
                trip = min(deadline - monotonic(), _LONGEST_TRIP)
                if await self._make_trip(consumer, limit, trip, one_partition):
                    self._holder = asyncio.current_task()
                    return True
                if consumer._has_ended() or monotonic() >= deadline:
                    return False
        finally:
            self._polling.release()

    async def _collect_abandoned(self) -> None:
        """Wait for the fetch of a cancelled poll, and raise what would otherwise go unheard."""
        if (work := self._abandoned) is not None:
            await asyncio.wait([work])
            if self._abandoned is work:
                self._abandoned = None
                if (failure := _failure_of(work)) is not None:
                    raise failure

    async def _make_trip(
        self, consumer: pylog.Consumer, limit: int, timeout: float, one_partition: bool
    ) -> bool:
        cancelled = threading.Event()
        work = self._workers.run(
            consumer._fetch, limit, timeout, one_partition=one_partition, cancelled=cancelled.is_set
        )
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            self._abandoned = work
            work.add_done_callback(_log_failure)
            cancelled.set()
            consumer._assignment.nudge()
            raise

    async def commit(self, upto: Upto = None) -> None:
        """Covers what was handed over before the call, whatever other tasks take meanwhile.

        Commits are stored in the order of the calls.
        """
        consumer = self._made or await self._get()
        claim = consumer._claim(upto)
        await self._committing.acquire()
        try:
            work = self._workers.run(consumer._commit, claim)
        except BaseException:
            self._committing.release()
            raise
        # Not when this task is cancelled: the write goes on, and must not be overtaken.
        work.add_done_callback(lambda _: self._committing.release())
        await asyncio.shield(work)

    async def seek(self, to: Place, *, topic: str | Topic | None = None) -> None:
        only = None if topic is None else unwrap(topic, self._workers)
        await self._call(lambda consumer: consumer.seek(to, topic=only))

    def pause(self, partitions: Partitions | None = None) -> None:
        self._opened().pause(partitions)

    def resume(self, partitions: Partitions | None = None) -> None:
        self._opened().resume(partitions)

    def assignment(self) -> list[TopicPartition]:
        return self._opened().assignment()

    def positions(self) -> pylog.Offsets:
        return self._opened().positions()

    def stop(self) -> None:
        """Safe from a signal handler or another thread."""
        self._stopped = True
        if self._made is not None:
            self._made.stop()

    async def close(self) -> None:
        await self.__aexit__(sys.exception())

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        # A task that has returned may be wait_for's, whose caller has the records now.
        clean = exception[0] is None and self._holder in (None, asyncio.current_task())
        await asyncio.shield(self._close(clean=clean, failing=exception[0] is not None))

    async def _close(self, *, clean: bool, failing: bool) -> None:
        consumer = await self._get()
        try:
            if not (failing or _in_hook.get()):  # A hook would be waiting for itself.
                await self._collect_abandoned()
        except BaseException:
            clean = False
            raise
        finally:
            async with self._committing:  # Not held any longer, since on_revoke may commit.
                pass
            await self._workers.run(consumer._close, clean=clean)


def _failure_of(fetch: asyncio.Future[bool]) -> BaseException | None:
    failure = None if fetch.cancelled() else fetch.exception()
    return None if isinstance(failure, _RECURRING) else failure


def _log_failure(fetch: asyncio.Future[bool]) -> None:
    """There may be no later call to raise it from."""
    if (failure := _failure_of(fetch)) is not None:
        _log.error("a cancelled poll failed: %r", failure)


def _has_finished(task: asyncio.Task[Any] | None) -> bool:
    if task is None or task is asyncio.current_task():
        return True
    # A failed task has a stack. Asking for its exception would keep asyncio from reporting it.
    return task.done() and not task.cancelled() and not task.get_stack()
