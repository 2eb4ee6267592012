"""The inspector's commands against Kafka's DumpLogSegments, start-up included for both."""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

import pylog
from tools import kafka

from .data import read_into_cache, scratch, segment_files, write_log
from .harness import Compare, Contender, RecordFigure, Scale, Step
from .memory import peak_heap_mib

_KAFKA_OPTIONS = {"verify": "--deep-iteration", "read --json": "--print-data-log"}


def _pylog(command: str, path: Path) -> list[str]:
    return [sys.executable, "-m", "pylog", *command.split(), str(path)]


def _kafka(command: str, path: Path) -> list[str]:
    if reason := kafka.why_unavailable():
        pytest.skip(f"Apache Kafka cannot run here: {reason}")
    java = kafka.java_command(kafka.tool_class("DumpLogSegments"), quick_start=False)
    return [*java, _KAFKA_OPTIONS[command], "--files", ",".join(map(str, segment_files(path)))]


@pytest.fixture(scope="module")
def log(data_root: Path, scale: Scale) -> Iterator[tuple[Path, int]]:
    """A store of 500 MB, and its number of records."""
    with scratch(data_root) as path:
        yield path, write_log(path, scale(500_000_000))


def test_the_commands_reach_every_record(data_dir: Path) -> None:
    """The timed runs discard their output. This also brings both programs into the cache."""
    records = write_log(data_dir, 200_000)
    for command in _KAFKA_OPTIONS:
        assert subprocess.check_output(_kafka(command, data_dir)).count(b"| offset: ") == records
    assert subprocess.check_output(_pylog("read --json", data_dir)).count(b"\n") == records
    with segment_files(data_dir)[-1].open("r+b") as file:
        file.seek(-10, os.SEEK_END)
        file.write(b"?")
    assert subprocess.run(_pylog("verify", data_dir), capture_output=True).returncode == 1


@pytest.mark.parametrize(("command", "target"), [("verify", 5), ("read --json", 2)])
def test_time(command: str, target: float, log: tuple[Path, int], compare: Compare) -> None:
    path, records = log

    def runner(name: str, arguments: list[str]) -> Contender:
        def step() -> int:
            subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
            return records

        @contextmanager
        def open_round() -> Iterator[Step]:
            read_into_cache(path)
            yield step

        return Contender(name, open_round, new_bytes=600 << 20)  # The JVM's heap

    compare(
        f"`pylog {command}`, 500 MB",
        runner("pylog", _pylog(command, path)),
        [runner(f"DumpLogSegments {_KAFKA_OPTIONS[command]}", _kafka(command, path))],
        target=target,
        rounds=1,
    )


@pytest.mark.parametrize("command", _KAFKA_OPTIONS)
def test_heap(command: str, log: tuple[Path, int], record_figure: RecordFigure) -> None:
    heap_mib = peak_heap_mib("pylog", [*command.split(), log[0]])
    record_figure(f"Peak heap of `pylog {command}`, 500 MB", heap_mib, "MiB", limit=100)


def _salvage_seconds(parent: Path, size_bytes: int, rounds: int) -> float:
    """The median, for a store whose one segment holds only noise."""
    seconds = []
    with scratch(parent) as source:
        write_log(source, size_bytes)
        (segment,) = segment_files(source)
        segment.write_bytes(random.Random(0).randbytes(segment.stat().st_size))
        os.sync()
        for _ in range(rounds):
            with scratch(parent) as target:
                start = time.perf_counter()
                report = pylog.salvage(source, target / "rescued")
                seconds.append(time.perf_counter() - start)
            assert not report.ok
    return statistics.median(seconds)


def test_salvage_of_noise(data_dir: Path, record_figure: RecordFigure, scale: Scale) -> None:
    small, large = (
        _salvage_seconds(data_dir, scale(size_bytes), scale(3))
        for size_bytes in (10_000_000, 100_000_000)
    )
    record_figure("Salvage of 10 MB of noise", small, "s")
    record_figure("Salvage of 100 MB of noise", large, "s", limit=1.5 * 10 * small)
