"""A named log with one or more partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pylog import _native
from pylog._errors import OffsetOutOfRange
from pylog._maintenance.keeper import Keeper
from pylog._native import Appender, Record, Route, Staging
from pylog._settings import MOST_PARTITIONS, check_callable, check_config, check_number, is_internal
from pylog._storage import lifecycle
from pylog._storage.log import TopicLog
from pylog._storage.partition import Partition
from pylog._storage.reader import raise_damage
from pylog._storage.snapshot import take_snapshot
from pylog._storage.view import Selection, View
from pylog._times import INT64_MAX, Timestamp, as_integer, to_milliseconds
from pylog._topics import places
from pylog._topics.inputs import Data, Headers, stage_many
from pylog._topics.places import Moment, Place, Spot
from pylog._topics.scan import Scan
from pylog._values import Damage, PartitionInfo, Removed


def refuse_internal(name: str) -> None:
    if is_internal(name):
        raise ValueError(f"names that start with '__' are pylog's own, so {name!r} is read-only")


class Topic(Appender):
    """Get one from `Store.create_topic` or `Store.topic`. Threads may share it.

    `append` is inherited from native code.
    """

    def __init__(self, log: TopicLog, keeper: Keeper, store: object) -> None:
        self._log = log
        self._keeper = keeper
        self._store = store
        self._visited: dict[int | None, Partition] = {}

    @property
    def name(self) -> str:
        return self._log.name

    @property
    def id(self) -> str:
        """Differs from that of any earlier topic with the same name."""
        return self._log.id

    @property
    def partitions(self) -> int:
        return self._log.entry().partitions

    @property
    def config(self) -> dict[str, Any]:
        """A copy of every setting in force, defaults included."""
        return self._log.entry().settings.for_topic()

    def __repr__(self) -> str:
        return f"<pylog.Topic {self.name!r}>"

    def _writable_log(self) -> TopicLog:
        self._log.storage.check_writable()
        refuse_internal(self.name)
        return self._log

    def _current_route(self) -> Route:
        route = self._route
        if route is None or not route.is_current:
            self._route = route = self._writable_log().route()
        return route

    def append_many(
        self,
        values: Iterable[Data],
        *,
        keys: Iterable[Data] | None = None,
        headers: Iterable[Headers] | None = None,
        timestamps: Iterable[Timestamp | None] | None = None,
        partition: int | None = None,
    ) -> dict[int, range]:
        """Store a record for each value, and give the offsets that each partition assigned.

        Bad input stores nothing of the call. After a crash, an interrupt or an I/O error, a prefix
        may exist in each partition.
        """
        staging = Staging(self._current_route())
        if partition is not None:
            self._partition(partition)
        stage_many(staging, values, keys, headers, timestamps, partition)
        _native.write((staging,), False, True)
        return staging.stored()

    def _partition(self, partition: Any) -> Partition:
        count = self._log.entry().partitions
        if partition is None and count > 1:
            raise ValueError(
                f"topic {self.name!r} has {count} partitions: say which with partition="
            )
        index = 0 if partition is None else places.check_partition(self.name, count, partition)
        return self._log.partition(index)

    def read(
        self,
        *,
        partition: int | None = None,
        start: Place | None = None,
        stop: Place | None = None,
        key: Data = None,
        on_damage: Callable[[Damage], object] | None = None,
    ) -> Scan:
        """A snapshot of the records from `start` up to but excluding `stop`.

        Damage raises CorruptLog when reading reaches it, or goes to `on_damage` and is skipped.
        """
        check_callable("on_damage", on_damage)
        wanted = _key_bytes(key)
        chosen = self._log.partitions() if partition is None else [self._partition(partition)]
        shape = {self.name: self.partitions}, None if partition is None else chosen[0].index
        starts = places.parse_place(start, "start", *shape)
        stops = places.parse_place(stop, "stop", *shape)

        def select(part: Partition, view: View) -> Selection:
            place = self.name, part.index
            return _select(part, view, starts.of(*place), stops.of(*place))._replace(key=wanted)

        return Scan(
            self._log, take_snapshot(chosen, select), on_damage or raise_damage, self._store
        )

    def get(self, offset: int, *, partition: int | None = None) -> Record:
        """The record at exactly this offset, or OffsetOutOfRange."""
        part = self._visited.get(partition) if partition is None or type(partition) is int else None
        if part and (lookup := part.lookup) and (record := lookup.get(offset)) is not None:
            return record
        return self._get_slowly(as_integer(offset, "offset"), partition)

    def _get_slowly(self, wanted: int, partition: int | None) -> Record:
        storage = self._log.storage
        guard = storage.catalog_file.guard(storage.catalog())
        self._visited[partition] = part = self._partition(partition)

        def find(view: View) -> Record:
            if not view.start <= wanted < view.end and not view.damage:
                raise places.out_of_range(part, view, max(min(wanted, INT64_MAX), -INT64_MAX))
            if (found := part.first_record(view, Selection(wanted, wanted + 1))) is None:
                raise OffsetOutOfRange(f"the record at offset {wanted} of {part.path} was removed")
            if guard is not None:
                part.prepare_lookup(view, wanted, guard)
            return found

        return part.consistently(find)

    def offset_for_time(self, timestamp: Timestamp, *, partition: int | None = None) -> int | None:
        """The lowest offset whose record is no older than `timestamp`, or None."""
        part, moment = self._partition(partition), Moment(to_milliseconds(timestamp))

        def find(view: View) -> int | None:
            offset = places.offset_at(part, view, moment)
            return offset if offset < view.end else None

        return part.consistently(find)

    def describe(self) -> dict[int, PartitionInfo]:
        def describe(part: Partition) -> PartitionInfo:
            view, summaries = part.consistently(lambda view: (view, view.summaries()))
            for damage in view.damage:
                raise_damage(damage)
            size_bytes = sum(summary.size_bytes for summary in summaries)
            error = part.handle.maintenance_error
            return PartitionInfo(view.start, view.end, size_bytes, len(summaries), error)

        return {part.index: describe(part) for part in self._log.partitions()}

    def configure(self, **config: Any) -> None:
        """Change settings, for every process. None unsets a setting that cannot itself be None."""
        lifecycle.configure(self._writable_log(), check_config(config))

    def grow(self, partitions: int) -> None:
        """Raise the number of partitions to this. Keys then map to other partitions than before."""
        count = check_number("partitions", partitions, 1, MOST_PARTITIONS)
        lifecycle.grow(self._writable_log(), count)

    def sync(self) -> None:
        """Return once all that any process has appended so far survives a power cut."""
        self._log.storage.check_writable()
        for part in self._log.partitions():
            part.handle.checkpoint()

    def trim(self, before: Place) -> Removed:
        """Remove the records before a place, but none that `retain_for` keeps. Durable."""
        log = self._writable_log()
        return self._keeper.trim(log, self._trim_targets(before))

    def maintain(self) -> Removed:
        """Do all that retention and compaction allow right now, the active segment included."""
        self._log.storage.check_writable()
        return self._keeper.maintain(self._log)

    def _trim_targets(self, before: Place) -> dict[int, int]:
        if before is None:
            raise TypeError("before must name a place")
        spots = places.parse_place(before, "before", {self.name: self.partitions})

        def target(part: Partition, spot: Spot) -> int:
            offset, view = part.consistently(
                lambda view: (places.offset_at(part, view, spot), view)
            )
            if offset > view.end:
                raise places.out_of_range(part, view, offset)
            return offset

        return {
            part.index: target(part, spot)
            for part in self._log.partitions()
            if (spot := spots.of(self.name, part.index)) is not None
        }


def _key_bytes(key: Any) -> bytes | None:
    if key is None or isinstance(key, str):
        return None if key is None else key.encode()
    try:
        return memoryview(key).tobytes()
    except TypeError:
        raise TypeError(
            f"a key must be bytes-like, str or None, not {type(key).__name__}"
        ) from None


def _select(part: Partition, view: View, start: Spot | None, stop: Spot | None) -> Selection:
    """A time bounds the records' own times, since those may be in any order."""
    selection = Selection(view.start, view.end)
    if isinstance(start, Moment):
        selection = selection._replace(first_timestamp=start.milliseconds)
    elif start is not None:
        selection = selection._replace(start=places.checked_offset_at(part, view, start))
    if isinstance(stop, Moment):
        return selection._replace(last_timestamp=stop.milliseconds - 1)
    if stop is None:
        return selection
    offset = min(places.offset_at(part, view, stop), view.end)
    return selection._replace(stop=max(offset, selection.start))
