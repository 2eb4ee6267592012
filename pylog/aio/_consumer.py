"""pylog.Consumer for asyncio.

A worker thread fetches, which moves no position. The records are handed over on the loop, after
the last await, so a cancelled poll has consumed nothing.
"""

from __future__ import annotations

import asyncio
import inspect
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, Self

import pylog
from pylog._clients.assignment import Upto
from pylog._clients.consumer import RECORDS_PER_TURN, Partitions
from pylog._groups.assignors import TopicPartition
from pylog._settings import check_number
from pylog._times import to_seconds
from pylog._topics.places import Place
from pylog.aio._base import ClosingProxy, Workers

Hook = Callable[[list[TopicPartition]], Any]

# The interpreter waits for worker threads at exit, even if their loop was abandoned.
_LONGEST_TRIP = 1.0


def open_consumer(store: pylog.Store, topics: list[str], **options: Any) -> pylog.Consumer:
    """With its first assignment, so that the plain methods need not wait for one.

    `on_assign` is left to the first poll, when the caller has a name for the consumer.
    """
    consumer = store.consumer(topics, **options)
    try:
        with consumer._assignment.lock:
            consumer._attend(announce=False)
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
        result = hook(partitions)
        return await result if inspect.isawaitable(result) else result

    return lambda partitions: asyncio.run_coroutine_threadsafe(run(partitions), loop).result()


class Consumer(ClosingProxy[pylog.Consumer]):
    """See `pylog.Consumer`. Hooks and deserializers run on the loop; a hook may be a coroutine."""

    def __init__(self, workers: Workers, make: Callable[[], Awaitable[pylog.Consumer]]) -> None:
        super().__init__(workers, make)
        self._polling = asyncio.Lock()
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
        async with self._polling:
            if self._abandoned is not None:
                await asyncio.wait([self._abandoned])
                self._abandoned = None
            if self._holder is asyncio.current_task():
                self._holder = None
            while True:
                trip = min(deadline - monotonic(), _LONGEST_TRIP)
                if await self._make_trip(consumer, limit, trip, one_partition):
                    self._holder = asyncio.current_task()
                    return True
                if consumer._has_ended() or monotonic() >= deadline:
                    return False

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
            # What it fails with, the next fetch meets again.
            work.add_done_callback(lambda done: done.exception())
            cancelled.set()
            consumer._assignment.nudge()
            raise

    async def commit(self, upto: Upto = None) -> None:
        """Covers what was handed over before the call, whatever other tasks take meanwhile."""
        consumer = self._made or await self._get()
        await self._workers.run(consumer._commit, consumer._claim(upto))

    async def seek(self, to: Place, *, topic: str | None = None) -> None:
        await self._call(lambda consumer: consumer.seek(to, topic=topic))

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
        clean = exception[0] is None and _has_finished(self._holder)
        await asyncio.shield(self._workers.run((await self._get())._close, clean=clean))


def _has_finished(task: asyncio.Task[Any] | None) -> bool:
    if task is None or task is asyncio.current_task():
        return True
    # A failed task has a stack. Asking for its exception would keep asyncio from reporting it.
    return task.done() and not task.cancelled() and not task.get_stack()
