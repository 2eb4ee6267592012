"""A consumer's partitions on a cluster: following its group, and committing to the coordinator."""

from __future__ import annotations

import logging
import re
import weakref
from collections.abc import Iterable
from contextlib import suppress

import confluent_kafka as kafka
from confluent_kafka import ConsumerGroupState, KafkaException

from pylog._api.consumer.assignment import Assignment, Commit
from pylog._api.consumer.subscription import Options
from pylog._base.errors import Fenced, OffsetOutOfRange, TopicNotFound, Unavailable
from pylog._base.values import TopicPartition
from pylog._format.offsets import Bookmark, parse_ranges, spell_ranges
from pylog._kafka.connection import errors
from pylog._kafka.connection.connection import Connection
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.consumer.partition import KafkaAssignedPartition
from pylog._kafka.consumer.subscription import KafkaSubscription
from pylog._kafka.groups import offsets
from pylog._kafka.groups.membership import KafkaMembership
from pylog._native import Guard

_log = logging.getLogger("pylog")

# A commit's metadata: how many partitions its topic had when the group began on it, and
# any offsets above the commit that are finished.
_METADATA = re.compile(r"pylog partitions=([0-9]{1,9})(?: finished=(.+))?")
# Finding the partitions that a transaction holds is slow, so it alternates with reading the rest.
_SEARCH = _SEARCH_PAUSE = 1.0


