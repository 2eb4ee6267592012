"""Decide when maintenance runs: in the background, after a roll, at close, and when asked.

There is no daemon and no leader. Every process with the store open for writing looks for work,
and a lock for each partition lets one of them do it.
"""

from __future__ import annotations

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pylog import _forks
from pylog._errors import Closed, Error, TopicNotFound, Unavailable
from pylog._maintenance.chores import Chores, total
from pylog._maintenance.compaction import Interrupted, Pass
from pylog._native import journal
from pylog._storage import lifecycle
from pylog._storage.commits import Commits
from pylog._storage.log import TopicLog
from pylog._storage.storage import Storage
from pylog._values import Removed

_log = logging.getLogger("pylog")

_SYNC_INTERVAL = 0.8
_ROUND_INTERVAL = 1.0
_RETRY_INTERVAL = 5.0
_CLOSING_BUDGET = 1.0
# Looking for work takes at most about one part in this many of a processor.
_IDLE_SHARE = 200

ShouldStop = Callable[[Pass], bool]


class Keeper:
    def __init__(self, storage: Storage, commits: Commits) -> None:
        self._storage = storage
        self._commits = commits
        self.errands: list[Callable[[], None]] = []
        """More work for each round, from the layers above."""
        self._stopping = False
        self._after_fork()
        _forks.watch(self)

    def _after_fork(self) -> None:
        self._threads: list[threading.Thread] = []
        self._started = False
        self._starting = threading.Lock()
        self._stop = threading.Event()
        self._retry_at: dict[tuple[str, int], float] = {}

    def keep_running(self) -> None:
        if self._started or self._stopping or not self._starting.acquire(blocking=False):
            return
        self._started = True
        loops = [self._sync_loop] + [self._maintenance_loop] * (
            not self._storage.directory.readonly
        )
        for loop in loops:
            thread = threading.Thread(target=loop, name=f"pylog{loop.__name__}", daemon=True)
            with suppress(RuntimeError):  # The interpreter is shutting down, and close() is next.
                thread.start()
                self._threads.append(thread)

    def _sync_loop(self) -> None:
        """Apart from maintenance, so that a long compaction does not hold up a sync."""
        storage = self._storage
        while not self._stop.wait(_SYNC_INTERVAL):
            with _logging_failure("releasing deleted files"):
                storage.release_stale_files()
            if storage.directory.readonly:
                continue
            for partition in storage.opened_partitions():
                with _logging_failure(f"syncing {partition.path}"):
                    if not self._stopping:
                        partition.handle.checkpoint_if_due()
            with _logging_failure("emptying the journal"):
                if any(storage.opened_partitions()) and journal.needs_checkpoint(storage.directory):
                    storage.reset_journal()

    def _maintenance_loop(self) -> None:
        interval = _ROUND_INTERVAL
        while not self._stop.wait(interval):
            looking = self._round(lambda _: self._stopping, lambda: self._stopping)
            interval = max(_ROUND_INTERVAL, looking * _IDLE_SHARE)

    def _places(self) -> list[tuple[TopicLog, int]]:
        """The partitions that have a policy, and those that a trim may have left files in."""
        places = []
        for entry in self._storage.catalog().topics.values():
            with suppress(TopicNotFound):
                log = self._storage.log(entry.name)
                if entry.settings.expires or entry.settings.compacts:
                    places += [(log, index) for index in range(entry.partitions)]
                else:
                    opened = list(log.opened.items())
                    places += [(log, index) for index, part in opened if part.was_trimmed()]
        return places

    def _round(self, should_stop: ShouldStop, is_over: Callable[[], bool]) -> float:
        """Gives the processor time spent on partitions that turned out to need nothing."""
        looking, places = 0.0, []
        with _logging_failure("maintenance"):
            places = self._places()
        # A round that is cut short must not always miss the same partitions.
        random.Random().shuffle(places)
        for log, index in places:
            if is_over():
                return looking
            if time.monotonic() < self._retry_at.get((log.id, index), -math.inf):
                continue
            started, is_new = time.thread_time(), index not in log.opened
            with suppress(Exception), self._chores(log, index) as chores:
                removed = total([chores.expire(), chores.compact(should_stop, eager=False)])
                chores.partition.handle.maintenance_error = None
                if removed == (0, 0) and not is_new:
                    looking += min(time.thread_time() - started, 0.005)
        for errand in (lambda: lifecycle.finish_deletions(self._storage), *self.errands):
            with _logging_failure("maintenance"):
                errand()
        return looking

    @contextmanager
    def _chores(self, log: TopicLog, index: int, patience: float = 0.0) -> Iterator[Chores]:
        """A failure is logged, noted in its partition for all to see, and raised."""
        try:
            yield Chores(log, index, self._commits, patience)
        except (Closed, TopicNotFound, Unavailable, Interrupted):
            raise
        except Exception as error:
            self._retry_at[log.id, index] = time.monotonic() + _RETRY_INTERVAL
            message, partition = f"{type(error).__name__}: {error}", log.opened.get(index)
            if partition is None or partition.handle.maintenance_error != message:
                unexpected = not isinstance(error, Error)
                _log.error(
                    "maintenance of %s-%d failed: %s", log.name, index, message, exc_info=unexpected
                )
            if partition is not None:
                partition.handle.maintenance_error = message
            raise

    def after_roll(self, log: TopicLog, index: int) -> None:
        """Retention runs in the appender itself, so that no rate of writing can outrun it."""
        with suppress(Error), self._chores(log, index) as chores:
            if chores.settings.expires:
                chores.expire()

    def make_room(self, log: TopicLog, index: int, size_bytes: int) -> None:
        Chores(log, index, self._commits).make_room(size_bytes)

    def trim(self, log: TopicLog, starts: Mapping[int, int]) -> Removed:
        patience = self._storage.directory.timeout
        return total(
            Chores(log, index, self._commits, patience).trim(start)
            for index, start in starts.items()
        )

    def maintain(self, log: TopicLog) -> Removed:
        """Every partition gets its turn before the first failure is raised."""
        removed, failures = [], []
        for index in range(log.entry().partitions):
            try:
                with self._chores(log, index, self._storage.directory.timeout) as chores:
                    removed.append(chores.expire())
                    removed.append(chores.compact(lambda _: False, eager=True))
                    chores.partition.handle.maintenance_error = None
            except Error as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return total(removed)

    def stop(self) -> None:
        """End the threads, and take one bounded step for the sake of stores opened only briefly."""
        in_use = self._started
        self._stopping = True
        self._stop.set()
        if threading.current_thread() in self._threads:
            return  # The collector has closed the store from within a chore.
        for thread in self._threads:
            thread.join()
        if in_use and not self._storage.directory.readonly:
            deadline = time.monotonic() + _CLOSING_BUDGET
            # Always finishing one swap means that many short visits add up to a whole pass.
            self._round(
                lambda step: step.swaps > 0 and time.monotonic() > deadline,
                lambda: time.monotonic() > deadline,
            )


@contextmanager
def _logging_failure(work: str) -> Iterator[None]:
    """Background work is tried again on its next turn."""
    try:
        yield
    except (Closed, TopicNotFound, Unavailable):
        pass
    except Exception as error:
        _log.error("%s failed: %s", work, error, exc_info=not isinstance(error, Error))
