"""A broker's directory, its topics and its groups, as a back end that refuses every change."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NoReturn

from pylog._api.consumer.poller import Poller
from pylog._api.consumer.subscription import Options, Subscription
from pylog._api.group import group_not_found
from pylog._api.places import Moment, OffsetSpec, OffsetSpecs
from pylog._api.topic import TopicRef
from pylog._base.checks import check_topic_name
from pylog._base.errors import TopicNotFound, Unsupported
from pylog._base.values import Broker, Member, Offsets, PartitionInfo, QueueStats, TopicPartition
from pylog._brokerdir import unknowns
from pylog._brokerdir.consumer import BrokerAssignment, BrokerFetcher
from pylog._brokerdir.header_index import HeaderIndexCache
from pylog._brokerdir.image import Image, KnownTopic, Placement
from pylog._brokerdir.listing import ListedTopic, Listing, Partitions
from pylog._brokerdir.metadata import Metadata
from pylog._brokerdir.offsets import CommittedOffsets, last_values
from pylog._brokerdir.partition import BrokerPartition
from pylog._brokerdir.transactions import Isolation
from pylog._format import names
from pylog._format.internal.kraft import METADATA_TOPIC
from pylog._format.offsets import OFFSETS_TOPIC, Bookmark, CommitKey
from pylog._format.sequences import SEQUENCES_TOPIC, History
from pylog._log import seeking
from pylog._log.consumer import AssignedLog
from pylog._log.reader import OnDamage
from pylog._log.scan import LogScan
from pylog._native import Record
from pylog._native.directory import Directory


class _ReadOnly:
    is_replicated: ClassVar[bool] = False
    directory: Directory

    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        self.directory.check_open()
        raise Unsupported("the store is open read-only")


class BrokerStore(_ReadOnly):
    create_topic = delete_topic = set_defaults = _ReadOnly.refuse
    new_accumulator = new_queue = new_transaction = _ReadOnly.refuse

    def __init__(
        self,
        directory: Directory,
        *,
        mmap: bool,
        isolation: Isolation = Isolation.STABLE,
        only: Partitions | None = None,
    ) -> None:
        self.directory, self.location = directory, directory.path
        self.listing = Listing(directory, only)
        self.metadata, self.warnings = Metadata(directory), unknowns.Warnings()
        self._new_partition = partial(
            BrokerPartition, directory, mmap=mmap, isolation=isolation, cache=HeaderIndexCache()
        )
        self._opened: dict[tuple[str, str, int], BrokerPartition] = {}
        self._committed = CommittedOffsets()
        self._pollers: weakref.WeakSet[Poller] = weakref.WeakSet()

    @property
    def is_closed(self) -> bool:
        return self.directory.closed

    def topic_names(self) -> Iterable[str]:
        return self.listing.topics()

    def image(self) -> Image | None:
        """Return the cluster's metadata, if this directory has it."""
        is_here = METADATA_TOPIC in self.listing.topics() and not self.listing.given
        return self.metadata.image() if is_here else None

    def known(self, name: str) -> KnownTopic | None:
        """Return what the metadata says of a topic, unless the files are of a namesake."""
        known = image.topics.get(name) if (image := self.image()) else None
        listed = self.listing.topics().get(name)
        return known if known and (listed is None or listed.id == known.id) else None

    def listed(self, name: str) -> ListedTopic | None:
        """A topic that lies wholly on other brokers can be asked about, though not read."""
        if (listed := self.listing.topics().get(name)) is None and (known := self.known(name)):
            return ListedTopic(known.id, 0, {})
        return listed

    def placement(self, name: str, index: int) -> Placement:
        known = self.known(name)
        return known.partitions.get(index, Placement()) if known else Placement()

    def open_topic(self, name: str) -> BrokerTopic:
        if (listed := self.listed(name)) is None:
            raise TopicNotFound(f"there is no topic {name!r} in {self.location}")
        return BrokerTopic(self, name, listed.id)

    def name_of(self, topic: TopicRef) -> str:
        if isinstance(topic, str):
            return check_topic_name(topic)
        if not isinstance(topic, BrokerTopic) or topic.directory.path != self.location:
            raise ValueError(f"topic {topic.name!r} belongs to another store")
        topic.listed()
        return topic.name

    def partition(self, topic: BrokerTopic, index: int) -> BrokerPartition:
        # The name is part of the key, since a copy under another name has the original's id.
        if (partition := self._opened.get(key := (topic.name, topic.id, index))) is None:
            locate = partial(self.listing.locate, topic.name, index)
            placement = partial(self.placement, topic.name, index)
            partition = self._new_partition(
                topic.name, index, locate, is_only_replica=lambda: len(placement().replicas) == 1
            )
            partition = self._opened.setdefault(key, partition)
        return partition

    def partitions_here(self, name: str) -> list[BrokerPartition]:
        """Return the topic's partitions that lie in this directory, if it has any."""
        if name not in self.listing.topics():
            return []
        topic = self.open_topic(name)
        return [topic.partition(index) for each, index in self.listing.partitions if each == name]

    def new_poller(self, topics: list[TopicRef], options: Options) -> Poller:
        opened = [self.open_topic(self.name_of(topic)) for topic in topics]
        subscription = BrokerSubscription(self, opened, options)
        if options.group is not None:
            self.refuse()
        for name in subscription.names:
            topic = self.open_topic(name)
            topic.among(range(topic.partitions))
        assignment = BrokerAssignment(subscription, options)
        self._pollers.add(
            poller := Poller(self, subscription, assignment, BrokerFetcher(), options)
        )
        return poller

    def last_sequence(self, id: str, *, settled: bool = True) -> int | None:
        return History.decode(id, self.read_table(SEQUENCES_TOPIC).get(id.encode())).last

    def read_table(self, name: str) -> dict[bytes, bytes]:
        return last_values(self.partitions_here(name))

    def committed(self) -> dict[CommitKey, int]:
        """Return every group's offsets, including those for other brokers' partitions."""
        return self._committed.read(self.partitions_here(OFFSETS_TOPIC))

    def group_names(self) -> list[str]:
        return sorted({key.group for key in self.committed() if key[1:] in self.listing.partitions})

    def open_group(self, name: str) -> BrokerGroup:
        self.directory.check_open()
        return BrokerGroup(self, name)

    def watch_groups(self) -> Iterable[BrokerGroup]:
        return map(self.open_group, self.group_names())

    def brokers(self) -> list[Broker]:
        self.directory.check_open()
        return []

    def open_table(self, topic: object) -> NoReturn:
        raise Unsupported(
            f"{self.location} is a broker's directory, which may lack partitions and does not say "
            "how keys are placed. For a table, import it with pylog salvage"
        )

    def backup(self, dst: str | os.PathLike[str]) -> NoReturn:
        self.directory.check_open()
        raise Unsupported(f"{self.location} is not a pylog store; import it with pylog salvage")

    def close(self) -> None:
        for poller in list(self._pollers):
            poller.close_with_store()
        self.directory.close()


