"""What every stage of the soak has in common.

A stage is a module with `run(amount, seed, scratch) -> Tally`. It uses one core at most, keeps its
files under `scratch`, and raises `Failure` at the first broken promise.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Tally:
    """What a stage really did, counted as it went. Tallies of one stage add up."""

    done: int = 0
    """Cuts, kills or seconds."""
    acknowledged: int = 0
    """Acknowledged records that were found again."""
    counts: dict[str, int] = field(default_factory=dict)
    """Whatever else shows that the run reached the hard cases."""


class Failure(AssertionError):
    """A broken promise. The message gives the command that repeats it."""


class Skipped(Exception):
    """This machine cannot run the stage. The message says why."""
