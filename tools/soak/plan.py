"""Which stages there are, how much of each is a full run, and how that is cut into jobs."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from tools.soak.stage import Tally


@dataclass(frozen=True)
class Stage:
    name: str
    """Its module in this package."""
    unit: str
    full_amount: int
    chunk: int | None = None
    """The most for one job. None for a stage that cannot be cut up."""
    has_targets: bool = False
    """Its module lists `TARGETS`, and each gets the whole amount."""
    places: int | Fraction = 1
    """How much of a worker's place a job takes. One that mostly sleeps takes none."""

    def targets(self) -> list[str]:
        return list(importlib.import_module(f"tools.soak.{self.name}").TARGETS)


# Jobs start in this order. Those that cannot be cut up come early, so that the run ends evenly.
STAGES = {
    stage.name: stage
    for stage in (
        Stage("mixed_load", "seconds", 20 * 60, places=0),
        Stage("fuzzing", "seconds", 10 * 60, has_targets=True),
        Stage("real_cuts", "cuts", 100, chunk=25, has_targets=True),
        Stage("kills", "kills", 5000, chunk=500),
        Stage("two_releases", "rounds", 10, chunk=5),
        Stage("upgrades", "crashes", 100, chunk=25),
        # That is more than any one operation can meet.
        Stage("failing_calls", "faults", 5000, has_targets=True),
        # The four come to 250,000.
        Stage("power_cuts", "cuts", 175_000, chunk=5000),
        Stage("mapped_cuts", "cuts", 25_000, chunk=2500),
        Stage("queue_cuts", "cuts", 25_000, chunk=2500),
        Stage("server_cuts", "cuts", 25_000, chunk=2500),
        # Ten share a core. They come last, or they would crowd out the other fuzzers.
        Stage("parsers", "seconds", 10 * 60, has_targets=True, places=Fraction(1, 10)),
    )
}


@dataclass(frozen=True)
class Job:
    stage: Stage
    amount: int
    seed: int
    target: str | None = None

    @property
    def name(self) -> str:
        return f"{self.stage.name}:{self.target}" if self.target else self.stage.name

    @property
    def row(self) -> str:
        """Where it is reported. The operations that fail are too many for a row each."""
        return self.stage.name if self.stage.name == "failing_calls" else self.name

    @property
    def command(self) -> str:
        """Runs this job alone."""
        return f"python -m tools.soak {self.name} --amount {self.amount} --seed {self.seed}"

    def run(self, scratch: Path) -> Tally:
        module = importlib.import_module(f"tools.soak.{self.stage.name}")
        targets = [self.target] if self.target else []
        tally: Tally = module.run(self.amount, self.seed, scratch, *targets)
        return tally


def jobs_for(name: str, amount: int | None, share: float, seed: int) -> Iterator[Job]:
    """`name` is a stage, or stage:target. Raises ValueError if there is none such."""
    stage_name, _, target = name.partition(":")
    if (stage := STAGES.get(stage_name)) is None:
        raise ValueError(f"no stage is called {stage_name!r}; there are {', '.join(STAGES)}")
    amount = amount or max(1, round(stage.full_amount * share))
    targets = stage.targets() if stage.has_targets else []
    if target and target not in targets:
        raise ValueError(f"{stage_name} has no target {target!r}; it has {targets or 'none'}")
    chunk = stage.chunk or amount
    for each in [target] if target else targets or [""]:
        # A stage may number its histories from its seed up, so the chunks' seeds lie far apart.
        for done in range(0, amount, chunk):
            yield Job(stage, min(chunk, amount - done), seed + done, each or None)
