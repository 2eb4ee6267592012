"""What consumers, groups and transactions meet only on a cluster."""

import asyncio
import threading
from concurrent.futures import Future

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient

import pylog
from pylog._kafka.connection.clients import _DEFAULTS, Clients
from pylog._kafka.connection.connection import Connection
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.consumer import assignment
from pylog._kafka.groups import offsets
from pylog._kafka.groups.membership import KafkaMembership
from pylog._kafka.transactions.writers import Writer
from tests.support.clients import both_ways, fill, places, settle, take, values
from tests.support.processes import die, wait_until
from tests.support.stored import values_of


def absent(topic):
    """A commit that a broker refuses as it does one to a topic that it has not heard of."""
    return [confluent_kafka.TopicPartition(topic.name, 99, 0)]


@pytest.fixture
def other_client(cluster_url, unique, topic):
    """Kafka's own producer, in a transaction that has written three records to `topic`."""
    servers = cluster_url.removeprefix("kafka://")
    topic.append(b"before")
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": servers, "transactional.id": unique("other")}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    for _ in range(3):
        producer.produce(topic.name, b"theirs")
    assert producer.flush(60) == 0
    yield producer
    producer.close()


@both_ways
def test_aborted_records_at_the_end_are_hidden_passed_and_no_lag(
    store, topic, group, other_client, read
):
    other_client.abort_transaction(60)
    wait_until(lambda: topic.describe()[0].end == 5)
    group.seek(1, topic=topic.name)
    assert group.lag() == {(topic.name, 0): 0}
    group.seek("earliest")
    with store.consumer(topic, group=group.name, stop="latest", auto_commit=True) as consumer:
        assert values(read(consumer)) == [b"before"]
    assert group.offsets() == {(topic.name, 0): 5}
    assert values(read(store.consumer(topic, stop=3))) == [b"before"]


def test_an_open_transaction_holds_back_what_follows_it_until_it_ends(store, topic, other_client):
    with store.transaction() as transaction:
        transaction.append(topic, b"after")
    assert values(store.consumer(topic, stop="latest")) == [b"before"]
    consumer = store.consumer(topic, start=1)
    assert consumer.poll(timeout=0.3) == []
    other_client.commit_transaction(60)
    assert values(take(consumer, 4)) == [b"theirs"] * 3 + [b"after"]


def die_before_the_commit(store, topic, group, **options):
    Writer.commit = lambda *_: die()
    consumer = store.consumer(topic.name, group=group.name)
    take(consumer, 1)
    with store.transaction(**options) as transaction:
        transaction.append(topic.name, b"lost")
        transaction.commit_offsets(consumer)


def test_a_retry_ends_the_open_transaction_of_a_killed_writer_with_its_id(
    cluster_url, store, topic, group, unique, children
):
    topic.append(b"input")
    job = {"id": unique("job"), "sequence": 1}
    with pylog.open(cluster_url, kafka_config={"transaction.timeout.ms": 900_000}) as patient:
        assert children.run(lambda: die_before_the_commit(patient, topic, group, **job)) == -9
    with store.transaction(**job) as transaction:
        transaction.append(topic, b"again")
    assert (transaction.duplicate, group.offsets()) == (False, {})
    assert values_of(topic) == [b"input", b"again"]


def test_a_killed_members_heir_waits_for_its_transaction_to_time_out(store, topic, group, children):
    topic.append(b"input")
    assert children.run(die_before_the_commit, store, topic, group) == -9
    topic.append(b"later")
    assert group.lag() == {(topic.name, 0): 1}
    assert values(take(store.consumer(topic, group=group.name), 2)) == [b"input", b"later"]


def test_a_pending_commit_holds_up_only_its_own_partition(
    cluster_url, store, group, unique, other_client, monkeypatch
):
    wide = store.create_topic(unique("wide"), partitions=3)
    for index in range(3):
        wide.append_many([b"a", b"b"], partition=index)
    group.seek("earliest", topic=wide.name)
    servers = cluster_url.removeprefix("kafka://")
    outsider = confluent_kafka.Consumer({"bootstrap.servers": servers, "group.id": group.name})
    other_client.send_offsets_to_transaction(
        [confluent_kafka.TopicPartition(wide.name, 1, 1)], outsider.consumer_group_metadata(), 60
    )
    outsider.close()
    assert group.lag() == {(wide.name, index): 2 for index in range(3)}
    with monkeypatch.context() as patch, pytest.raises(pylog.Unavailable):
        patch.setattr(store._backend.connection, "timeout", 1)
        group.offsets()
    monkeypatch.setattr(assignment, "_SEARCH", 60)
    consumer = store.consumer(wide, group=group.name)
    assert sorted(places(take(consumer, 4))) == [(0, 0), (0, 1), (2, 0), (2, 1)]
    other_client.commit_transaction(60)
    assert places(take(consumer, 1)) == [(1, 1)]
    assert group.offsets() == {(wide.name, 0): 0, (wide.name, 1): 1, (wide.name, 2): 0}


