"""The partitions that a consumer has: gaining and losing them, and committing their positions."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Protocol

from pylog._api import places
from pylog._api.fetcher import F
from pylog._api.follower import Follower
from pylog._api.subscription import Options, Subscription
from pylog._errors import Error, Fenced, TopicNotFound
from pylog._native import Record, guards_hold
from pylog._native.directory import Guard, Words
from pylog._native.partitions import new_word, pack_guards
from pylog._storage.commits import Bookmark
from pylog._values import TopicPartition

Upto = Record | Mapping[TopicPartition, int] | None

_LEAST_GAIN = 32


@dataclass(frozen=True, slots=True)
class Claim:
    """Offsets to commit, good for as long as the guards hold."""

    bookmarks: dict[Follower, Bookmark]
    guards: bytes
    memory: object
    """What the guards point into."""


class Membership(Protocol):
    """A consumer's seat in its group."""

    @property
    def page(self) -> Words | None:
        """What its guards point into."""

    def beat(self) -> None:
        """Show a sign of life."""

    def is_member(self) -> bool:
        """False from when its partitions were taken by force until it has joined again."""

    def is_added(self, place: TopicPartition) -> bool:
        """Whether the partition is younger than the group's interest in its topic."""

    def token(self) -> Guard:
        """Holds until it is put out or leaves."""

    def leave(self) -> None: ...

    def forget(self) -> None:
        """In a forked child: let go of the parent's seat without giving it up."""


