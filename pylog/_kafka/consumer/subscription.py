"""The cluster's topics that a consumer reads, as it last saw them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from pylog._api.consumer.subscription import Options, Subscription
from pylog._api.places import Moment
from pylog._base.errors import TopicNotFound, Unavailable
from pylog._base.values import TopicPartition
from pylog._format.offsets import Bookmark
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.consumer.partition import KafkaAssignedPartition
from pylog._kafka.context import Context
from pylog._kafka.metadata import metadata
from pylog._kafka.topic import KafkaTopic

# Listing every topic is a large request, so a pattern is matched only this often, in seconds.
_MATCH_INTERVAL = 1.0
# A commit first checks its topics' ids, but no more often than this, and not for long in an outage.
_CHECK_INTERVAL, _LONGEST_CHECK = 0.1, 1.0


class _Cluster(Protocol):
    context: Context

    def topic_names(self) -> Iterable[str]: ...

    def open_topic(self, name: str) -> KafkaTopic: ...


class KafkaSubscription(Subscription[KafkaAssignedPartition]):
    def __init__(self, cluster: _Cluster, topics: Iterable[KafkaTopic], options: Options) -> None:
        self._cluster = cluster
        self._topics = {topic.name: topic for topic in topics}
        self._grown: dict[KafkaTopic, int] = {}
        self._deleted: set[KafkaTopic] = set()
        self._created: dict[str, KafkaTopic] = {}
        self._next_match: Deadline | None = None
        self._next_check: dict[str, Deadline] = {}
        self._held: dict[TopicPartition, range] = {}
        self._committed_to: set[str] = set()
        super().__init__(options)

    def counts(self) -> dict[str, int]:
        if self._deleted and self._options.pattern is None:
            raise metadata.deleted(min(topic.name for topic in self._deleted.copy()))
        return {name: self._count(topic) for name, topic in self._topics.items()}

    def _count(self, topic: KafkaTopic) -> int:
        return self._grown.get(topic) or len(topic.layout.partitions)

    def look_again(self) -> bool:
        """Refresh the metadata, and say whether a topic has come, grown or gone.

        This is thread-safe, since it only leaves notes.
        """
        has_news = False
        for topic in self._topics.values():
            connection = topic.connection
            try:
                now = metadata.refetch(connection, topic.layout, connection.deadline())
            except TopicNotFound:
                self._deleted.add(topic)
                has_news = True
                continue
            if len(now.partitions) > self._count(topic):
                self._grown[topic], has_news = len(now.partitions), True
        return self._match() or has_news

    def still_exist(self, names: set[str]) -> bool:
        self.look_again()
        return names <= {name for name, topic in self._topics.items() if topic not in self._deleted}

    def check_not_recreated(self, names: set[str], deadline: Deadline) -> None:
        """A coordinator refuses a commit to a deleted topic, but applies it to a namesake."""
        brief, topics = Deadline(deadline.left(_LONGEST_CHECK)), self._topics
        for name in names & topics.keys():
            if (due := self._next_check.get(name)) and not due.has_passed:
                continue
            now = known = topics[name].layout
            with suppress(TopicNotFound, Unavailable):
                now = metadata.layout(topics[name].connection, name, brief)
            if now != known and not self.still_exist({name}):
                raise metadata.deleted(name)
            self._next_check[name] = Deadline(_CHECK_INTERVAL)

    def _match(self) -> bool:
        if self._options.pattern is None or (self._next_match and not self._next_match.has_passed):
            return False
        for name in filter(self.matches, set(self._cluster.topic_names()) - self._topics.keys()):
            with suppress(TopicNotFound):
                self._created[name] = self._cluster.open_topic(name)
        self._next_match = Deadline(_MATCH_INTERVAL)
        return bool(self._created)

    def deleted(self, *, look_again: bool = False) -> set[str]:
        if self._options.pattern is None:
            return set()
        if look_again:
            self.look_again()
        return {name for name, topic in self._topics.items() if topic in self._deleted}

    def _replace_topics(self, deleted: set[str]) -> None:
        if self._next_match is None:
            self._match()
        topics = self._topics.copy()
        for name in deleted:
            self._deleted.discard(topic := topics.pop(name))
            self._grown.pop(topic, None)
            self._next_check.pop(name, None)
        self._committed_to -= deleted
        while self._created:
            topics.setdefault(*self._created.popitem())
        self._topics = topics

    def fetch_bounds(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, range]:
        """Fetch the offsets that these partitions hold, and keep them for new assignments."""
        wanted, found = list(places), {}
        for name, topic in self._topics.items():
            if indexes := [index for its_topic, index in wanted if its_topic == name]:
                bounds = topic.held_offsets(indexes)
                found.update({(name, index): held for index, held in bounds.items()})
        self._held.update(found)
        return found

    def note_commits(self, group: str, names: Iterable[str]) -> None:
        """Record that the group has committed, so that a later member can detect expiry."""
        if topics := [self._topics[name] for name in set(names) - self._committed_to]:
            self._committed_to.update(topic.name for topic in topics)
            topics[0].context.commit_registry.add(group, [topic.layout for topic in topics])

    def first_counts(self, group: str) -> dict[str, int]:
        """How many partitions each topic had when the group began, as far as is known yet."""
        if self._options.pattern is None:
            return self.counts()
        registry = self._cluster.context.commit_registry
        younger = registry.younger_than(group, [topic.layout for topic in self._topics.values()])
        return self.counts() | {layout.name: 0 for layout in younger}

    def once_committed_to(self, group: str, names: Iterable[str]) -> set[str]:
        if not (topics := [self._topics[name] for name in names]):
            return set()
        layouts = topics[0].context.commit_registry.among(group, [topic.layout for topic in topics])
        return {layout.name for layout in layouts}

    def _find_ends(self) -> dict[TopicPartition, Bookmark]:
        return {
            place: Bookmark(held.stop)
            for place, held in self.fetch_bounds(self.everything()).items()
        }

    def _new_partition(
        self, place: TopicPartition, stop: int | Moment, *, skips_loss: bool
    ) -> KafkaAssignedPartition:
        topic, held = self._topics[place[0]], self._held[place]
        return KafkaAssignedPartition(topic, place[1], held, stop, skips_loss=skips_loss)
