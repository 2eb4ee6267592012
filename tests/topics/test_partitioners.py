"""Keys go where Kafka's clients would send them, and the rest spread evenly."""

import random
import zlib
from collections import Counter

import pytest
from kafka.partitioner.default import murmur2

import pylog

KEYS = [random.Random(seed).randbytes(seed % 23) for seed in range(400)]
HASHES = {"murmur2": lambda key: murmur2(key) & 0x7FFFFFFF, "crc32": zlib.crc32}


@pytest.mark.parametrize("partitioner", HASHES)
@pytest.mark.parametrize("partitions", [2, 7, 12])
def test_a_key_goes_where_kafkas_clients_send_it(store, partitioner, partitions):
    topic = store.create_topic("t", partitions=partitions, partitioner=partitioner, fsync=False)
    topic.append_many(KEYS, keys=KEYS)
    expected = {key: HASHES[partitioner](key) % partitions for key in KEYS}
    assert {(record.key, record.partition) for record in topic.read()} == set(expected.items())
    assert {key: topic.append(b"", key=key).partition for key in KEYS} == expected


@pytest.mark.parametrize(
    ("partitioner", "key"), [("murmur2", None), ("crc32", None), ("round_robin", b"same")]
)
def test_other_records_rotate(store, partitioner, key):
    topic = store.create_topic("t", partitions=3, partitioner=partitioner, fsync=False)
    for _ in range(4):
        topic.append(b"", key=key)
        topic.append_many([b""] * 2, keys=[key] * 2)
    assert Counter(record.partition for record in topic.read()) == {0: 4, 1: 4, 2: 4}


def test_writers_of_one_record_each_spread_out_too(store, path):
    store.create_topic("t", partitions=3)
    assert {store.topic("t").append(b"").partition for _ in range(3)} == {0, 1, 2}
    with pylog.open(path) as other:
        assert {other.topic("t").append(b"").partition for _ in range(3)} == {0, 1, 2}
