"""pylog.Transaction for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import pylog
from pylog._api.assignment import Upto
from pylog._api.inputs import Data, Headers, copy_column, copy_record
from pylog._errors import Closed
from pylog._times import Timestamp
from pylog.aio._base import Proxy, Workers
from pylog.aio._consumer import Consumer
from pylog.aio._topic import Topic, unwrap


class Transaction(Proxy[pylog.Transaction]):
    """See `pylog.Transaction`. Only leaving the `async with` block waits; the methods just buffer.

    Cancelled inside the block, it stores nothing. Cancelled while leaving, it first waits for the
    commit to succeed or fail as a whole: the group's offsets or `last_sequence` then tell which.
    """

    def __init__(self, workers: Workers, make: Callable[[], Awaitable[pylog.Transaction]]) -> None:
        super().__init__(workers, make)
        self._postponed: list[Callable[[], None]] = []
        """Appends from the first on that had to ask a cluster about its topic."""

    def _ready_name(self, topic: str | pylog.Topic) -> str | None:
        """None if an append to it must be postponed."""
        transaction = self._opened()
        transaction._check_open()
        return None if self._postponed else transaction._try_to_route(topic)

    def _commit(self, transaction: pylog.Transaction) -> None:
        postponed, self._postponed = self._postponed, []
        try:
            for append in postponed:
                append()
        except BaseException as error:
            transaction.__exit__(type(error))
            raise
        transaction.__exit__(None)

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
        commit = self._workers.run(self._commit, self._opened())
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
        target = unwrap(topic, self._workers)
        if (name := self._ready_name(target)) is None:
            value, key, headers = copy_record(value, key, headers)
            fields: dict[str, Any] = {
                "key": key,
                "headers": headers,
                "timestamp": timestamp,
                "partition": partition,
            }
            self._postponed.append(partial(self._opened().append, target, value, **fields))
        else:
            self._opened().append(
                name, value, key=key, headers=headers, timestamp=timestamp, partition=partition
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
        target = unwrap(topic, self._workers)
        columns: dict[str, Any] = {
            "values": values,
            "keys": keys,
            "headers": headers,
            "timestamps": timestamps,
        }
        if (name := self._ready_name(target)) is None:
            copies = {kind: copy_column(items, kind) for kind, items in columns.items()}
            self._postponed.append(
                partial(self._opened().append_many, target, **copies, partition=partition)
            )
        else:
            self._opened().append_many(name, **columns, partition=partition)

    def commit_offsets(self, consumer: Consumer, upto: Upto = None) -> None:
        if not isinstance(consumer, Consumer):
            raise TypeError(f"expected a pylog.aio.Consumer, not {type(consumer).__name__}")
        self._opened().commit_offsets(consumer._opened(), upto)
