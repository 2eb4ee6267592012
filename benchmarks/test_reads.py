"""Scans and look-ups by offset. pylog checks CRCs, and the records were written 1,000 a call."""

import random
from collections.abc import Iterator
from pathlib import Path

import pytest

import pylog

from .data import SIZES, values
from .harness import Compare, Scale
from .peers import Peer
from .readers import Stock, stocked

_RECORDS = {"100 B": 500_000, "1 KiB": 60_000, "64 KiB": 1000}


@pytest.fixture(scope="module", params=SIZES)
def size(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="module")
def stock(size: str, data_root: Path, scale: Scale) -> Iterator[Stock]:
    with stocked(data_root, values(scale(_RECORDS[size]), SIZES[size])) as stock:
        yield stock


def test_scan_as_records(size: str, stock: Stock, compare: Compare) -> None:
    def scan(store: pylog.Store) -> int:
        with store.topic("log").read() as records:
            for record in records:  # noqa: B007
                pass
        assert (record.offset, record.value) == (len(stock.values) - 1, stock.values[-1])
        return len(stock.values)

    main = size == "100 B"
    compare(
        f"Scan as `Record`s, {size}",
        stock.pylog_reader(scan),
        stock.peer_scanners(),
        target=3 if main else None,
        rounds=5 if main else 2,
    )


def test_scan_using_each_record(size: str, stock: Stock, compare: Compare) -> None:
    """A peer's loop unpacks its pairs, so this one takes both fields out of each record too."""

    def scan(store: pylog.Store) -> int:
        with store.topic("log").read() as records:
            for record in records:
                offset, value = record.offset, record.value
        assert (offset, value) == (len(stock.values) - 1, stock.values[-1])
        return len(stock.values)

    workload = f"Scan as `Record`s, taking `offset` and `value`, {size}"
    compare(workload, stock.pylog_reader(scan), stock.peer_scanners(), rounds=2)


def test_scan_as_batches(size: str, stock: Stock, compare: Compare) -> None:
    def scan(store: pylog.Store) -> int:
        with store.topic("log").read() as records:
            size_bytes = sum(int(batch.value_lengths.sum()) for batch in records.batches())
        assert size_bytes == len(stock.values) * SIZES[size]
        return len(stock.values)

    main = size == "100 B"
    compare(
        f"Scan as `Batch` columns, {size}",
        stock.pylog_reader(scan),
        stock.peer_scanners(),
        target=8 if main else None,
        rounds=5 if main else 2,
    )


def test_get(size: str, stock: Stock, compare: Compare) -> None:
    offsets = random.Random(0).choices(range(len(stock.values)), k=min(len(stock.values), 20_000))

    def ours(store: pylog.Store) -> int:
        get = store.topic("log").get
        for offset in offsets:
            value = get(offset).value
        assert value == stock.values[offsets[-1]]
        return len(offsets)

    def theirs(store: Peer) -> int:
        assert store.get(offsets) == stock.values[offsets[-1]]
        return len(offsets)

    workload = f"`get` at random offsets, {size}"
    compare(workload, stock.pylog_reader(ours), stock.peer_readers(theirs), rounds=2)
