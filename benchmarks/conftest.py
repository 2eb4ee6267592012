"""Plug the harness into pytest: options, fixtures, the summary and the results file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from .harness import Compare, RecordFigure
from .results import Results
from .rivals import Rivals

_BUILD = Path(__file__).parents[1] / "build" / "bench"
_RESULTS = pytest.StashKey[Results]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pylog benchmarks")
    group.addoption(
        "--bench-data",
        type=Path,
        default=_BUILD / "data",
        help="a folder on the disk to measure; on tmpfs an fsync costs nothing",
    )
    group.addoption(
        "--bench-results", type=Path, default=_BUILD / "results.json", help="the JSON to write"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_RESULTS] = Results()


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    results = config.stash[_RESULTS]
    if not (results.comparisons or results.figures):
        return
    path: Path = config.getoption("bench_results", _BUILD / "results.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(results.to_json())
    terminalreporter.section("pylog against its peers")
    for line in (*results.to_lines(), f"Every rival's rate is in {path}"):
        terminalreporter.line(line)


@pytest.fixture
def data_dir(pytestconfig: pytest.Config) -> Iterator[Path]:
    """An empty folder on the measured disk, removed after the test."""
    root: Path = pytestconfig.getoption("bench_data", _BUILD / "data")
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as directory:
        # The last test's write-back would slow this one's syncs.
        os.sync()
        yield Path(directory)


@pytest.fixture
def rivals(data_dir: Path) -> Iterator[Rivals]:
    """Opens the peers for a workload."""
    with ExitStack() as cleanup:
        yield Rivals(data_dir, cleanup)


@pytest.fixture
def compare(benchmark: BenchmarkFixture, pytestconfig: pytest.Config) -> Compare:
    """Times pylog against rivals."""
    return Compare(benchmark, pytestconfig.stash[_RESULTS])


@pytest.fixture
def record_figure(pytestconfig: pytest.Config) -> RecordFigure:
    """Records a latency, a size or the like."""
    return RecordFigure(pytestconfig.stash[_RESULTS])
