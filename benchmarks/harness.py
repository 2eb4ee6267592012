"""Time pylog and its rivals in interleaved rounds, so that noise hits all alike.

A contender exists only during its own round, so no background thread of one runs in another's
time. What such threads cost is counted by making the round long enough to hold their work.
"""

import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from pytest_benchmark.fixture import BenchmarkFixture

from .memory import warm_free_memory
from .results import Comparison, Figure, Rate, Role, Row

Step = Callable[[], int]
"""Does a little of the work, and says how many operations that was."""


@dataclass(frozen=True)
class Scale:
    """Shrinks a size or a count by `--bench-scale`."""

    factor: float

    def __call__(self, count: int, least: int = 1) -> int:
        return max(round(count * self.factor), least)


@dataclass(frozen=True)
class Contender:
    """`open` sets up a round and gives its step; leaving it checks the outcome and cleans up.

    The step is repeated untimed for `lead_in` seconds, then timed for `seconds`, at least once.
    `new_bytes` is about the most memory that a round takes up, page cache included.
    """

    name: str
    open: Callable[[], AbstractContextManager[Step]]
    role: Role = "peer"
    seconds: float = 0.0
    lead_in: float = 0.0
    new_bytes: int = 0


def _repeat(step: Step, seconds: float) -> float:
    """Gives operations a second."""
    start, operations = time.perf_counter(), 0
    while True:
        operations += step()
        if (elapsed := time.perf_counter() - start) >= seconds:
            return operations / elapsed


class Compare:
    """The `compare` fixture. Like pytest-benchmark's own, it serves once in a test."""

    def __init__(self, benchmark: BenchmarkFixture, rows: list[Row], scale: Scale) -> None:
        self._benchmark = benchmark
        self._rows = rows
        self._scale = scale

    def __call__(
        self,
        workload: str,
        pylog: Contender,
        rivals: Sequence[Contender],
        *,
        rounds: int,
        target: float | None = None,
        unit: str = "records",
    ) -> Comparison:
        """Record the median rates. A missed target is reported and fails nothing."""
        if not any(rival.role == "peer" for rival in rivals):
            raise ValueError(f"{workload}: no rival is a peer, so there is no baseline")
        ours: list[float] = []
        theirs: list[tuple[Contender, list[float]]] = [(rival, []) for rival in rivals]
        steps: list[Step] = []
        order = random.Random(0)

        def set_up() -> None:
            opened.close()
            # Shuffled, so that nobody always follows the same neighbour.
            for rival, rates in order.sample(theirs, len(theirs)):
                rates.append(self._time(rival, self._prepare(rival, opened)))
                opened.close()
            steps.append(self._prepare(pylog, opened))

        with ExitStack() as opened:
            self._benchmark.pedantic(  # type: ignore[no-untyped-call]
                lambda: ours.append(self._time(pylog, steps.pop())),
                setup=set_up,
                rounds=self._scale(rounds),
            )
        medians = [Rate(each.name, each.role, statistics.median(rates)) for each, rates in theirs]
        comparison = Comparison(workload, unit, statistics.median(ours), medians, target)
        self._benchmark.extra_info[f"{unit} a second"] = ours
        self._rows.append(comparison)
        return comparison

    def _prepare(self, contender: Contender, opened: ExitStack) -> Step:
        os.sync()  # Or this contender's first fsync would pay for deleting the last one's files.
        step = opened.enter_context(contender.open())
        warm_free_memory(self._scale(contender.new_bytes, least=0))
        if contender.lead_in:
            _repeat(step, contender.lead_in * self._scale.factor)
        return step

    def _time(self, contender: Contender, step: Step) -> float:
        return _repeat(step, contender.seconds * self._scale.factor)


class RecordFigure:
    """The `record_figure` fixture."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows

    def __call__(self, name: str, value: float, unit: str, *, limit: float | None = None) -> None:
        """Record a plain figure. One above its limit is reported and fails nothing."""
        self._rows.append(Figure(name, value, unit, limit))
