"""A consumer group from the outside: its members, its progress, and changing that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from pylog import _native
from pylog._api import places
from pylog._api.places import Place, Spot
from pylog._errors import Unavailable
from pylog._groups.roster import RosterFile, known_groups
from pylog._native import now_ms
from pylog._settings import check_topic_name
from pylog._storage.commits import Bookmark, Commits
from pylog._storage.log import TopicLog
from pylog._storage.partition import Partition
from pylog._storage.storage import Storage
from pylog._storage.view import View
from pylog._topics import seeking
from pylog._values import Member, Offsets


class Group:
    """Get one from `Store.group`. A group that does not exist is one with nothing in it."""

    def __init__(self, storage: Storage, commits: Commits, name: str, store: object) -> None:
        self._storage = storage
        self._commits = commits
        self._file = RosterFile(storage.directory, name)
        self._store = store

    @property
    def name(self) -> str:
        return self._file.group

    def __repr__(self) -> str:
        return f"<pylog.Group {self.name!r}>"

    def members(self) -> list[Member]:
        """Those that are alive, oldest first."""
        return [
            Member(
                f"{seat.owner:x}",
                seat.profile["host"],
                seat.profile["pid"],
                tuple(seat.profile["topics"]),
                tuple(sorted(seat.owns)),
            )
            for seat in self._file.live_seats(self._file.read())
        ]

    def offsets(self) -> Offsets:
        """The next offset to read in each partition that has a commit."""
        commits = sorted(self._commits.current().items())
        return {
            (key.topic, key.partition): commit.bookmark.offset
            for key, commit in commits
            if key.group == self.name
        }

    def lag(self) -> Offsets:
        """How many offsets each partition of the group's topics has left, committed to or not."""
        offsets, lag = self.offsets(), {}
        for log in self._logs(offsets):
            for partition in log.partitions():
                view, place = partition.view(), (log.name, partition.index)
                lag[place] = max(view.end - max(offsets.get(place, 0), view.start), 0)
        return lag

    def _logs(self, offsets: Offsets) -> list[TopicLog]:
        """The topics that it subscribes to, has committed to, or is retained for."""
        named = {topic for topic, _ in offsets} | set(self._file.read().counts)
        return [
            self._storage.log(name)
            for name, entry in sorted(self._storage.catalog().topics.items())
            if name in named or self.name in entry.settings.retain_for
        ]

    @contextmanager
    def _while_empty(self, action: str) -> Iterator[None]:
        self._storage.check_writable()
        directory = self._storage.directory
        with directory.lock(self._file.lock_name):
            if members := len(self.members()):
                raise Unavailable(
                    f"cannot {action} group {self.name!r} while it has members; it has {members}"
                )
            self._commits.table.settle(directory.timeout)
            yield

    def seek(self, to: Place, *, topic: str | None = None) -> None:
        """Commit a place, in one topic or in all of the group's. Only while it has no member."""
        with self._while_empty("seek"):
            staging = self._commits.table.new_staging()
            self._commits.stage(staging, self.name, self._resolve(to, topic))
            _native.write((staging,), True, True)

    def _resolve(self, to: Place, topic: str | None) -> dict[tuple[TopicLog, int], Bookmark]:
        if to is None:
            raise TypeError("to must name a place")
        named = {key[0] for key in to if isinstance(key, tuple)} if isinstance(to, Mapping) else ()
        names = [topic] if topic is not None else list(named)
        logs = [self._storage.log(check_topic_name(name)) for name in names]
        if not (logs := logs or self._logs(self.offsets())):
            raise ValueError(f"group {self.name!r} has no topic yet: say which with topic=")
        spots = places.parse_place(to, "to", {log.name: log.entry().partitions for log in logs})
        return {
            (log, partition.index): bookmark_at(partition, spot)
            for log in logs
            for partition in log.partitions()
            if (spot := spots.of(log.name, partition.index)) is not None
        }

    def delete(self) -> None:
        """Forget the group and its offsets. Only while it has no member."""
        with self._while_empty("delete"):
            self._erase()

    def _erase(self) -> None:
        if keys := [key for key in self._commits.everything() if key.group == self.name]:
            staging = self._commits.table.new_staging()
            self._commits.stage_deletion(staging, keys)
            _native.write((staging,), True, True)
        self._file.delete()

    def _expire(self, before_ms: int) -> None:
        """Delete the group if it has neither committed nor had a member since then.

        One that a topic is retained for stays: without its offsets it would hold everything again.
        """

        def is_idle() -> bool:
            topics = self._storage.catalog().topics.values()
            if any(self.name in entry.settings.retain_for for entry in topics):
                return False
            commits = self._commits.everything().items()
            times = [commit.time_ms for key, commit in commits if key.group == self.name]
            return bool(max([*times, self._file.read().document.get("changed_ms", 0)]) <= before_ms)

        if not self.members() and is_idle():
            with suppress(Unavailable), self._while_empty("expire"):
                if is_idle():
                    self._erase()


def bookmark_at(partition: Partition, spot: Spot) -> Bookmark:
    """Whoever jumps to a place on purpose has not missed the tombstones dropped until then."""

    def find(view: View) -> Bookmark:
        offset = seeking.checked_offset_at(partition, view, spot)
        return Bookmark(offset, view.extent.tombstone_offset)

    return partition.consistently(find)


def list_groups(storage: Storage, commits: Commits) -> list[str]:
    return sorted({key.group for key in commits.current()} | known_groups(storage.directory))


class OffsetExpiry:
    """An errand for background maintenance: apply `offsets_retention_ms`."""

    def __init__(self, storage: Storage, commits: Commits) -> None:
        self._storage = storage
        self._commits = commits
        self._last_ms = 0

    def __call__(self) -> None:
        retention_ms, now = self._storage.catalog().defaults.offsets_retention_ms, now_ms()
        if retention_ms is None or abs(now - self._last_ms) < min(retention_ms // 8, 600_000):
            return
        self._last_ms = now
        commits = self._commits.everything().items()
        groups = {key.group for key, _ in commits} | known_groups(self._storage.directory)
        active = {key.group for key, commit in commits if commit.time_ms > now - retention_ms}
        for name in groups - active:
            Group(self._storage, self._commits, name, None)._expire(now - retention_ms)
