"""Scans and look-ups by offset. pylog checks CRCs, and the records were written 1,000 a call."""

import random
from collections.abc import Iterator, Sequence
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


def _records(scan: pylog.Scan, stored: Sequence[bytes]) -> None:
    for record in scan:  # noqa: B007
        pass
    assert (record.offset, record.value) == (len(stored) - 1, stored[-1])


def _fields(scan: pylog.Scan, stored: Sequence[bytes]) -> None:
    """A peer's loop unpacks its pairs, so this one takes both fields out of each record too."""
    for record in scan:
        offset, value = record.offset, record.value
    assert (offset, value) == (len(stored) - 1, stored[-1])


def _columns(scan: pylog.Scan, stored: Sequence[bytes]) -> None:
    size_bytes = sum(int(batch.value_lengths.sum()) for batch in scan.batches())
    assert size_bytes == len(stored) * len(stored[0])


_SCANS = {
    "records": ("`Record`s", _records, 3),
    "fields": ("`Record`s, taking `offset` and `value`", _fields, None),
    "columns": ("`Batch` columns", _columns, 8),
}


@pytest.mark.parametrize("form", _SCANS)
def test_scan(form: str, size: str, stock: Stock, compare: Compare) -> None:
    name, visit, target = _SCANS[form]
    main = size == "100 B"

    def ours(store: pylog.Store) -> int:
        with store.topic("log").read() as scan:
            visit(scan, stock.values)
        return len(stock.values)

    compare(
        f"Scan as {name}, {size}",
        stock.pylog_reader(ours),
        stock.peer_scanners(),
        target=target if main else None,
        rounds=5 if main and target else 2,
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
