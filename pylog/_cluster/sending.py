"""Send staged records to the brokers, and account for every one of them.

A shipment has a client to itself. So it can give up at its own deadline by dropping all that the
client holds, and a client that has failed, fatally or not, need never be used again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice, repeat
from types import MethodType
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from pylog._api.buffering import as_unsent, staged_records
from pylog._api.producer import Acks
from pylog._cluster import errors, metadata
from pylog._cluster.connection import Connection
from pylog._cluster.description import describe
from pylog._cluster.settings import FRAMING_BYTES
from pylog._cluster.waiting import SLICE, Deadline
from pylog._errors import Closed, Error, TopicNotFound, Unavailable
from pylog._native import Record, Staging
from pylog._settings import Settings

Report = Callable[[KafkaError | None, Message], object]
Outcomes = dict[KafkaError | None, Message]
"""A record for each error that has been reported, and under None the latest that was stored."""

IN_DOUBT = "records that were on their way may have been stored"
_BATCH_BYTES = 1_000_000
_LARGEST_REQUEST_BYTES = 1_000_000_000
_RECORDS_BETWEEN_POLLS = 10_000
_QUIET_BEFORE_CHECK = 0.5
_LONGEST_RECALL = 1.0


def client_settings(settings: Settings, acks: Acks = "all") -> dict[str, Any]:
    """For a client that writes to topics with these settings."""
    return {
        "acks": acks,
        "enable.idempotence": acks == "all",
        # Without idempotence, a retry could overtake the next request.
        "max.in.flight": 5 if acks == "all" else 1,
        "compression.type": settings.compression or "none",
        "batch.size": min(settings.max_message_bytes + FRAMING_BYTES, _BATCH_BYTES),
        "message.max.bytes": _LARGEST_REQUEST_BYTES,
        # Long enough to fill batches. A shipment ends with a flush, which does not linger.
        "linger.ms": 20,
        "message.timeout.ms": 0,
    }


def append(connection: Connection, staging: Staging, deadline: Deadline) -> dict[int, range]:
    """For each partition, from the first record's offset to just past the last's."""
    settings = client_settings(describe(staging.route).settings)
    with connection.borrow(Producer, settings) as client:
        return Shipment(connection, client, staging, deadline).send_for_offsets()


def append_each(connection: Connection, staging: Staging) -> dict[int, list[int]]:
    """For each partition, every record's offset."""
    settings = client_settings(describe(staging.route).settings)
    with connection.borrow(Producer, settings) as client:
        return Shipment(connection, client, staging, connection.deadline()).send_for_each()


def send(connection: Connection, staging: Staging, acks: Acks) -> None:
    """An error that this raises holds, as `unsent`, the records that were not acknowledged."""
    settings = client_settings(describe(staging.route).settings, acks)
    with connection.borrow(Producer, {**settings, "delivery.report.only.error": True}) as client:
        Shipment(connection, client, staging, connection.deadline()).send_or_return()