class KafkaAssignment(Assignment[KafkaAssignedPartition]):
    membership: KafkaMembership | None
    _subscription: KafkaSubscription

    def __init__(
        self, connection: Connection, subscription: KafkaSubscription, options: Options
    ) -> None:
        super().__init__(subscription, options)
        self._connection = connection
        self._stored: dict[TopicPartition, Bookmark] = {}
        self._confirmed_share: object = None
        self._pending: set[TopicPartition] = set()
        self._search_pause = Deadline(_SEARCH_PAUSE)
        if options.group is not None:
            connection.check_writable()
            first_counts = subscription.first_counts(options.group)
            self.membership = KafkaMembership(connection, subscription.names, options, self.nudges)
            self.membership.first_counts = first_counts
            weakref.finalize(self, self.membership.resign).atexit = False
            self.membership.join()

    def await_group(self) -> None:
        """Wait for an assignment. Getting none is no error: a busy member can delay a rebalance."""
        if (membership := self.membership) is None or not self._subscription.names:
            return
        self._subscription.look_again()  # An outage is an error, and this raises it.
        for _ in self._connection.attempts(self._connection.deadline()):
            membership.raise_failure()
            membership.beat()
            if membership.has_share or membership.surplus or membership.is_leaving:
                return
            if not membership.is_member():
                membership.join()

    def prepare_to_seek(self) -> None:
        for place, held in self._subscription.fetch_bounds(self.partitions).items():
            self.partitions[place].held = held

    def _follow_group(self) -> list[Guard]:
        membership = self.membership
        assert membership is not None
        membership.raise_failure()
        if not membership.is_member():
            self.drop(self.partitions)
            if self._closed:
                return []
            membership.join()
        if surplus := membership.surplus:
            try:
                self.drop(surplus & self.partitions.keys())
            finally:
                membership.release(surplus)
        if (due := set(membership.owns - self.partitions.keys())) and not self._closed:
            with suppress(Fenced):
                self._gain(self._look_up(membership, due))
        self.is_settled = self._options.stop is not None and self._has_all_it_is_due(membership)
        return [membership.token()]

    def _look_up(
        self, membership: KafkaMembership, due: set[TopicPartition]
    ) -> set[TopicPartition]:
        """Load the commits, and return the partitions that no open transaction is committing to."""
        if due <= self._pending and not self._search_pause.has_passed:
            return set()
        if not due <= self._subscription.everything():
            self._subscription.look_again()
            due &= self._subscription.everything()
        everything, deadline = self._subscription.everything(), self._connection.deadline()
        stored, pending = offsets.stable_commits(
            self._connection, membership.group, due, deadline, Deadline(_SEARCH)
        )
        stored |= offsets.commits(
            self._connection, membership.group, everything - (due - pending), deadline
        )
        self._check_not_expired(membership.group, {topic for topic, _ in stored})
        self._pending, self._search_pause = pending, Deadline(_SEARCH_PAUSE)
        for name in self._subscription.names:
            commits = [each for (topic, _), each in stored.items() if topic == name]
            if commits:
                membership.first_counts[name] = _first_count(commits)
        self._stored = {place: _bookmark(each) for place, each in stored.items()}
        return due - pending

    def _check_not_expired(self, group: str, committed_to: set[str]) -> None:
        """Report expired commits. Starting afresh would repeat records, or skip unread ones."""
        subscription = self._subscription
        subscription.note_commits(group, committed_to)
        lost = subscription.once_committed_to(group, set(subscription.names) - committed_to)
        # Another member may have made the first commit just now.
        places = {place for place in subscription.everything() if place[0] in lost}
        found, pending = offsets.stable_commits(
            self._connection, group, places, self._connection.deadline(), Deadline(_SEARCH)
        )
        if not (lost := lost - {topic for topic, _ in (*found, *pending)}):
            return
        problem = (
            f"the brokers no longer have the commits of group {group!r} to topic {min(lost)!r}: "
            "they expired after offsets.retention.minutes, or another tool deleted them"
        )
        if self._options.on_data_loss == "raise":
            raise OffsetOutOfRange(
                f"{problem}; close the consumer and seek or delete the group, or pass "
                "on_data_loss='skip'"
            )
        _log.warning("%s; starting afresh", problem)

    def note_committed(self, commit: Commit) -> None:
        super().note_committed(commit)
        if self.membership is not None:
            self._subscription.note_commits(self.membership.group, _topics(commit))

    def _load(self, gained: set[TopicPartition]) -> dict[TopicPartition, Bookmark]:
        self._subscription.fetch_bounds(gained)
        return self._stored

    def _has_all_it_is_due(self, membership: KafkaMembership) -> bool:
        """Say whether the assignment is final. A new member gets none until others release it."""
        if not self._subscription.names:
            return True
        owns = membership.owns
        if not (membership.has_share and membership.is_member() and self.partitions.keys() == owns):
            return False
        everything = self._subscription.everything()
        if owns is not self._confirmed_share and not everything <= owns:
            group = offsets.describe(self._connection, membership.group)
            if group is None or group.state != ConsumerGroupState.STABLE:
                return False
            shares = [offsets.share_of(member) for member in group.members]
            if owns not in shares or not everything <= set().union(*shares):
                return False
        self._confirmed_share = owns
        return True

    def offsets_for(self, commit: Commit) -> list[kafka.TopicPartition]:
        assert self.membership is not None
        claimed = []
        for assigned, bookmark in commit.bookmarks.items():
            assert isinstance(assigned, KafkaAssignedPartition)
            assigned.confirm(bookmark.offset)
            note = f"pylog partitions={self.membership.first_counts[assigned.place[0]]}"
            if bookmark.finished:
                note += f" finished={spell_ranges(bookmark.finished)}"
            claimed.append(kafka.TopicPartition(*assigned.place, bookmark.offset, note))
        return claimed

    def credentials(self, commit: Commit, deadline: Deadline) -> object:
        assert self.membership is not None
        self._subscription.check_not_recreated(_topics(commit), deadline)
        return self.membership.credentials(commit.guards, deadline)

    def _write(self, commit: Commit) -> None:
        """Commit, and retry after a refusal, which may only mean that a rebalance just ended."""
        assert self.membership is not None
        doing, deadline = f"commit for group {self._options.group!r}", self._connection.deadline()
        claimed, topics = self.offsets_for(commit), _topics(commit)
        for _ in self._connection.attempts(deadline):
            self._subscription.check_not_recreated(topics, deadline)
            try:
                self.membership.commit(claimed, commit.guards, deadline)
            except KafkaException as failure:
                error = failure.args[0]
            else:
                self.note_committed(commit)
                return
            if (kind := errors.kind_of(error)) in (Fenced, Unavailable):
                continue
            exist = self._subscription.still_exist(topics)
            # A coordinator may have yet to hear of a topic that exists.
            if not (kind is TopicNotFound and exist):
                raise self._connection.translate(error, doing)
        raise self._connection.timed_out(doing, error.str())

    def doubt(self, commit: Commit) -> None:
        """After a commit with an unknown outcome, resume from what the coordinator has."""
        assert self.membership is not None
        self.fence(commit)
        self.membership.change_token()


def _topics(commit: Commit) -> set[str]:
    return {assigned.place[0] for assigned in commit.bookmarks}


def _bookmark(commit: kafka.TopicPartition) -> Bookmark:
    note = _METADATA.fullmatch(commit.metadata or "")
    return Bookmark(commit.offset, 0, parse_ranges(note and note[2], commit.offset))


def _first_count(commits: Iterable[kafka.TopicPartition]) -> int:
    """Return the partition count when the group began. Other clients' commits only imply it."""
    notes = [(each.partition, _METADATA.fullmatch(each.metadata or "")) for each in commits]
    counts = [int(note[1]) for _, note in notes if note]
    return min(counts) if counts else 1 + max(index for index, _ in notes)
