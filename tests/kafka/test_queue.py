"""Queues on Kafka's share groups."""

import threading
from operator import attrgetter

import pytest
from confluent_kafka import Producer

import pylog
from pylog._api.store import store_backend
from pylog._kafka.queues import sidings
from tests.support.queues import dead_letters, one

LEASED = {"lease_ms": 15_000, "backoff_ms": 0}
fields = attrgetter("topic", "partition", "offset", "timestamp", "key", "value", "headers")


@pytest.fixture
def store(cluster_url, unique):
    with pylog.open(cluster_url) as opened:
        yield opened
        for name in unique.among(opened.topics()):  # This also deletes its queues' own topics.
            opened.delete_topic(name)


def internal_topics(store):
    names = store_backend(store).topic_names()
    return {name for name in names if name.startswith("__pylog_jobs.")}


def test_jobs_are_acknowledged_retried_and_moved_to_the_dead_letters(store, unique):
    jobs, dead = store.create_topic(unique("jobs")), unique("dead")
    options = {"group": unique("workers"), "max_attempts": 2, "dead_letters": dead, **LEASED}
    with store.queue(jobs.typed(int), **options) as queue:
        jobs.append(b"nonsense")
        for number in range(4):
            queue.put(number)
        seen = []
        while len(seen) < 6:
            job = one(queue, 60)
            seen.append((job.value, job.attempt))
            if job.value == 0:
                for refused in job.renew, lambda job=job: job.retry(1000):
                    with pytest.raises(pylog.Unsupported):
                        refused()
                with pytest.raises(pylog.Unsupported), store.transaction() as transaction:
                    transaction.ack(job)
            job.retry() if job.value == 1 or seen[-1] == (2, 1) else job.ack()
        assert sorted(seen) == [(0, 1), (1, 1), (1, 2), (2, 1), (2, 2), (3, 1)]
        assert not queue.take(timeout=0.5)
    assert [letter[:2] for letter in dead_letters(store, dead)] == [(b"nonsense", 1), (b"1", 2)]


def test_a_record_that_another_program_wrote_among_the_copies_is_a_job_too(
    store, cluster_url, unique
):
    jobs, group = store.create_topic(unique("jobs")), unique("workers")
    with store.queue(jobs, group=group, dead_letters=None, **LEASED) as queue:
        queue.put(b"job")
        one(queue, 60).ack()
        ready = f"{sidings._prefix(jobs)}{sidings._digest(group)}.ready"
        producer = Producer({"bootstrap.servers": cluster_url.removeprefix("kafka://")})
        for headers in [], [("pylog.job", b"nonsense")]:
            producer.produce(ready, b"stray", headers=headers)
        assert producer.flush(60) == 0
        taken = []
        for _ in range(4):
            job = one(queue, 60)
            taken.append((job.value, job.topic, job.offset, job.attempt))
            job.retry() if job.attempt == 1 else job.ack()
        assert sorted(taken) == [(b"stray", ready, at, tries) for at in (0, 1) for tries in (1, 2)]


def test_a_job_returns_when_its_lease_ends_or_its_queue_closes(store, unique):
    jobs = store.create_topic(unique("jobs"))
    jobs.append(b"slow")
    options = {"group": unique("workers"), "dead_letters": None, **LEASED}
    with store.queue(jobs, **options) as queue:
        late = one(queue, 60)
        assert one(queue, 60).attempt == 2
        with pytest.raises(pylog.Fenced):
            late.ack()
    with store.queue(jobs, **options) as queue:
        attempts = []
        queue.run(lambda job: (attempts.append(job.attempt), queue.stop()), concurrency=2)
        assert attempts == [2]


def test_jobs_behind_a_slow_one_go_to_another_worker_with_their_attempts(store, unique):
    jobs, before = store.create_topic(unique("jobs")), internal_topics(store)
    with store.producer(linger_ms=60_000) as producer:
        for number in range(5):
            producer.send(jobs, str(number), key=b"k", headers={"h": None})
    options = {"group": unique("workers"), "max_attempts": 1, "dead_letters": None, **LEASED}
    with store.queue(jobs, **options) as slow, store.queue(jobs, **options) as other:
        assert one(slow, 60).offset == 0
        records = {record.offset: record for record in jobs.read() if record.offset}
        while records:
            with one(other, 60) as job:
                assert (fields(job), job.attempt) == (fields(records.pop(job.offset)), 1)
    made = internal_topics(store) - before
    store.delete_topic(jobs.name)
    assert len(made - internal_topics(store)) >= 2


def test_a_job_that_ends_its_workers_dies_without_the_rest_of_its_batch(store, unique):
    jobs, dead = store.create_topic(unique("jobs")), unique("dead")
    jobs.append_many([b"bad", b"a", b"b"])
    options = {"group": unique("workers"), "max_attempts": 2, "dead_letters": dead, **LEASED}
    seen = []
    for _ in range(2):
        with pytest.raises(ZeroDivisionError), store.queue(jobs, **options) as queue:
            while True:
                seen.append(((job := one(queue, 60)).value, job.attempt))
                if job.value == b"bad":
                    raise ZeroDivisionError
                job.ack()
    with store.queue(jobs, **options) as queue:
        for _ in range(120):
            for job in queue.take(timeout=0.5):
                seen.append((job.value, job.attempt))
                job.ack()
            if len(seen) >= 4 and dead_letters(store, dead):
                break
    assert sorted(seen) == [(b"a", 1), (b"b", 1), (b"bad", 1), (b"bad", 2)]
    assert [letter[:2] for letter in dead_letters(store, dead)] == [(b"bad", 2)]


def test_run_has_so_many_jobs_going_at_once_though_each_is_a_batch(store, unique):
    jobs, together, met = store.create_topic(unique("jobs")), threading.Barrier(3), []

    def meet(job):
        queue.put(b"")
        try:
            together.wait(14)
            met.append(job)
        finally:
            queue.stop()

    jobs.append(b"")
    with store.queue(jobs, group=unique("workers"), dead_letters=None, **LEASED) as queue:
        queue.run(meet, concurrency=3)
    assert len(met) == 3


def test_a_worker_learns_that_its_topic_was_deleted(store, unique):
    jobs = store.create_topic(unique("jobs"))
    jobs.append(b"job")
    with store.queue(jobs, group=unique("workers"), dead_letters=None, **LEASED) as queue:
        one(queue, 60).ack()
        store.delete_topic(jobs.name)
        with pytest.raises(pylog.TopicNotFound, match="was deleted"):
            queue.take(timeout=60)


def test_what_share_groups_cannot_promise_is_unsupported(store, unique):
    jobs, group = store.create_topic(unique("jobs")), unique("workers")
    queue = store.queue(jobs, group=group, **LEASED)
    refusals = {
        "lease_ms": store.queue(jobs, group=group).take,
        "backoff_ms=0": store.queue(jobs, group=group, lease_ms=15_000).take,
        "this lease_ms": store.queue(jobs, group=group, lease_ms=1, backoff_ms=0).take,
        "key order": lambda: store.queue(jobs, group=group, in_key_order=True),
        "delay a job": lambda: queue.put(b"", delay_ms=1),
        "is empty": lambda: queue.run(print, until_empty=True),
        "count": queue.stats,
        "dead job again": queue.redrive,
    }
    for cause, call in refusals.items():
        with pytest.raises(pylog.Unsupported, match=cause):
            call()
    store.group(readers := unique("readers")).seek("earliest", topic=jobs)
    with pytest.raises(ValueError, match="one of consumers"):
        store.queue(jobs, group=readers, **LEASED).take()
