"""The partitions that a consumer has: gaining and losing them, and committing their positions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pylog import _native
from pylog._clients.context import Context
from pylog._clients.follower import UNPLACED, Follower
from pylog._clients.subscription import Options, Subscription
from pylog._errors import Fenced, Unavailable
from pylog._groups.assignors import TopicPartition
from pylog._groups.membership import Membership
from pylog._native import Record, Staging
from pylog._native.directory import Guard
from pylog._native.partitions import new_word, pack_guards
from pylog._storage.commits import Bookmark
from pylog._topics import places

Upto = Record | Mapping[TopicPartition, int] | None
CallHook = Callable[[Callable[[list[TopicPartition]], Any], list[TopicPartition]], Any]


@dataclass(frozen=True, slots=True)
class Claim:
    """Offsets to commit, good for as long as the guards hold."""

    bookmarks: dict[Follower, Bookmark]
    guards: bytes
    memory: object
    """What the guards point into."""


class Assignment:
    def __init__(
        self, context: Context, subscription: Subscription, options: Options, call_hook: CallHook
    ) -> None:
        self._context = context
        self._subscription = subscription
        self._options = options
        self._call_hook = call_hook
        self.followers: dict[TopicPartition, Follower] = {}
        self.is_settled = False
        """Whether it has all that it is due."""
        self.nudges = new_word()
        """Changes whenever the consumer must look again before it hands over another record."""
        self._losses = new_word()
        self._lost_uncommitted = self._fenced = False
        self.membership: Membership | None = None
        if options.group is not None:
            context.storage.check_writable()
            topics, interval_ms = sorted(subscription.logs), options.poll_interval_ms
            self.membership = Membership(
                context.storage, options.group, topics, options.assignor, interval_ms
            )
            self.membership.join(context.storage.directory.timeout)

    def nudge(self) -> None:
        """Takes no lock, so it is safe in a signal handler."""
        self.nudges.values[0] += 1
        self._context.storage.directory.wake_waiters()

    def refresh(self) -> list[Guard]:
        """Catch up with the group and the topics. Gives guards that fail at the next news."""
        self._fenced = self.is_settled = False
        everything, membership = self._subscription.everything(), self.membership
        if membership is None:
            self._gain(everything - self.followers.keys())
            self.is_settled = True
            return []
        if not membership.is_member():
            self.drop(self.followers)
            if not membership.join():
                return []
        guards = [membership.version(), membership.token()]
        membership.update()
        if surplus := membership.owns - membership.target:
            try:
                self.drop(surplus & self.followers.keys())
            finally:
                membership.update(surplus)
        self.drop(self.followers.keys() - membership.owns)
        # A stopped process may be holding the offsets' lock. The next refresh tries again.
        with suppress(Unavailable, Fenced):
            self._gain((membership.owns & membership.target) - self.followers.keys())
        self.is_settled = membership.is_member() and self.followers.keys() == membership.target
        return guards

    def _gain(self, gained: set[TopicPartition]) -> None:
        if not gained:
            return
        followers = {place: self._subscription.follow(place) for place in sorted(gained)}
        stored = self._load(gained)
        unsaved = []
        for place, follower in followers.items():
            if place in stored:
                follower.move_to(stored[place])
            elif self._subscription.start(follower) and self.membership:
                unsaved.append(follower)
            follower.committed = follower.bookmark(follower.position)
        # Or a crash before the first commit would start from a later "latest", and skip records.
        self.commit(self._claim({follower: follower.committed for follower in unsaved}))
        self.followers = {**self.followers, **followers}
        try:
            self._announce(followers)
        except BaseException:
            self.followers = {
                place: f for place, f in self.followers.items() if place not in gained
            }
            raise

    def _load(self, gained: set[TopicPartition]) -> dict[TopicPartition, Bookmark]:
        if self._options.group is None:
            return {}
        commits = self._context.commits
        # An evicted owner's last commit may have passed its check and still be on its way.
        commits.table.settle(timeout=0)
        return {
            (name, index): bookmark
            for name, log in self._subscription.logs.items()
            for index, bookmark in commits.bookmarks(
                self._options.group, log, [index for topic, index in gained if topic == name]
            ).items()
        }

    def _announce(self, followers: dict[TopicPartition, Follower]) -> None:
        if self._options.on_assign is None:
            return
        starts = self._call_hook(self._options.on_assign, list(followers))
        if starts is None:
            return
        if not isinstance(starts, Mapping):
            raise TypeError(f"on_assign must return Offsets or None, not {type(starts).__name__}")
        spots = places.parse_place(starts, "on_assign's result", self._subscription.counts())
        for place in followers.keys() & spots.offsets.keys():
            followers[place].committed = Bookmark(spots.offsets[place])
            followers[place].move_to(followers[place].committed)

    def drop(self, lost: Iterable[TopicPartition]) -> None:
        """The hook runs first, so that it can still commit what has not been taken by force."""
        if not (dropped := sorted(lost)):
            return
        try:
            if self._options.on_revoke is not None:
                self._call_hook(self._options.on_revoke, list(dropped))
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
                    if follower.position not in (UNPLACED, follower.committed.offset)
                }
            )
        bookmarks = {}
        for place, offset in self._offsets_of(upto).items():
            if (follower := self.followers.get(place)) is None:
                if in_transaction:
                    raise self.fence()
                raise Fenced(f"this consumer does not own {place[0]}-{place[1]}")
            if offset > follower.position and offset > (view := follower.partition.view()).end:
                raise places.out_of_range(follower.partition, view, offset)
            bookmarks[follower] = follower.bookmark(offset)
        return self._claim(bookmarks)

    def _offsets_of(self, upto: Upto) -> dict[TopicPartition, int]:
        if isinstance(upto, Record):
            return {(upto.topic, upto.partition): places.check_offset(upto.offset + 1)}
        if not isinstance(upto, Mapping):
            raise TypeError(f"upto must be a Record or Offsets, not {type(upto).__name__}")
        return places.parse_place(upto, "upto", self._subscription.counts()).offsets

    def _claim(self, bookmarks: dict[Follower, Bookmark]) -> Claim:
        if self.membership is None or not self.membership.is_member():
            return Claim({}, b"", None)
        guards = self.membership.token(), self._losses.guard()
        return Claim(bookmarks, pack_guards(guards), (self.membership.page, self._losses))

    def stage(self, claim: Claim, staging: Staging) -> None:
        assert self._options.group is not None
        bookmarks = {(f.log, f.place[1]): bookmark for f, bookmark in claim.bookmarks.items()}
        self._context.commits.stage(staging, self._options.group, bookmarks)

    def commit(self, claim: Claim) -> None:
        if claim.bookmarks:
            staging = self._context.commits.table.new_staging()
            self.stage(claim, staging)
            try:
                _native.write((staging,), False, True, claim.guards)
            except Fenced:
                raise self.fence() from None
        self.note_committed(claim)

    def note_committed(self, claim: Claim) -> None:
        self._lost_uncommitted = False
        for follower, bookmark in claim.bookmarks.items():
            follower.committed = bookmark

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
