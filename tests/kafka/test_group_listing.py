"""Groups while their coordinators change, when Kafka's answers can be short without an error."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    ElectionType,
    KafkaException,
    TopicPartition,
)

import pylog
from pylog._brokerdir.unknowns import coordinator_partition
from pylog._kafka.groups import listing
from pylog._kafka.groups.listing import probes
from tests.support import debugger
from tests.support.clusters import admin_client, heal
from tests.support.processes import wait_until


@pytest.fixture
def with_replicas(real_kafka, tmp_path):
    """Starts three brokers that keep this many copies of the groups' commits."""

    def start(copies):
        settings = {
            "offsets.topic.replication.factor": copies,
            # A follower learns of the high watermark only when its next fetch returns.
            "replica.fetch.wait.max.ms": 2000,
            # Leaders move when the test says so, and not when a busy machine stalls one.
            "broker.session.timeout.ms": 9000,
        }
        cluster = real_kafka.Cluster(tmp_path, 3, settings=settings)
        stack.callback(cluster.kill)
        cluster.start()
        return cluster

    with ExitStack() as stack:
        yield start


def a_group_in_each_partition(store, unique):
    topic = store.create_topic(unique("events"))
    names = [unique(f"g{number}") for number in range(1000)]
    names = sorted({coordinator_partition(name, 3): name for name in names}.values())
    assert len(names) == 3
    for name in names:
        store.group(name).seek("earliest", topic=topic.name)
    return names


def offsets_partitions(cluster):
    admin = admin_client(cluster.url)
    topic = admin.list_topics("__consumer_offsets", 60).topics["__consumer_offsets"]
    return [each for _, each in sorted(topic.partitions.items())]


def commit_once(cluster, group, topic, offset):
    """Commit as other clients do, where `seek` would twice, and return whether it worked."""
    admin = admin_client(cluster.url)
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])
    with suppress(KafkaException):
        answer = admin.alter_consumer_group_offsets([request])[group].result()
        return answer.topic_partitions[0].error is None


@pytest.mark.parametrize("partitions", [1, 3, 31, 50, 62, 1000, 10_000])
def test_every_partition_of_the_offsets_topic_is_probed(partitions):
    probed = [coordinator_partition(name, partitions) for name in probes(partitions)]
    assert sorted(probed) == list(range(partitions))


def test_no_group_is_left_out_while_its_coordinator_changes(cluster, cluster_url, unique):
    def hand_back():
        admin.elect_leaders(ElectionType.PREFERRED).result()
        return all(each.leader == each.replicas[0] for each in offsets_partitions(cluster))

    def restart(node):
        node.stop()
        wait_until(lambda: all(each.leader != node.id for each in offsets_partitions(cluster)), 120)
        heal(cluster)
        wait_until(hand_back, 120)

    with pylog.open(cluster_url, timeout=120) as store, ThreadPoolExecutor() as pool:
        names, admin = a_group_in_each_partition(store, unique), admin_client(cluster.url)
        restarted = pool.submit(restart, cluster.node(offsets_partitions(cluster)[0].replicas[0]))
        while not restarted.done():
            assert unique.among(store.groups()) == names
        restarted.result()
        assert unique.among(store.groups()) == names
        assert not set(store.groups()) & set(probes(3))


def test_no_group_is_left_out_though_its_coordinator_goes_twice_in_one_call(
    with_replicas, unique, monkeypatch
):
    def ask_during_an_outage(connection, deadline):
        if len(short) == 2:
            return ask(connection, deadline)
        node.kill()
        wait_until(lambda: len(store.brokers()) == 2, 120)
        short.append(ask(connection, deadline))
        heal(cluster)
        return short[-1]

    cluster, ask, short = with_replicas(1), listing._ask_brokers, []
    with pylog.open(cluster.url, timeout=600) as store:
        names = a_group_in_each_partition(store, unique)
        node = cluster.node(offsets_partitions(cluster)[0].leader)
        monkeypatch.setattr(listing, "_ask_brokers", ask_during_an_outage)
        assert store.groups() == names
    assert set().union(*short) < set(names)


