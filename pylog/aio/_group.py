"""pylog.Group for asyncio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import pylog
from pylog._api.places import Place
from pylog.aio._base import Proxy, Workers


class Group(Proxy[pylog.Group]):
    """See `pylog.Group`."""

    def __init__(
        self, workers: Workers, name: str, make: Callable[[], Awaitable[pylog.Group]]
    ) -> None:
        super().__init__(workers, make)
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    async def members(self) -> list[pylog.Member]:
        return await self._call(lambda group: group.members())

    async def offsets(self) -> pylog.Offsets:
        return await self._call(lambda group: group.offsets())

    async def lag(self) -> pylog.Offsets:
        return await self._call(lambda group: group.lag())

    async def seek(self, to: Place, *, topic: str | None = None) -> None:
        await self._call(lambda group: group.seek(to, topic=topic))

    async def delete(self) -> None:
        await self._call(lambda group: group.delete())