class BrokerTopic(_ReadOnly):
    check_writable = encoder = write = write_each = _ReadOnly.refuse
    configure = config_after = grow = sync = trim = maintain = _ReadOnly.refuse

    def __init__(self, store: BrokerStore, name: str, id: str) -> None:
        self._store, self.directory, self.name, self.id = store, store.directory, name, id

    def listed(self) -> ListedTopic:
        listed = self._store.listed(self.name)
        if listed is None or listed.id != self.id:
            raise TopicNotFound(f"topic {self.name!r} was deleted")
        return listed

    @property
    def partitions(self) -> int:
        known = self._store.known(self.name)
        return max(self.listed().partitions, len(known.partitions) if known else 0)

    @property
    def config(self) -> dict[str, Any]:
        """Only the settings that are known."""
        config: dict[str, Any] = dict(self.listed().own_config)
        if (known := self._store.known(self.name)) and (image := self._store.image()):
            config |= image.config(self.name, self._store.metadata.node())
            if 0 in known.partitions:
                config["replication_factor"] = len(known.partitions[0].replicas)
        return config

    def among(self, indexes: Sequence[int]) -> list[int]:
        """Return those that are here, and warn of what a read leaves out. Raise if none is."""
        here = [index for index in indexes if (self.name, index) in self._store.listing.partitions]
        if not here:
            part = f"partition {indexes[0]} of " if len(indexes) == 1 else ""
            placements = (self._store.placement(self.name, index) for index in indexes)
            raise Unsupported(unknowns.not_here(f"{part}topic {self.name!r}", placements))
        absent = sorted(set(indexes).difference(here))
        self._store.warnings.of_topic(self.name, parts := list(map(self.partition, here)), absent)
        if self._store.known(self.name):
            self._store.warnings.of_watermarks(self.name, parts)
        return here

    def partition(self, index: int) -> BrokerPartition:
        return self._store.partition(self, index)

    def partitions_here(self) -> list[BrokerPartition]:
        self.listed()
        return self._store.partitions_here(self.name)

    def scan(
        self,
        indexes: Sequence[int],
        starts: OffsetSpecs,
        stops: OffsetSpecs,
        key: bytes | None,
        on_damage: OnDamage | None,
        tails: Mapping[int, int],
    ) -> LogScan:
        topic = self._store, self.directory, self.name, self.partition
        return LogScan(*topic, self.among(indexes), starts, stops, key, on_damage, tails)

    def get(self, index: int, offset: int) -> Record:
        part = self.partition(*self.among([index]))
        return part.consistently(lambda view: part.record_at(view, offset))

    def lookup_cache(self, index: int) -> None:
        """The native fast path knows nothing of gaps or transactions."""

    def offset_at(self, index: int, spec: OffsetSpec) -> tuple[int, range]:
        return seeking.locate(self.partition(*self.among([index])), spec)

    def describe(self) -> dict[int, PartitionInfo]:
        described = {}
        for part in self.partitions_here():
            leader, replicas, isr, _ = self._store.placement(self.name, part.index)
            described[part.index] = replace(
                part.describe(), leader=leader, replicas=replicas, isr=isr
            )
        return described


