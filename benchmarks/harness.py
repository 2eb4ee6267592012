"""Time pylog and its rivals in short interleaved rounds, so that noise hits all alike."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_benchmark.fixture import BenchmarkFixture

from .results import Comparison, Figure, Rate, Results, Role


@dataclass(frozen=True)
class Rival:
    """One round of a rival's work. Set `operations` if it does another amount than pylog."""

    name: str
    run: Callable[[], object]
    role: Role = "peer"
    operations: int | None = None


class Compare:
    """The `compare` fixture. Like pytest-benchmark's own, it serves once in a test."""

    def __init__(self, benchmark: BenchmarkFixture, results: Results) -> None:
        self._benchmark = benchmark
        self._results = results

    def __call__(
        self,
        workload: str,
        pylog: Callable[[], object],
        rivals: Sequence[Rival],
        *,
        operations: int,
        target: float | None = None,
        unit: str = "records",
        rounds: int = 25,
        warmup_rounds: int = 1,
    ) -> None:
        """Record the median rates. Each callable does `operations` units of work a call.

        A missed target is reported and fails nothing.
        """
        if not any(rival.role == "peer" for rival in rivals):
            raise ValueError(f"{workload}: no rival is a peer, so there is no baseline")
        timed: list[tuple[Rival, list[float]]] = [(rival, []) for rival in rivals]
        order = random.Random(0)

        def run_rivals() -> None:
            # Shuffled, so that nobody always inherits the same neighbour's dirty pages.
            for rival, seconds in order.sample(timed, len(timed)):
                start = time.perf_counter()
                rival.run()
                seconds.append(time.perf_counter() - start)

        self._benchmark.pedantic(  # type: ignore[no-untyped-call]
            pylog, setup=run_rivals, rounds=rounds, warmup_rounds=warmup_rounds
        )
        if not self._benchmark.stats:  # --benchmark-disable ran everything once, untimed
            return
        rates = [
            Rate(r.name, r.role, (r.operations or operations) / statistics.median(times[-rounds:]))
            for r, times in timed
        ]
        rate = operations / self._benchmark.stats.stats.median
        self._results.comparisons.append(Comparison(workload, unit, rate, rates, target))


class RecordFigure:
    """The `record_figure` fixture."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def __call__(self, name: str, value: float, unit: str, *, limit: float | None = None) -> None:
        """Record a plain figure. One above its limit is reported and fails nothing."""
        self._results.figures.append(Figure(name, value, unit, limit))
