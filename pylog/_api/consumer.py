"""Read topics as they grow, alone or as a member of a group.

Delivery has two steps. A fetch reads records and moves no position; handing them over moves the
positions and neither waits nor stops halfway. So an interrupt or a cancellation swallows nothing.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import get_ident
from time import monotonic
from typing import Any, Self

from pylog import _forks
from pylog._api import places
from pylog._api.assignment import Assignment, Claim, Upto
from pylog._api.decoding import decode
from pylog._api.fetcher import Fetched, Fetcher
from pylog._api.follower import UNPLACED, Follower
from pylog._api.places import Place
from pylog._api.subscription import Options, Subscription
from pylog._api.topic import Owner, Topic
from pylog._checks import check_number
from pylog._closing import Closing
from pylog._errors import Closed, DecodeError, Fenced, OffsetOutOfRange
from pylog._native import Record, guards_hold
from pylog._native.partitions import pack_guards
from pylog._times import as_integer, to_seconds
from pylog._values import Offsets, TopicPartition

Partitions = Iterable[TopicPartition | int]

# Death wakes nobody: neither a member's, nor a writer's between its append and its wake-up call.
_DUTY_INTERVAL = 0.25
RECORDS_PER_TURN = 128


class Consumer(Closing):
    """Get one from `Store.consumer`. One thread polls; any may call stop(), commit() or close().

    In a forked child, a member of a group joins afresh as another member.
    """

    def __init__(
        self,
        store: Owner,
        subscription: Subscription[Any],
        assignment: Assignment[Any],
        fetcher: Fetcher[Any],
        options: Options,
    ) -> None:
        self._store = store
        self._options = options
        self._decodes = bool(options.key_deserializer or options.value_deserializer)
        self._subscription = subscription
        self._assignment = assignment
        self._fetcher = fetcher
        self._guards = b""
        self._guarded_memory: object = None
        self._duty_at = -math.inf
        self._started = self._stopped = self._closing = self._closed = False
        self._holder: int | None = None
        """The thread that may still be working on records, until it asks for more."""
        self._fetched: Fetched = []
        self._ahead: list[Record] = []
        """For iteration: the rest of one partition's turn, last record first."""
        self._ahead_guards, self._ahead_until = b"", 0.0
        _forks.watch(self)

    def _after_fork(self) -> None:
        self._duty_at = self._ahead_until = -math.inf
        self._assignment.after_fork()

    def __repr__(self) -> str:
        return f"<pylog.Consumer of {', '.join(self._subscription.names)}>"

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        """Waits for a record. Ends after stop(), or once its partitions have reached `stop`."""
        while (record := self._next_ahead()) is None:
            if not self._fetch(RECORDS_PER_TURN, math.inf, one_partition=True):
                raise StopIteration
        return record

    def poll(self, *, max_records: int = 500, timeout: float | None = None) -> list[Record]:
        """Wait up to `timeout` seconds for records. Empty then, and where iteration would end."""
        self._fetch(check_number("max_records", max_records, 1), to_seconds(timeout))
        return self._hand_over()

    def _fetch(
        self,
        limit: int,
        timeout: float,
        *,
        one_partition: bool = False,
        cancelled: Callable[[], bool] = bool,
    ) -> bool:
        deadline = monotonic() + timeout
        with self._assignment.lock:
            self._check_open()
            self._take_back()
            self._holder = None
            if self._options.auto_commit:
                self._commit_quietly()
            while not (self._stopped or cancelled()):
                self._attend()
                # Only after the guards were taken, or this could sleep through a stop.
                if self._stopped or cancelled():
                    break
                try:
                    self._fetched = self._fetcher.fetch(limit, one_partition=one_partition)
                except BaseException as error:
                    self._rewind(self._fetcher.followers)
                    # Evicted since _attend: what has gone was for the next owner to read.
                    member = self._assignment.membership
                    if isinstance(error, OffsetOutOfRange) and member and not member.is_member():
                        continue
                    raise
                if self._fetched:
                    self._holder = get_ident()
                    if one_partition:
                        self._line_up()
                    return True
                if self._has_ended() or (now := monotonic()) >= deadline:
                    break
                if self._options.stop is not None and self._fetcher.has_finished_followers():
                    self._duty_at = -math.inf
                pause = max(min(deadline, self._duty_at) - now, 0)
                self._assignment.unlocked(self._fetcher.wait, self._guards, pause)
            return False

    def _attend(self, *, announce: bool = True) -> None:
        """Show signs of life, and deal with whatever has changed in the group or the topics."""
        if membership := self._assignment.membership:
            membership.beat()
        if monotonic() < self._duty_at and guards_hold(self._guards):
            return
        self._check_open()
        self._started, self._duty_at = True, -math.inf
        guards = [self._assignment.nudges.guard()]
        guards += self._assignment.refresh(announce=announce)
        for follower in (followers := self._assignment.followers.values()):
            follower.check_stop_time()
            follower.release_if_stale()
        active = [each for each in followers if not (each.paused or each.is_finished)]
        if active != self._fetcher.followers:
            self._fetcher.follow(active)
        self._fetcher.look_again()
        self._guards = pack_guards(guards)
        self._guarded_memory = membership and membership.page
        if announce:
            self._duty_at = monotonic() + min(_DUTY_INTERVAL, self._options.poll_interval_ms / 4000)

    def _has_ended(self) -> bool:
        if self._stopped or self._options.stop is None:
            return self._stopped
        followers = self._assignment.followers.values()
        return self._assignment.is_settled and all(follower.is_finished for follower in followers)

    def _rewind(self, followers: Iterable[Follower]) -> None:
        for follower in followers:
            if follower.reached != follower.position:
                follower.rewind()
                self._fetcher.look_again()

    def _take_back(self) -> None:
        """Forget what was fetched and never handed over."""
        if self._fetched:
            self._rewind([follower for follower, _ in self._fetched])
            self._fetched, self._ahead = [], []

    def _line_up(self) -> None:
        follower, records = self._fetched[0]
        self._ahead, self._ahead_guards = records[::-1], self._guards
        if len(records) > 1:
            self._ahead_guards += follower.guards()
        self._ahead_until = monotonic() + _DUTY_INTERVAL

    def _next_ahead(self) -> Record | None:
        """None if there is none, or if something has happened that a fetch must see to first."""
        fetched, ahead = self._fetched, self._ahead
        if not ahead or not guards_hold(self._ahead_guards) or monotonic() >= self._ahead_until:
            return None
        if membership := self._assignment.membership:
            membership.beat()
        follower, record = fetched[0][0], ahead[-1]
        decoded = decode(self._options, record) if self._decodes else record
        ahead.pop()
        follower.position = record.offset + 1 if ahead else follower.reached
        if isinstance(decoded, DecodeError):
            raise decoded
        return decoded

    def _hand_over(self) -> list[Record]:
        if self._decodes:
            return self._hand_over_decoded()
        fetched = self._fetched
        records = fetched[0][1] if len(fetched) == 1 else [r for _, run in fetched for r in run]
        try:
            for follower, _ in fetched:
                follower.position = follower.reached
        except BaseException:
            for follower, run in fetched:
                follower.position = run[0].offset
            raise
        self._fetched = []
        return records

    def _hand_over_decoded(self) -> list[Record]:
        """Stops before a record that fails, unless it is the first: then passes it, and raises."""
        records: list[Record] = []
        positions: dict[Follower, int] = {}
        failure = None
        for follower, run in self._fetched:
            for record in run:
                if isinstance(decoded := decode(self._options, record), DecodeError):
                    failure, positions[follower] = decoded, record.offset + (not records)
                    break
                records.append(decoded)
            if failure is not None:
                self._fetcher.turn = self._fetcher.followers.index(follower)
                break
            positions[follower] = follower.reached
        for follower, position in positions.items():
            follower.position = position
        if failure is not None and not records:
            raise failure
        return records

    def commit(self, upto: Upto = None) -> None:
        """Durably record the group's progress: all that was handed over, or only up to `upto`.

        A record covers its partition up to and including itself. Offsets name the next to read.
        """
        self._start()
        with self._assignment.lock:
            self._commit(self._claim(upto))

    def _claim(self, upto: Upto, *, in_transaction: bool = False) -> Claim:
        self._check_open()
        return self._assignment.claim(upto, in_transaction=in_transaction)

    def _commit(self, claim: Claim) -> None:
        with self._assignment.lock:
            self._check_open()
            self._assignment.commit(claim)

    def _commit_quietly(self) -> None:
        """The partitions' next owner repeats what a fenced member could not commit."""
        with suppress(Fenced):
            self._commit(self._claim(None))

    def seek(self, to: Place, *, topic: str | Topic | None = None) -> None:
        """Move the assigned partitions, or those of one topic. Commits nothing."""
        if to is None:
            raise TypeError("to must name a place")
        self._start()
        with self._assignment.lock:
            counts = self._subscription.counts()
            if topic is not None:
                if (name := self._store._name_of(topic)) not in counts:
                    raise ValueError(f"this consumer does not read topic {name!r}")
                counts = {name: counts[name]}
            spots = places.parse_place(to, "to", counts)
            self._choose(spots.offsets)
            self._assignment.prepare_to_seek()
            moves = {
                follower: follower.bookmark_at(spot)
                for place, follower in self._assignment.followers.items()
                if place[0] in counts and (spot := spots.of(*place)) is not None
            }
            for follower, bookmark in moves.items():
                # One that jumps to an offset or a time may hold values from before it.
                follower.move_to(bookmark, from_scratch=isinstance(to, str))
            self._assignment.nudge()

    def pause(self, partitions: Partitions | None = None) -> None:
        """Deliver nothing from these partitions, or from any assigned now, until resume()."""
        self._set_paused(partitions, True)

    def resume(self, partitions: Partitions | None = None) -> None:
        self._set_paused(partitions, False)

    def _set_paused(self, partitions: Partitions | None, paused: bool) -> None:
        if partitions is not None and not _is_several(partitions):
            raise TypeError(
                f"partitions must be a list, such as [0] or [('orders', 0)], not {partitions!r}"
            )
        self._start()
        for follower in self._choose(partitions):
            follower.paused = paused
        self._assignment.nudge()

    def _choose(self, partitions: Partitions | None) -> list[Follower]:
        followers, topics = self._assignment.followers, self._subscription.names
        chosen = []
        for place in followers if partitions is None else partitions:
            if not isinstance(place, tuple):
                if len(topics) > 1:
                    raise ValueError("with several topics, give partitions as (topic, partition)")
                place = topics[0], as_integer(place, "a partition")
            if place not in followers:
                raise ValueError(f"partition {place!r} is not assigned to this consumer")
            chosen.append(followers[place])
        return chosen

    def assignment(self) -> list[TopicPartition]:
        """The (topic, partition) pairs that it has as of its last poll."""
        self._start()
        return sorted(self._assignment.followers)

    def positions(self) -> Offsets:
        """For each assigned partition, the offset after all that was handed over."""
        self._start()
        followers = sorted(self._assignment.followers.items())
        return {place: each.position for place, each in followers if each.position != UNPLACED}

    def _start(self, *, announce: bool = True) -> None:
        """Before the first poll there is no assignment to speak of, so fetch one."""
        self._check_open()
        if not self._started:
            with self._assignment.lock:
                if not self._started:  # The polling thread may have got there first.
                    self._assignment.await_group()
                    self._attend(announce=announce)

    def stop(self) -> None:
        """End iteration and polling for good. Safe from a signal handler or another thread."""
        self._stopped = True
        self._assignment.nudge()

    def _is_in(self, group: str) -> bool:
        return self._options.group == group and not self._closed

    def _check_open(self) -> None:
        if self._closed:
            raise Closed("the consumer is closed")

    def close(self) -> None:
        """Leave the group. First runs `auto_commit` and `on_revoke`, unless a record may be
        unfinished: when an exception is in flight, or another thread has not asked for more."""
        self.__exit__(sys.exception())

    def __exit__(self, *exception: object) -> None:
        self.stop()
        with self._assignment.lock:
            clean = exception[0] is None and self._holder in (None, get_ident())
        self._close(clean=clean)

    def _close(self, *, clean: bool) -> None:
        self.stop()
        with self._assignment.lock:
            if self._closing or self._closed:
                return
            self._closing = True
            try:
                if clean and self._options.auto_commit:
                    self._commit_quietly()
                # The hook may commit, which must not cover a record whose handling failed.
                if clean:
                    self._assignment.drop(self._assignment.followers)
            finally:
                self._close_with_store()

    def _close_with_store(self) -> None:
        self.stop()
        with self._assignment.lock:
            self._closed = True
            self._ahead, self._fetched = [], []
            self._fetcher.close()
            self._assignment.close()


def _is_several(partitions: object) -> bool:
    """As against one partition, or a topic's name."""
    if isinstance(partitions, tuple):
        return not any(isinstance(each, str) for each in partitions)
    return isinstance(partitions, Iterable) and not isinstance(partitions, str | bytes)
