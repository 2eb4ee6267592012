"""Three brokers with Kafka's own defaults of one replica, and a policy such as hosted ones have."""

import shutil
import subprocess

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic

import pylog
from pylog._kafka.metadata import metadata
from tests.support.clusters import admin_client
from tests.support.mirrors import values
from tests.support.processes import wait_until

MIB = 1 << 20
POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void configure(Map<String, ?> settings) {}
    public void close() {}
    public void validate(RequestMetadata topic) {
        if (Long.parseLong(topic.configs().getOrDefault("segment.bytes", "52428800")) < 52428800)
            throw new PolicyViolationException("segment.bytes is too low");
        if (topic.topic().startsWith("small") && topic.configs().containsKey("max.message.bytes"))
            throw new PolicyViolationException("max.message.bytes is fixed");
    }
}
"""


@pytest.fixture(scope="module")
def url(real_kafka, tmp_path_factory):
    if not shutil.which("javac"):
        pytest.skip("a topic policy needs javac")
    home = tmp_path_factory.mktemp("stock")
    (source := home / "Policy.java").write_text(POLICY)
    subprocess.run(["javac", "-proc:none", "-cp", real_kafka.fetch() / "*", source], check=True)
    settings = {
        "default.replication.factor": 1,
        "min.insync.replicas": 1,
        "unclean.leader.election.enable": True,
        "socket.request.max.bytes": 4 * MIB,
        "create.topic.policy.class.name": "Policy",
        "broker.session.timeout.ms": 600_000,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KAFKA_PLUGINS", str(home))
        started = real_kafka.Cluster(home, 3, settings=settings)
        try:
            started.start()
            yield started.url
        finally:
            started.kill()


@pytest.fixture
def store(url):
    with pylog.open(url) as opened:
        yield opened


def entry(url, topic, name):
    admin, resource = admin_client(url), ConfigResource("topic", topic.name)
    return admin.describe_configs([resource])[resource].result()[name].value


def copies_of(topic):
    names = "replication_factor", "min_insync_replicas", "unclean_leader_election"
    return tuple(map(topic.config.get, names))


def test_new_topics_and_pylogs_own_outlive_a_broker(store, unique, path):
    topic = store.create_topic(name := unique("events"), partitioner="crc32")
    with pylog.open(path) as local:
        local.create_topic(name).append(b"x")
        assert pylog.mirror(local, store) == 1
    assert copies_of(topic) == (3, 2, False)
    for table in "__pylog_partitioners", "__pylog_sequences", "__pylog_mirrors":
        assert copies_of(store.topic(table)) == (3, 2, False)
        assert store.topic(table).config["segment_bytes"] == 100 * MIB


def test_a_single_replica_is_synced_to_disk_unless_fsync_is_off(store, url, unique):
    topic = store.create_topic(unique("events"), replication_factor=1)
    assert copies_of(topic) == (1, 1, False)
    wait_until(lambda: topic.name in admin_client(url).list_topics(timeout=60).topics)
    assert entry(url, topic, "flush.messages") == "1"
    topic.configure(fsync=False)
    wait_until(lambda: entry(url, topic, "flush.messages") != "1")


def test_a_policy_against_one_preference_leaves_the_others(store, unique, path):
    with pylog.open(path) as local:
        local.create_topic(name := unique("small")).append(b"x", timestamp=4 * 10**12)
        assert pylog.mirror(local, store) == 1
    topic = store.topic(name)
    assert topic.config["max_message_bytes"] < 2 * MIB
    assert (copies_of(topic), topic.get(0).timestamp) == ((3, 2, False), 4 * 10**12)
    with pytest.raises(pylog.Unsupported, match=r"segment\.bytes is too low"):
        store.create_topic(unique("events"), segment_bytes=MIB)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_table_that_was_made_with_the_clusters_defaults_is_mended(
    store, url, unique, caplog, monkeypatch, copies
):
    admin, name = admin_client(url), unique("__pylog_sequences")
    monkeypatch.setattr("pylog._kafka.transactions.transaction.SEQUENCES_TOPIC", name)
    admin.create_topics([NewTopic(name, 1, copies)])[name].result()
    with store.transaction(id="job", sequence=1):
        pass
    table = store.topic(name)
    assert (store.last_sequence("job"), table.config["cleanup_policy"]) == (1, "compact")
    assert ("kafka-reassign-partitions" in caplog.text) == (copies == 1)
    key, wanted = ("flush.messages", "1") if copies == 1 else ("min.insync.replicas", "2")
    wait_until(lambda: entry(url, table, key) == wanted)


def test_a_record_over_the_brokers_request_limit_is_too_large(store, unique):
    topic, large = store.create_topic(unique("events")), bytes(5 * MIB)
    with pytest.raises(pylog.RecordTooLarge, match=r"socket\.request\.max\.bytes"):
        topic.append(large)
    with pytest.raises(pylog.RecordTooLarge), store.transaction() as transaction:
        transaction.append_many(topic, [b"aborted", large])
    topic.append(large[: 3 * MIB])
    assert wait_until(lambda: list(map(len, values(store, topic.name)))) == [3 * MIB]


@pytest.fixture
def without_ids(monkeypatch):
    """Every topic's id is zeros, as before Kafka 2.8."""
    identity = metadata._identity
    monkeypatch.setattr(
        metadata,
        "_identity",
        lambda connection, name, given, deadline: identity(
            connection, name, type(given)(0, 0), deadline
        ),
    )


def test_topics_without_ids_are_still_told_apart(without_ids, store, unique, path):
    first = store.create_topic(unique("a"), partitioner="crc32")
    second = store.create_topic(unique("b"))
    assert [each.config["partitioner"] for each in (first, second)] == ["crc32", "murmur2"]
    first.append_many([b"1", b"2", b"3"])
    second.append(b"4")
    for expected in 4, 0:
        assert pylog.mirror(store, path, [first.name, second.name]) == expected


def test_a_destination_without_an_id_that_was_made_again_is_filled_again(
    without_ids, store, unique, path
):
    with pylog.open(path) as local:
        local.create_topic(name := unique("events")).append_many([b"a", b"b"])
        assert [pylog.mirror(local, store) for _ in range(2)] == [2, 0]
        store.delete_topic(name)
        assert [pylog.mirror(local, store) for _ in range(2)] == [2, 0]
    assert values(store, name) == [b"a", b"b"]


def test_a_position_that_was_saved_under_an_id_of_zeros_still_holds(
    without_ids, store, url, unique, path
):
    store.create_topic(name := unique("events")).append(b"a")
    with pytest.MonkeyPatch.context() as patch, pylog.open(url) as earlier:
        patch.setattr(metadata, "_identity", lambda *_: "A" * 22)
        assert pylog.mirror(earlier, path, name) == 1
    store.topic(name).grow(2)
    store.topic(name).append(b"b")
    assert [pylog.mirror(store, path, name) for _ in range(2)] == [1, 0]
