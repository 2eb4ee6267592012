"""What a transaction stores, when readers see it, and what it costs."""

import errno
import os
import threading

import numpy as np
import pytest

import pylog
from pylog._native.journal import JOURNAL_FILE
from tests.support.processes import die
from tests.support.stored import logs_of, numbered, values_of
from tools.faults import file_calls

pytestmark = pytest.mark.usefixtures("no_background")


def write_both(store, value=b"x"):
    with store.transaction() as transaction:
        transaction.append("left", value)
        transaction.append("right", value)


def synced_by(action):
    with file_calls.recorded(["sync", "sync_directory"]) as calls:
        action()
    return [os.path.basename(call.path) for call in calls]


def test_appends_and_offsets_take_effect_when_the_block_ends(store, outputs, consumer):
    group = store.group("workers")
    records = consumer.poll()
    with store.transaction() as transaction:
        assert transaction.append("left", b"a") is None
        assert transaction.append_many(store.topic("right"), [r.value for r in records]) is None
        transaction.commit_offsets(consumer)
        assert (outputs(), sum(group.lag().values())) == ([], 4)
    assert (outputs(), sum(group.lag().values())) == ([b"0", b"1", b"2", b"3", b"a"], 0)
    assert not transaction.duplicate


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_records_are_as_plain_appends_would_store_them(store, compression):
    def write(append, append_many):
        append("one", key="k", headers={"h": None}, timestamp=5)
        append_many(np.arange(6.0).reshape(3, 2), keys=["a", "b", "k"], timestamps=[9, 8, 7])
        append(None, partition=2, timestamp=1)
        append_many([b""] * 2, headers=[{"a": "1"}, None], timestamps=[2, 3], partition=1)

    plain, atomic = (store.create_topic(n, partitions=3, compression=compression) for n in "pa")
    write(plain.append, plain.append_many)
    with store.transaction() as transaction:
        write(
            lambda *given, **named: transaction.append(atomic, *given, **named),
            lambda *given, **named: transaction.append_many("a", *given, **named),
        )
    expected, found = (
        [(r.partition, r.offset, r.timestamp, r.key, r.value, r.headers) for r in topic.read()]
        for topic in (plain, atomic)
    )
    assert (found, len(found)) == (expected, 7)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_in_the_block_stores_nothing(store, outputs, consumer, error):
    consumer.poll()
    with pytest.raises(error), store.transaction(id="job", sequence=1) as transaction:
        transaction.append("left", b"a")
        transaction.commit_offsets(consumer)
        raise error
    assert (outputs(), store.last_sequence("job")) == ([], None)
    assert sum(store.group("workers").lag().values()) == 4


def test_offsets_are_those_at_the_call_and_upto_narrows_them(store, consumer):
    (first,) = consumer.poll(max_records=1)
    with store.transaction() as transaction:
        transaction.commit_offsets(consumer)
        rest = consumer.poll()
    assert sum(store.group("workers").lag().values()) == 3
    with store.transaction() as transaction:
        transaction.commit_offsets(
            consumer, next(r for r in rest if r.partition != first.partition)
        )
    assert store.group("workers").offsets() == {("input", 0): 1, ("input", 1): 1}


def test_one_transaction_commits_for_several_groups(store, consumer):
    with store.consumer("input", group="others") as other, store.transaction() as transaction:
        for member in consumer, other:
            member.poll()
            transaction.commit_offsets(member)
    assert [sum(store.group(name).lag().values()) for name in ("workers", "others")] == [0, 0]


def test_an_empty_transaction_writes_nothing(store, outputs):
    with file_calls.recorded(file_calls.CHANGING) as calls, store.transaction():
        pass
    assert calls == []


def test_a_commit_with_offsets_and_a_sequence_costs_one_fsync(store, consumer):
    def commit(sequence):
        consumer.poll(max_records=1)
        with store.transaction(id="job", sequence=sequence) as transaction:
            transaction.append_many("wide", numbered(100))
            transaction.append("lazy", b"x")
            transaction.commit_offsets(consumer)

    store.create_topic("wide", partitions=50)
    store.create_topic("lazy", fsync=False)
    commit(1)
    assert synced_by(lambda: commit(2)) == [JOURNAL_FILE]


