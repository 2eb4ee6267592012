"""What the tests of producers, consumers and groups share."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.processes import wait_until

NEVER_MS = 3_600_000
"""A linger that no test outlasts."""
STALL_MS = 500
"""A `max_poll_interval_ms` that a test can outlast."""


def fill(topic, count, value=b"v"):
    """So many records in every partition."""
    for partition in range(topic.partitions):
        topic.append_many([value] * count, partition=partition)


def values(records):
    return [record.value for record in records]


def places(records):
    return [(record.partition, record.offset) for record in records]


def take(consumer, count):
    records, deadline = [], time.monotonic() + 60
    while len(records) < count:
        assert time.monotonic() < deadline, f"only {len(records)} of {count} records came"
        records += consumer.poll(max_records=count - len(records), timeout=1)
    return records


def settle(members, partitions):
    """Poll in turn until they share so many partitions evenly. Gives what they were handed."""
    records = []

    def is_even():
        for member in members:
            records.extend(member.poll(timeout=0))
        shares = [member.assignment() for member in members]
        sizes = [len(share) for share in shares]
        distinct = len(set().union(*shares))
        return distinct == sum(sizes) == partitions and max(sizes) - min(sizes) <= 1

    wait_until(is_even)
    return records


def at(milliseconds):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)


def by_polling(consumer):
    while records := consumer.poll(max_records=7):
        assert len(records) <= 7
        yield from records


both_ways = pytest.mark.parametrize("read", [iter, by_polling])
