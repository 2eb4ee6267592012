"""pylog.Transaction for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import pylog
from pylog._api.assignment import Upto
from pylog._api.inputs import Data, Headers
from pylog._errors import Closed
from pylog._times import Timestamp
from pylog.aio._base import Proxy
from pylog.aio._consumer import Consumer
from pylog.aio._topic import Topic, name_of


class Transaction(Proxy[pylog.Transaction]):
    """See `pylog.Transaction`. Only leaving the `async with` block waits; the methods just buffer.

    Cancelled inside the block, it stores nothing. Cancelled while leaving, it first waits for the
    commit to succeed or fail as a whole: the group's offsets or `last_sequence` then tell which.
    """

    def _opened(self) -> pylog.Transaction:
        if self._made is None:
            raise Closed("a transaction can be used only inside its with-block")
        return self._made

    @property
    def duplicate(self) -> bool:
        return self._made is not None and self._made.duplicate

    async def __aenter__(self) -> Self:
        (await self._get()).__enter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        if exception[0] is not None:
            self._opened().__exit__(*exception)
            return
        commit = self._workers.run(self._opened().__exit__, *exception)
        try:
            await asyncio.shield(commit)
        except asyncio.CancelledError as cancellation:
            # Or the caller would go on from offsets that the commit is about to change.
            while not commit.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([commit])
            raise cancellation from commit.exception()

    def append(
        self,
        topic: str | Topic,
        value: Data,
        *,
        key: Data = None,
        headers: Headers = None,
        timestamp: Timestamp | None = None,
        partition: int | None = None,
    ) -> None:
        self._opened().append(
            name_of(topic),
            value,
            key=key,
            headers=headers,
            timestamp=timestamp,
            partition=partition,
        )

    def append_many(
        self,
        topic: str | Topic,
        values: Iterable[Data],
        *,
        keys: Iterable[Data] | None = None,
        headers: Iterable[Headers] | None = None,
        timestamps: Iterable[Timestamp | None] | None = None,
        partition: int | None = None,
    ) -> None:
        self._opened().append_many(
            name_of(topic),
            values,
            keys=keys,
            headers=headers,
            timestamps=timestamps,
            partition=partition,
        )

    def commit_offsets(self, consumer: Consumer, upto: Upto = None) -> None:
        if not isinstance(consumer, Consumer):
            raise TypeError(f"expected a pylog.aio.Consumer, not {type(consumer).__name__}")
        self._opened().commit_offsets(consumer._opened(), upto)
