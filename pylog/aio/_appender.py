"""Gather the appends that tasks make to one topic into one write, with one fsync."""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass, field

from pylog import _native
from pylog._native import Route, Staging
from pylog._values import Position
from pylog.aio._base import Workers

Fields = tuple[object, object, object, object, object]

_MOST_BYTES = 4 << 20


@dataclass(slots=True)
class _Round:
    staging: Staging
    waiters: list[tuple[asyncio.Future[Position], int, int]] = field(default_factory=list)
    """Each with its record's partition, and its row there."""


class Appender:
    """Records are encoded on the loop, so a bad one fails its own caller alone."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.loop = asyncio.get_running_loop()
        self._waiting: deque[_Round] = deque()
        self.writer: asyncio.Task[None] | None = None

    def append(self, route: Route, fields: Fields) -> asyncio.Future[Position]:
        last = self._waiting[-1] if self._waiting else None
        if last is None or last.staging.route is not route or last.staging.size_bytes > _MOST_BYTES:
            self._waiting.append(last := _Round(Staging(route)))
        staging = last.staging
        staging.add(*fields)
        future: asyncio.Future[Position] = asyncio.Future(loop=self.loop)
        last.waiters.append((future, staging.last_partition, staging.last_row))
        if self.writer is None:
            self.writer = self.loop.create_task(self._write_all())
        return future

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                await self._write(self._waiting.popleft())
        finally:
            self.writer = None

    async def _write(self, batch: _Round) -> None:
        try:
            await self._workers.run(_native.write, (batch.staging,), False, True)
        except Exception as error:
            for future, _, _ in batch.waiters:
                if not future.done():
                    future.set_exception(error)
            return
        firsts = {index: offsets.start for index, offsets in batch.staging.stored().items()}
        new = tuple.__new__
        for future, partition, row in batch.waiters:
            if not future.done():
                future.set_result(new(Position, (partition, firsts[partition] + row)))