class Shipment:
    """Use it once. After an error, the client may still hold records, and must be discarded."""

    def __init__(
        self, connection: Connection, client: Producer, staging: Staging, deadline: Deadline
    ) -> None:
        self._connection = connection
        self._client = client
        self._staging = staging
        self._deadline = deadline
        description = describe(staging.route)
        self._topic = description.layout
        self._min_insync = description.settings.min_insync_replicas
        self._lanes = staged_records(staging, self._topic.name)
        self._doing = f"write to topic {self._topic.name!r}"
        self._outcomes: list[Outcomes] = []
        self._queued = dict.fromkeys(self._lanes, 0)
        self._stall: str | None = None

    def send_for_offsets(self) -> dict[int, range]:
        """Reports go straight into dicts, which costs no Python call for each record."""
        ends: dict[int, tuple[Outcomes, Outcomes]] = {index: ({}, {}) for index in self._lanes}
        with self._connection.in_use():
            self._introduce()
            for index, records in self._lanes.items():
                first, last = ends[index]
                self._outcomes += first, last
                self._queue(index, zip(islice(records, 1), repeat(first.__setitem__)))
                self._queue(index, zip(records, repeat(last.__setitem__)))
            self._drain()
        return {index: _span(first, last or first) for index, (first, last) in ends.items()}

    def send_for_each(self) -> dict[int, list[int]]:
        reports: dict[int, list[Outcomes]] = {index: [] for index in self._lanes}
        with self._connection.in_use():
            self._introduce()
            for index, lane in self._lanes.items():
                records = list(lane)
                reports[index] = [{} for _ in records]
                self._outcomes += reports[index]
                takers = (each.__setitem__ for each in reports[index])
                self._queue(index, zip(records, takers, strict=True))
            self._drain()
        return {index: [_span(one, one).start for one in each] for index, each in reports.items()}

    def send_or_return(self) -> None:
        """For a client that reports only errors."""
        failed: set[tuple[int, int]] = set()
        outcomes: Outcomes = {}
        self._outcomes.append(outcomes)

        def report(index: int, row: int, error: KafkaError | None, message: Message) -> None:
            outcomes.setdefault(error, message)
            failed.add((index, row))

        try:
            with self._connection.in_use():
                self._introduce()
                for index, records in self._lanes.items():
                    reports = map(partial(MethodType, partial(report, index)), count())
                    self._queue(index, zip(records, reports, strict=False))
                self._drain()
        except (Error, ValueError) as cause:
            is_accounted_for = self._recall()
            error = cause if isinstance(cause, Error) else Error(*cause.args)
            error.unsent = tuple(
                as_unsent(record)
                for index, records in staged_records(self._staging, self._topic.name).items()
                for row, record in enumerate(records)
                if row >= self._queued[index] or (index, row) in failed or not is_accounted_for
            )
            if error.unsent:
                raise error from None

    def _introduce(self) -> None:
        # The client writes by name, which may be another topic's by now.
        if not self._staging.route.is_current:
            metadata.look_again(self._connection, self._topic, self._deadline)
        metadata.introduce(self._connection, self._client, self._topic, self._doing, self._deadline)

    def _queue(self, index: int, items: Iterator[tuple[Record, Report]]) -> None:
        produce: Callable[..., None] = self._client.produce
        name = self._topic.name
        while run := list(islice(items, _RECORDS_BETWEEN_POLLS)):
            record = None
            try:
                for record, report in run:
                    # By position, which is faster: the fifth and sixth are the same callback.
                    if headers := record.headers:
                        produce(
                            name,
                            record.value,
                            record.key,
                            index,
                            report,
                            report,
                            record.timestamp,
                            list(headers),
                        )
                    else:
                        produce(
                            name, record.value, record.key, index, report, report, record.timestamp
                        )
            except (BufferError, KafkaException) as refusal:
                assert record is not None
                # A staged record's offset is its row.
                done, self._queued[index] = record.offset - self._queued[index], record.offset
                if isinstance(refusal, KafkaException):
                    raise self._explain(refusal.args[0]) from None
                self._drain()
                items = chain(run[done:], items)
            else:
                self._queued[index] += len(run)
                if len(run) == _RECORDS_BETWEEN_POLLS:
                    self._serve(self._client.poll, 0)

    def _serve(self, call: Callable[[float], int], seconds: float) -> int:
        """Take the reports that have come, and raise the first failure among them."""
        self._connection.check_open()
        try:
            result = call(seconds)
        except KafkaException as fatal:
            raise self._explain(fatal.args[0]) from None
        for outcomes in self._outcomes:
            for error in outcomes:
                if error is not None:
                    raise self._explain(error)
        return result

    def _drain(self) -> None:
        fewest, quiet = math.inf, Deadline(_QUIET_BEFORE_CHECK)
        while left := self._serve(self._client.flush, self._deadline.left(SLICE)):
            if left < fewest < math.inf:
                self._deadline.renew()
                quiet.renew()
            fewest = min(left, fewest)
            if self._deadline.has_passed:
                error = self._connection.timed_out(self._doing, self._stall)
                raise Unavailable(f"{error}; {IN_DOUBT}")
            if quiet.has_passed:
                self._look_into_stall()
                quiet.renew()
        self._deadline.renew()

    def _look_into_stall(self) -> None:
        if now := metadata.glance(self._connection, self._topic, self._deadline):
            self._stall = metadata.explain_stall(now, self._lanes, self._min_insync)

    def _explain(self, error: KafkaError) -> Exception:
        kind = errors.kind_of(error)
        if kind is TopicNotFound:
            return metadata.deleted(self._topic.name)
        translated = self._connection.translate(error, self._doing)
        # A fatal error is the end of this client only.
        if kind is Unavailable or (kind is Error and error.fatal()):
            return Unavailable(f"{translated}; {IN_DOUBT}")
        return translated

    def _recall(self) -> bool:
        """Have the client fail all that it still holds. False if it does not answer."""
        deadline = Deadline(_LONGEST_RECALL)
        with suppress(Closed), self._connection.in_use():
            self._client.purge(blocking=False)
            while not deadline.has_passed:
                with suppress(KafkaException):
                    if self._client.flush(SLICE) == 0:
                        return True
        return False


def _span(first: Outcomes, last: Outcomes) -> range:
    start, end = first[None].offset(), last[None].offset()
    # A broker that has seen a retried batch before, but no longer knows where it went.
    if start is None or end is None or min(start, end) < 0:
        raise Unavailable("the records were stored, but the broker could not say at which offsets")
    return range(start, end + 1)