def test_append_many_and_a_flush_over_many_partitions_cost_one_fsync(store):
    def flush():
        for value in numbered(64):
            producer.send("wide", value, key=value)
        producer.flush()

    topic = store.create_topic("wide", partitions=16)
    topic.append_many(numbered(64))
    assert synced_by(lambda: topic.append_many(numbered(64))) == [JOURNAL_FILE]
    with store.producer(linger_ms=600_000) as producer:
        assert synced_by(flush) == [JOURNAL_FILE]
    assert len(values_of(topic)) == 192


def test_no_reader_sees_a_record_before_the_journal_is_synced(store, outputs, path):
    def look(call):
        with pylog.open(path, readonly=True) as reader:
            seen.append((outputs(), values_of(reader.topic("right")), follower.poll(timeout=0)))
        seen.append(b"unsynced" in logs_of(path, "right-0")[0].read_bytes())

    seen, follower = [], store.consumer("right")
    assert (outputs(), follower.poll(timeout=0)) == ([], [])
    with file_calls.intercepted(look, ["sync"]):
        write_both(store, b"unsynced")
    assert seen == [([], [], []), True]
    assert [record.value for record in follower.poll()] == [b"unsynced"]


def test_a_scan_never_holds_half_a_transaction(store):
    def commit():
        for _ in range(100):
            with store.transaction() as transaction:
                transaction.append_many(topic, [b"x"] * 8)

    topic = store.create_topic("wide", partitions=8)
    writers = [threading.Thread(target=commit) for _ in range(2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert len(set(topic.read().end.values())) == 1
    assert set(topic.read().end.values()) == {200}


def test_an_open_block_holds_up_nobody_alive_or_dead(store, outputs, children):
    def abandon():
        with store.transaction(id="job", sequence=1) as transaction:
            transaction.append("right", b"abandoned")
            die()

    with store.transaction(id="job", sequence=2) as outer:
        outer.append("right", b"outer")
        children.run(abandon)
        with store.transaction(id="job", sequence=1) as inner:
            inner.append("right", b"inner")
    assert values_of(store.topic("right")) == [b"inner", b"outer"]


def test_a_transaction_may_be_larger_than_a_segment_and_than_the_journal(path):
    values = numbered(40, 1 << 20)
    with pylog.open(path) as store:
        topic = store.create_topic("events", partitions=2, segment_bytes=4096)
        topic.append(b"before", partition=0)
        with store.transaction() as transaction:
            transaction.append_many(topic, values, partition=0)
        topic.append(b"after", partition=0)
        assert (path / JOURNAL_FILE).stat().st_size < 1 << 20
    with pylog.open(path) as store:
        assert values_of(store.topic("events")) == [b"before", *values, b"after"]


def test_the_journal_stays_small_and_is_empty_after_close(store, outputs, path):
    for value in numbered(100, 50_000):
        write_both(store, value)
    assert 0 < (path / JOURNAL_FILE).stat().st_size < 2 << 20
    assert len(outputs()) == 200
    store.close()
    assert (path / JOURNAL_FILE).stat().st_size == 0


def test_a_full_topic_refuses_the_whole_transaction(store, outputs):
    store.create_topic("held", retention_bytes=4096, retain_for="readers").append(bytes(3000))
    with pytest.raises(pylog.TopicFull), store.transaction() as transaction:
        transaction.append("left", b"x")
        transaction.append("held", bytes(3000))
    assert (outputs(), len(values_of(store.topic("held")))) == ([], 1)


def test_a_full_disk_refuses_whole_transactions_until_there_is_room(small_disk):
    disk, committed = small_disk(16), 0
    (disk / "ballast").write_bytes(bytes(6 << 20))
    with pylog.open(disk / "store") as store:
        topics = store.create_topic("left"), store.create_topic("right", fsync=False)
        with pytest.raises(pylog.StorageError) as caught:
            while True:
                write_both(store, bytes(100_000))
                committed += 1
        assert caught.value.errno == errno.ENOSPC
        assert [len(values_of(topic)) for topic in topics] == [committed] * 2
        (disk / "ballast").unlink()
        os.sync()
        write_both(store)
        assert [len(values_of(topic)) for topic in topics] == [committed + 1] * 2
