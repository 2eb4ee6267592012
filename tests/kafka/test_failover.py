"""Three brokers, of which one dies."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import pylog
from pylog._kafka.connection.connection import Connection
from tests.support.clusters import admin_client, heal
from tests.support.processes import wait_until
from tests.support.stored import values_of


def test_brokers_and_placements_are_described(cluster, unique):
    with pylog.open(cluster.url) as store:
        brokers = store.brokers()
        infos = store.create_topic(unique("events"), partitions=3, replication_factor=2).describe()
    assert [(b.id, f"{b.host}:{b.port}") for b in brokers] == [
        (n.id, n.address) for n in cluster.nodes
    ]
    assert sum(broker.is_controller for broker in brokers) == 1
    assert all(len(info.replicas) == 2 and info.leader in info.isr for info in infos.values())


def test_killing_the_leader_under_load_loses_and_doubles_nothing(cluster, unique):
    stopping, acknowledged = threading.Event(), {"append": [], "append_many": [], "send": []}

    def append(first):
        return [(first, topic.append(str(first), key="append").offset)]

    def append_many(first):
        numbers = range(first, first + 200)
        topic.append_many(map(str, numbers), keys=["append_many"] * 200)
        return [(number, None) for number in numbers]

    def send(first):
        for number in (numbers := range(first, first + 200)):
            producer.send(topic, str(number), key="send")
        producer.flush()
        return [(number, None) for number in numbers]

    def keep_writing(write):
        done = acknowledged[write.__name__]
        while not stopping.is_set():
            done += write(len(done))

    def await_progress():
        goals = [(done, len(done) + 20) for done in acknowledged.values()]
        wait_until(lambda: any(w.done() for w in writers) or all(len(d) > n for d, n in goals), 120)

    with pylog.open(cluster.url, timeout=120) as store, ThreadPoolExecutor(3) as pool:
        topic = store.create_topic(unique("events"), replication_factor=3, min_insync_replicas=2)
        producer, leader = store.producer(), topic.describe()[0].leader
        writers = [pool.submit(keep_writing, write) for write in (append, append_many, send)]
        try:
            await_progress()
            cluster.node(leader).kill()
            await_progress()
        finally:
            stopping.set()
        for writer in writers:
            writer.result()
        after, stored = topic.describe()[0], list(topic.read())
    assert after.leader not in (leader, None) and leader not in after.isr
    for name, done in acknowledged.items():
        own = [
            (int(record.value), record.offset) for record in stored if record.key == name.encode()
        ]
        assert [number for number, _ in own] == list(range(len(done)))
        assert name != "append" or own == done


@pytest.mark.parametrize(
    ("purpose", "request_number", "count", "left"),
    [
        ("find the offsets of", 2, lambda topic: len(list(topic.read())), 10),
        ("find the offsets of", 3, lambda topic: 10 - topic.trim(timedelta(days=1)).records, 10),
        ("trim", 1, lambda topic: 10 - topic.trim(4).records, 6),
    ],
    ids=["the end of a scan", "the time of a trim", "the trim itself"],
)
def test_a_request_is_repeated_if_the_leader_dies_before_it_answers(
    cluster, unique, monkeypatch, purpose, request_number, count, left
):
    original, requests = Connection.ask, []

    def ask_a_dying_leader(connection, request, doing, *arguments, **options):
        if doing == f"{purpose} topic {topic.name!r}":
            requests.append(request)
            if len(requests) == request_number:
                os.kill(leader.pid, signal.SIGSTOP)  # So that the request is sent.
                threading.Timer(0.5, leader.kill).start()
        return original(connection, request, doing, *arguments, **options)

    with pylog.open(cluster.url, timeout=120) as store:
        topic = store.create_topic(unique("events"), replication_factor=3, min_insync_replicas=2)
        topic.append_many([b"v"] * 10)
        leader = cluster.node(topic.describe()[0].leader)
        monkeypatch.setattr(Connection, "ask", ask_a_dying_leader)
        assert count(topic) == left
        assert not leader.pid and values_of(topic) == [b"v"] * left


def run_until(queue, work, is_finished):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(queue.run, work)
        try:
            wait_until(lambda: running.done() or is_finished(), 240)
        finally:
            queue.stop()
        running.result()


@pytest.mark.parametrize("fatal", [0, 1], ids=["before a retry", "before an ack"])
def test_a_queue_finishes_every_job_though_its_leader_is_killed(cluster, unique, fatal):
    tried, done, dead = set(), [], unique("dead")
    options = {"group": unique("workers"), "lease_ms": 15_000, "backoff_ms": 0}

    def work(job):
        if (number := int(job.value)) == fatal and leader.pid:
            leader.kill()
        if number % 10 == 0 and number not in tried:
            tried.add(number)
            raise OSError("so that some jobs are copied during the outage")
        done.append(number)

    with pylog.open(cluster.url, timeout=120) as store:
        jobs = store.create_topic(unique("jobs"), replication_factor=3, min_insync_replicas=2)
        leader = cluster.node(jobs.describe()[0].leader)
        for first in 0, 100:  # A fetch leases a whole batch.
            jobs.append_many(map(str, range(first, first + 100)))
        with store.queue(jobs, dead_letters=dead, **options) as queue:
            run_until(queue, work, lambda: len(set(done)) == 200)
        assert not leader.pid and set(done) == set(range(200))
        assert len(done) < 250, "jobs were run though their leases had died with the broker"
        assert values_of(store.topic(dead)) == []


def test_a_queue_finishes_every_job_though_its_leader_changes_back(cluster, unique):
    """That is how a restart ends. The former leader answers that it knows no such topic."""
    from confluent_kafka import ElectionType, TopicPartition

    done, admin = set(), admin_client(cluster.url)

    def work(job):
        if not done:
            admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(jobs.name, 0)]).result()
            wait_until(lambda: jobs.describe()[0].leader == preferred)
        done.add(job.offset)

    with pylog.open(cluster.url, timeout=120) as store:
        jobs = store.create_topic(unique("jobs"), replication_factor=3, min_insync_replicas=2)
        jobs.append_many([b"job"] * 10)
        cluster.node(preferred := jobs.describe()[0].leader).kill()
        wait_until(lambda: jobs.describe()[0].leader != preferred)
        heal(cluster)
        options = {"dead_letters": None, "lease_ms": 15_000, "backoff_ms": 0}
        with store.queue(jobs, group=unique("workers"), **options) as queue:
            run_until(queue, work, lambda: len(done) == 10)
        assert done == set(range(10)) and jobs.describe()[0].leader == preferred


def test_losing_the_broker_that_takes_admin_requests_stops_nothing(cluster, unique):
    with pylog.open(cluster.url, timeout=120) as store:
        (dead,) = (broker.id for broker in store.brokers() if broker.is_controller)
        cluster.node(dead).kill()
        wait_until(lambda: dead not in [broker.id for broker in store.brokers()])
        topic = store.create_topic(unique("events"), replication_factor=2, min_insync_replicas=1)
        assert topic.get(topic.append(b"v").offset).value == b"v"


def wait_until_the_leader_refuses(cluster, topic):
    """One broker may describe a shrunken ISR before the leader has heard of it.

    Until it has, the leader takes writes, which show once the ISR is whole. So may these probes.
    """
    from confluent_kafka import KafkaError, Producer

    servers, errors = cluster.url.removeprefix("kafka://"), []
    client = Producer(
        {"bootstrap.servers": servers, "retries": 0, "request.timeout.ms": 1000, "log_level": 0}
    )

    def is_refused():
        client.produce(topic.name, b"probe", on_delivery=lambda error, _: errors.append(error))
        client.flush(60)
        return KafkaError.NOT_ENOUGH_REPLICAS in [error.code() for error in errors if error]

    wait_until(is_refused, 120)


def test_below_min_insync_replicas_writes_fail_clearly_until_the_broker_returns(cluster, unique):
    with pylog.open(cluster.url, timeout=120) as store:
        topic = store.create_topic(unique("events"), replication_factor=3, min_insync_replicas=3)
        topic.append(b"before")
        info, producer = topic.describe()[0], store.producer(linger_ms=60_000)
        cluster.node(next(node for node in info.replicas if node != info.leader)).kill()
        wait_until(lambda: len(topic.describe()[0].isr) == 2)
        wait_until_the_leader_refuses(cluster, topic)
        producer.send(topic, b"sent")
        store._backend.connection.timeout = 3
        for call in (lambda: topic.append(b"refused"), producer.flush):
            with pytest.raises(pylog.Unavailable, match="2 in sync of the 3 replicas") as caught:
                call()
        store._backend.connection.timeout = 120
        assert values_of(topic) == [b"before"]
        heal(cluster)
        for record in caught.value.unsent:
            producer.send(record.topic, record.value)
        producer.flush()
        topic.append(b"after")
        stored = [value for value in values_of(topic) if value != b"probe"]
        assert stored == [b"before", b"sent", b"after"]