class BrokerGroup(_ReadOnly):
    resolve = seek = delete = _ReadOnly.refuse

    def __init__(self, store: BrokerStore, name: str) -> None:
        self._store, self.directory, self.name = store, store.directory, name

    def members(self) -> list[Member]:
        self.directory.check_open()
        return []

    def _check_is_here(self) -> None:
        """Raise if its commits are known to lie on other brokers, where it may well have some."""
        if (known := self._store.known(OFFSETS_TOPIC)) and known.partitions:
            index = unknowns.coordinator_partition(self.name, len(known.partitions))
            if (OFFSETS_TOPIC, index) not in self._store.listing.partitions:
                what = f"{OFFSETS_TOPIC}-{index}, which would hold group {self.name!r},"
                placement = self._store.placement(OFFSETS_TOPIC, index)
                raise Unsupported(unknowns.not_here(what, [placement]))

    def _commits(self, *, here: bool) -> Offsets:
        return {
            (key.topic, key.partition): offset
            for key, offset in sorted(self._store.committed().items())
            if key.group == self.name and (key[1:] in self._store.listing.partitions) == here
        }

    def offsets(self) -> Offsets:
        if not (offsets := self._commits(here=True)):
            self._check_is_here()
        return offsets

    def offsets_elsewhere(self) -> Offsets:
        """Return its commits in the partitions of other brokers, where its lag is unknown."""
        return self._commits(here=False)

    def queue_stats(self) -> dict[str, QueueStats]:
        return {}

    def topics(self, offsets: Offsets) -> list[str]:
        return sorted({topic for topic, _ in offsets})

    def lag(self) -> Offsets:
        if not (offsets := self.offsets()):
            raise group_not_found(self.name)
        absent = [names.partition_directory(*place) for place in self.offsets_elsewhere()]
        self._store.warnings.of_group(self.name, absent)
        return {
            (name, part.index): seeking.lag(part, offsets.get((name, part.index), 0))
            for name in self.topics(offsets)
            for part in self._store.partitions_here(name)
        }


class BrokerSubscription(Subscription[AssignedLog]):
    def __init__(self, store: BrokerStore, topics: Sequence[BrokerTopic], options: Options) -> None:
        self._store = store
        self._topics = {topic.name: topic for topic in topics}
        super().__init__(options)

    def counts(self) -> dict[str, int]:
        deleted = self.deleted()
        return {name: each.partitions for name, each in self._topics.items() if name not in deleted}

    def deleted(self, *, look_again: bool = False) -> set[str]:
        if self._options.pattern is None:
            return set()
        now = self._store.listing.topics()
        return {n for n, topic in self._topics.items() if n not in now or now[n].id != topic.id}

    def _replace_topics(self, deleted: set[str]) -> None:
        kept = {name: topic for name, topic in self._topics.items() if name not in deleted}
        new = filter(self.matches, set(self._store.topic_names()) - kept.keys())
        self._topics = kept | {name: self._store.open_topic(name) for name in new}

    def _find_ends(self) -> dict[TopicPartition, Bookmark]:
        partitions = (part for topic in self._topics.values() for part in topic.partitions_here())
        return {(part.topic, part.index): Bookmark(part.view().end) for part in partitions}

    def _new_partition(
        self, place: TopicPartition, stop: int | Moment, *, skips_loss: bool
    ) -> AssignedLog:
        return AssignedLog(self._topics[place[0]].partition(place[1]), stop, skips_loss=skips_loss)
