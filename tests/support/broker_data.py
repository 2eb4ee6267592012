"""A data directory that a real broker wrote, and what that broker said was in it.

Import the fixture `broker_data`. The directories are shared: copy one before changing it.
"""

import functools
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from pylog import Record
from tests.support.processes import wait_until

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
FIRST_TIME = 1_700_000_000_000
TRIMMED_START = 25

_WAIT = 120
_COMPACT = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1000"}
_TOPICS = {
    "codecs": (len(CODECS), {"segment.ms": "60000"}),
    "payments": (2, {"segment.ms": "60000"}),
    "compacted": (1, _COMPACT),
    "stamped": (1, {"message.timestamp.type": "LogAppendTime"}),
    "padded": (1, {"preallocate": "true", "segment.bytes": str(1 << 20)}),
    "trimmed": (1, {}),
    "doomed": (1, {}),
}
_SETTINGS = {
    "log.retention.ms": -1,
    "log.cleaner.backoff.ms": 100,
    "log.flush.start.offset.checkpoint.interval.ms": 100,
    "log.initial.task.delay.ms": 100,
    "log.segment.delete.delay.ms": 3_600_000,
}


class BrokerCopy(NamedTuple):
    path: Path
    committed: dict[str, list[Record]]
    """By topic, from a read_committed consumer, in order of partition and offset."""
    uncommitted: dict[str, list[Record]]
    offsets: dict[str, dict[tuple[str, int], int]]
    """By group, from the group tool, as is `lag`."""
    lag: dict[str, dict[tuple[str, int], int]]


class BrokerData(NamedTuple):
    killed: BrokerCopy
    stopped: BrokerCopy


def client_settings(cluster, **more):
    named = {name.replace("_", "."): value for name, value in more.items()}
    return {"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0, **named}


def create_topics(cluster, topics):
    """`topics` gives the partition count and the settings of each."""
    admin = AdminClient(client_settings(cluster))
    wanted = [NewTopic(name, count, 1, config=config) for name, (count, config) in topics.items()]
    for creation in admin.create_topics(wanted).values():
        creation.result(_WAIT)


def consume(cluster, partition_counts, isolation="read_committed"):
    """Every record of these topics that the broker serves."""
    consumer = Consumer(
        client_settings(
            cluster,
            group_id="unused",
            isolation_level=isolation,
            check_crcs=True,
            enable_partition_eof=True,
            enable_auto_commit=False,
            fetch_wait_max_ms=10,
        )
    )
    left = {(topic, index) for topic, count in partition_counts.items() for index in range(count)}
    consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in left])
    found = {topic: [] for topic in partition_counts}
    while left:
        message = consumer.poll(_WAIT)
        place = message.topic(), message.partition()
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            left.discard(place)
            continue
        content = message.key(), message.value(), message.headers()
        found[place[0]].append(Record(*place, message.offset(), message.timestamp()[1], *content))
    consumer.close()
    return {topic: sorted(each, key=lambda r: r.partition) for topic, each in found.items()}


def _send(producer, topic, partition, label, numbers, keys=None):
    """One batch. Times advance by a second a record, which is what rolls the segments."""
    # Records that wait for the topic's metadata may leave one by one, and then uncompressed.
    producer.list_topics(topic, _WAIT)
    for number in numbers:
        producer.produce(
            topic,
            None if number % 17 == 16 else f"{label} {number} ".encode() * 8,
            key=f"key {number % keys if keys else number}",
            headers=[("n", str(number)), ("none", None)] if number % 3 == 0 else None,
            timestamp=FIRST_TIME + 1000 * number,
            partition=partition,
        )
    assert producer.flush(_WAIT) == 0


def _write_plain(cluster):
    for partition, codec in enumerate(CODECS):
        producer = Producer(client_settings(cluster, compression_type=codec, linger_ms=1000))
        for first in range(0, 200, 20):
            _send(producer, "codecs", partition, codec, range(first, first + 20))
    producer = Producer(client_settings(cluster, enable_idempotence=True, linger_ms=1000))
    for first in range(0, 100, 10):
        for topic in ("stamped", "padded", "trimmed", "doomed"):
            _send(producer, topic, 0, topic, range(first, first + 10))
        _send(producer, "compacted", 0, "version", range(first, first + 10), keys=13)
    return producer


