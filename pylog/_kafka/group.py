"""Inspect, seek and delete a cluster's consumer groups without joining them."""

from __future__ import annotations

import re
from contextlib import suppress

import confluent_kafka as kafka
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError

from pylog._api.consumer.poller import Poller
from pylog._api.group import Targets, check_empty, group_not_found
from pylog._base.errors import Error, Fenced, OffsetOutOfRange, TopicNotFound, Unavailable
from pylog._base.values import Member, Offsets, QueueStats
from pylog._kafka.connection import errors
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.consumer.partition import checked_offset_at
from pylog._kafka.context import Context
from pylog._kafka.groups import offsets
from pylog._kafka.groups.offsets import Commits
from pylog._kafka.scan import Filter
from pylog._kafka.topic import KafkaTopic

_CLIENT_ID = re.compile(r"pylog-([0-9]{1,10})@(.*)")
# This is given up soon, or after a failover it could rewind a consumer that has run meanwhile.
_SECOND_COMMIT = 2.0


class KafkaGroup:
    def __init__(self, context: Context, name: str, store: object) -> None:
        self.name = name
        self._store = store
        self._context = context
        self._connection = context.connection

    def members(self) -> list[Member]:
        group, members = offsets.describe(self._connection, self.name), []
        for member in group.members if group else ():
            share, own = sorted(offsets.share_of(member)), _CLIENT_ID.fullmatch(member.client_id)
            host, pid = (own[2], int(own[1])) if own else (member.host.lstrip("/"), 0)
            topics = tuple(dict.fromkeys(topic for topic, _ in share))
            members.append(
                Member(
                    id=member.member_id, host=host, pid=pid, topics=topics, assignment=tuple(share)
                )
            )
        return sorted(members, key=lambda member: member.id)

    def offsets(self) -> Offsets:
        deadline = self._connection.deadline()
        stored = offsets.await_stable_commits(
            self._connection, self.name, self._commits(deadline), deadline
        )
        return {place: stored[place].offset for place in sorted(stored)}

    def lag(self) -> Offsets:
        """Return the lag without waiting for open transactions, which a crash can leave."""
        deadline, lag = self._connection.deadline(), {}
        committed = {place: each.offset for place, each in self._commits(deadline).items()}
        if not (topics := self.topics(committed)):
            self._check_exists()
        for name in topics:
            with suppress(TopicNotFound):
                topic, bounds = self._topic_with_bounds(name)
                for index, held in sorted(bounds.items()):
                    left = range(max(committed.get((name, index), 0), held.start), held.stop)
                    lag[name, index] = len(left) if _has_record(topic, index, left) else 0
        return lag

    def _check_exists(self) -> None:
        """Before Kafka 4.0, a coordinator describes a group that it does not know as dead."""
        group = offsets.describe(self._connection, self.name)
        if group is None or group.state == kafka.ConsumerGroupState.DEAD:
            raise group_not_found(self.name)

    def _commits(self, deadline: Deadline) -> Commits:
        counts = self._context.catalog.partition_counts(deadline)
        places = [(name, index) for name, count in counts.items() for index in range(count)]
        if counts:
            offsets.await_coordinator(self._connection, self.name, min(counts), deadline)
        return offsets.commits(self._connection, self.name, places, deadline)

    def _topic_with_bounds(self, name: str) -> tuple[KafkaTopic, dict[int, range]]:
        layout = self._context.catalog.layout(name)
        topic = KafkaTopic(self._context, layout, self._store)
        return topic, topic.held_offsets(range(len(layout.partitions)))

    def queue_stats(self) -> dict[str, QueueStats]:
        return {}

    def topics(self, offsets: Offsets) -> list[str]:
        read = {topic for member in self.members() for topic in member.topics}
        # The coordinator names a member's topics only once it has been given its share.
        for client in self._connection.dependents():
            if isinstance(client, Poller) and client.is_in(self.name):
                read.update(client.subscription.names)
        return sorted(read | {topic for topic, _ in offsets})

    def resolve(self, targets: Targets) -> Offsets:
        fetched = {name: self._topic_with_bounds(name) for name in {name for name, _ in targets}}
        resolved = {}
        for (name, index), spec in targets.items():
            found, bounds = fetched[name]
            resolved[name, index] = checked_offset_at(found, index, bounds[index], spec)
        return resolved

    def seek(self, targets: Targets) -> None:
        self._connection.check_writable()
        check_empty(self, "seek")
        if not (wanted := self._seek_request(targets)):
            return
        doing, deadline = f"seek group {self.name!r}", self._connection.deadline()
        for _ in self._connection.attempts(deadline):
            if (error := self._commit(wanted, doing, deadline)) is None:
                # A replica that takes over can hide the last write until the next one. A second
                # commit tells the replicas that the first stands.
                with suppress(Error):
                    self._commit(wanted, doing, Deadline(deadline.left(_SECOND_COMMIT)))
                return
            if errors.kind_of(error) is TopicNotFound:
                # Either it is gone, which raises here, or the coordinator has yet to hear of it.
                wanted = self._seek_request(targets)
            elif errors.kind_of(error) not in (Fenced, Unavailable):
                raise self._connection.translate(error, doing)
            check_empty(self, "seek")
        raise self._connection.timed_out(doing)

    def _commit(
        self, wanted: list[kafka.TopicPartition], doing: str, deadline: Deadline
    ) -> KafkaError | None:
        answer = self._connection.ask(
            lambda admin, seconds: admin.alter_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(self.name, wanted)], request_timeout=seconds
            )[self.name],
            doing,
            deadline,
            changes=True,
            of_coordinator=True,
        )
        return next((each.error for each in answer.topic_partitions if each.error), None)

    def _seek_request(self, targets: Targets) -> list[kafka.TopicPartition]:
        return [kafka.TopicPartition(*at, offset) for at, offset in self.resolve(targets).items()]

    def delete(self) -> None:
        self._connection.check_writable()
        check_empty(self, "delete")
        # This waits for a new coordinator, which could otherwise call the group unknown.
        has_commits = bool(self._commits(self._connection.deadline()))
        if not (self._context.commit_registry.remove(self.name) or has_commits):
            self._check_exists()  # The request cannot tell, since a retry finds the group gone.
        self._connection.ask(
            lambda admin, seconds: offsets.unless(
                admin.delete_consumer_groups([self.name], request_timeout=seconds)[self.name],
                KafkaError.GROUP_ID_NOT_FOUND,
            ),
            f"delete group {self.name!r}",
            of_coordinator=True,
            changes=True,
        )


def _has_record(topic: KafkaTopic, index: int, left: range) -> bool:
    """Markers and aborted records take offsets too, and only reading tells them apart."""
    try:
        return topic.first_record(index, left, Filter()) is not None
    except OffsetOutOfRange:  # Retention is removing records that the group has not read.
        return True
