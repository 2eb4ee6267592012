"""`groups()` gives every group or raises, though Kafka's own list can be short without an error."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import ElectionType

import pylog
from pylog._brokerdir.unknowns import coordinator_partition
from pylog._kafka.groups.listing import probes
from tests.support.clusters import admin_client, heal
from tests.support.processes import wait_until


def a_group_in_each_partition(store, unique):
    topic = store.create_topic(unique("events"))
    names = [unique(f"g{number}") for number in range(30)]
    names = sorted({coordinator_partition(name, 3): name for name in names}.values())
    for name in names:
        store.group(name).seek("earliest", topic=topic.name)
    return names


def offsets_partitions(admin):
    topic = admin.list_topics("__consumer_offsets", 60).topics["__consumer_offsets"]
    return list(topic.partitions.values())


@pytest.mark.parametrize("partitions", [1, 3, 31, 50, 62, 1000, 10_000])
def test_every_partition_of_the_offsets_topic_is_probed(partitions):
    probed = [coordinator_partition(name, partitions) for name in probes(partitions)]
    assert sorted(probed) == list(range(partitions))


def test_no_group_is_left_out_while_its_coordinator_changes(cluster, cluster_url, unique):
    def hand_back():
        admin.elect_leaders(ElectionType.PREFERRED).result()
        return all(each.leader == each.replicas[0] for each in offsets_partitions(admin))

    def restart(node):
        node.stop()
        wait_until(lambda: all(each.leader != node.id for each in offsets_partitions(admin)), 120)
        heal(cluster)
        wait_until(hand_back, 120)

    with pylog.open(cluster_url, timeout=120) as store, ThreadPoolExecutor() as pool:
        names, admin = a_group_in_each_partition(store, unique), admin_client(cluster.url)
        restarted = pool.submit(restart, cluster.node(offsets_partitions(admin)[0].replicas[0]))
        while not restarted.done():
            assert unique.among(store.groups()) == names
        restarted.result()
        assert unique.among(store.groups()) == names
        assert not set(store.groups()) & set(probes(3))


def test_groups_that_have_no_coordinator_are_an_error(real_kafka, tmp_path, unique):
    cluster = real_kafka.Cluster(tmp_path, 3, settings={"offsets.topic.replication.factor": 1})
    try:
        cluster.start()
        with pylog.open(cluster.url, timeout=120) as store:
            admin = admin_client(cluster.url)
            assert store.groups() == []
            assert "__consumer_offsets" not in admin.list_topics(timeout=60).topics
            names = a_group_in_each_partition(store, unique)
            lost = offsets_partitions(admin)[0]
            cluster.node(lost.leader).kill()
            wait_until(lambda: len(store.brokers()) == 2, 120)
            with (
                pylog.open(cluster.url, timeout=10) as hasty,
                pytest.raises(pylog.Unavailable, match=f"offsets-{lost.id} has no leader"),
            ):
                hasty.groups()
            cluster.start()
            assert store.groups() == names
    finally:
        cluster.kill()
