"""List a cluster's groups.

Each broker lists the groups of the partitions of __consumer_offsets that it coordinates. It leaves
groups out, without an error, while their partition has no coordinator, is between two, or has a new
one whose high watermark is still behind.
"""

from __future__ import annotations

from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from pylog._base.errors import StorageError, TopicNotFound
from pylog._format.offsets import OFFSETS_TOPIC
from pylog._kafka.connection import brokers
from pylog._kafka.connection.connection import Connection, rpc
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.groups.offsets import unless
from pylog._kafka.metadata import metadata

_DOING = "list the groups"


def list_groups(connection: Connection) -> list[str]:
    """List before and after hearing from every coordinator. One move spoils only one of the two.

    Leader epochs that stay the same throughout rule out a second move.
    """
    deadline = connection.deadline()
    epochs = _leader_epochs(connection, deadline)
    for _ in connection.attempts(deadline):
        names = _ask_brokers(connection, deadline)
        _await_coordinators(connection, len(epochs), deadline)
        names |= _ask_brokers(connection, deadline)
        earlier, epochs = epochs, _leader_epochs(connection, deadline)
        if epochs == earlier:
            return sorted(names)
    raise connection.timed_out(_DOING, "their coordinators keep changing")


def _leader_epochs(connection: Connection, deadline: Deadline) -> dict[int, int | None]:
    # The topic is absent before the first group, and access rules may hide it.
    with suppress(TopicNotFound, StorageError):
        topic = metadata.layout(connection, OFFSETS_TOPIC, deadline)
        return metadata.leader_epochs(connection, topic, _DOING, deadline)
    return {}


def _ask_brokers(connection: Connection, deadline: Deadline) -> set[str]:
    for _ in connection.attempts(deadline):
        brokers.describe(connection, deadline)  # Or the client leaves out one that has come back.
        answer = connection.ask(rpc(AdminClient.list_consumer_groups), _DOING, deadline)
        if not answer.errors:
            return {group.group_id for group in answer.valid}
    raise connection.timed_out(_DOING, answer.errors[0].str())


def _await_coordinators(connection: Connection, partitions: int, deadline: Deadline) -> None:
    """A leader describes a group only once it has loaded the group's partition."""

    def describe(admin: AdminClient, seconds: float) -> dict[str, Future[Any]]:
        pending = admin.describe_consumer_groups(probes(partitions), request_timeout=seconds)
        expected = KafkaError.GROUP_ID_NOT_FOUND, KafkaError.GROUP_AUTHORIZATION_FAILED
        return {name: unless(answer, *expected) for name, answer in pending.items()}

    if partitions:
        connection.ask(describe, _DOING, deadline, of_coordinator=True)


def probes(partitions: int) -> list[str]:
    """Return one group name for each partition, which Java's hash of the name picks.

    That hash reads a string as a number in base 31, so counting in that base misses no partition.
    """
    digits = (divmod(index, 31) for index in range(partitions))
    return [f"pylog-probe-{ord('A') + high:c}{ord('A') + low:c}" for high, low in digits]
