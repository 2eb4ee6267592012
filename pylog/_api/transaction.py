"""Gather appends and groups' offsets in memory, and commit them together or not at all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol, Self

from pylog import _forks
from pylog._api.assignment import Claim, Upto
from pylog._api.consumer import Consumer
from pylog._api.inputs import Data, Headers, stage_many
from pylog._api.topic import Topic
from pylog._checks import check_label, check_number
from pylog._errors import Closed, Error, Fenced, RecordTooLarge
from pylog._native import Route, Staging
from pylog._times import Timestamp


class Routes(Protocol):
    def name_of(self, topic: str | Topic) -> str: ...

    def route(self, name: str) -> Route: ...


class Transaction(ABC):
    """Get one from `Store.transaction`, and use it as a with-block, once.

    It commits, durably, when the block ends without an exception. Until then nothing is written
    and no lock is held.
    """

    def __init__(
        self,
        routes: Routes,
        store: object,
        transaction_id: str | None,
        sequence: int | None,
        limit_bytes: int,
    ) -> None:
        if (transaction_id is None) != (sequence is None):
            raise ValueError("id and sequence go together: give both or neither")
        self._routes = routes
        self._store = store
        self._id = None if transaction_id is None else check_label("id", transaction_id)
        self._sequence = 0 if sequence is None else check_number("sequence", sequence, 0)
        self._forks = _forks.count
        self._limit_bytes = limit_bytes
        self._size_bytes = 0
        self._stagings: dict[str, Staging] = {}
        self._claims: list[tuple[Consumer, Claim]] = []
        self._entered = self._ended = self._duplicate = False
        self._doom: Error | None = None
        self._fenced: list[Consumer] = []

    def __repr__(self) -> str:
        numbered = "" if self._id is None else f" {self._id!r}, sequence {self._sequence}"
        return f"<pylog.Transaction{numbered}>"

    @property
    def duplicate(self) -> bool:
        """Whether its sequence had been seen, so nothing was stored. False until the block ends."""
        return self._duplicate

    def __enter__(self) -> Self:
        if self._entered:
            raise Closed("a transaction can be used only once")
        self._entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None:
                self._check_open()
                self._ended = True
                if self._fenced:
                    raise self._fence_all()
                self._commit()
        finally:
            self._ended = True
            self._stagings, self._claims, self._fenced = {}, [], []

    def _check_open(self) -> None:
        if self._ended or not self._entered:
            raise Closed("a transaction can be used only inside its with-block")
        if _forks.count != self._forks:
            raise Closed("the transaction belongs to the process that forked this one")
        if self._doom is not None:
            raise self._doom

    def _target(self, topic: str | Topic) -> tuple[str, Route]:
        """All of a topic's records take the route that its first did."""
        self._check_open()
        if type(topic) is not str or topic not in self._stagings:
            topic = self._routes.name_of(topic)
        staging = self._stagings.get(topic)
        return topic, self._routes.route(topic) if staging is None else staging.route

    def _try_to_route(self, topic: str | Topic) -> str | None:
        """The topic's name, if checking it and appending to it need not wait for the network."""
        return self._routes.name_of(topic)

    def _grow(self, size_bytes: int) -> None:
        """Catching the error does not let the rest commit without what did not fit."""
        self._size_bytes += size_bytes
        if self._size_bytes > self._limit_bytes:
            self._stagings = {}
            self._doom = RecordTooLarge(
                f"the transaction is larger than max_transaction_bytes, {self._limit_bytes}"
            )
            raise self._doom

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
        """As `Topic.append`, but the record has no offset until the commit."""
        name, route = self._target(topic)
        staging = self._stagings.get(name) or self._stagings.setdefault(name, Staging(route))
        before = staging.size_bytes
        if (after := staging.add(value, key, headers, timestamp, partition)) is None:
            raise Closed("the transaction has ended")
        self._grow(after - before)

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
        """As `Topic.append_many`. Bad input adds nothing of the call."""
        name, route = self._target(topic)
        added, room_bytes = Staging(route), self._limit_bytes - self._size_bytes
        stage_many(added, values, keys, headers, timestamps, partition, room_bytes)
        self._check_open()
        self._grow(added.size_bytes)
        if (staging := self._stagings.setdefault(name, added)) is not added:
            staging.absorb(added)

    def commit_offsets(self, consumer: Consumer, upto: Upto = None) -> None:
        """Make what `consumer.commit(upto)` would commit now a part of this transaction.

        If the consumer has lost a partition, the end of the block raises Fenced, and all the
        transaction's consumers go back to their last commits.
        """
        self._check_open()
        if not isinstance(consumer, Consumer):
            raise TypeError(f"expected a Consumer, not {type(consumer).__name__}")
        if consumer._store is not self._store:
            raise ValueError("the consumer belongs to another store")
        if consumer._options.auto_commit:
            raise ValueError(
                "a consumer with auto_commit would also commit outside the transaction"
            )
        try:
            self._claims.append((consumer, consumer._claim(upto, in_transaction=True)))
        except Fenced:  # Raising now would hide the consumers yet to come, which must go back too.
            self._fenced.append(consumer)

    def _fence_all(self) -> Fenced:
        """Whichever consumer is to blame, the work of all is lost."""
        consumers = self._fenced + [consumer for consumer, _ in self._claims]
        errors = [consumer._assignment.fence() for consumer in consumers]
        return errors[0]

    def _refusal(self) -> Error:
        """Why a claim's guards have failed."""
        if any(consumer._closed for consumer, _ in self._claims):
            return Closed(
                "a consumer was closed before the transaction that commits its offsets ended, "
                "so nothing was stored"
            )
        return self._fence_all()

    @abstractmethod
    def _put(self, topic: str, key: bytes, value: bytes) -> None:
        """Set a key in one of pylog's own topics of one partition, which is created if need be."""

    @abstractmethod
    def _commit(self) -> None:
        """Store the stagings, the claims and the sequence, or else set `_duplicate`."""

    def _note_committed(self) -> None:
        for consumer, claim in self._claims:
            consumer._assignment.note_committed(claim)