class Assignment(ABC, Generic[F]):
    def __init__(self, subscription: Subscription[F], options: Options) -> None:
        self._subscription = subscription
        self._options = options
        self.lock = threading.RLock()
        """The consumer's. Never held during a hook or a wait for records."""
        self.followers: dict[TopicPartition, F] = {}
        self._unannounced: set[TopicPartition] = set()
        self.is_settled = False
        """Whether it has all that it is due."""
        self.nudges = new_word()
        """Changes whenever the consumer must look again before it hands over another record."""
        self._losses = new_word()
        self._lost_uncommitted = self._fenced = self._closed = False
        self.membership: Membership | None = None

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        if self.membership is not None:
            self.membership.forget()
            self.followers = {}

    def close(self) -> None:
        self._closed, self.followers = True, {}
        self._losses.values[0] += 1
        self._leave()

    def _leave(self) -> None:
        if self.membership is not None:
            with suppress(Error):  # The others will find it dead.
                self.membership.leave()

    def _check_topics(self) -> None:
        """Once one is deleted it can read none, so it must not keep the others' partitions."""
        try:
            self._subscription.counts()
        except TopicNotFound:
            self._leave()
            raise

    def unlocked(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            self.lock.release()
            return function(*arguments)
        finally:
            self.lock.acquire()

    def nudge(self) -> None:
        """Takes no lock, so it is safe in a signal handler."""
        self.nudges.values[0] += 1

    def refresh(self, *, announce: bool) -> list[Guard]:
        """Catch up with the group and the topics. Gives guards that fail at the next news."""
        self._fenced = self.is_settled = False
        self._check_topics()
        guards: list[Guard] | None = None
        if self.membership is None:
            self._gain(self._subscription.everything() - self.followers.keys())
            self.is_settled = True
        while self.membership is not None and guards is None:
            guards = self._follow_group()
        if announce and self._unannounced:
            self._announce()
        return guards or []

    def _gain(self, gained: set[TopicPartition], unless_news: bytes = b"") -> None:
        """Opening a partition may take an fsync, so it leaves the rest if the group has changed:
        they may be another member's by now."""
        if not gained:
            return
        stored = self._load(gained)
        followers: dict[TopicPartition, F] = {}
        unsaved = []
        for place in sorted(gained):
            if len(followers) >= _LEAST_GAIN and not guards_hold(unless_news):
                break
            followers[place] = follower = self._subscription.follow(place)
            is_added = self.membership is not None and self.membership.is_added(place)
            if place in stored:
                follower.move_to(stored[place])
            elif self._subscription.start(follower, is_added=is_added) and self.membership:
                unsaved.append(follower)
            follower.lowest = follower.position
            follower.committed = follower.bookmark(follower.position)
        # Or a crash before the first commit would start from a later "latest", and skip records.
        self._write(self._claim({follower: follower.committed for follower in unsaved}))
        self.followers = {**self.followers, **followers}
        self._unannounced.update(followers)

    def _announce(self) -> None:
        """If the hook fails, the next refresh calls it again."""
        gained, hook = sorted(self._unannounced & self.followers.keys()), self._options.on_assign
        starts = self.unlocked(hook, list(gained)) if hook and gained else None
        if starts is not None:
            if not isinstance(starts, Mapping):
                kind = type(starts).__name__
                raise TypeError(f"on_assign must return Offsets or None, not {kind}")
            spots = places.parse_place(starts, "on_assign's result", self._subscription.counts())
            for place in self.followers.keys() & spots.offsets.keys() & set(gained):
                follower = self.followers[place]
                follower.is_start_unsaved |= spots.offsets[place] != follower.committed.offset
                follower.committed = Bookmark(spots.offsets[place])
                follower.move_to(follower.committed)
        self._unannounced = set()

    def drop(self, lost: Iterable[TopicPartition]) -> None:
        """The hook runs first, so that it can still commit what has not been taken by force."""
        if not (dropped := set(lost)):
            return
        try:
            if (hook := self._options.on_revoke) and (announced := dropped - self._unannounced):
                self.unlocked(hook, sorted(announced))
        finally:
            kept = dict(self.followers)
            for follower in filter(None, (kept.pop(place, None) for place in dropped)):
                self._lost_uncommitted |= follower.position != follower.committed.offset
            self.followers = kept
            self._losses.values[0] += 1

    def claim(self, upto: Upto, *, in_transaction: bool = False) -> Claim:
        """What a commit would cover now."""
        if self.membership is None:
            raise ValueError("only a consumer with a group can commit")
        # A transaction's outputs may stem from records of a partition that has gone since.
        unaccounted = in_transaction and (self._lost_uncommitted or self._fenced)
        if unaccounted or not self.membership.is_member():
            raise self.fence()
        if upto is None:
            return self._claim(
                {
                    follower: follower.bookmark(follower.position)
                    for follower in self.followers.values()
                    if follower.has_uncommitted
                }
            )
        bookmarks: dict[Follower, Bookmark] = {}
        for place, offset in self._offsets_of(upto).items():
            if (follower := self.followers.get(place)) is None:
                if in_transaction:
                    raise self.fence()
                raise Fenced(f"this consumer does not own {place[0]}-{place[1]}")
            if isinstance(upto, Record) and upto.offset < follower.lowest:
                if in_transaction:
                    raise self.fence()
                raise Fenced(
                    f"this consumer took over {place[0]}-{place[1]} at offset {follower.lowest}, "
                    f"so committing the record at {upto.offset} would move the group back"
                )
            if offset > follower.position:
                follower.check_not_beyond(offset)
            bookmarks[follower] = follower.bookmark(offset)
        return self._claim(bookmarks)

    def _offsets_of(self, upto: Upto) -> dict[TopicPartition, int]:
        if isinstance(upto, Record):
            self._check_reads(upto.topic)
            return {(upto.topic, upto.partition): places.check_offset(upto.offset + 1)}
        if not isinstance(upto, Mapping):
            raise TypeError(f"upto must be a Record or Offsets, not {type(upto).__name__}")
        counts = self._subscription.counts()
        for place in upto:  # parse_place would pass over these, and they would seem committed.
            if isinstance(place, tuple) and place:
                self._check_reads(place[0])
        return places.parse_place(upto, "upto", counts).offsets

    def _check_reads(self, topic: str) -> None:
        if topic not in self._subscription.names:
            raise ValueError(f"this consumer does not read topic {topic!r}")

    def _claim(self, bookmarks: dict[Follower, Bookmark]) -> Claim:
        """An evicted member's token fails the write, so there is no need to check it here."""
        if self.membership is None:
            return Claim({}, b"", None)
        guards = self.membership.token(), self._losses.guard()
        return Claim(bookmarks, pack_guards(guards), (self.membership.page, self._losses))

    def commit(self, claim: Claim) -> None:
        try:
            self._write(claim)
        except Fenced:
            raise self.fence() from None
        except TopicNotFound:
            self._check_topics()
            raise
        self._lost_uncommitted = False

    def note_committed(self, claim: Claim) -> None:
        self._lost_uncommitted = False
        self._note_bookmarks(claim)

    def _note_bookmarks(self, claim: Claim) -> None:
        for follower, bookmark in claim.bookmarks.items():
            follower.committed, follower.is_start_unsaved = bookmark, False

    def fence(self) -> Fenced:
        """Go back to the last commit, since the work done after it does not count."""
        for follower in self.followers.values():
            follower.move_to(follower.committed)
        self._lost_uncommitted, self._fenced = False, True
        self.nudge()
        return Fenced(
            f"this consumer has lost partitions in group {self._options.group!r}, so nothing was "
            "committed; poll to go on from the last commit"
        )

    def prepare_to_seek(self) -> None:
        """Bring up to date what the followers know of their partitions."""

    def await_group(self) -> None:
        """Wait a while for the group's first word, if joining does not bring it at once."""

    @abstractmethod
    def _follow_group(self) -> list[Guard] | None:
        """Drop and gain as the group says, and set `is_settled`. None if news cut it short."""

    @abstractmethod
    def _load(self, gained: set[TopicPartition]) -> dict[TopicPartition, Bookmark]:
        """The group's commits, once none that an earlier owner made can still arrive."""

    @abstractmethod
    def _write(self, claim: Claim) -> None:
        """Store the claim and note its bookmarks, or raise Fenced if its guards have failed."""
