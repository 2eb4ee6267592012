"""One client in a share group, and the thread that fetches for it and watches its leases.

The client fetches no more until every record of its last fetch has been ended, and only one thread
may call it at a time. Once polled, it goes on fetching until it has records, whose leases then run.
"""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import AcknowledgeType, KafkaError, KafkaException, ShareConsumer

from pylog._api.queue.job import log_death
from pylog._api.queue.options import QueueOptions
from pylog._base.errors import Closed, Error, Fenced, TopicNotFound, Unavailable
from pylog._format.queues import DeadLetter
from pylog._kafka.connection import errors
from pylog._kafka.connection.connection import Connection
from pylog._kafka.connection.waiting import SLICE
from pylog._kafka.queues.sidings import Copy, Sidings
from pylog._native import Record, blocking, convert_messages
from pylog._process import threads

# A job that has waited for this share of its lease is put back, for a worker that has time for it.
_WAITING_SHARE = 0.2
# Jobs are put back in this many batches, so that slow ones soon have a batch each. One request for
# each job would take longer than a lease. A crash can repeat one batch, so they are kept small.
_PIECES, _MOST_IN_PIECE = 8, 100
_MOST_WOKEN = 64


@dataclass(eq=False, slots=True)
class Lease:
    """One delivery of one record."""

    member: Member
    place: tuple[str, int, int]
    copy: Copy
    ends_at: float


@dataclass(frozen=True, slots=True)
class Team:
    """What a queue's members share."""

    connection: Connection
    options: QueueOptions
    concurrency: int
    """How many jobs of one batch a worker is taken to run at once."""
    sidings: Sidings
    write_letter: Callable[[DeadLetter], None]
    moving: threading.Lock = field(default_factory=threading.Lock)
    """Keeps a copy, which may kill this process, from running until its original has ended."""
    arrivals: queue.SimpleQueue[None] = field(default_factory=queue.SimpleQueue)
    """Wakes those who wait for jobs."""
    failures: deque[Exception] = field(default_factory=deque)
    """For them to raise."""

    def wake(self, count: int) -> None:
        for _ in range(min(count, _MOST_WOKEN - self.arrivals.qsize())):
            self.arrivals.put(None)


