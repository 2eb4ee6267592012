"""Durable commits that span partitions, against one SQLite transaction with the same rows."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import pylog

from .data import BATCH_RECORDS, count_records, new_store, values
from .harness import Compare, Contender, Scale, Step
from .peers.sqlite import SqliteTables
from .writers import peer_writer, pylog_contender, pylog_writer

_COMMITS_A_STEP = 10


def _sqlites(parent: Path, work: Callable[[SqliteTables], int]) -> list[Contender]:
    stores = {f"sqlite3 ({kib}K pages)": SqliteTables(page_bytes=kib << 10) for kib in (1, 4, 64)}
    writers = [
        peer_writer(parent, name, store, work, synced=True) for name, store in stores.items()
    ]
    return [replace(writer, seconds=0.12) for writer in writers]  # Long enough for checkpoints


@pytest.mark.parametrize(("records", "target"), [(10, 0.8), (500, 1.5)])
def test_transaction(
    records: int, target: float, compare: Compare, data_dir: Path, scale: Scale
) -> None:
    half = values(records // 2)

    @contextmanager
    def open_round() -> Iterator[Step]:
        def step() -> int:
            for _ in range(_COMMITS_A_STEP):
                # SQLite has no such read to do, but without it there is no new offset to commit.
                assert consumer.poll(max_records=1, timeout=10), "the input has run out"
                with store.transaction() as transaction:
                    transaction.append_many(first, half)
                    transaction.append_many(second, half)
                    transaction.commit_offsets(consumer)
            return _COMMITS_A_STEP

        with new_store(data_dir) as store:
            store.create_topic("input").append_many([b""] * scale(200_000, least=10_000))
            first, second = store.create_topic("first"), store.create_topic("second")
            with store.consumer("input", group="pipeline") as consumer:
                step()
                yield step
                commits = consumer.positions()["input", 0]
            assert store.group("pipeline").offsets() == {("input", 0): commits}
            assert count_records(first) == count_records(second) == commits * len(half)

    def theirs(store: SqliteTables) -> int:
        store.transact(half, _COMMITS_A_STEP)
        return _COMMITS_A_STEP

    compare(
        f"A transaction of {records} records into two topics, plus offsets",
        pylog_contender(open_round, synced=True, backlog=True),
        _sqlites(data_dir, theirs),
        target=target,
        unit="commits",
        rounds=3,
    )


@pytest.mark.parametrize(("partitions", "target"), [(16, 2), (100, 1)])
def test_append_many(partitions: int, target: float, compare: Compare, data_dir: Path) -> None:
    batch = values(BATCH_RECORDS)
    keys = [b"customer-%07d" % number for number in range(BATCH_RECORDS)]
    rows = list(itertools.chain.from_iterable(zip(keys, batch, strict=True)))

    def ours(topic: pylog.Topic) -> int:
        for _ in range(_COMMITS_A_STEP):
            stored = topic.append_many(batch, keys=keys)
        assert len(stored) == partitions
        return _COMMITS_A_STEP * len(batch)

    def theirs(store: SqliteTables) -> int:
        store.append_keyed(rows, _COMMITS_A_STEP)
        return _COMMITS_A_STEP * len(batch)

    compare(
        f"`append_many` of 1,000 keyed records over {partitions} partitions, `fsync=True`",
        pylog_writer(
            data_dir,
            lambda _, topic: nullcontext(partial(ours, topic)),
            synced=True,
            partitions=partitions,
        ),
        _sqlites(data_dir, theirs),
        target=target,
        rounds=3,
    )
