"""What a transaction stores, when readers see it, and what it costs."""

import errno
import os
import threading

import pytest

import pylog
from pylog._native.journal import JOURNAL_FILE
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
