"""Ask a group's coordinator for its members and its commits.

Commits are read through a consumer that never joins the group. librdkafka's admin client has a
call for it, but that crashes the process when a broker answers NOT_COORDINATOR, as in a failover:
https://github.com/confluentinc/librdkafka/issues/5040
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException

from pylog._base.errors import TopicNotFound, Unavailable
from pylog._base.values import TopicPartition
from pylog._kafka.connection import errors
from pylog._kafka.connection.connection import Connection
from pylog._kafka.connection.waiting import SLICE, Deadline
from pylog._native import blocking

Commits = dict[TopicPartition, kafka.TopicPartition]

# The client's time is quadratic in a request's partitions.
_BATCH = 500
_TRIES = 3
_NO_PARTITION = 2**31 - 1
_BEHIND = (
    "its coordinator has not confirmed the last commits; if it is up and its replicas are in sync, "
    "it is waiting for a write, such as a consumer joining the group"
)
_SETTINGS = {
    "enable.auto.commit": False,
    "max.poll.interval.ms": 86_400_000,  # May not be below kafka_config's session.timeout.ms.
    "retry.backoff.ms": 5,  # A transaction that has just committed is over in a moment.
}


class _TransactionOpen(Exception):
    """Raising this also discards the client, which would retry until the transaction ends."""


def commits(
    connection: Connection, group: str, places: Iterable[TopicPartition], deadline: Deadline
) -> Commits:
    """Return the group's commits, ignoring open transactions."""
    stored: Commits = {}
    for batch in _batches(places):
        stored |= _read(connection, group, batch, deadline, stable=False)
    return stored


def stable_commits(
    connection: Connection,
    group: str,
    places: Iterable[TopicPartition],
    deadline: Deadline,
    search: Deadline,
) -> tuple[Commits, set[TopicPartition]]:
    """Return the commits, and the partitions that an open transaction may be about to change.

    One such partition blocks a whole request, so they are bisected until `search` passes.
    """
    stored: Commits = {}
    pending: set[TopicPartition] = set()
    batches = deque(_batches(places))
    while batches:
        batch = batches.popleft()
        try:
            stored |= _read(connection, group, batch, deadline, stable=True)
        except _TransactionOpen:
            if search.has_passed:
                return stored, pending.union(batch, *batches)
            if half := len(batch) // 2:
                batches += batch[:half], batch[half:]
            else:
                pending.update(batch)
    return stored, pending


def await_stable_commits(
    connection: Connection, group: str, places: Iterable[TopicPartition], deadline: Deadline
) -> Commits:
    """Return the commits, once each partition has been seen free of open transactions."""
    stored: Commits = {}
    pending: set[TopicPartition] = set()
    for _ in connection.attempts(deadline):
        try:
            found, pending = stable_commits(
                connection, group, pending or places, deadline, deadline
            )
        except Unavailable:
            if not pending:
                raise
            break
        stored |= found
        if not pending:
            return stored
    raise connection.timed_out(f"read the offsets of group {group!r}", "a transaction is open")


def await_coordinator(connection: Connection, group: str, topic: str, deadline: Deadline) -> None:
    """Wait until the coordinator shows every acknowledged commit, which a new one may not yet.

    Only a stable fetch waits for its high watermark. No transaction can hold this one up. A plain
    fetch comes first, so that a missing coordinator is not reported as one that is behind.
    """
    nowhere = [(topic, _NO_PARTITION)]
    _read(connection, group, nowhere, deadline, stable=False)
    for _ in connection.attempts(deadline):
        with suppress(_TransactionOpen, Unavailable):
            _read(connection, group, nowhere, deadline, stable=True)
            return
    raise connection.timed_out(f"read the offsets of group {group!r}", _BEHIND)


def _batches(places: Iterable[TopicPartition]) -> list[list[TopicPartition]]:
    ordered = sorted(places)
    return [ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH)]