def test_groups_that_have_no_coordinator_are_an_error(with_replicas, unique):
    cluster = with_replicas(1)
    with pylog.open(cluster.url, timeout=120) as store:
        admin = admin_client(cluster.url)
        assert store.groups() == []
        assert "__consumer_offsets" not in admin.list_topics(timeout=60).topics
        names = a_group_in_each_partition(store, unique)
        lost = offsets_partitions(cluster)[0]
        cluster.node(lost.leader).kill()
        wait_until(lambda: len(store.brokers()) == 2, 120)
        with (
            pylog.open(cluster.url, timeout=15) as hasty,
            pytest.raises(pylog.Unavailable, match=f"offsets-{lost.id} has no leader"),
        ):
            hasty.groups()
        healthy = next(name for name in names if coordinator_partition(name, 3) != lost.id)
        delete = [sys.executable, "-m", "pylog", "group", "delete", cluster.url, healthy]
        subprocess.run([*delete, "--execute"], check=True)
        cluster.start()
        assert store.groups() == [name for name in names if name != healthy]


def test_a_new_coordinator_does_not_hide_the_last_commit(with_replicas, unique):
    """With too few replicas in sync, its high watermark stays behind until the other returns."""
    cluster = with_replicas(2)
    with pylog.open(cluster.url, timeout=120) as store:
        names = a_group_in_each_partition(store, unique)
        topic, group = store.topic(unique("events")), store.group(unique("new"))
        topic.append_many([b"v"] * 3)
        index = coordinator_partition(group.name, 3)
        first = offsets_partitions(cluster)[index].leader
        wait_until(lambda: commit_once(cluster, group.name, topic.name, 1), 120)
        cluster.node(first).kill()
        wait_until(lambda: offsets_partitions(cluster)[index].leader not in (first, -1), 120)
        answers = {
            store.groups: sorted([*names, group.name]),
            group.offsets: {(topic.name, 0): 1},
            group.lag: {(topic.name, 0): 2},
        }
        store._backend.connection.timeout = 3
        for call, right in answers.items():
            with suppress(pylog.Unavailable):
                assert call() == right
        store._backend.connection.timeout = 120
        cluster.start()
        assert {call: call() for call in answers} == answers


@pytest.mark.skipif(not shutil.which("jdb"), reason="holding a broker's thread needs jdb")
def test_a_coordinator_that_missed_its_high_watermark_does_not_hide_a_seek(
    with_replicas, unique, monkeypatch
):
    """It loads its partition and then listens for the watermark, which here rises in between."""
    listen = "kafka.coordinator.group.CoordinatorPartitionWriter.registerListener"
    with monkeypatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", debugger.AGENT)
        cluster = with_replicas(2)
    with pylog.open(cluster.url, timeout=120) as store:
        names = a_group_in_each_partition(store, unique)
        topic, group = store.topic(unique("events")), store.group(unique("new"))
        topic.append_many([b"v"] * 3)
        heal(cluster)
        partition = offsets_partitions(cluster)[coordinator_partition(group.name, 3)]
        (heir,) = set(partition.replicas) - {partition.leader}
        with debugger.breakpoint_at(cluster.node(heir), listen) as await_thread:
            group.seek(1, topic=topic)
            cluster.node(partition.leader).kill()
            await_thread()
            heal(cluster)
        assert store.groups() == sorted([*names, group.name])
        with pylog.open(cluster.url, timeout=15) as hasty:
            try:
                outcome = hasty.group(group.name).offsets()
            except pylog.Unavailable as error:
                outcome = str(error)
        assert outcome == {(topic.name, 0): 1} or "waiting for a write" in outcome
        with store.consumer(topic, group=group.name, stop="latest") as consumer:
            assert [record.offset for record in consumer] == [1, 2]
            consumer.commit()
        assert group.offsets() == {(topic.name, 0): 3}
