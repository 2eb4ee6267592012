"""pylog.Scan for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Literal

import pylog
from pylog.aio._base import ClosingProxy

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_RECORDS_PER_TRIP = 2048


def _runs(scan: pylog.Scan) -> Iterator[list[pylog.Record]]:
    for _, cursor in scan._cursors(scan._open_portions()):
        while run := cursor.take(_RECORDS_PER_TRIP):
            yield run


class Scan(ClosingProxy[pylog.Scan]):
    """See `pylog.Scan`. Await it, or start reading, before asking for `end`."""

    @property
    def end(self) -> pylog.Offsets:
        return self._opened().end

    async def __aiter__(self) -> AsyncIterator[pylog.Record]:
        runs = _runs(await self._get())
        while run := await self._workers.run(lambda: next(runs, None)):
            for record in run:
                yield record

    async def batches(self) -> AsyncIterator[pylog.Batch]:
        batches = (await self._get()).batches()
        while batch := await self._workers.run(lambda: next(batches, None)):
            yield batch

    async def to_numpy(self, dtype: DTypeLike) -> NDArray[Any]:
        return await self._call(lambda scan: scan.to_numpy(dtype))

    async def to_arrow(
        self,
        *,
        key: Literal["binary", "string"] = "binary",
        value: Literal["binary", "string"] = "binary",
    ) -> Any:
        return await self._call(lambda scan: scan.to_arrow(key=key, value=value))
