"""Work whose heap is measured in a fresh process: python -m benchmarks.jobs JOB STORE RECORDS.

Each job fails unless it has dealt with that many records. Imports nothing but pylog.
"""

import sys
import time

import pylog


def scan(store: pylog.Store, records: int) -> None:
    with store.topic("log").read() as everything:
        assert sum(1 for _ in everything) == records


def consume_slowly(store: pylog.Store, records: int) -> None:
    """Pauses long enough for any reading ahead to show."""
    with store.consumer("log", group="slow") as consumer:
        for offset in range(records):
            assert next(consumer).offset == offset
            time.sleep(0.001)


def compact(store: pylog.Store, records: int) -> None:
    assert store.topic("log").maintain().records == records


if __name__ == "__main__":
    _, name, path, count = sys.argv
    with pylog.open(path, create=False) as opened:
        {job.__name__: job for job in (scan, consume_slowly, compact)}[name](opened, int(count))
