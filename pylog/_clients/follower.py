"""Follow one partition from a position, keeping open no more than the segment being read."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from pylog._api.places import Moment
from pylog._errors import CorruptLog, OffsetOutOfRange
from pylog._native import Cursor, Record, now_ms
from pylog._storage import sources
from pylog._storage.commits import Bookmark
from pylog._storage.log import TopicLog
from pylog._storage.reader import raise_damage
from pylog._storage.view import Piece, Selection, View
from pylog._times import INT64_MAX
from pylog._topics import seeking

_log = logging.getLogger("pylog")

UNPLACED = -1


class Follower:
    """`position` is the next offset that the user has not been given. `reached` runs ahead of it
    from a read until its records are handed over, or taken back by rewind()."""

    def __init__(self, log: TopicLog, index: int, stop: int | Moment, *, skips_loss: bool) -> None:
        self.log = log
        self.partition = log.partition(index)
        self.place = log.name, index
        self.paused = False
        self.committed = Bookmark(UNPLACED)
        """Where it would start again: the last commit, or else where it began."""
        self.is_start_unsaved = False
        """Whether `committed` is an offset that was asked for, and that the group lacks."""
        self.lowest = UNPLACED
        """Where this ownership began, or has sought back to."""
        self._stop_time = stop if isinstance(stop, Moment) else None
        self.stop = INT64_MAX if isinstance(stop, Moment) else stop
        self._skips_loss = skips_loss
        self._may_keep_open = True
        self.move_to(self.committed)

    def move_to(self, bookmark: Bookmark, *, from_scratch: bool = False) -> None:
        """One that starts from scratch holds no values, so no dropped tombstone concerns it."""
        self.position, self._tombstone_offset = bookmark
        self.lowest = min(self.lowest, self.position)
        self._scratch_offset = self.position if from_scratch else 0
        self.rewind()

    def rewind(self) -> None:
        self.reached = self.position
        self._forget()

    def _forget(self) -> None:
        self._cursor: Cursor | None = None
        self._cursors: Iterator[Cursor] = iter(())
        self._view: View | None = None
        self._piece: Piece | None = None
        self._tail: Cursor | None = None

    def bookmark(self, offset: int) -> Bookmark:
        return Bookmark(offset, self._tombstone_offset if self._tombstone_offset > offset else 0)

    @property
    def has_uncommitted(self) -> bool:
        if self.position != self.committed.offset:
            return self.position != UNPLACED
        return self.is_start_unsaved and self.position <= self.partition.view().end

    @property
    def is_finished(self) -> bool:
        """Not while it lies beyond the log, which a read must report."""
        if self.position <= self.stop:
            return self.position == self.stop
        return self.position <= self.partition.view().end

    def check_stop_time(self) -> None:
        """A stop at a time becomes one at an offset once that time has come."""
        moment, partition = self._stop_time, self.partition
        if moment is not None and now_ms() >= moment.milliseconds:
            self.stop = partition.consistently(
                lambda view: seeking.offset_at(partition, view, moment)
            )
            self._stop_time = None
            self._forget()

    def release_if_stale(self) -> None:
        """Let go of a segment that may have been deleted or replaced."""
        word, view = self.partition.handle.layout_version, self._view
        if view and word and word.values[0] != view.extent.layout_version:
            self._forget()

    def read(self, limit: int) -> list[Record]:
        """Records from `reached` on. Damage is raised only once those before it are out."""
        try:
            if (tail := self._tail) is not None:
                if taken := tail.take(limit):
                    self.reached = taken[-1].offset + 1
                    return taken
                if not tail.exhausted and tail.next_offset == self.reached:
                    return taken
                self._forget()
            return self._read_pieces(limit)
        except BaseException:
            self.rewind()  # An interrupt can leave the cursors anywhere.
            raise

    def _read_pieces(self, limit: int) -> list[Record]:
        self.release_if_stale()
        records: list[Record] = []
        try:
            while (cursor := self._cursor or self._advance(bool(records))) is not None:
                if taken := cursor.take(limit - len(records)):
                    records = records + taken if records else taken
                    self.reached = taken[-1].offset + 1
                if not cursor.exhausted:
                    break
                self.reached = max(self.reached, min(cursor.next_offset, self.stop))
                self._cursor = None
        except (CorruptLog, OffsetOutOfRange):
            self._forget()
            if not records:
                raise
        if self._piece and not self._may_keep_open:
            self._forget()
        return records

    def _advance(self, has_records: bool) -> Cursor | None:
        """The next cursor. Once there is something to deliver, does not look for a newer end."""
        while (cursor := next(self._cursors, None)) is None:
            if self._piece is not None:
                self.reached = max(self.reached, min(self._piece.next_offset, self.stop))
            if has_records and self._view and self.reached >= self._view.end:
                if self._piece is not None:
                    self._tail = self._follow_tail(self._view, self._piece)
                return None
            if not self._open():
                return None
        self._cursor = cursor
        return cursor

    def _open(self) -> bool:
        if self._stop_time is not None:
            self.check_stop_time()
        if self.reached == self.stop:
            return False
        self._forget()
        view, pieces = self.partition.consistently(lambda view: (view, self._seek(view)))
        self._may_keep_open = sources.can_hold(1, mapped=self.partition.home.mmap)
        self._view = view
        if not pieces:
            return False
        self._piece = pieces[-1]
        self._cursors = self.partition.reader.cursors(pieces, Selection(self.reached, self.stop))
        return True

    def _follow_tail(self, view: View, piece: Piece) -> Cursor | None:
        """Having read a live log to its end: a cursor that finds what is added, all natively."""
        source, handle = piece.source, self.partition.handle
        at_end = piece.segment is view.shelf.segments[-1] and self.reached == view.end < self.stop
        if not (at_end and view.extent.live and isinstance(source, sources.MappedSource)):
            return None
        if self._stop_time is not None or source.size_bytes < piece.limit_bytes:
            return None
        rest, selection = source.data[piece.limit_bytes :], Selection(self.reached, self.stop)
        tail = self.partition.reader.cursor(rest, self.reached, selection)
        place = piece.segment.base_offset, piece.limit_bytes
        tail.follow(handle, handle.address, *place, view.extent.layout_version)
        return tail

    def _seek(self, view: View) -> list[Piece]:
        for damage in view.damage:
            raise_damage(damage)
        self._check_position(view)
        if self.reached >= min(view.end, self.stop):
            return []
        return view.pieces(view.number_of(self.reached), Selection(self.reached, self.stop))

    def _check_position(self, view: View) -> None:
        path, dropped_below = self.partition.path, view.extent.tombstone_offset
        if self.reached == UNPLACED:
            raise OffsetOutOfRange(f"{path} has no position, and auto_offset_reset is 'none'")
        if self.reached > view.end:
            raise seeking.out_of_range(self.partition, view, self.reached)
        if self.reached < view.start:
            self._lose(f"offsets {self.reached}-{view.start - 1} of {path} were removed unread")
            self.reached = view.start
        if dropped_below > max(self.reached, self._tombstone_offset):
            if self.reached != self._scratch_offset:
                self._lose(
                    f"compaction has dropped tombstones of {path} that a reader at offset "
                    f"{self.reached} has not seen, so it may hold deleted keys"
                )
            self._tombstone_offset = dropped_below

    def _lose(self, what: str) -> None:
        if not self._skips_loss:
            raise OffsetOutOfRange(f"{what}; seek, or pass on_data_loss='skip'")
        _log.warning("%s; going on", what)