class Member:
    def __init__(self, team: Team, topic: str) -> None:
        self._team, self._connection, self.topic = team, team.connection, topic
        self._lease_seconds = (team.options.lease_ms or 0) / 1000
        self._lock = threading.RLock()
        self._open: dict[Lease, None] = {}
        """The last fetch's records that have not been ended."""
        self.unseen: deque[Lease] = deque()
        """Those of them that wait to be run. Whoever pops one must end it."""
        self._piece = 1
        """How many of them are put back at a time."""
        self._is_hungry = self._is_stopped = False
        self._nudges: queue.SimpleQueue[None] = queue.SimpleQueue()
        settings = {"group.id": team.options.group, "share.acknowledgement.mode": "explicit"}
        self._client = self._connection.clients.make(ShareConsumer, settings)
        self._client.subscribe([topic])
        if threads.start(self._serve, "pylog_share") is None:
            self._connection.clients.discard(self._client)
            raise RuntimeError("cannot start a thread to fetch jobs")

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def ask(self) -> None:
        """Have it fetch, unless it is busy."""
        if not (self._is_hungry or self._open):
            self._is_hungry = True
            self._nudges.put(None)

    def _serve(self) -> None:
        while not (self._is_stopped or self._connection.is_closed):
            try:
                with self._connection.in_use(), self._lock:
                    seconds = 0 if self._is_stopped else self._step()
            except Exception as failure:
                self._is_hungry, seconds = False, SLICE
                if not isinstance(failure, Closed | Fenced | Unavailable):
                    self._team.failures.append(failure)
                    self._team.wake(1)
            with suppress(queue.Empty):
                self._nudges.get(timeout=seconds)

    def _step(self) -> float:
        """Do what is due, and return the seconds until more may be."""
        if not self._open:
            if not self._is_hungry:
                return self._lease_seconds
            self._fetch()
            return 0
        left = next(iter(self._open)).ends_at - time.monotonic()
        if left <= 0:
            self.unseen.clear()
            self._acknowledge(list(self._open), AcknowledgeType.RELEASE)
            return 0
        if not self.unseen:
            return left
        if (patience := left - (1 - _WAITING_SHARE) * self._lease_seconds) > 0:
            return patience
        leases: list[Lease] = []
        with suppress(IndexError):
            while len(leases) < self._piece:
                leases.append(self.unseen.pop())
        self._move_all(reversed(leases))
        return 0.001  # So that the running jobs' ends get the lock.

    def _fetch(self) -> None:
        try:
            messages = list(blocking.call(self._client.poll, SLICE))
        except KafkaException as failure:
            self._check_transient(failure.args[0], "take jobs")
            return
        if not messages:
            self._team.sidings.watch_topic()
        ends_at, problem = time.monotonic() + self._lease_seconds, None
        fresh: list[Lease] = []
        again: list[Lease] = []
        for message in messages:
            if (error := message.error()) is not None:
                problem = error
                continue
            leases = again if (message.delivery_count() or 1) > 1 else fresh
            (record,) = convert_messages([message], 0, self.topic, message.partition() or 0, False)
            leases.append(self._lease(record, ends_at))
        self._open.update(dict.fromkeys(again + fresh))
        self._is_hungry = not self._open
        self._piece = min(len(self._open) // _PIECES or 1, _MOST_IN_PIECE)
        if again:
            self._recover(again)
        with self._team.moving:
            self.unseen += self._still_open(fresh)
        self._team.wake(len(fresh))
        if problem is not None:
            self._check_transient(problem, "take jobs")

    def _check_transient(self, error: KafkaError, doing: str) -> None:
        """Raise, unless the error can come of a rebalance or a change of leader."""
        kind = errors.kind_of(error)
        if kind is TopicNotFound:  # A former leader says so too.
            self._team.sidings.check_topics()
        elif kind not in (Fenced, Unavailable):
            raise self._connection.translate(error, doing) from None

    def _lease(self, record: Record, ends_at: float) -> Lease:
        place = self.topic, record.partition, record.offset
        return Lease(self, place, self._team.sidings.parse(record), ends_at)

    def _recover(self, leases: list[Lease]) -> None:
        """Their last lease ran out. A batch is run in order, so only its first few are blamed.

        A job may only have shared a process with the culprit, so it dies only as a suspect.
        """
        options, running = self._team.options, self._team.concurrency
        for lease in leases[:running]:
            job, used, is_suspect = lease.copy
            with suppress(Fenced):
                if is_suspect and used + 1 >= options.max_attempts:
                    error = "its worker died, or its lease ran out"
                    self.bury(lease, DeadLetter(job, options.group, used + 1, error))
                else:
                    used = min(used + 1, options.max_attempts - 1)
                    self._move({lease: Copy(job, used, is_suspect=True)})
        self._move_all(leases[running:])

    def _still_open(self, leases: list[Lease]) -> list[Lease]:
        return [lease for lease in leases if lease in self._open]

    def _move_all(self, jobs: Iterable[Lease]) -> None:
        """Put them back as they are. One partition's refusal does not hold up the others."""
        leases = list(jobs)
        for start in range(0, len(leases), self._piece):
            if some := self._still_open(leases[start : start + self._piece]):
                with suppress(Fenced):
                    self._move({lease: lease.copy for lease in some})

    def _move(self, moves: dict[Lease, Copy]) -> None:
        """The copy comes first, so a crash in between can repeat a job, but not lose it."""
        with self._team.moving:
            self._check_held(next(iter(moves)))
            self._team.sidings.write(moves.values())
            self._acknowledge(list(moves), AcknowledgeType.ACCEPT)

    def _acknowledge(self, leases: list[Lease], how: AcknowledgeType) -> None:
        """The client sends it once, and only the broker that gave the leases can take it."""
        partitions = {lease.place[1] for lease in leases}
        self._mark(leases, how)
        try:
            by_place = blocking.call(self._client.commit_sync, self._connection.deadline().left())
            outcomes = {place.partition: failure for place, failure in by_place.items()}
        except KafkaException as failure:
            outcomes = dict.fromkeys(partitions, failure)
        refusals = {each: refusal for each in partitions if (refusal := outcomes.get(each))}
        for error in (refusal.args[0] for refusal in refusals.values()):
            if errors.kind_of(error) is not Error:  # Those of share sessions have no kind.
                self._check_transient(error, "end a job")
            self._forfeit(refusals)
            raise Fenced(f"the job's lease ended before the broker confirmed this: {error.str()}")

    def _mark(self, leases: list[Lease], how: AcknowledgeType) -> None:
        """The broker is told at the next commit or fetch."""
        for lease in leases:
            del self._open[lease]
            self._client.acknowledge_offset(*lease.place, how)

    def _forfeit(self, partitions: Container[int]) -> None:
        """A partition's leases end together. Jobs that still wait would only be run twice."""
        lost = [lease for lease in self._open if lease.place[1] in partitions]
        self._mark(lost, AcknowledgeType.RELEASE)
        for lease in lost:
            with suppress(ValueError):
                self.unseen.remove(lease)

    def _check_held(self, lease: Lease) -> None:
        if lease not in self._open or lease.ends_at <= time.monotonic():
            raise Fenced(f"the lease of the job at offset {lease.copy.job.offset} has run out")

    def _end(self, lease: Lease, how: Callable[[], object]) -> None:
        def end() -> None:
            with self._connection.in_use(), self._lock:
                if self._is_stopped:
                    raise Closed("the queue was closed, so the job has returned to it")
                self._check_held(lease)
                how()
            if not self._open:
                self._team.wake(1)  # Whoever waits can now ask this member.

        threads.shield(end)

    def ack(self, lease: Lease) -> None:
        self._end(lease, lambda: self._acknowledge([lease], AcknowledgeType.ACCEPT))

    def put_back(self, lease: Lease, copy: Copy) -> None:
        self._end(lease, lambda: self._move({lease: copy}))

    def bury(self, lease: Lease, letter: DeadLetter) -> None:
        def move() -> None:
            self._team.write_letter(letter)
            self._acknowledge([lease], AcknowledgeType.REJECT)

        self._end(lease, move)
        log_death(letter)

    def stop(self) -> None:
        self._is_stopped = True
        self._nudges.put(None)

    def is_idle(self) -> bool:
        """After `stop`. A fetch that is under way ends first."""
        with self._lock:
            return not self._open

    def hand_over(self, *, is_clean: bool) -> None:
        """After `stop`, put back its jobs. Unless it `is_clean`, those that run are blamed."""
        with self._lock, suppress(Closed, TopicNotFound, Unavailable), self._connection.in_use():
            self._move_all(self._open if is_clean else self.unseen)

    def leave(self) -> Future[None]:
        """After `stop`, start to leave the group."""
        with self._lock:
            self.unseen.clear()
            return self._connection.clients.discard(self._client)
