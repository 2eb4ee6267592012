"""Ask a cluster where a topic's partitions are, and which offsets they hold."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
    Uuid,
)
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, OffsetSpec

from pylog._base.checks import BY_NAME
from pylog._base.errors import TopicNotFound, Unavailable
from pylog._kafka.connection import brokers
from pylog._kafka.connection.connection import Connection, Request, rpc
from pylog._kafka.connection.waiting import SLICE, Deadline
from pylog._native import blocking

# A request to leaders waits this long before the cause of the delay is looked up.
_FIRST_TIMEOUT = 2.0
_CHECK_TIMEOUT = 1.0
_LAG = 0.5


class PartitionMetadata(NamedTuple):
    """The ids of the brokers that hold a partition."""

    leader: int | None
    replicas: tuple[int, ...]
    isr: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Layout:
    """A topic's id and partitions. Two are equal if they describe the same topic."""

    name: str
    id: str
    partitions: tuple[PartitionMetadata, ...] = field(compare=False)


class Entries(NamedTuple):
    """A topic's settings in Kafka's form, and the names of those that are not the cluster's."""

    values: dict[str, str | None]
    own: set[str]

    def own_values(self) -> dict[str, str | None]:
        return {key: self.values[key] for key in self.own}


def layout(connection: Connection, name: str, deadline: Deadline) -> Layout:
    """Fetch a topic's metadata from one broker, which may be a moment behind."""
    request = rpc(AdminClient.describe_topics, TopicCollection([name]))
    try:
        found = connection.ask(request, f"look up topic {name!r}", deadline)[name]
    except TopicNotFound:
        raise TopicNotFound(f"there is no topic {name!r}") from None
    placements = [
        PartitionMetadata(
            part.leader.id if part.leader and part.leader.id >= 0 else None,
            tuple(node.id for node in part.replicas),
            tuple(node.id for node in part.isr),
        )
        for part in sorted(found.partitions, key=lambda part: part.id)
    ]
    return Layout(name, _identity(connection, name, found.topic_id, deadline), tuple(placements))


def _identity(connection: Connection, name: str, given: Uuid | None, deadline: Deadline) -> str:
    """Return a topic's id. Before Kafka 2.8 there is none, so one is derived from the name."""
    if given is not None and str(given).strip("A="):
        return str(given).replace("+", "-").replace("/", "_")  # Kafka's tools use this alphabet.
    both = f"{brokers.cluster_id(connection, deadline)}/{name}"
    return BY_NAME + hashlib.sha256(both.encode()).hexdigest()[:32]


def deleted(name: str) -> TopicNotFound:
    return TopicNotFound(f"topic {name!r} was deleted")


def refetch(connection: Connection, topic: Layout, deadline: Deadline) -> Layout:
    """Fetch the metadata again. Raise if the topic is gone, after allowing for a lagging broker."""
    for _ in connection.attempts(Deadline(_LAG)):
        with suppress(TopicNotFound):
            if (now := layout(connection, topic.name, deadline)) == topic:
                return now
    raise deleted(topic.name)


def prime_client(
    connection: Connection,
    client: Consumer | Producer,
    topic: Layout,
    doing: str,
    deadline: Deadline,
) -> None:
    """Make a client fetch a topic's metadata. Unprompted, it takes minutes to see a topic grow."""
    known = connection.clients.known_topics(client)
    if (fact := (topic.id, len(topic.partitions))) in known:
        return
    for attempt, _ in enumerate(connection.attempts(deadline), 1):
        with suppress(KafkaException), connection.in_use():
            seen = blocking.call(
                client.list_topics,
                topic.name,
                deadline.left(min(3 * attempt * SLICE, _CHECK_TIMEOUT)),
            )
            if len(seen.topics[topic.name].partitions) >= len(topic.partitions):
                known.add(fact)
                return
        check_exists(connection, topic, deadline)
    raise connection.timed_out(doing)


def check_exists(connection: Connection, topic: Layout, deadline: Deadline) -> Layout | None:
    """Raise if the topic is gone, which a client would not report. Return None in an outage."""
    with suppress(Unavailable):
        return refetch(connection, topic, Deadline(deadline.left(_CHECK_TIMEOUT)))
    return None


def config_entries(connection: Connection, name: str, deadline: Deadline) -> Entries:
    request = rpc(AdminClient.describe_configs, [ConfigResource("topic", name)])
    (entries,) = connection.ask(request, f"read the settings of topic {name!r}", deadline).values()
    own = ConfigSource.DYNAMIC_TOPIC_CONFIG
    return Entries(
        {key: entry.value for key, entry in entries.items()},
        {key for key, entry in entries.items() if entry.source in (own, own.value)},
    )