def _write_transactions(cluster, plain):
    """Gives the producer whose transaction stays open."""
    producers = [
        Producer(
            client_settings(
                cluster,
                transactional_id=name,
                transaction_timeout_ms=900_000,
                compression_type=codec,
                retry_backoff_ms=20,
            )
        )
        for name, codec in (("first", "none"), ("second", "zstd"))
    ]
    first, second = producers
    member = Consumer(client_settings(cluster, group_id="relay"))

    def begin(producer, label, start, relayed=None):
        producer.begin_transaction()
        for partition in (0, 1):
            _send(producer, "payments", partition, label, range(start, start + 5))
        if relayed is not None:
            offsets, group = (
                [TopicPartition("padded", 0, relayed)],
                member.consumer_group_metadata(),
            )
            producer.send_offsets_to_transaction(offsets, group, _WAIT)

    for producer in producers:
        producer.init_transactions(_WAIT)
    begin(first, "committed", 0, relayed=10)
    begin(second, "aborted", 100)
    _send(plain, "payments", 0, "plain", range(200, 205))
    _send(first, "payments", 0, "committed", range(300, 305))
    second.abort_transaction(_WAIT)
    first.commit_transaction(_WAIT)
    begin(second, "committed", 400)
    second.commit_transaction(_WAIT)
    begin(first, "aborted", 500, relayed=20)
    first.abort_transaction(_WAIT)
    first.begin_transaction()
    _send(first, "payments", 0, "open", range(600, 605))
    offsets = [TopicPartition("padded", 0, 30)]
    first.send_offsets_to_transaction(offsets, member.consumer_group_metadata(), _WAIT)
    _send(plain, "payments", 0, "late", range(700, 705))
    member.close()
    return first


def _commit(cluster, group, offsets):
    consumer = Consumer(client_settings(cluster, group_id=group))
    commits = [TopicPartition(*place, offset) for place, offset in offsets.items()]
    consumer.commit(offsets=commits, asynchronous=False)
    consumer.close()


def _write(cluster):
    create_topics(cluster, _TOPICS)
    _commit(cluster, "billing", {("payments", 0): 1, ("payments", 1): 1})
    still_open = _write_transactions(cluster, _write_plain(cluster))
    _commit(cluster, "billing", {("payments", 0): 7, ("payments", 1): 24})
    _commit(cluster, "audit", {("codecs", index): 50 * index for index in range(len(CODECS))})
    _commit(cluster, "gone", {("stamped", 0): 1})
    admin = AdminClient(client_settings(cluster))
    for changes in (
        admin.delete_consumer_groups(["gone"]),
        admin.delete_topics(["doomed"]),
        admin.delete_records([TopicPartition("trimmed", 0, TRIMMED_START)]),
    ):
        for change in changes.values():
            change.result(_WAIT)

    root = cluster.nodes[0].log_dir
    active = max(root.glob("compacted-0/*.log"))
    wait_until(lambda: f"compacted 0 {int(active.stem)}\n" in _checkpoint(root, "cleaner"), _WAIT)
    wait_until(lambda: f"trimmed 0 {TRIMMED_START}\n" in _checkpoint(root, "log-start"), _WAIT)
    wait_until(lambda: any(root.glob("doomed-0.*-delete")), _WAIT)
    return still_open


def _checkpoint(root, kind):
    path = root / f"{kind}-offset-checkpoint"
    return path.read_text() if path.exists() else ""


def _ask(cluster, path):
    counts = {topic: count for topic, (count, _) in _TOPICS.items() if topic != "doomed"}
    offsets, lag = {}, {}
    for line in cluster.consumer_groups("--describe", "--all-groups").splitlines():
        if len(words := line.split()) > 5 and words[2].isdigit() and words[3].isdigit():
            group, place = words[0], (words[1], int(words[2]))
            offsets.setdefault(group, {})[place] = int(words[3])
            lag.setdefault(group, {})[place] = int(words[5])
    records = consume(cluster, counts), consume(cluster, counts, "read_uncommitted")
    return BrokerCopy(path, *records, offsets, lag)


@functools.cache
def _make(kafka, home):
    cluster = kafka.Cluster(home / "cluster", settings=_SETTINGS)
    root = cluster.nodes[0].log_dir
    with cluster:
        still_open = _write(cluster)
        killed = _ask(cluster, home / "killed")
        cluster.kill()
        del still_open
        subprocess.run(["cp", "-a", root, killed.path], check=True)
        cluster.start()
        stopped = _ask(cluster, root)
    return BrokerData(killed, stopped)


@pytest.fixture(scope="session")
def broker_data(real_kafka, tmp_path_factory):
    """After kill -9, and after a restart and a clean stop. Made once, whoever imports this."""
    return _make(real_kafka, tmp_path_factory.getbasetemp() / "broker")
