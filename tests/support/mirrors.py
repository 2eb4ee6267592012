"""Fill a topic with records that vary in every field, and compare two stores."""

import random
import time

HOUR_MS = 3_600_000


def fill(topic, count, seed=0):
    """Times run from 1970 to tomorrow, in no order, and no key is in its hash's partition."""
    chance = random.Random(seed)
    now = time.time_ns() // 1_000_000
    headers = [None, [("trace", b"\xff"), ("trace", None), ("é", b"")], {"a": "b"}]
    for partition in range(topic.partitions):
        numbers = range(partition, count, topic.partitions)
        values = [chance.choice([None, b"", *[f"{seed}/{n}".encode()] * 8]) for n in numbers]
        topic.append_many(
            values,
            keys=[chance.choice([None, b"", b"key", chance.randbytes(5)]) for _ in numbers],
            headers=[chance.choice(headers) for _ in numbers],
            timestamps=[chance.choice([1, now, now + 24 * HOUR_MS]) + n for n in numbers],
            partition=partition,
        )


def contents(store, name):
    """Every field but the offset, in each partition's order."""
    with store.topic(name).read() as scan:
        records = sorted(scan, key=lambda record: (record.partition, record.offset))
    return [(r.partition, r.key, r.value, list(r.headers), r.timestamp) for r in records]


def values(store, name):
    return [fields[2] for fields in contents(store, name)]


def has_caught_up(src, name, group="pylog-mirror"):
    """A cluster's end may lie past the last record, behind a transaction's marker."""
    committed = src.group(group).offsets()
    ends = {(name, index): info.end for index, info in src.topic(name).describe().items()}
    return all(committed.get(place, 0) == end for place, end in ends.items())
