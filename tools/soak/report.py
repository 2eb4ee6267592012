"""Add up the jobs' outcomes into one row a stage, and show the rows as a table."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from rich import box
from rich.table import Table

from tools.soak.workers import Outcome


@dataclass
class Row:
    stage: str
    unit: str
    planned: int = 0
    done: int = 0
    """By the jobs that passed."""
    acknowledged: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    failures: list[dict[str, str]] = field(default_factory=list)
    skipped: str | None = None

    def add(self, outcome: Outcome) -> None:
        self.done += outcome.tally.done
        self.acknowledged += outcome.tally.acknowledged
        self.seconds += outcome.seconds
        self.cpu_seconds += outcome.cpu_seconds
        counts = Counter(self.counts)
        counts.update(outcome.tally.counts)
        self.counts = dict(counts)
        self.skipped = outcome.skipped or self.skipped
        if outcome.failure:
            self.failures.append({"command": outcome.job.command, "message": outcome.failure})

    @property
    def lost(self) -> str:
        """A job stops at its first broken promise, so a failure has no count of records."""
        if self.failures:
            return f"FAILED in {len(self.failures)} of its jobs"
        if self.skipped:
            return f"skipped: {self.skipped}"
        if not self.done:
            return "not run"
        return "0" if self.acknowledged else "no finding"


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def table(rows: list[Row]) -> Table:
    shown = Table("Stage", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Done", "Acknowledged records checked", "Lost", "Time", "CPU"):
        shown.add_column(heading, justify="right")
    for row in rows:
        done = f"{row.done:,} {row.unit}"
        times = clock(row.seconds), clock(row.cpu_seconds)
        shown.add_row(row.stage, done, f"{row.acknowledged:,}", row.lost, *times)
    return shown