def bounds(
    connection: Connection, topic: Layout, indexes: Iterable[int], deadline: Deadline
) -> dict[int, range]:
    """Return each partition's offsets, up to its first open transaction, where readers stop."""
    starts = _list_offsets(connection, topic, indexes, OffsetSpec.earliest(), deadline)
    ends = _list_offsets(connection, topic, starts, OffsetSpec.latest(), deadline)
    return {
        index: range(start.offset, max(start.offset, ends[index].offset))
        for index, start in starts.items()
    }


def ends(
    connection: Connection,
    topic: Layout,
    indexes: Iterable[int],
    deadline: Deadline,
    isolation: IsolationLevel = IsolationLevel.READ_COMMITTED,
) -> dict[int, int]:
    found = _list_offsets(connection, topic, indexes, OffsetSpec.latest(), deadline, isolation)
    return {index: each.offset for index, each in found.items()}


def leader_epochs(
    connection: Connection, topic: Layout, doing: str, deadline: Deadline
) -> dict[int, int | None]:
    """Return each partition's leader epoch, once that leader shows all that was acknowledged.

    A new leader refuses to tell its end until its high watermark has caught up (KIP-207).
    """
    indexes = range(len(topic.partitions))
    found = _list_offsets(connection, topic, indexes, OffsetSpec.latest(), deadline, doing=doing)
    return {index: each.leader_epoch for index, each in found.items()}


def skip_to_time(
    connection: Connection,
    topic: Layout,
    index: int,
    held: range,
    milliseconds: int,
    deadline: Deadline,
) -> int:
    """Return an offset before which all records are older. It may be aborted, or a marker."""
    if milliseconds <= 0 or not held:
        return held.start

    def ask(spec: OffsetSpec) -> Any:
        return _list_offsets(connection, topic, [index], spec, deadline)[index]

    if (offset := int(ask(OffsetSpec.for_timestamp(milliseconds)).offset)) >= 0:
        return min(max(offset, held.start), held.stop)
    # A broker searches one segment only, and finds nothing if the match there has been trimmed.
    if held.start == 0:
        return held.stop
    newest = ask(OffsetSpec.max_timestamp())
    # Before Kafka 3.0, a broker reads the max-timestamp request as a time before all others.
    is_misunderstood = newest.offset == ask(OffsetSpec.for_timestamp(0)).offset
    return held.start if is_misunderstood or newest.timestamp >= milliseconds else held.stop


def _list_offsets(
    connection: Connection,
    topic: Layout,
    indexes: Iterable[int],
    spec: OffsetSpec,
    deadline: Deadline,
    isolation: IsolationLevel = IsolationLevel.READ_COMMITTED,
    *,
    doing: str | None = None,
) -> dict[int, Any]:
    wanted = {TopicPartition(topic.name, index): spec for index in indexes}
    if not wanted:
        return {}
    return ask_leaders(
        connection,
        topic,
        [place.partition for place in wanted],
        rpc(AdminClient.list_offsets, wanted, isolation_level=isolation),
        doing or f"find the offsets of topic {topic.name!r}",
        deadline,
        # If a leader's connection breaks, the client reports no error, only this offset.
        is_valid=lambda result: result.offset != OFFSET_INVALID,
    )


def ask_leaders(
    connection: Connection,
    topic: Layout,
    indexes: Container[int],
    request: Request,
    doing: str,
    deadline: Deadline,
    *,
    is_valid: Callable[[Any], bool] = bool,
) -> dict[int, Any]:
    """Repeat a request until each partition's leader has answered, and return their results."""
    reason, timeout = None, _FIRST_TIMEOUT
    for _ in connection.attempts(deadline):
        with suppress(TopicNotFound, Unavailable):
            found = connection.ask(request, doing, Deadline(deadline.left(timeout)), retries=False)
            if all(map(is_valid, found.values())):
                return {place.partition: result for place, result in found.items()}
        if deadline.has_passed:
            break
        # Without fresh metadata, the client would keep asking a leader that has died.
        with suppress(Unavailable):  # The deadline has passed, and the last reason stands.
            reason = explain_stall(refetch(connection, topic, deadline), indexes)
        timeout *= 2
    raise connection.timed_out(doing, reason)


def explain_stall(topic: Layout, indexes: Container[int], min_insync: int = 1) -> str | None:
    for index, (leader, _, isr) in enumerate(topic.partitions):
        if index in indexes and leader is None:
            return f"{topic.name}-{index} has no leader"
        if index in indexes and len(isr) < min_insync:
            return (
                f"{topic.name}-{index} has {len(isr)} in sync of the {min_insync} replicas that "
                "min_insync_replicas asks for"
            )
    return None
