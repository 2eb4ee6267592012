"""Compaction of logs in which half the records are superseded, with keys in random order."""

import os
import shutil
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import pylog

from .data import BATCH_RECORDS, read_into_cache, scratch, segment_files, values
from .harness import Compare, Contender, RecordFigure, Scale, Step
from .memory import MIB, peak_heap_mib, warm_free_memory
from .processes import FORK

_RECORDS = {"1M": 1_000_000, "10M": 10_000_000}
_RECORD_BYTES = 130


@dataclass(frozen=True)
class Dirty:
    """A log whose dirty ratio of 1 keeps background threads away: only maintain() cleans it."""

    name: str
    path: Path
    keys: int

    @contextmanager
    def copy(self) -> Iterator[Path]:
        with scratch(self.path.parent) as path:
            shutil.copytree(self.path, path, dirs_exist_ok=True)
            os.sync()
            yield path


@pytest.fixture(scope="module", params=_RECORDS)
def dirty(request: pytest.FixtureRequest, data_root: Path, scale: Scale) -> Iterator[Dirty]:
    batch, batches = values(BATCH_RECORDS), scale(_RECORDS[request.param] // BATCH_RECORDS)
    numbers = np.random.default_rng(0).permutation(batches * BATCH_RECORDS) // 2
    with scratch(data_root) as path:
        with pylog.open(path) as store:
            topic = store.create_topic(
                "log", fsync=False, cleanup_policy="compact", min_cleanable_dirty_ratio=1.0
            )
            for some in np.split(numbers, batches):
                topic.append_many(batch, keys=np.column_stack([some, ~some]))  # 16 bytes each
        yield Dirty(request.param, path, len(numbers) // 2)


@pytest.fixture(scope="module")
def rates() -> dict[str, float]:
    """Compaction's rate at each size that has run."""
    return {}


def _copy_half_durably(path: Path, target: Path) -> None:
    with target.open("wb", buffering=0) as copy:
        for segment in segment_files(path):
            with segment.open("rb", buffering=0) as source:
                left = segment.stat().st_size // 2
                while left:
                    left -= copy.write(source.read(min(left, MIB)))
        os.fsync(copy.fileno())


def test_time(
    dirty: Dirty, compare: Compare, record_figure: RecordFigure, rates: dict[str, float]
) -> None:
    @contextmanager
    def compacting() -> Iterator[Step]:
        def step() -> int:
            assert topic.maintain().records == dirty.keys
            return 2 * dirty.keys

        with dirty.copy() as path, pylog.open(path) as store:
            topic = store.topic("log")
            yield step
            assert sum(map(len, topic.read().batches())) == dirty.keys

    @contextmanager
    def scanning_and_copying() -> Iterator[Step]:
        def step() -> int:
            for record in store.topic("log").read():  # noqa: B007
                pass
            _copy_half_durably(dirty.path, target / "copy")
            assert record.offset == 2 * dirty.keys - 1
            return 2 * dirty.keys

        read_into_cache(dirty.path)
        with scratch(dirty.path.parent) as target, pylog.open(dirty.path) as store:
            yield step

    new_bytes = _RECORDS[dirty.name] * _RECORD_BYTES * 3 // 4
    rates[dirty.name] = compare(
        f"Compaction, {dirty.name} records",
        Contender("pylog", compacting, new_bytes=new_bytes),
        [Contender("a scan plus a durable copy", scanning_and_copying, new_bytes=new_bytes)],
        target=1 / 3,
        rounds=3 if dirty.name == "1M" else 1,
    ).pylog
    if len(rates) == len(_RECORDS):
        growth = rates["1M"] / rates["10M"]
        record_figure("Compaction's time a record, 10M against 1M", growth, "x", limit=1.5)


def test_memory(dirty: Dirty, record_figure: RecordFigure) -> None:
    with dirty.copy() as path:
        heap_mib = peak_heap_mib("benchmarks.jobs", ["compact", path, dirty.keys])
    name = f"Peak heap of a process that compacts {dirty.name} records"
    record_figure(name, heap_mib, "MiB", limit=64 + 48 * dirty.keys / MIB)


@dataclass(frozen=True)
class Pace:
    per_second: float
    p99_us: float


def _append_while(topic: pylog.Topic, going_on: Callable[[], bool]) -> Pace:
    (value,), append, clock = values(1), topic.append, time.perf_counter_ns
    times = array("q", [clock()])
    while len(times) == 1 or going_on():
        for _ in range(50):
            append(value, key=b"appended")
            times.append(clock())
    delays = np.diff(times)
    return Pace(1e9 / float(delays.mean()), float(np.percentile(delays, 99)) / 1000)


@pytest.mark.parametrize("dirty", ["1M"], indirect=True)
@pytest.mark.parametrize(
    ("where", "synced"),
    [("another process", False), ("another process", True), ("a thread", False)],
)
def test_appends_beside_it(
    dirty: Dirty, where: str, synced: bool, record_figure: RecordFigure, scale: Scale
) -> None:
    removed = FORK.RawValue("q")

    def compact() -> None:
        removed.value = topic.maintain().records

    with dirty.copy() as path, pylog.open(path) as store:
        topic = store.topic("log")
        new_bytes = dirty.keys * _RECORD_BYTES * 2
        warm_free_memory(new_bytes + scale(200 * MIB))
        topic.configure(fsync=synced)
        cleaner = (threading.Thread if where == "a thread" else FORK.Process)(target=compact)
        cleaner.start()
        beside = _append_while(topic, cleaner.is_alive)
        cleaner.join()
        assert removed.value >= dirty.keys

        warm_free_memory(scale(300 * MIB))
        deadline = time.monotonic() + 0.5 * scale.factor
        alone = _append_while(topic, lambda: time.monotonic() < deadline)

    name = f"`append`, `fsync={synced}`, while {where} compacts {dirty.name}"
    record_figure(f"{name}: slowdown", alone.per_second / beside.per_second, "x", limit=2)
    record_figure(f"{name}: p99", beside.p99_us, "µs")
    record_figure(f"{name}: p99 without it", alone.p99_us, "µs")
