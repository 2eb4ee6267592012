"""pylog.Topic for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import pylog
from pylog._api.inputs import Data, Headers
from pylog._api.places import Place
from pylog._native import Route
from pylog._times import Timestamp
from pylog.aio._appender import Appender
from pylog.aio._base import Proxy, Workers
from pylog.aio._scan import Scan


class Topic(Proxy[pylog.Topic]):
    """See `pylog.Topic`. Await it before reading `id`, `partitions` or `config`."""

    def __init__(
        self,
        workers: Workers,
        name: str,
        make: Callable[[], Awaitable[pylog.Topic]],
        appender: Callable[[str], Appender],
    ) -> None:
        super().__init__(workers, make)
        self._name = name
        self._find_appender = appender
        self._appender: Appender | None = None
        self._route: Route | None = None
        self._routing: asyncio.Future[Route] | None = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def id(self) -> str:
        return self._opened().id

    @property
    def partitions(self) -> int:
        return self._opened().partitions

    @property
    def config(self) -> dict[str, Any]:
        return self._opened().config

    async def append(
        self,
        value: Data,
        *,
        key: Data = None,
        headers: Headers = None,
        timestamp: Timestamp | None = None,
        partition: int | None = None,
    ) -> pylog.Position:
        """Concurrent appends share one write and one fsync.

        Cancelling gives up the wait, not the record: it may still be stored, whole and once.
        """
        if (route := self._route) is None or not route.is_current:
            route = await self._next_route()
        # Asking which loop is running costs a system call.
        if (appender := self._appender) is None or not appender.loop.is_running():
            self._appender = appender = self._find_appender(self._name)
        return await appender.append(route, (value, key, headers, timestamp, partition))

    async def _next_route(self) -> Route:
        """Appends that wait for one share the wait, and so keep their order."""
        if self._routing is None or self._routing.done():
            self._routing = asyncio.ensure_future(self._call(lambda topic: topic._current_route()))
        self._route = await asyncio.shield(self._routing)
        return self._route

    async def append_many(
        self,
        values: Iterable[Data],
        *,
        keys: Iterable[Data] | None = None,
        headers: Iterable[Headers] | None = None,
        timestamps: Iterable[Timestamp | None] | None = None,
        partition: int | None = None,
    ) -> dict[int, range]:
        """The iterables are consumed in a worker thread. Cancelling is as for append()."""
        return await self._call(
            lambda topic: topic.append_many(
                values, keys=keys, headers=headers, timestamps=timestamps, partition=partition
            )
        )

    def read(
        self,
        *,
        partition: int | None = None,
        start: Place | None = None,
        stop: Place | None = None,
        key: Data = None,
        on_damage: Callable[[pylog.Damage], object] | None = None,
    ) -> Scan:
        """The snapshot is taken when the scan is awaited or first used."""
        return Scan(
            self._workers,
            lambda: self._call(
                lambda topic: topic.read(
                    partition=partition, start=start, stop=stop, key=key, on_damage=on_damage
                )
            ),
        )

    async def get(self, offset: int, *, partition: int | None = None) -> pylog.Record:
        return await self._call(lambda topic: topic.get(offset, partition=partition))

    async def offset_for_time(
        self, timestamp: Timestamp, *, partition: int | None = None
    ) -> int | None:
        return await self._call(lambda topic: topic.offset_for_time(timestamp, partition=partition))

    async def describe(self) -> dict[int, pylog.PartitionInfo]:
        return await self._call(lambda topic: topic.describe())

    async def configure(self, **config: Any) -> None:
        await self._call(lambda topic: topic.configure(**config))

    async def grow(self, partitions: int) -> None:
        await self._call(lambda topic: topic.grow(partitions))

    async def sync(self) -> None:
        await self._call(lambda topic: topic.sync())

    async def trim(self, before: Place) -> pylog.Removed:
        return await self._call(lambda topic: topic.trim(before))

    async def maintain(self) -> pylog.Removed:
        return await self._call(lambda topic: topic.maintain())


def name_of(topic: str | Topic) -> str:
    return topic.name if isinstance(topic, Topic) else topic
