"""Fail each file call and each allocation of every kind of operation, in each way that it can."""

from __future__ import annotations

import random
from collections import Counter
from pathlib import Path

from tools.faults.operations import OPERATIONS
from tools.faults.trials import Trials, workbench
from tools.soak.stage import Failure, Tally


def run(amount: int, seed: int, scratch: Path) -> Tally:
    """A seeded sample of `amount` faults, or every one if there are no more than that."""
    tally, counts = Tally(), Counter[str]()
    with workbench(scratch) as injector:
        operations = [Trials(name, injector, scratch) for name in OPERATIONS]
        cases = [(trials, fault) for trials in operations for fault in trials.faults]
        for trials, fault in random.Random(seed).sample(cases, min(amount, len(cases))):
            try:
                raised = trials.run(fault)
            except Failure as failure:
                command = f"python -m tools.soak failing_calls --amount {amount} --seed {seed}"
                raise Failure(f"{failure}\nRepeat it with: {command}") from failure
            tally.done += 1
            tally.acknowledged += trials.records
            counts.update([fault.kind, "raised" if raised else "harmless"])
    tally.counts = {**counts, "left out": len(cases) - tally.done}
    return tally
