"""Consumers and transactions while their coordinators are killed, or nothing answers at all."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
from confluent_kafka import ElectionType

import pylog
from pylog._brokerdir.unknowns import coordinator_partition
from pylog._kafka.group import KafkaGroup
from pylog._kafka.transactions.writers import Writer
from tests.support.clients import take, values
from tests.support.clusters import admin_client, heal
from tests.support.processes import wait_until


def partition_of(cluster, topic, key):
    """Kafka places a transactional id as it does a group."""
    partitions = admin_client(cluster.url).list_topics(topic, 60).topics[topic].partitions
    return partitions[coordinator_partition(key, len(partitions))]


def coordinator_of(cluster, topic, key):
    return partition_of(cluster, topic, key).leader


@contextmanager
def frozen(cluster):
    try:
        for node in cluster.nodes:
            os.kill(node.pid, signal.SIGSTOP)
        yield
    finally:
        for node in cluster.nodes:
            os.kill(node.pid, signal.SIGCONT)


def test_a_pipeline_copies_each_record_once_though_its_coordinator_dies_in_a_commit(
    cluster, cluster_url, unique, monkeypatch
):
    def kill_then_commit(writer, deadline):
        monkeypatch.undo()
        victim.kill()
        writer.commit(deadline)

    def coordinator_of_job(name):
        return coordinator_of(cluster, "__transaction_state", f"pylog-id-{name}")

    def copy(records):
        with store.transaction(id=job, sequence=records[-1].offset) as transaction:
            transaction.append_many(output, values(records), partition=records[0].offset % 3)
            transaction.commit_offsets(consumer)

    with pylog.open(cluster_url, timeout=120) as store:
        source, output = (store.create_topic(unique(n), partitions=3) for n in ("in", "out"))
        source.append_many(sent := [b"%02d" % number for number in range(40)], partition=0)
        consumer = store.consumer(source, group=(group := unique("g")), stop="latest")
        job = unique("job")
        copy(take(consumer, 5))
        # The hardest case is a broker that coordinates the group as well.
        of_group = coordinator_of(cluster, "__consumer_offsets", group)
        jobs = (unique(f"job{number}") for number in range(6))
        job = next((each for each in jobs if coordinator_of_job(each) == of_group), job)
        copy(take(consumer, 5))
        victim = cluster.node(coordinator_of_job(job))
        monkeypatch.setattr(Writer, "commit", kill_then_commit)
        while records := consumer.poll(max_records=5):
            with suppress(pylog.Fenced):
                copy(records)
        assert victim.pid is None
        assert store.group(group).offsets() == {(source.name, 0): 40}
        wait_until(lambda: len(list(output.read())) >= len(sent))
        assert sorted(values(output.read())) == sent


def test_a_commit_that_returns_outlives_its_coordinator(cluster, cluster_url, unique):
    with pylog.open(cluster_url, timeout=120) as store:
        topic, group = store.create_topic(unique("events")), store.group(unique("g"))
        topic.append_many([b"v"] * 4)
        consumer = store.consumer(topic, group=group.name, stop="latest")
        consumer.commit(next(consumer))
        cluster.node(coordinator_of(cluster, "__consumer_offsets", group.name)).kill()
        committed = [0]
        for record in consumer:
            with suppress(pylog.Fenced):
                consumer.commit()
                committed.append(record.offset)
        assert (committed[-1], committed) == (3, sorted(set(committed)))
        assert group.offsets() == {(topic.name, 0): 4}


def test_a_group_can_be_read_after_a_live_broker_hands_it_back(cluster, cluster_url, unique):
    """It answers NOT_COORDINATOR, which would crash librdkafka's admin client.

    The second store has not heard since that the first coordinator is back.
    """

    def coordinator():
        return coordinator_of(cluster, "__consumer_offsets", group.name)

    def hand_back():
        admin.elect_leaders(ElectionType.PREFERRED).result()
        return coordinator() == first

    with pylog.open(cluster_url, timeout=120) as store, pylog.open(cluster_url) as second:
        topic, group = store.create_topic(unique("events")), store.group(unique("g"))
        group.seek("earliest", topic=topic.name)
        admin = admin_client(cluster.url)
        first = partition_of(cluster, "__consumer_offsets", group.name).replicas[0]
        wait_until(hand_back, 120)
        cluster.node(first).stop()
        wait_until(lambda: coordinator() != first, 120)
        group.seek("earliest", topic=topic.name)  # A new coordinator may be waiting for a write.
        wait_until(lambda: first not in [broker.id for broker in second.brokers()])
        heal(cluster)
        assert group.offsets() == {(topic.name, 0): 0}
        wait_until(hand_back, 120)
        assert group.offsets() == {(topic.name, 0): 0}
        assert group.name in second.groups()


def test_a_seek_that_was_acknowledged_does_not_wait_out_a_silent_coordinator(
    cluster, cluster_url, unique, monkeypatch
):
    """A second commit that outlasted a failover could rewind a consumer that ran meanwhile."""

    def commit_then_freeze(*arguments):
        if (error := commit(*arguments)) is None:
            monkeypatch.undo()
            stack.enter_context(frozen(cluster))
        return error

    commit = KafkaGroup._commit
    with pylog.open(cluster_url, timeout=600) as store, ThreadPoolExecutor() as pool:
        topic, group = store.create_topic(unique("events")), store.group(unique("g"))
        monkeypatch.setattr(KafkaGroup, "_commit", commit_then_freeze)
        with ExitStack() as stack:
            pool.submit(group.seek, "earliest", topic=topic).result(60)
        heal(cluster)
        assert group.offsets() == {(topic.name, 0): 0}


def test_every_call_gives_up_while_nothing_answers_and_works_afterwards(
    cluster, cluster_url, unique
):
    def transact(**options):
        with store.transaction(**options) as transaction:
            transaction.append(topic.name, b"once")

    def succeeds(call):
        with suppress(pylog.Unavailable):
            call()
            return True

    with pylog.open(cluster_url) as store:
        topic, group = store.create_topic(unique("events")), store.group(unique("g"))
        topic.append(b"v")
        lone = store.consumer(topic)
        member = store.consumer(topic, group=group.name)
        closing = store.consumer(topic, group=unique("closing"), auto_commit=True)
        for consumer in lone, member, closing:
            take(consumer, 1)
        job = {"id": unique("job"), "sequence": 1}
        calls = [
            lone.poll,
            member.commit,
            lambda: transact(**job),
            lambda: store.consumer(topic.name),
            lambda: store.last_sequence(job["id"]),
            store.groups,
            group.members,
            group.offsets,
            group.lag,
            group.delete,
        ]
        store._backend.connection.timeout = 1
        with frozen(cluster), ThreadPoolExecutor(len(calls)) as pool:
            outcomes = [pool.submit(call) for call in calls]
            with pytest.raises(pylog.Unavailable), closing:
                pass  # Leaving the block commits the record in hand.
            errors = [type(outcome.exception(60)) for outcome in outcomes]
        assert errors == [pylog.Unavailable] * len(calls)
        store._backend.connection.timeout = 30
        wait_until(lambda: succeeds(lambda: transact(**job)), 120)
        assert values(take(lone, 1)) == [b"once"]