def _read(
    connection: Connection,
    group: str,
    places: list[TopicPartition],
    deadline: Deadline,
    *,
    stable: bool,
) -> Commits:
    """Read one batch of commits, leaving out topics that have been deleted."""
    isolation = "read_committed" if stable else "read_uncommitted"
    settings = {**_SETTINGS, "group.id": group, "isolation.level": isolation}

    def fetch(seconds: float) -> list[kafka.TopicPartition]:
        with connection.borrow(kafka.Consumer, settings) as client:
            return (_fetch_stable if stable else _fetch)(client, places, seconds)

    doing, stored = f"read the offsets of group {group!r}", {}
    for each in connection.ask(
        lambda _, seconds: connection.in_thread(lambda: fetch(seconds)), doing, deadline
    ):
        if each.error is None:
            if each.offset >= 0:
                stored[each.topic, each.partition] = each
        elif each.error.code() == KafkaError.UNSTABLE_OFFSET_COMMIT:
            raise _TransactionOpen
        elif errors.kind_of(each.error) is not TopicNotFound:
            raise connection.translate(each.error, doing)
    return stored


def _fetch(
    client: kafka.Consumer, places: list[TopicPartition], seconds: float
) -> list[kafka.TopicPartition]:
    """Fetch commits. The first wait is short, since a refusal shows only when a wait ends."""
    for timeout in seconds / 4, seconds:
        if (answer := _answer(client, places, timeout)) is not None:
            return answer
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))


def _fetch_stable(
    client: kafka.Consumer, places: list[TopicPartition], seconds: float
) -> list[kafka.TopicPartition]:
    """Fetch stable commits, which the client silently retries while a transaction is open.

    A transaction is taken to be open if this request gets no answer, while one for a partition that
    cannot have a commit gets one. A false alarm only delays the caller.
    """
    timeout = SLICE
    for _ in range(_TRIES):
        if (answer := _answer(client, places, min(timeout, seconds))) is not None:
            return answer
        began = time.monotonic()
        _fetch(client, [(places[0][0], _NO_PARTITION)], seconds)
        timeout = SLICE + 4 * (time.monotonic() - began)
    raise _TransactionOpen


def _answer(
    client: kafka.Consumer, places: list[TopicPartition], seconds: float
) -> list[kafka.TopicPartition] | None:
    """Ask once for commits, and return None on a timeout."""
    try:
        answer = blocking.call(
            client.committed, [kafka.TopicPartition(*place) for place in places], seconds
        )
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError._TIMED_OUT:
            raise
        answer = None
    # Polling also serves the client's logs and callbacks.
    while (report := client.poll(0)) is not None:
        if answer is None and (error := report.error()) is not None:
            raise KafkaException(error)
    return answer


def describe(connection: Connection, group: str, deadline: Deadline | None = None) -> Any:
    """Return the group's ConsumerGroupDescription, or None if there is no such group."""
    return connection.ask(
        lambda admin, seconds: unless(
            admin.describe_consumer_groups([group], request_timeout=seconds)[group],
            KafkaError.GROUP_ID_NOT_FOUND,
        ),
        f"look up group {group!r}",
        deadline,
        of_coordinator=True,
    )


def share_of(member: Any) -> set[TopicPartition]:
    partitions = member.assignment.topic_partitions if member.assignment else ()
    return {(each.topic, each.partition) for each in partitions}


def unless(request: Future[Any], *codes: int) -> Future[Any]:
    """Wrap a future so that it gives None in place of these errors."""
    outcome: Future[Any] = Future()

    def pass_on(done: Future[Any]) -> None:
        if (error := done.exception()) is None:
            outcome.set_result(done.result())
        elif isinstance(error, KafkaException) and error.args[0].code() in codes:
            outcome.set_result(None)
        else:
            outcome.set_exception(error)

    request.add_done_callback(pass_on)
    return outcome
