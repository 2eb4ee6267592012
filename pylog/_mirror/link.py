"""One source topic, joined to the topic of that name in the destination."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pylog._api.consumer.subscription import OnDataLoss
from pylog._api.store import Store, store_backend
from pylog._api.topic import Topic, topic_backend
from pylog._api.transaction import Transaction, put_entry
from pylog._base.checks import BY_NAME
from pylog._base.errors import OffsetOutOfRange, TopicExists, TopicNotFound, Unsupported
from pylog._base.settings import Settings
from pylog._mirror.lease import Lease
from pylog._mirror.positions import CLAIM, POSITIONS_TOPIC, Progress, Saved, checksum, load
from pylog._native import Record

_log = logging.getLogger("pylog.mirror")

# These settings affect what the records mean. The rest suit one machine or cluster. Retention
# is never copied, since a spool's would remove the records that the copy exists to keep.
_COPIED_SETTINGS = (
    "cleanup_policy",
    "compression",
    "partitioner",
    "delete_retention_ms",
    "min_compaction_lag_ms",
    "max_compaction_lag_ms",
)


class Link:
    """A source topic and its copy. Nothing is changed before prepare()."""

    _target: Topic
    """Set by prepare()."""

    def __init__(self, source: Topic, dst: Store, group: str, on_data_loss: OnDataLoss) -> None:
        self.source, self._dst, self._group = source, dst, group
        self._on_data_loss = on_data_loss
        self.name, self.source_id, self.partitions = source.name, source.id, source.partitions
        # A broker's directory gives only the settings that it knows.
        self.config = Settings().for_topic() | source.config
        self.progress: dict[int, Progress] = {}
        self.is_fresh = False
        self._target_id = ""
        self._kept_ms: int | None = None

    def check_compatible(self) -> None:
        with suppress(TopicNotFound):
            self._check(self._dst.topic(self.name))

    def _check(self, target: Topic) -> None:
        self._target_id, count = target.id, target.partitions
        if self._target_id == self.source_id:
            raise ValueError(
                f"topic {self.name!r} is the same topic at both ends: "
                "a store cannot be mirrored into itself, or into a backup of itself"
            )
        if count > self.partitions or (count < self.partitions and not self._may_grow(target)):
            remedy = ". If the latter is the copy, grow it" if count < self.partitions else ""
            raise TopicExists(
                f"topic {self.name!r} has {self.partitions} partitions at the source and {count} "
                f"at the destination, so its records cannot keep their partitions{remedy}"
            )

    def _may_grow(self, target: Topic) -> bool:
        """Whether this is the mirror's own copy, from a time when the source was smaller."""
        saved = load(self._dst)
        # A claim does not tell which topic it was for, so one in use is left alone.
        if not (seen := set(self._own(saved))) and _is_unused(target):
            seen = {each.partition for each in self._entries(saved)}
        return 0 < len(seen) <= target.partitions

    def _entries(self, saved: Sequence[Saved]) -> list[Saved]:
        """This mirror's claim or position for each partition that it has seen."""
        return [
            each
            for each in saved
            if (each.group, each.topic) == (self._group, self.name)
            and _is_same(each.source_id, self.source_id)
        ]

    def _own(self, saved: Sequence[Saved]) -> dict[int, Progress]:
        return {
            each.partition: each.progress
            for each in self._entries(saved)
            if _is_same(each.destination_id, self._target_id)
        }

    def check_one_way(self, saved_at_source: Sequence[Saved]) -> None:
        """Refuse to copy records back to the topic that they came from."""
        for each in saved_at_source:
            if (each.source_id, each.destination_id) == (self._target_id, self.source_id):
                raise ValueError(
                    f"topic {self.name!r} has been mirrored the other way, by group "
                    f"{each.group!r}, so its records would come back and be doubled"
                )

    def prepare(self, lease: Lease, saved: Sequence[Saved]) -> None:
        """Create or grow the destination's topic, and find where each partition goes on."""
        if not self._entries(saved):
            self._claim(lease)
        saved = [each for each in saved if each.destination_id != CLAIM]
        if not self._target_id:
            self._create()
        self._target = target = self._dst.topic(self.name)
        self._check(target)
        if target.partitions < self.partitions:
            topic_backend(target).grow(self.partitions, is_copy=Settings(**self.config).compacts)
            _log.info("topic %r now has %d partitions at both ends", self.name, self.partitions)
        self.progress = self._own(saved)
        if self._target_id.startswith(BY_NAME) and self._lacks_its_copies(target):
            self.progress = {}
            saved = [each._replace(destination_id="") for each in saved]
        self.is_fresh = not self.progress
        if self.is_fresh:
            self._explain_fresh_start(saved)
        self._look_at_retention(target)

    def _claim(self, lease: Lease) -> None:
        """Without this, a source that grew before its first batch would not know its own copy."""
        with lease.transaction() as transaction:
            self._save(transaction, CLAIM, dict.fromkeys(range(self.partitions), Progress(0)))

    def _lacks_its_copies(self, target: Topic) -> bool:
        """Detect a recreated topic that has no id, by partitions that were copied but are empty."""
        return any(
            info.end == 0 and self.progress.get(index, Progress(0)).last_offset is not None
            for index, info in target.describe().items()
        )

    def _create(self) -> None:
        config = {name: self.config[name] for name in _COPIED_SETTINGS}
        # A broker's limit is on compressed batches, so a record may be larger than its source's.
        # The default is left unnamed, so that a cluster that allows less can keep its own limit.
        largest = max(self.config["max_message_bytes"], Settings().max_message_bytes)
        if largest > Settings().max_message_bytes or not store_backend(self._dst).is_replicated:
            config["max_message_bytes"] = largest
        config |= {"retention_ms": None, "retention_bytes": None}
        with suppress(TopicExists):
            self._dst.create_topic(self.name, partitions=self.partitions, **config)
            _log.info("created topic %r at the destination, with no retention", self.name)

    def _explain_fresh_start(self, saved: Sequence[Saved]) -> None:
        earlier = [each for each in saved if each.source_id == self.source_id]
        if groups := [each.group for each in earlier if each.destination_id == self._target_id]:
            _log.warning(
                "topic %r was copied here by group %r, and group %r now copies it again",
                *(self.name, groups[0], self._group),
            )
        elif earlier:
            _log.warning("topic %r was deleted at the destination: copying it afresh", self.name)

    def _look_at_retention(self, target: Topic) -> None:
        config = target.config
        if "delete" not in config["cleanup_policy"]:
            return
        if config["retention_clock"] == "record":
            self._kept_ms = config["retention_ms"]
        if self.is_fresh and config["retention_bytes"] and not config["retain_for"]:
            _log.warning(
                "the destination keeps only the last %d bytes of each partition of %r",
                *(config["retention_bytes"], self.name),
            )

    def check_history(self) -> None:
        """Refuse a source that has other records at offsets that were copied."""
        for index, progress in self.progress.items():
            if progress.last_offset is None:
                continue
            try:
                record = self.source.get(progress.last_offset, partition=index)
            except OffsetOutOfRange:  # It has expired, or lies past the end, which reading reports.
                continue
            if checksum(record) != progress.last_crc:
                raise OffsetOutOfRange(
                    f"offset {record.offset} of {self.name}-{index} is not the record that was "
                    "copied, as after restoring the source from a backup. To copy all that it "
                    "now holds, mirror it with another group"
                )

    def is_current(self, src: Store) -> bool:
        """Whether both topics are still those that were joined. Raises if either is gone."""
        return self.has_source(src) and self._dst.topic(self.name).id == self._target_id

    def has_source(self, src: Store) -> bool:
        source = src.topic(self.name)
        return (source.id, source.partitions) == (self.source_id, self.partitions)

    def store(
        self, lease: Lease, runs: Mapping[int, list[Record]], moves: Mapping[int, Progress]
    ) -> None:
        """Commit each partition's records together with the positions after them."""
        if runs and self.config["fsync"] is False and not topic_backend(self.source).is_replicated:
            # Otherwise a power cut could give these offsets to other records.
            with suppress(Unsupported):
                self.source.sync()
        with lease.transaction() as transaction:
            for index, records in runs.items():
                timestamps = [record.timestamp for record in records]
                self._check_kept(min(timestamps))
                transaction.append_many(
                    self._target,  # Passing the name could reach a recreated topic.
                    [record.value for record in records],
                    keys=[record.key for record in records],
                    headers=[record.headers for record in records],
                    timestamps=timestamps,
                    partition=index,
                )
            self._save(transaction, self._target_id, moves)
        self.progress.update(moves)

    def _save(
        self, transaction: Transaction, destination_id: str, moves: Mapping[int, Progress]
    ) -> None:
        for index, progress in moves.items():
            names = self._group, self.source_id, index, self.name, destination_id
            put_entry(transaction, POSITIONS_TOPIC, *Saved(*names, progress).encode())

    def _check_kept(self, timestamp: int) -> None:
        """Refuse a record that would expire at once, since a spool frees its only other copy."""
        age_ms = time.time() * 1000 - timestamp
        if self._kept_ms is None or age_ms <= self._kept_ms:
            return
        problem = (
            f"records of {self.name!r} are older than the destination's retention_ms, "
            f"{self._kept_ms}, which goes by their own times, so it would soon remove them"
        )
        source = Settings(**self.config)
        by_record = source.expires and source.retention_clock == "record" and not source.retain_for
        if by_record and age_ms > (source.retention_ms or age_ms):
            return  # They are due to go at the source too.
        if self._on_data_loss == "raise":
            raise ValueError(f"{problem}: raise that, or pass on_data_loss='skip'")
        _log.warning("%s", problem)
        self._kept_ms = None


def _is_unused(topic: Topic) -> bool:
    """The ends cannot tell, since on a cluster an aborted batch moves them."""
    with topic.read() as scan:
        is_empty = next(iter(scan), None) is None
    return is_empty and not any(info.start for info in topic.describe().values())


def _is_same(saved_id: str, present_id: str) -> bool:
    """Compare topic ids. A saved id may be the zeros that a broker without ids gives."""
    return saved_id == present_id or (saved_id == "A" * 22 and present_id.startswith(BY_NAME))
