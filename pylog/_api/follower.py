"""A consumer's place in one partition: how far it has come, has committed, and is to go."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod

from pylog._api import places
from pylog._api.places import Moment, Spot
from pylog._errors import OffsetOutOfRange
from pylog._native import Record, now_ms
from pylog._storage.commits import Bookmark
from pylog._times import INT64_MAX
from pylog._values import TopicPartition

_log = logging.getLogger("pylog")

UNPLACED = -1


class Follower(ABC):
    """`position` is the next offset that the user has not been given. `reached` runs ahead of it
    from a read until its records are handed over, or taken back by rewind()."""

    def __init__(
        self, place: TopicPartition, name: str, stop: int | Moment, *, skips_loss: bool
    ) -> None:
        self.place = place
        self.name = name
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

    def bookmark(self, offset: int) -> Bookmark:
        return Bookmark(offset, self._tombstone_offset if self._tombstone_offset > offset else 0)

    @property
    def has_uncommitted(self) -> bool:
        if self.position != self.committed.offset:
            return self.position != UNPLACED
        return self.is_start_unsaved and self.position <= self._bounds()[1]

    @property
    def is_finished(self) -> bool:
        """Not while it lies beyond the log, which a read must report."""
        if self.position <= self.stop:
            return self.position == self.stop
        return self.position <= self._bounds()[1]

    def check_stop_time(self) -> None:
        """A stop at a time becomes one at an offset once that time has come."""
        if self._stop_time is not None and now_ms() >= self._stop_time.milliseconds:
            self.stop = self._offset_at(self._stop_time)
            self._stop_time = None
            self._forget()

    def check_not_beyond(self, offset: int) -> None:
        start, end = self._bounds()
        if offset > end:
            raise places.out_of_range(self.name, start, end, offset)

    def _check_within(self, start: int, end: int) -> None:
        """Raise unless `reached` lies in the log, or may skip to its start."""
        if self.reached == UNPLACED:
            raise OffsetOutOfRange(f"{self.name} has no position, and auto_offset_reset is 'none'")
        if self.reached > end:
            raise places.out_of_range(self.name, start, end, self.reached)
        if self.reached < start:
            self._lose(f"offsets {self.reached}-{start - 1} of {self.name} were removed unread")
            self.reached = start

    def _lose(self, what: str) -> None:
        if not self._skips_loss:
            raise OffsetOutOfRange(f"{what}; seek, or pass on_data_loss='skip'")
        _log.warning("%s; going on", what)

    @abstractmethod
    def read(self, limit: int) -> list[Record]:
        """Records from `reached` on, without waiting. Moves `reached`, perhaps with no record."""

    @abstractmethod
    def bookmark_at(self, spot: Spot) -> Bookmark:
        """Raises OffsetOutOfRange for an offset outside the log."""

    @abstractmethod
    def guards(self) -> bytes:
        """They hold for as long as the records just read may still be handed over."""

    @abstractmethod
    def release_if_stale(self) -> None:
        """Let go of what it holds and will not need."""

    @abstractmethod
    def _bounds(self) -> tuple[int, int]:
        """The partition's start and end. Does not wait."""

    @abstractmethod
    def _offset_at(self, moment: Moment) -> int: ...

    @abstractmethod
    def _forget(self) -> None:
        """`reached` or `stop` has moved."""
