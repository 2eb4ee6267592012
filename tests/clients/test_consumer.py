"""What a consumer hands over, from where to where, and what that costs."""

import json
import random
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

import pylog
from pylog._clients.fetcher import LocalFetcher
from pylog._storage.reader import Reader
from tests.support.clients import fill, places, take, values
from tests.support.processes import wait_until
from tests.support.stored import flip, logs_of


def at(milliseconds):
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def by_polling(consumer):
    while records := consumer.poll(max_records=7):
        assert len(records) <= 7
        yield from records


both_ways = pytest.mark.parametrize("read", [iter, by_polling])


@both_ways
@pytest.mark.parametrize("mmap", [True, False])
def test_several_topics_come_whole_and_in_order(path, read, mmap):
    with pylog.open(path, mmap=mmap) as store:
        store.set_defaults(segment_bytes=2048, fsync=False)
        plain = store.create_topic("plain", partitions=3)
        packed = store.create_topic("packed", partitions=2, compression="lz4")
        for turn in range(5):
            fill(plain, 60, str(turn) * 20)
            fill(packed, 60, str(turn) * 20)
        records = read(store.consumer([plain, "packed"], stop="latest"))
        assert sorted(records, key=lambda r: (r.topic, r.partition)) == [
            *packed.read(),
            *plain.read(),
        ]


def test_iteration_and_polling_can_be_mixed(store, topic):
    fill(topic, 6)
    consumer = store.consumer("events")
    records = [next(consumer), *take(consumer, 2), next(consumer), *take(consumer, 2)]
    assert records == list(topic.read())
    assert consumer.poll(timeout=0) == consumer.poll(timeout=0.01) == []


@both_ways
def test_a_busy_partition_does_not_starve_the_rest(store, read):
    topic = store.create_topic("events", partitions=3)
    fill(topic, 1)
    topic.append_many([b"busy"] * 10_000, partition=0)
    first = islice(read(store.consumer("events")), 200)
    assert {record.partition for record in first} == {0, 1, 2}


@both_ways
@pytest.mark.parametrize(
    ("start", "stop", "offsets"),
    [
        ("earliest", "latest", range(5)),
        ("latest", "latest", []),
        (None, "earliest", []),
        (1, 3, [1, 2]),
        ({0: 2}, {("events", 0): 4}, [2, 3]),
        (at(1500), at(4000), [2, 3]),
    ],
)
def test_start_and_stop_are_half_open_and_fixed_at_creation(
    store, topic, read, start, stop, offsets
):
    topic.append_many([b"v"] * 5, timestamps=range(0, 5000, 1000))
    consumer = store.consumer("events", start=start, stop=stop)
    topic.append(b"later")
    assert [record.offset for record in read(consumer)] == list(offsets)


def test_a_consumer_carries_on_from_a_scan(store):
    topic = store.create_topic("events", partitions=2)
    fill(topic, 2)
    scan = topic.read()
    fill(topic, 1)
    consumer = store.consumer(topic, start=scan.end, stop="latest")
    assert sorted(places(consumer)) == [(0, 2), (1, 2)]


@pytest.mark.parametrize("group", [None, "g"])
def test_a_new_partition_is_read_from_its_start(store, topic, group):
    topic.append(b"old")
    consumer = store.consumer("events", group=group, auto_offset_reset="latest")
    assert consumer.poll(timeout=0) == []
    topic.grow(2)
    topic.append(b"new", partition=1)
    assert values(take(consumer, 1)) == [b"new"]


def test_auto_offset_reset_none_raises_until_a_seek(store, topic):
    fill(topic, 1)
    consumer = store.consumer("events", auto_offset_reset="none")
    with pytest.raises(pylog.OffsetOutOfRange, match="auto_offset_reset"):
        consumer.poll(timeout=0)
    assert consumer.positions() == {}
    consumer.seek("earliest")
    assert places(take(consumer, 1)) == [(0, 0)]


@pytest.mark.parametrize(("to", "offset"), [("earliest", 0), (3, 3), (at(2000), 2), ("latest", 5)])
def test_seek_discards_what_was_fetched_ahead(store, topic, to, offset):
    topic.append_many([b"v"] * 5, timestamps=range(0, 5000, 1000))
    consumer = store.consumer("events")
    next(consumer)
    consumer.seek(to)
    topic.append(b"later")
    assert consumer.positions() == {("events", 0): offset}
    assert next(consumer).offset == offset


def test_seek_moves_one_topic_or_nothing(store, topic):
    fill(topic, 2)
    fill(store.create_topic("other"), 2)
    consumer = store.consumer(["events", "other"])
    consumer.seek("latest", topic="other")
    with pytest.raises(pylog.OffsetOutOfRange):
        consumer.seek({("events", 0): 1, ("other", 0): 3})
    with pytest.raises(ValueError, match="does not read"):
        consumer.seek("latest", topic="missing")
    assert consumer.positions() == {("events", 0): 0, ("other", 0): 2}


