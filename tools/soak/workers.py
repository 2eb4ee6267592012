"""Run each job in a process of its own, so that no failure or crash of one stops the others."""

from __future__ import annotations

import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path

from tools.soak.plan import Job
from tools.soak.stage import Failure, Skipped, Tally

_FORK = multiprocessing.get_context("fork")
_CLEANUP_SECONDS = 60


@dataclass
class Outcome:
    job: Job
    tally: Tally = field(default_factory=Tally)
    failure: str | None = None
    skipped: str | None = None
    seconds: float = 0.0
    cpu_seconds: float = 0.0


def _work(job: Job, scratch: Path, line: Connection[Outcome, Outcome]) -> None:
    # Leave the terminal's group, so that Ctrl-C arrives once and a stage can still unmount.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    outcome = Outcome(job)
    try:
        outcome.tally = job.run(scratch)
    except Skipped as reason:
        outcome.skipped = str(reason)
    except Failure as failure:
        outcome.failure = str(failure) or traceback.format_exc()
    except Exception:
        outcome.failure = traceback.format_exc()
    for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN):
        usage = resource.getrusage(whose)
        outcome.cpu_seconds += usage.ru_utime + usage.ru_stime
    line.send(outcome)


class _Worker:
    def __init__(self, job: Job, root: Path) -> None:
        self.job = job
        self._scratch = Path(tempfile.mkdtemp(prefix=f"{job.stage.name}-", dir=root))
        self._started_at = time.monotonic()
        self.line, theirs = _FORK.Pipe(duplex=False)
        self._process = _FORK.Process(target=_work, args=(job, self._scratch, theirs))
        self._process.start()
        theirs.close()

    def has_ended(self) -> bool:
        """Check the process itself, since a crashed job's children may hold its pipe open."""
        return not self._process.is_alive() or self.line.poll()

    def outcome(self) -> Outcome:
        """A failed job's files are kept."""
        outcome: Outcome | None = None
        with suppress(EOFError):
            outcome = self.line.recv() if self.line.poll() else None
        self._reap()
        outcome = outcome or Outcome(self.job, failure=f"died with {self._process.exitcode}")
        outcome.seconds = time.monotonic() - self._started_at
        if outcome.failure:
            outcome.failure += f"\nIts files are in {self._scratch}"
        else:
            shutil.rmtree(self._scratch)
        return outcome

    def cancel(self) -> None:
        self._process.terminate()
        self._reap()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _reap(self) -> None:
        deadline = time.monotonic() + _CLEANUP_SECONDS
        while self._process.is_alive() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert self._process.pid is not None
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self.line.close()


def run_jobs(jobs: Iterable[Job], places: int, root: Path) -> Generator[Outcome, None, None]:
    """Yield the outcomes as they come. Closing the iterator ends the jobs that still run."""
    waiting = list(jobs)
    running: list[_Worker] = []
    try:
        while waiting or running:
            for job in list(waiting):
                if job.stage.places + sum(each.job.stage.places for each in running) <= places:
                    waiting.remove(job)
                    running.append(_Worker(job, root))
            wait([worker.line for worker in running], timeout=1)
            for worker in [worker for worker in running if worker.has_ended()]:
                running.remove(worker)
                yield worker.outcome()
    finally:
        for worker in running:
            worker.cancel()
