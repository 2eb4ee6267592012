"""List a cluster's groups.

Each broker lists the groups of the partitions of __consumer_offsets that it coordinates. While a
partition is between two coordinators, or has none, its groups are left out without an error.
"""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from pylog._base.errors import StorageError, TopicNotFound, Unavailable
from pylog._format.offsets import OFFSETS_TOPIC
from pylog._kafka.connection import brokers
from pylog._kafka.connection.connection import Connection, rpc
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.groups.offsets import unless
from pylog._kafka.metadata import metadata

_DOING = "list the groups"
_HASH_BASE = 31


def list_groups(connection: Connection) -> list[str]:
    """List before and after hearing from every coordinator. A move spoils only one of the two."""
    deadline = connection.deadline()
    before = _ask_brokers(connection, deadline)
    _await_coordinators(connection, deadline)
    return sorted(before | _ask_brokers(connection, deadline))


def _ask_brokers(connection: Connection, deadline: Deadline) -> set[str]:
    for _ in connection.attempts(deadline):
        brokers.describe(connection, deadline)  # Or the client leaves out one that has come back.
        answer = connection.ask(rpc(AdminClient.list_consumer_groups), _DOING, deadline)
        if not answer.errors:
            return {group.group_id for group in answer.valid}
    raise connection.timed_out(_DOING, answer.errors[0].str())


def _await_coordinators(connection: Connection, deadline: Deadline) -> None:
    """Describe a group of each partition, which only a coordinator that has loaded it will do."""

    def describe(admin: AdminClient, seconds: float) -> dict[str, Future[Any]]:
        pending = admin.describe_consumer_groups(probes(len(indexes)), request_timeout=seconds)
        expected = KafkaError.GROUP_ID_NOT_FOUND, KafkaError.GROUP_AUTHORIZATION_FAILED
        return {name: unless(answer, *expected) for name, answer in pending.items()}

    reason = None
    for _ in connection.attempts(deadline):
        try:
            topic = metadata.layout(connection, OFFSETS_TOPIC, deadline)
        except (TopicNotFound, StorageError):  # No group has made it yet, or access rules hide it.
            return
        except Unavailable:
            break
        indexes = range(len(topic.partitions))
        if (reason := metadata.explain_stall(topic, indexes)) is None:
            connection.ask(describe, _DOING, deadline, of_coordinator=True)
            return
    raise connection.timed_out(_DOING, reason)


def probes(partitions: int) -> list[str]:
    """Return group names whose Java hashes are consecutive, so that each partition gets one."""
    digits = (divmod(index, _HASH_BASE) for index in range(partitions))
    return [f"pylog-probe-{ord('A') + high:c}{ord('A') + low:c}" for high, low in digits]
