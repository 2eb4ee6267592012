"""Consumers: their rate, and how soon a waiting one wakes."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pylog

from .data import new_store, values
from .harness import Compare, RecordFigure, Scale
from .peers import best_of_each
from .processes import Line, forked
from .readers import warm
from .stock import Shape, stocked


def test_poll_in_a_group(compare: Compare, data_dir: Path, scale: Scale) -> None:
    groups = (f"group-{number}" for number in itertools.count())
    backlog = 10_000 * scale(50)

    def drain(store: pylog.Store) -> int:
        """Joining and leaving are part of the work."""
        received = committed = 0
        with store.consumer("log", group=(group := next(groups))) as consumer:
            while received < backlog:
                records = consumer.poll(timeout=60)
                for record in records:  # noqa: B007
                    pass
                received += len(records)
                if received - committed >= 10_000 or received == backlog:
                    consumer.commit()
                    committed = received
        assert record.value == shape.batch[-1]
        assert store.group(group).offsets() == {("log", 0): backlog}
        return received

    shape = Shape(values(1000), backlog // 1000)
    with stocked(data_dir, shape, best_of_each(False, bulk=True)) as stock, warm(stock) as readers:
        workload = "`poll` in a group, committing every 10,000, against scans"
        compare(workload, readers.ours(drain), readers.scanners(), target=2, rounds=7)


def _delays_us(
    send: Callable[[bytes], object], messages: Callable[[], Iterator[bytes | None]], count: int
) -> list[float]:
    """From just before `send` until another process, which was asleep, holds the message."""

    def receive(line: Line) -> None:
        for message in messages():
            now = time.monotonic_ns()
            assert message is not None
            line.send((now - int(message)) / 1000)

    delays = []
    with forked(receive) as line:
        for _ in range(count + 1):
            send(b"%100d" % time.monotonic_ns())
            delays.append(line.recv())
            time.sleep(0.001)
    return delays[1:]  # The first includes the child's start.


def _through_pylog(parent: Path, count: int) -> list[float]:
    with new_store(parent) as store:
        topic = store.create_topic("log", fsync=False)
        return _delays_us(topic.append, lambda: (r.value for r in store.consumer("log")), count)


def _through_a_pipe(count: int) -> list[float]:
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as source, open(writing, "wb", buffering=0) as sink:
        return _delays_us(sink.write, lambda: iter(lambda: source.read(100), b""), count)


def test_waking(record_figure: RecordFigure, data_dir: Path, scale: Scale) -> None:
    ours: list[float] = []
    pipes: list[float] = []
    for _ in range(scale(3)):
        ours += _through_pylog(data_dir, scale(800, least=2))
        pipes += _through_a_pipe(scale(800, least=2))
    limit = 3 * statistics.median(pipes)
    for name, delays in (("a pipe's reader", pipes), ("a consumer, `fsync=False`", ours)):
        median, p99 = statistics.median(delays), statistics.quantiles(delays, n=100)[-1]
        record_figure(
            f"Waking {name}, median", median, "µs", limit=limit if delays is ours else None
        )
        record_figure(f"Waking {name}, p99", p99, "µs")
