"""What the tests of producers, consumers and groups share."""

import time

from tests.support.processes import wait_until

NEVER_MS = 3_600_000
"""A linger that no test outlasts."""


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
