"""Check how rounds are run and judged, on a clock that only the contenders move."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from . import harness
from .harness import Compare, Contender, Scale
from .results import Role


class Clock:
    def __init__(self) -> None:
        self.now = 0.0

    def contender(self, name: str, rates: Sequence[float], role: Role = "peer") -> Contender:
        """Its turns go at these rates, over and over."""
        upcoming = itertools.cycle(rates)

        def step() -> int:
            self.now += 1 / next(upcoming)
            return 1

        return Contender(name, lambda: nullcontext(step), role)


@pytest.fixture
def clock(monkeypatch: pytest.MonkeyPatch) -> Clock:
    clock = Clock()
    monkeypatch.setattr(harness, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(harness, "os", SimpleNamespace(sync=lambda: None))
    return clock


@pytest.fixture
def compare(benchmark: BenchmarkFixture) -> Compare:
    return Compare(benchmark, [], Scale(1))


def test_drift_that_hits_all_alike_leaves_the_ratio_alone(clock: Clock, compare: Compare) -> None:
    ours, peer = clock.contender("pylog", [2, 8, 4]), clock.contender("peer", [1, 4, 2])
    for _ in range(2):  # pytest-benchmark drives only the first.
        baseline = compare("drift", ours, [peer], rounds=9).baseline
        assert [baseline.ratio, *baseline.quartiles] == pytest.approx([2, 2, 2])
        assert baseline.rounds == 9


def test_a_lucky_start_does_not_make_the_baseline(clock: Clock, compare: Compare) -> None:
    rivals = [
        clock.contender("lucky", [16] * 3 + [1] * 18),
        clock.contender("steady", [4]),
        clock.contender("slow", [0.5]),
        clock.contender("bare", [32], "limit"),
    ]
    row = compare("luck", clock.contender("pylog", [8]), rivals, rounds=21)
    assert row.baseline.name == "steady"
    assert row.ratio == pytest.approx(2)
    assert [rate.rounds for rate in row.rivals[2:]] == [3, 21]
