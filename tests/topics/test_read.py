"""Scans, places, point reads, trimming, and the records that they give."""

import copy
import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import pylog
from tests.support.stored import logs_of, numbered, values_of


def at(milliseconds):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)


@pytest.fixture
def pair(store):
    """Two partitions with three records each."""
    topic = store.create_topic("pair", partitions=2)
    topic.append_many(list("abc"), keys=["k", "", None], timestamps=[30, 10, 20], partition=0)
    topic.append_many(list("xyz"), keys=["kk", None, "k"], timestamps=[5, 40, 20], partition=1)
    return topic


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, b"abcxyz"),
        ({"start": "earliest", "stop": "latest"}, b"abcxyz"),
        ({"start": "latest"}, b""),
        ({"stop": "earliest"}, b""),
        ({"partition": 1, "start": 1, "stop": np.int64(2)}, b"y"),
        ({"partition": 1, "start": 3}, b""),
        ({"partition": 1, "start": 2, "stop": 1}, b""),
        ({"partition": 0, "stop": 10**30}, b"abc"),
        ({"start": {1: 2}}, b"abcz"),
        ({"start": {("pair", 0): 2, ("other", 5): 9}, "stop": {1: 1}}, b"cx"),
        ({"start": at(20)}, b"acyz"),
        ({"start": at(10), "stop": at(30)}, b"bcz"),
        ({"start": at(-5), "stop": np.datetime64(10, "ms")}, b"x"),
        ({"start": {0: 1, 1: 1}, "stop": at(21)}, b"bcz"),
        ({"key": "k"}, b"az"),
        ({"key": b""}, b"b"),
    ],
    ids=str,
)
def test_a_scan_holds_exactly_what_was_selected(pair, selection, expected):
    scan = pair.read(**selection)
    assert b"".join(record.value for record in scan) == expected
    assert scan.to_numpy("u1").tobytes() == expected


@pytest.mark.parametrize(
    ("selection", "error", "message"),
    [
        ({"start": 1}, ValueError, "ambiguous"),
        ({"start": "newest"}, ValueError, "'earliest' or 'latest'"),
        ({"start": 1.0}, TypeError, "not float"),
        ({"stop": True}, TypeError, "not bool"),
        ({"stop": datetime(2024, 1, 1)}, ValueError, "time zone"),
        ({"start": {2: 0}}, ValueError, "no partition 2"),
        ({"start": {0: -1}}, ValueError, "negative"),
        ({"start": {0: 4}}, pylog.OffsetOutOfRange, "past the end of pair-0"),
        ({"key": 1}, TypeError, "not int"),
        ({"on_damage": "skip"}, TypeError, "callable"),
    ],
)
def test_a_bad_selection_is_refused_at_once(pair, selection, error, message):
    with pytest.raises(error, match=message):
        pair.read(**selection)


def test_a_scan_is_a_snapshot_and_its_end_carries_on_without_gap_or_repeat(pair):
    scan = pair.read()
    pair.append(b"later", partition=1)
    first = list(scan)
    assert len(first) == 6
    assert list(zip(scan, scan, strict=True)) == [(record, record) for record in first]
    assert scan.end == {("pair", 0): 3, ("pair", 1): 3}
    assert values_of(pair, start=scan.end) == [b"later"]


@pytest.mark.parametrize("mmap", [True, False])
def test_a_scan_outlives_the_files_that_it_reads(path, mmap):
    with pylog.open(path, mmap=mmap) as store:
        topic = store.create_topic("events", segment_bytes=1024)
        topic.append_many(numbered(50))
        scan = topic.read()
        topic.trim("latest")
        store.delete_topic("events")
        assert [record.value for record in scan] == numbered(50)


def test_a_closed_scan_says_so(pair):
    with pair.read() as scan:
        records = list(scan)
    for call in (scan.__iter__, scan.batches, scan.to_arrow, lambda: scan.to_numpy("u1")):
        with pytest.raises(pylog.Closed):
            call()
    assert records[0].value == b"a"


def test_point_reads_need_a_partition_when_there_are_several(pair):
    assert pair.get(1, partition=1) == pylog.Record("pair", 1, 1, 40, None, b"y")
    for call in (pair.get, pair.offset_for_time):
        with pytest.raises(ValueError, match="partition="):
            call(0)


def test_get_never_gives_a_neighbour(topic):
    topic.append_many(numbered(5))
    assert topic.get(1).offset == 1
    topic.trim(2)
    assert topic.get(np.int8(2)).offset == 2
    for offset in (-1, 1, 5, 2**64 + 2, -(2**64) + 2):
        with pytest.raises(pylog.OffsetOutOfRange, match="holds offsets 2-4"):
            topic.get(offset)
    for offset in (2.0, "2", None, True):
        with pytest.raises(TypeError, match="offset"):
            topic.get(offset)


def test_offset_for_time_gives_the_first_record_that_is_no_older(pair):
    found = [pair.offset_for_time(time, partition=1) for time in (-1, 5, 6, at(20), 40, 41)]
    assert found == [0, 0, 1, 1, 1, None]


def test_an_empty_topic_reads_as_empty(topic):
    assert (list(topic.read()), list(topic.read().batches())) == ([], [])
    assert topic.offset_for_time(0) is None
    assert topic.describe() == {0: pylog.PartitionInfo(0, 0, 0, 1)}


def test_trim_removes_whole_files_and_says_how_much(store, path):
    topic = store.create_topic("events", segment_bytes=1024)
    topic.append_many(numbered(50))
    before = topic.describe()[0]
    removed = topic.trim(25)
    after = topic.describe()[0]
    assert removed == pylog.Removed(25, before.size_bytes - after.size_bytes)
    assert 0 < int(logs_of(path)[0].stem) <= after.start == 25
    assert values_of(topic) == numbered(50)[25:]
    assert topic.trim(3) == (0, 0)
    with pytest.raises(pylog.OffsetOutOfRange, match="before the start"):
        topic.read(start=24)


def test_trim_past_the_end_removes_nothing_anywhere(pair):
    with pytest.raises(pylog.OffsetOutOfRange):
        pair.trim({0: 1, 1: 4})
    assert len(values_of(pair)) == 6


def test_trim_by_time_keeps_every_newer_record(pair):
    pair.trim(at(25))
    assert b"".join(values_of(pair)) == b"abcyz"


def test_a_record_is_an_immutable_value(topic):
    topic.append(b"v", key=b"k", headers={"h": None}, timestamp=9)
    record = topic.get(0)
    built = pylog.Record(
        topic="events",
        partition=0,
        offset=0,
        timestamp=9,
        key=b"k",
        value=b"v",
        headers={"h": None},
    )
    twins = [built, pickle.loads(pickle.dumps(record)), copy.deepcopy(record)]
    assert {record, *twins, eval(repr(record), vars(pylog).copy())} == {record}
    assert record != pylog.Record("events", 0, 0, 9, b"k", b"other", {"h": None})
    with pytest.raises(AttributeError):
        record.value = b"changed"