def test_a_paused_partition_gives_nothing_until_resumed(store):
    fill(store.create_topic("events", partitions=2), 2)
    consumer = store.consumer("events")
    assert places([next(consumer)]) == [(0, 0)]
    consumer.pause([0])
    assert places(islice(consumer, 2)) == [(1, 0), (1, 1)]
    assert consumer.poll(timeout=0) == []
    with pytest.raises(ValueError, match="not assigned"):
        consumer.resume([2])
    consumer.resume([("events", 0)])
    assert places(take(consumer, 1)) == [(0, 1)]


@pytest.mark.parametrize("call", ["stop", "close", "resume"])
def test_another_thread_wakes_a_waiting_poll(store, topic, monkeypatch, call):
    monkeypatch.setattr("pylog._api.consumer._DUTY_INTERVAL", 3600)
    waiting, wait = threading.Event(), LocalFetcher.wait
    monkeypatch.setattr(LocalFetcher, "wait", lambda *given: waiting.set() or wait(*given))
    topic.append(b"v")
    consumer = store.consumer("events", max_poll_interval_ms=3_600_000)
    consumer.pause()
    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(consumer.poll, timeout=90)
        assert waiting.wait(60)
        getattr(consumer, call)()
        assert values(polling.result(60)) == ([b"v"] if call == "resume" else [])


def test_stop_ends_iteration_before_what_was_fetched_ahead(store, topic):
    fill(topic, 10)
    consumer = store.consumer("events")
    assert [consumer.stop() for _ in consumer] == [None]
    assert consumer.poll() == []
    assert consumer.positions() == {("events", 0): 1}


@both_ways
def test_a_bad_record_raises_after_those_before_it_and_is_then_passed(store, topic, read):
    topic.append_many([b"1", None, b"{", b"4"], keys=[b"a", None, b"c", b"d"])
    consumer = store.consumer(
        "events", stop="latest", key_deserializer=bytes.decode, value_deserializer=json.loads
    )
    seen = []
    with pytest.raises(pylog.DecodeError, match="offset 2 of events-0") as caught:
        seen.extend((record.key, record.value) for record in read(consumer))
    assert seen == [("a", 1), (None, None)]
    assert caught.value.record == topic.get(2)
    assert isinstance(caught.value.__cause__, json.JSONDecodeError)
    assert values(read(consumer)) == [4]


@both_ways
def test_an_interrupted_deserializer_consumes_nothing(store, topic, read):
    topic.append_many([b"1", b"2", b"3"])
    interrupts, seen = [KeyboardInterrupt], []

    def deserialize(value):
        if value == b"2" and interrupts:
            raise interrupts.pop()
        return int(value)

    consumer = store.consumer("events", stop="latest", value_deserializer=deserialize)
    with pytest.raises(KeyboardInterrupt):
        seen.extend(read(consumer))
    assert values([*seen, *read(consumer)]) == [1, 2, 3]


def test_a_position_that_trim_has_passed_raises_until_a_seek(store):
    topic = store.create_topic("events", partitions=2)
    fill(topic, 10)
    consumer = store.consumer("events")
    next(consumer)
    topic.trim({0: 5})
    seen = []
    for _ in range(2):
        with pytest.raises(pylog.OffsetOutOfRange, match="offsets 1-4"):
            seen.extend(consumer)
    assert Counter(record.partition for record in seen) == {1: 10}
    consumer.seek({0: 5})
    assert places([next(consumer)]) == [(0, 5)]


def test_skipping_lost_records_is_logged(store, topic, caplog):
    fill(topic, 10)
    topic.trim(5)
    assert next(store.consumer("events", start=2, on_data_loss="skip")).offset == 5
    assert "offsets 2-4" in caplog.text


@pytest.mark.parametrize("stop", [None, "latest"])
def test_a_position_beyond_the_log_raises_even_when_skipping(store, topic, stop):
    fill(topic, 3)
    with pytest.raises(pylog.OffsetOutOfRange, match="past the end"):
        store.consumer("events", start=4, stop=stop, on_data_loss="skip").poll(timeout=0)


def test_damage_raises_after_the_records_before_it_and_is_never_passed(path):
    with pylog.open(path) as store:
        topic = store.create_topic("events")
        for value in (b"first", b"second", b"third"):
            topic.append(value)
    (log,) = logs_of(path, "events-0")
    flip(log, log.read_bytes().index(b"second"))
    with pylog.open(path) as store, store.consumer("events", on_data_loss="skip") as consumer:
        assert values(consumer.poll()) == [b"first"]
        for _ in range(2):
            with pytest.raises(pylog.CorruptLog) as caught:
                consumer.poll()
        consumer.seek(caught.value.damage.offsets.stop)
        assert values(consumer.poll()) == [b"third"]