def test_commits_are_found_among_more_partitions_than_one_request_takes(
    store, group, unique, monkeypatch
):
    wide = store.create_topic(unique("wide"), partitions=5)
    group.seek("earliest", topic=wide.name)
    monkeypatch.setattr(offsets, "_BATCH", 3)
    assert group.offsets() == {(wide.name, index): 0 for index in range(5)}


def test_looking_at_many_groups_creates_none_and_keeps_few_clients(store, topic, unique):
    for number in range(24):
        assert store.group(unique(f"g{number}")).offsets() == {}
    assert unique.among(store.groups()) == []
    assert len(store._backend.connection.clients._all) < 20


@pytest.mark.parametrize("stored", [True, False])
def test_after_a_commit_in_doubt_the_consumer_goes_on_from_what_is_stored(
    store, topic, group, unique, monkeypatch, stored
):
    def copy(records):
        with store.transaction() as transaction:
            transaction.append_many(output, values(records))
            transaction.commit_offsets(consumer)

    def cut_off(writer, deadline):
        monkeypatch.undo()
        if stored:
            writer.commit(deadline)
        raise pylog.Unavailable("no answer")

    output = store.create_topic(unique("output"))
    topic.append_many([b"a", b"b"])
    consumer = store.consumer(topic, group=group.name, stop="latest")
    first = take(consumer, 1)
    monkeypatch.setattr(Writer, "commit", cut_off)
    with pytest.raises(pylog.Unavailable, match="may have been stored"):
        copy(first)
    with pytest.raises(pylog.Fenced):
        copy(first)
    while records := consumer.poll():
        copy(records)
    assert values_of(output) == [b"a", b"b"]


def test_one_producer_serves_transaction_after_transaction(store, topic, unique, monkeypatch):
    starts, start = [], Writer.start
    monkeypatch.setattr(Writer, "start", lambda *given: starts.append(1) or start(*given))
    for sequence in range(3):
        for options in {}, {"id": unique("job"), "sequence": sequence}:
            with store.transaction(**options) as transaction:
                transaction.append(topic, b"v")
    assert (len(starts), len(values_of(topic))) == (2, 6)


def test_a_transaction_may_outgrow_a_topics_batches(store, unique):
    topic = store.create_topic(unique("small"), max_message_bytes=2000)
    with store.transaction() as transaction:
        transaction.append_many(topic, sent := [b"%500d" % number for number in range(100)])
    assert values_of(topic) == sent


def test_assignors_that_kafka_cannot_mix_are_refused(store, topic, group):
    with store.consumer(topic, group=group.name) as first:
        first.assignment()
        with pytest.raises(pylog.Unsupported, match="assignor"):
            store.consumer(topic, group=group.name, assignor="range").poll(timeout=60)


def test_a_member_without_partitions_leaves_at_once(store, topic, group):
    members = [store.consumer(topic, group=group.name) for _ in range(2)]
    settle(members, 1)
    wait_until(lambda: len(group.members()) == 2)
    min(members, key=lambda member: member.assignment()).close()
    assert len(group.members()) == 1


def test_kafkas_newer_group_protocol_can_be_chosen(cluster_url, topic, group):
    fill(topic, 2)
    with (
        pylog.open(cluster_url, kafka_config={"group.protocol": "consumer"}) as store,
        store.consumer(topic.name, group=group.name, stop="latest") as consumer,
    ):
        consumer.commit(next(consumer))
        assert places(consumer) == [(0, 1)]
        with store.transaction() as transaction:
            transaction.commit_offsets(consumer)
    assert group.offsets() == {(topic.name, 0): 2}


def test_a_forked_child_reads_on_and_leaves_its_parents_seat_alone(store, topic, group, children):
    def child():
        assert next(lone).offset == 1
        topic.append(b"v")
        assert places(take(lone, 2)) == [(0, 2), (0, 3)]
        member.close()
        store.close()

    fill(topic, 3)
    lone, member = store.consumer(topic), store.consumer(topic, group=group.name)
    next(lone), next(member)
    assert children.run(child) == 0
    member.commit()
    assert group.offsets() == {(topic.name, 0): 1}


