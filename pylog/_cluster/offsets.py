"""Ask a group's coordinator for its members and its commits, and change them from outside."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

import confluent_kafka as kafka
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException

from pylog._cluster.connection import Connection
from pylog._cluster.waiting import Deadline
from pylog._values import TopicPartition


class Commits(NamedTuple):
    stored: dict[TopicPartition, kafka.TopicPartition]
    pending: set[TopicPartition]
    """Those that a transaction is about to change, or not."""


def commits(
    connection: Connection,
    group: str,
    places: Iterable[TopicPartition] | None,
    deadline: Deadline,
    *,
    stable: bool,
) -> Commits:
    """Of these partitions, or of all. Unless `stable`, open transactions are ignored."""
    # librdkafka's admin client crashes if a broker answers this request with NOT_COORDINATOR, as
    # one does that is only just taking the group on. A description waits that out safely.
    describe(connection, group, deadline)
    wanted = None if places is None else [kafka.TopicPartition(*place) for place in places]
    answer = connection.ask(
        lambda admin, seconds: admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, wanted)],
            require_stable=stable,
            request_timeout=seconds,
        )[group],
        doing := f"read the offsets of group {group!r}",
        deadline,
        of_coordinator=True,
    )
    found = Commits({}, set())
    for each in answer.topic_partitions or ():
        if each.error is not None and each.error.code() == KafkaError.UNSTABLE_OFFSET_COMMIT:
            found.pending.add((each.topic, each.partition))
        elif each.error is not None:
            raise connection.translate(each.error, doing)
        elif each.offset >= 0:
            found.stored[each.topic, each.partition] = each
    return found


def settled_commits(
    connection: Connection, group: str, places: Iterable[TopicPartition] | None, deadline: Deadline
) -> dict[TopicPartition, kafka.TopicPartition]:
    """Waits for open transactions. Each partition need be free of them only once."""
    stored = {}
    for _ in connection.attempts(deadline):
        found, places = commits(connection, group, places, deadline, stable=True)
        stored.update(found)
        if not places:
            return stored
    raise connection.timed_out(f"read the offsets of group {group!r}", "a transaction is open")


def describe(connection: Connection, group: str, deadline: Deadline | None = None) -> Any:
    """A ConsumerGroupDescription, or None."""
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
    """The same future, but for giving None in place of these errors."""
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