def test_a_topic_made_again_is_not_followed(store, topic):
    consumer = store.consumer("events")
    consumer.poll(timeout=0)
    store.delete_topic("events")
    store.create_topic("events").append(b"another topic's")
    with pytest.raises(pylog.TopicNotFound):
        consumer.poll(timeout=5)


def test_a_paused_consumer_lets_go_of_a_deleted_segment(store, path):
    topic = store.create_topic("events", segment_bytes=1024)
    for _ in range(3):
        fill(topic, 8, bytes(100))
    consumer = store.consumer("events")
    take(consumer, 1)
    consumer.pause()
    first = str(logs_of(path, "events-0")[0])
    assert first in Path("/proc/self/maps").read_text()
    topic.trim("latest")
    wait_until(
        lambda: not consumer.poll(timeout=0) and first not in Path("/proc/self/maps").read_text()
    )


def test_a_slow_consumers_heap_does_not_grow_with_its_lag(store):
    topic = store.create_topic("events", partitions=4, fsync=False)

    def peak_bytes():
        tracemalloc.start()
        with store.consumer("events") as consumer:
            assert len(take(consumer, 100)) == sum(1 for _ in islice(consumer, 100))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    fill(topic, 200, bytes(200))
    small_lag = peak_bytes()
    fill(topic, 20_000, bytes(200))
    assert peak_bytes() < 2 * small_lag


@pytest.mark.parametrize("state", ["empty", "drained", "trimmed", "paused", "part finished"])
@pytest.mark.parametrize("group", [None, "g"])
def test_an_idle_consumer_sleeps(store, monkeypatch, state, group):
    monkeypatch.setattr("pylog._api.consumer._DUTY_INTERVAL", 3600)
    topic = store.create_topic("events", partitions=2)
    fill(topic, 0 if state == "empty" else 3)
    if state == "trimmed":
        topic.trim("latest")
    consumer = store.consumer("events", group=group, stop={0: 1} if "finished" in state else None)
    if state == "paused":
        consumer.pause()
    wait_until(lambda: not consumer.poll(timeout=0))
    waits, wait = [], LocalFetcher.wait
    monkeypatch.setattr(LocalFetcher, "wait", lambda *given: waits.append(1) or wait(*given))
    assert consumer.poll(timeout=0.15) == []
    assert len(waits) <= 2


@pytest.mark.parametrize(
    "option",
    [
        {"topics": 7},
        {"group": ""},
        {"start": "first"},
        {"auto_commit": True},
        {"auto_offset_reset": "smallest"},
        {"on_data_loss": "ignore"},
        {"assignor": "fair"},
        {"max_poll_interval_ms": 0},
        {"on_assign": "hook"},
    ],
)
def test_a_bad_option_is_named_and_joins_no_group(store, topic, option):
    group = None if "auto_commit" in option else "g"
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        store.consumer(**{"topics": "events", "group": group, **option})
    assert store.groups() == []


@pytest.mark.parametrize("closed", ["consumer", "store"])
def test_a_closed_consumer_refuses_every_call(store, topic, closed):
    fill(topic, 3)
    consumer = store.consumer("events", group="g")
    next(consumer)
    (store if closed == "store" else consumer).close()
    for name in ("__next__", "poll", "commit", "pause", "assignment", "positions"):
        with pytest.raises(pylog.Closed):
            getattr(consumer, name)()
    consumer.stop()
    consumer.close()


def test_an_interrupt_in_the_middle_of_a_read_skips_nothing(store, topic, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    topic.append_many([b"a", b"b"])
    with store.consumer("events") as consumer:
        monkeypatch.setattr(Reader, "cursor", interrupt)
        with pytest.raises(KeyboardInterrupt):
            consumer.poll(timeout=0)
        assert [record.value for record in consumer.poll(timeout=0)] == [b"a", b"b"]


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_consumer_at_the_end_follows_growth_over_rolls_and_past_its_mapping(store, compression):
    topic = store.create_topic("t", fsync=False, segment_bytes=16 << 20, compression=compression)
    noise = random.Random(0).randbytes
    with store.consumer("t") as consumer:
        for size_bytes in [10, 10, 3 << 20, 10] * 8:
            offset = topic.append(value := noise(size_bytes)).offset
            assert [(r.offset, r.value) for r in consumer.poll(timeout=0)] == [(offset, value)]
            assert consumer.poll(timeout=0) == []
    assert topic.describe()[0].segments > 1