async def test_no_call_asks_the_cluster_on_the_loop(cluster_url, unique, monkeypatch):
    threads, in_use = [], Connection.in_use
    monkeypatch.setattr(
        Connection, "in_use", lambda self: threads.append(threading.get_ident()) or in_use(self)
    )
    async with pylog.aio.open(cluster_url) as store:
        topic = await store.create_topic(unique("events"))
        await topic.grow(2)
        assert (topic.partitions, topic.config["retention_ms"]) == (2, None)
        async with store.transaction() as transaction:
            transaction.append(topic, b"a", partition=0)
            transaction.append_many(topic, [b"b"], partition=0)
        await asyncio.gather(*(topic.append(b"c", partition=1) for _ in range(2)))
        async with store.producer() as producer:
            await producer.send(topic, b"d", partition=1)
        async with store.consumer(topic, group=unique("g"), stop="latest") as consumer:
            consumer.pause()
            consumer.resume()
            await consumer.commit({(topic.name, 1): 3})
            assert sorted([r.value async for r in consumer]) == [b"a", b"b", b"c", b"c", b"d"]
            async with store.transaction() as transaction:
                transaction.commit_offsets(consumer)
        assert set((await store.group(unique("g")).lag()).values()) == {0}
        assert len([record async for record in topic.read()]) == 5
    assert threads
    assert threading.get_ident() not in threads


def test_a_writer_that_hangs_on_adding_offsets_is_replaced(store, topic, group, monkeypatch):
    """librdkafka's does, whatever its timeout, if the group's coordinator has left the cluster."""

    class HangsOnce(confluent_kafka.Producer):
        def send_offsets_to_transaction(self, *arguments):
            if hung.is_set():
                return super().send_offsets_to_transaction(*arguments)
            hung.set()
            released.wait()

    def make(clients, kind, settings, *defaults):
        kind = HangsOnce if "transactional.id" in settings else kind
        return original(clients, kind, settings, *defaults)

    hung, released, original = threading.Event(), threading.Event(), Clients.make
    topic.append(b"in")
    consumer = store.consumer(topic, group=group.name)
    take(consumer, 1)
    monkeypatch.setitem(_DEFAULTS, HangsOnce, {})
    monkeypatch.setattr(Clients, "make", make)
    try:
        with store.transaction() as transaction:
            transaction.append(topic, b"out")
            transaction.commit_offsets(consumer)
    finally:
        released.set()
    assert hung.is_set()
    assert (values_of(topic), group.offsets()) == ([b"in", b"out"], {(topic.name, 0): 1})


def test_a_seek_waits_for_a_coordinator_that_does_not_know_the_topic(topic, group, monkeypatch):
    def alter_elsewhere(admin, _, **options):
        monkeypatch.undo()
        request = confluent_kafka.ConsumerGroupTopicPartitions(group.name, absent(topic))
        return admin.alter_consumer_group_offsets([request], **options)

    monkeypatch.setattr(AdminClient, "alter_consumer_group_offsets", alter_elsewhere)
    group.seek("earliest", topic=topic)
    assert group.offsets() == {(topic.name, 0): 0}


def test_a_commit_waits_for_a_coordinator_that_does_not_know_the_topic(
    store, topic, group, monkeypatch
):
    def commit_elsewhere(membership, _, *arguments):
        monkeypatch.undo()
        topic.grow(2)  # Only a deletion may end the wait.
        wait_until(lambda: len(topic.describe()) == 2)
        membership.commit(absent(topic), *arguments)

    topic.append(b"v")
    with store.consumer(topic, group=group.name) as consumer:
        take(consumer, 1)
        monkeypatch.setattr(KafkaMembership, "commit", commit_elsewhere)
        consumer.commit()
        assert group.offsets() == {(topic.name, 0): 1}


def test_a_request_to_a_coordinator_ends_before_its_client_is_closed(store, group, monkeypatch):
    """Otherwise librdkafka aborts the process or hangs, once in thousands of times."""

    def describe(admin, _):
        requests.append(admin.describe_consumer_groups([group.name])[group.name])
        return slow

    requests, slow, connection = [], Future(), store._backend.connection
    with pylog.open(connection.url) as other:
        assert other.group(group.name).members() == []
    monkeypatch.setattr("pylog._kafka.connection.clients._DRAIN", 60)
    with pytest.raises(pylog.Unavailable):
        connection.ask(describe, "describe", Deadline(0), of_coordinator=True)
    assert [each.result(60).members for each in requests] == [[]]
    slow.set_result(None)
