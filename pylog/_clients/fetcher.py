"""Take records from whichever partitions have some, in turn, and sleep when none has."""

from __future__ import annotations

from pylog._clients.follower import Follower
from pylog._errors import Error
from pylog._native import Record
from pylog._native.directory import Directory
from pylog._native.partitions import Watch

Fetched = list[tuple[Follower, list[Record]]]

# Nobody wakes the reader of a read-only store, or of a partition that cannot be recovered.
_NAP = 0.02
_NAP_PER_PARTITION = 0.0005


class Fetcher:
    def __init__(self, directory: Directory, followers: list[Follower], turn: int) -> None:
        self.followers = followers
        self.turn = turn % max(len(followers), 1)
        self._readonly = directory.readonly
        self._watch = Watch(directory, [follower.partition.handle for follower in followers])
        self._alarm = Watch(directory, [])
        self._in_vain = False
        self._woken = -1
        """The follower whose partition ended the last wait."""
        self.look_again()

    def fetch(self, limit: int, *, one_partition: bool) -> Fetched:
        """Visit each partition once at most. A failure waits until what came before it is out."""
        fetched: Fetched = []
        count, first, passed = len(self.followers), self.turn, 0
        woken, self._woken, self._in_vain = self._woken, -1, False
        while limit > 0 and passed < count:
            index = self._watch.wait((first + passed) % count, b"", 0) if woken < 0 else woken
            woken = -1
            if index < 0 or (distance := (index - first) % count) < passed:
                break
            follower, passed = self.followers[index], distance + 1
            self.turn = (index + 1) % count
            before = follower.reached
            try:
                records = follower.read(limit)
            except Error:
                if not fetched:
                    raise
                self.turn = index
                break
            if not self._readonly:
                self._in_vain |= follower.reached == before
                self._watch.offsets[index] = follower.reached
            if records:
                fetched.append((follower, records))
                limit = 0 if one_partition else limit - len(records)
            else:
                follower.position = follower.reached
        return fetched

    def has_finished_followers(self) -> bool:
        """Records past their stop would keep waking the wait."""
        return any(follower.is_finished for follower in self.followers)

    def look_again(self) -> None:
        """After followers were moved."""
        if not self._readonly:
            self._watch.offsets[0 : len(self.followers)] = [each.reached for each in self.followers]

    def wait(self, guards: bytes, timeout: float) -> None:
        if self._readonly or self._in_vain:
            nap = _NAP + _NAP_PER_PARTITION * len(self.followers)
            self._alarm.wait(0, guards, min(timeout, nap))
        else:
            self._woken = self._watch.wait(self.turn, guards, timeout)
