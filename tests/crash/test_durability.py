"""What is synced, in which order, and what a failed sync or a full disk leaves."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import pylog
from tests.support.processes import wait_until
from tests.support.stored import numbered, values_after_reopening, values_of
from tools.faults import file_calls


def on_log(calls):
    return [call.name for call in calls if call.path.endswith(".log")]


def test_a_synced_append_returns_after_its_sync(no_background, topic):
    topic.append(b"opens the partition")
    with file_calls.recorded(file_calls.CHANGING) as calls:
        topic.append(b"x")
    assert on_log(calls) == ["write", "sync"]


@pytest.mark.parametrize("by", ["sync", "close"])
def test_an_unsynced_append_is_synced_on_request(no_background, store, by):
    topic = store.create_topic("events", fsync=False)
    topic.append(b"opens the partition")
    with file_calls.recorded(file_calls.CHANGING) as calls:
        topic.append(b"x")
        assert on_log(calls) == ["write"]
        topic.sync() if by == "sync" else store.close()
    assert on_log(calls) == ["write", "sync"]


def test_an_unsynced_append_is_synced_in_the_background(store):
    topic = store.create_topic("events", fsync=False)
    topic.describe()
    with file_calls.recorded(file_calls.CHANGING) as calls:
        topic.append(b"x")
        wait_until(lambda: on_log(calls) == ["write", "sync"])


def test_nothing_is_synced_or_named_before_what_it_refers_to(no_background, path):
    unsynced_logs, unsynced_names, unsynced, checked = set(), set(), set(), set()
    violations = []

    def require(rule, holds):
        checked.add(rule)
        violations.extend([rule] * (not holds))

    def watch(call):
        directory, name = os.path.split(call.path)
        if call.name == "open" and name.endswith(".log") and call.arguments[2] & os.O_CREAT:
            require("a segment before its successor", not unsynced_logs)
            unsynced_names.add(directory)
        elif call.name == "write":
            (unsynced_logs if name.endswith(".log") else unsynced).add(call.path)
            if name == "pylog.state" and os.path.getsize(call.path) > 4096:
                require("a log before its mark", not unsynced_logs and not unsynced_names)
        elif call.name == "rename":
            require("a file before its name", call.path not in unsynced and not unsynced_names)
            unsynced_names.add(directory)
        elif call.name == "make_directory":
            unsynced_names.add(directory)
        elif call.name == "remove" and name.endswith(".log"):
            require("the start before a deletion", f"{directory}/pylog.state" not in unsynced)
        elif call.name.startswith("sync"):
            for pending in (unsynced_logs, unsynced_names, unsynced):
                pending.discard(call.path)

    with file_calls.intercepted(watch), pylog.open(path) as store:
        topic = store.create_topic("events", fsync=False, segment_bytes=1024)
        assert not unsynced_names
        topic.append_many(numbered(30))
        topic.trim(29)
        topic.append(b"last")
    assert (violations, len(checked), unsynced_logs, unsynced_names) == ([], 4, set(), set())


def test_callers_share_a_sync_and_readers_wait_for_it(no_background, topic):
    topic.append(b"first")
    writes, syncs, release = [], [], threading.Event()

    def hold_the_sync(call):
        if call.name == "sync":
            syncs.append(call)
            release.wait(60)
        elif call.path.endswith(".log") and call.arguments[2] < 100:
            writes.append(call)

    with file_calls.intercepted(hold_the_sync, ["write", "sync"]), ThreadPoolExecutor(8) as pool:
        appends = [pool.submit(topic.append, b"x") for _ in range(8)]
        try:
            wait_until(lambda: len(writes) == 8 and syncs)
            assert values_of(topic) == [b"first"]
            assert not any(append.done() for append in appends)
        finally:
            release.set()
        assert sorted(append.result().offset for append in appends) == list(range(1, 9))
    assert len(syncs) <= 3, "the held one, one for the rest, and one if the last write was late"


def test_short_and_interrupted_writes_are_carried_on(no_background, path):
    verdicts = []

    def stutter(call):
        verdicts.append(errno.EINTR if len(verdicts) % 3 == 0 else file_calls.ShortWrite(97))
        return verdicts[-1]

    with file_calls.intercepted(stutter, ["write"]), pylog.open(path) as store:
        store.create_topic("events", segment_bytes=1024).append_many(numbered(20))
    assert values_after_reopening(path) == numbered(20)


def test_a_partial_write_is_undone_and_buries_nothing(no_background, store, topic, path):
    topic.append(b"before")
    verdicts = [errno.ENOSPC, file_calls.ShortWrite(9000)]
    with (
        file_calls.intercepted(lambda call: verdicts and verdicts.pop(), ["write"]),
        pytest.raises(pylog.StorageError, match=r"No space left.*events-0/0+\.log"),
    ):
        topic.append_many(numbered(200))
    assert values_after_reopening(path, readonly=True) == [b"before"]
    assert topic.append(b"after") == (0, 1)
    store.close()
    assert values_after_reopening(path) == [b"before", b"after"]


def test_after_a_failed_sync_nobody_succeeds_until_the_bytes_are_written_again(
    no_background, topic, path
):
    topic.append(b"first")
    with pylog.open(path) as other:
        with file_calls.intercepted(lambda call: errno.EIO, ["sync"]):
            for attempt in (topic.append, other.topic("events").append):
                with pytest.raises(pylog.StorageError, match="Input/output error"):
                    attempt(b"in doubt")
            assert values_of(topic) == [b"first"]
        with file_calls.recorded(["write", "sync"]) as calls:
            other.topic("events").sync()
    assert on_log(calls) == ["write", "sync"]
    assert values_of(topic) == [b"first", b"in doubt"]


def test_a_failed_read_is_an_error_and_not_the_end_of_the_log(no_background, path):
    with pylog.open(path, mmap=False) as store:
        store.create_topic("events").append(b"x")
        scan = store.topic("events").read()
        with (
            file_calls.intercepted(lambda call: errno.EIO, ["read"]),
            pytest.raises(pylog.StorageError, match="Input/output error"),
        ):
            list(scan)


def fill_up(disk):
    with suppress(OSError), open(disk / "ballast", "ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1024))


@pytest.mark.parametrize("fsync", [True, False])
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_really_full_disk_loses_nothing_and_can_be_read_and_freed(small_disk, fsync, partitions):
    disk, acknowledged = small_disk(8), {}
    values = iter(numbered(1000, 20_000))
    with pylog.open(disk / "store") as store:
        topic = store.create_topic(
            "events", partitions=partitions, fsync=fsync, segment_bytes=200_000
        )
        with pytest.raises(pylog.StorageError) as caught:
            while True:
                value = next(values)
                for index, offsets in topic.append_many([value] * 3).items():
                    acknowledged |= {(index, offset): value for offset in offsets}
        assert caught.value.errno == errno.ENOSPC
        fill_up(disk)
        with pytest.raises(pylog.StorageError, match="No space left"):
            store.create_topic("other")
    fill_up(disk)
    with pylog.open(disk / "store") as store:
        topic = store.topic("events")
        stored = {(record.partition, record.offset): record.value for record in topic.read()}
        assert len(acknowledged) > 30
        assert acknowledged.items() <= stored.items()
        assert topic.trim("latest").records == len(stored)
        topic.append_many([b"room again"] * 3)
    assert values_after_reopening(disk / "store") == [b"room again"] * 3


def test_a_topic_can_be_deleted_to_free_a_full_disk(small_disk):
    disk = small_disk(8)
    with pylog.open(disk / "store") as store:
        store.create_topic("large").append(bytes(1 << 20))
        store.create_topic("events").append(b"before")
    fill_up(disk)
    with pylog.open(disk / "store") as store:
        store.delete_topic("large")
        store.topic("events").append(bytes(100_000))
    assert values_after_reopening(disk / "store") == [b"before", bytes(100_000)]
