"""Appends with fsync=True, from one writer and from many that share their fsyncs."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import pylog
import pylog.aio

from .data import SIZES, count_records, scratch, values
from .harness import Compare, Contender, Scale, Step
from .processes import Line, forked
from .writers import append_each, peer_appenders, pylog_appender, pylog_contender, pylog_writer


@pytest.mark.parametrize("size", SIZES)
def test_one_writer(size: str, compare: Compare, data_dir: Path) -> None:
    main = size == "100 B"
    some = values(20, SIZES[size])
    compare(
        f"`append`, `fsync=True`, {size}",
        pylog_appender(data_dir, some, synced=True),
        peer_appenders(data_dir, some, synced=True, context=main),
        target=0.9 if main else None,
        rounds=5 if main else 1,
    )


@pytest.fixture
def single_writers(data_dir: Path) -> list[Contender]:
    """The fastest of these is the baseline, be it a peer or pylog itself."""
    some = values(20)
    ours = replace(
        pylog_appender(data_dir, some, synced=True), name="pylog, one writer", seconds=0.2
    )
    return [ours, *peer_appenders(data_dir, some, synced=True)]


def test_threads(
    compare: Compare, data_dir: Path, single_writers: list[Contender], scale: Scale
) -> None:
    some = values(scale(200))

    @contextmanager
    def start(_: pylog.Store, topic: pylog.Topic) -> Iterator[Step]:
        with ThreadPoolExecutor(16) as pool:
            yield lambda: sum(pool.map(append_each, [topic] * 16, [some] * 16))

    ours = pylog_writer(data_dir, start, synced=True)
    compare("`append`, `fsync=True`, 16 threads", ours, single_writers, target=4, rounds=3)


def test_processes(
    compare: Compare, data_dir: Path, single_writers: list[Contender], scale: Scale
) -> None:
    some = values(scale(400))

    @contextmanager
    def start(_: pylog.Store, topic: pylog.Topic) -> Iterator[Step]:
        def serve(line: Line) -> None:
            while line.recv():
                line.send(append_each(topic, some))

        def step() -> int:
            for line in lines:
                line.send(True)
            return sum(line.recv() for line in lines)

        with ExitStack() as children:
            lines = [children.enter_context(forked(serve)) for _ in range(4)]
            yield step

    ours = pylog_writer(data_dir, start, synced=True)
    compare("`append`, `fsync=True`, 4 processes", ours, single_writers, target=2, rounds=3)


def test_asyncio_tasks(
    compare: Compare, data_dir: Path, single_writers: list[Contender], scale: Scale
) -> None:
    some, stored = values(scale(50)), []

    async def append_in_turn(topic: pylog.aio.Topic) -> None:
        for value in some:
            await topic.append(value)

    async def step(store: pylog.aio.Store) -> int:
        topic = store.topic("log")
        await asyncio.gather(*(append_in_turn(topic) for _ in range(256)))
        stored.append(256 * len(some))
        return stored[-1]

    async def open_store(path: Path) -> pylog.aio.Store:
        store = await pylog.aio.open(path)
        await store.create_topic("log")
        await step(store)
        return store

    @contextmanager
    def open_round() -> Iterator[Step]:
        stored.clear()
        with scratch(data_dir) as path, asyncio.Runner() as loop:
            store = loop.run(open_store(path))
            yield lambda: loop.run(step(store))
            loop.run(store.close())
            with pylog.open(path) as reopened:
                assert count_records(reopened.topic("log")) == sum(stored)

    ours = pylog_contender(open_round, synced=True, backlog=False)
    compare("`append`, `fsync=True`, 256 asyncio tasks", ours, single_writers, target=20, rounds=3)
