"""Gather the appends that tasks make to one topic into one write, with one fsync."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pylog._native import Route, Staging
from pylog._values import Position
from pylog.aio._base import Workers

Stored = Mapping[int, Sequence[int]]
Write = Callable[[Staging], Stored]
Fields = tuple[object, object, object, object, object]

_MOST_BYTES = 4 << 20


@dataclass(slots=True)
class _Round:
    staging: Staging
    write: Write
    waiters: list[tuple[asyncio.Future[Position], int, int]] = field(default_factory=list)
    """Each with its record's partition, and its row there."""


class Appender:
    """Records are encoded on the loop, so a bad one fails its own caller alone.

    It runs on callbacks: a task of its own could be cancelled, and strand those who wait.
    """

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.loop = asyncio.get_running_loop()
        self._waiting: deque[_Round] = deque()
        self._busy = False
        self._idle = asyncio.Event()

    def append(self, route: Route, write: Write, fields: Fields) -> asyncio.Future[Position]:
        last = self._waiting[-1] if self._waiting else None
        if last is None or last.staging.route is not route or last.staging.size_bytes > _MOST_BYTES:
            self._waiting.append(last := _Round(Staging(route), write))
        staging = last.staging
        staging.add(*fields)
        future: asyncio.Future[Position] = asyncio.Future(loop=self.loop)
        last.waiters.append((future, staging.last_partition, staging.last_row))
        if not self._busy:
            self._busy = True
            self.loop.call_soon(self._write_next)
        return future

    async def drain(self) -> None:
        while self._busy:
            self._idle.clear()
            await self._idle.wait()

    def _write_next(self) -> None:
        if not self._waiting:
            self._busy = False
            self._idle.set()
            return
        batch = self._waiting.popleft()
        try:
            work = self._workers.run(batch.write, batch.staging)
        except RuntimeError as error:  # The interpreter is shutting down.
            (work := self.loop.create_future()).set_exception(error)
        work.add_done_callback(partial(self._answer, batch))

    def _answer(self, batch: _Round, work: asyncio.Future[Stored]) -> None:
        try:
            if (error := work.exception()) is None:
                self._give_positions(batch, work.result())
                return
            for future, _, _ in batch.waiters:
                if not future.done():
                    future.set_exception(error)
        finally:
            # Behind the tasks just woken, so that their next appends join the next write.
            self.loop.call_soon(self._write_next)

    def _give_positions(self, batch: _Round, stored: Stored) -> None:
        new = tuple.__new__
        for future, partition, row in batch.waiters:
            if not future.done():
                future.set_result(new(Position, (partition, stored[partition][row])))
