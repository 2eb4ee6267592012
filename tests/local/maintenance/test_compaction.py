"""What compaction keeps, and when it runs."""

import random
import threading

import pytest

import pylog
from pylog._local.maintenance import swap
from pylog._local.maintenance.cleaner import Pass
from pylog._log import sources
from tests.support.maintenance import (
    COMPACTED,
    DAY_MS,
    HOUR_MS,
    KIB,
    MIB,
    as_table,
    bytes_in_logs,
    last_of_each_key,
    offsets,
    rows,
    run_round,
    stray_files,
    write_updates,
)
from tests.support.stored import logs_of
from tools.faults import file_calls


@pytest.fixture
def table(quiet_store):
    return quiet_store.create_topic("t", **COMPACTED)


@pytest.fixture
def passes(monkeypatch):
    """A list that gains an item for each pass."""
    seen, run = [], Pass.run
    monkeypatch.setattr(Pass, "run", lambda step: (seen.append(None), run(step)))
    return seen


@pytest.mark.parametrize("compression", [None, "gzip", "snappy", "lz4", "zstd"])
def test_the_last_record_of_each_key_stays_exactly_as_it_was(table, path, compression):
    table.configure(compression=compression, segment_bytes=8 * KIB)
    chance = random.Random(1)
    for _ in range(20):
        table.append_many(
            [chance.choice([None, b"", chance.randbytes(200)]) for _ in range(50)],
            keys=[b"k" * chance.randrange(200) for _ in range(50)],
            headers=[chance.choice([None, [("a", None), ("a", b"1")]]) for _ in range(50)],
            timestamps=[chance.randrange(2**33, 2**45) for _ in range(50)],
        )
    before, before_bytes = list(table.read()), bytes_in_logs(path / "t-0")
    last = {record.key: record for record in before}
    expected = [record for record in before if last[record.key] is record]
    removed = table.maintain()
    assert list(table.read()) == expected
    assert removed == pylog.Removed(
        1000 - len(expected), before_bytes - bytes_in_logs(path / "t-0")
    )
    assert table.maintain() == pylog.Removed(0, 0)
    assert stray_files(path / "t-0") == []


def test_offsets_and_times_find_their_way_through_the_gaps(table, clock):
    for offset, key in enumerate("abbbbcccd"):
        table.append(b"x" * 400, key=key, timestamp=1000 + offset)
    table.get(2)
    table.maintain()
    assert [record.offset for record in table.read(start=1, stop=8)] == [4, 7]
    assert table.get(4).key == b"b"
    assert table.offset_for_time(1005) == 7
    with pytest.raises(pylog.OffsetOutOfRange, match="was removed"):
        table.get(2)


def test_keys_are_compared_whole(table):
    """Among this many keys, some twenty pairs share their 32-bit hash whatever the seed."""
    count = 400_000
    table.configure(segment_bytes=64 * MIB)
    keys = [b"%d" % number for number in range(count)]
    table.append_many([b""] * count, keys=keys)
    assert table.maintain().records == 0
    table.append_many([b""] * count, keys=[b"-" + key for key in keys])
    assert table.maintain().records == 0


def test_a_record_without_a_key_is_refused_and_an_empty_key_is_a_key(table):
    with pytest.raises(ValueError, match="key"):
        table.append_many([b"1", b"2"], keys=[b"a", None])
    table.append_many([b"1", b""], keys=[b"", b""])
    table.maintain()
    assert rows(table.read()) == [(1, b"", b"")]


def test_keyless_records_from_before_the_topic_was_compacted_stay(quiet_store, clock):
    topic = quiet_store.create_topic("t")
    topic.append_many([b"1", None, b"3", b"4"], keys=[None, None, "a", "a"])
    topic.configure(cleanup_policy="compact", delete_retention_ms=0)
    topic.maintain()
    assert offsets(topic) == [0, 1, 3]


def test_a_tombstone_stays_for_delete_retention_ms_from_its_first_pass(quiet_store, table, clock):
    table.append_many([b"1", b"2", None], keys=["gone", "kept", "gone"])
    clock.advance(10 * DAY_MS)
    table.maintain()
    clock.advance(DAY_MS - 1)
    table.append(None, key="later")
    table.maintain()
    assert offsets(table) == [1, 2, 3]
    clock.advance(1)
    run_round(quiet_store)
    assert offsets(table) == [1, 3]
    clock.advance(DAY_MS)
    run_round(quiet_store)
    assert offsets(table) == [1]


def test_a_tombstones_horizon_outlives_a_change_of_settings(table, clock):
    table.append_many([b"1", None], keys=["kept", "early"])
    table.maintain()
    table.configure(delete_retention_ms=5 * DAY_MS)
    table.append(None, key="late")
    table.maintain()
    clock.advance(DAY_MS)
    table.maintain()
    assert offsets(table) == [0, 2]


def test_offsets_carry_on_after_every_key_is_deleted(no_background, path):
    with pylog.open(path) as store:
        topic = store.create_topic("t", **COMPACTED, delete_retention_ms=0)
        topic.append_many([b"1", None], keys=["a", "a"])
        assert topic.maintain().records == 2
    with pylog.open(path) as store:
        assert store.topic("t").append(b"2", key="a").offset == 2
        assert offsets(store.topic("t")) == [2]


def test_records_younger_than_the_minimum_lag_are_left_alone(table, clock):
    table.configure(min_compaction_lag_ms=DAY_MS, segment_ms=HOUR_MS)
    write_updates(table, 3, keys=1)
    clock.advance(HOUR_MS)
    write_updates(table, 3, keys=1)
    clock.advance(DAY_MS - HOUR_MS - 1)
    assert table.maintain() == pylog.Removed(0, 0)
    clock.advance(1)
    table.maintain()
    assert offsets(table) == [2, 3, 4, 5]
    clock.advance(HOUR_MS)
    table.maintain()
    assert offsets(table) == [5]


def test_the_maximum_lag_reaches_an_idle_active_segment(quiet_store, table, clock):
    table.configure(max_compaction_lag_ms=DAY_MS, min_cleanable_dirty_ratio=1)
    write_updates(table, 3, keys=1)
    clock.advance(DAY_MS - 1)
    run_round(quiet_store)
    assert offsets(table) == [0, 1, 2]
    clock.advance(1)
    run_round(quiet_store)
    assert offsets(table) == [2]


def test_the_background_waits_for_the_dirty_ratio_and_spares_the_active_segment(quiet_store, table):
    write_updates(table, 10, keys=10, value_bytes=900)
    table.maintain()
    write_updates(table, 9, keys=1, value_bytes=900)
    run_round(quiet_store)
    assert len(offsets(table)) == 19
    write_updates(table, 3, keys=1, value_bytes=900)
    run_round(quiet_store)
    assert offsets(table) == [*range(1, 10), 20, 21]


def test_compact_without_delete_ignores_retention(table, clock):
    table.configure(retention_ms=DAY_MS, retention_bytes=100 * KIB, segment_ms=HOUR_MS)
    table.append(b"1", key="old")
    clock.advance(DAY_MS)
    write_updates(table, 3, keys=1)
    table.maintain()
    assert offsets(table) == [0, 3]


def test_merging_does_not_keep_old_records_young_under_compact_delete(table, clock):
    table.configure(cleanup_policy="compact,delete", retention_ms=DAY_MS)
    for hour in range(60):
        table.append_many([b"1", b"2"], keys=[f"key-{hour}"] * 2)
        table.maintain()
        clock.advance(HOUR_MS)
    assert 24 <= len(as_table(table.read())) == len(offsets(table)) <= 28


def test_small_segments_merge_up_to_segment_bytes(table, clock, path):
    table.configure(segment_ms=1, segment_bytes=2 * KIB)
    for number in range(40):
        table.append(b"x" * 100, key=f"key-{number}")
        clock.advance(1)
    before = list(table.read())
    assert table.describe()[0].segments == 40
    table.maintain()
    sizes = [file.stat().st_size for file in logs_of(path, "t-0")]
    assert len(sizes) == table.describe()[0].segments == 5
    assert max(sizes) <= 2 * KIB
    assert list(table.read()) == before
    assert stray_files(path / "t-0") == []


def test_a_segment_with_nothing_to_remove_is_not_replaced(table, path):
    write_updates(table, 3, keys=3, value_bytes=900)
    inodes = [file.stat().st_ino for file in logs_of(path, "t-0")]
    table.maintain()
    assert [file.stat().st_ino for file in logs_of(path, "t-0")][:3] == inodes


@pytest.mark.parametrize("key_bytes", [8, 70_000])
def test_keys_that_do_not_fit_the_memory_take_more_passes(quiet_store, table, passes, key_bytes):
    quiet_store.set_defaults(cleaner_memory_bytes=64 * KIB)
    table.configure(segment_bytes=128 * KIB)
    count, chance = 20 + 160_000 // key_bytes, random.Random(2)
    table.append_many(
        [chance.choice([None, b"1", b"2"]) for _ in range(count)],
        keys=[b"%0*d" % (key_bytes, chance.randrange(count // 2)) for _ in range(count)],
    )
    expected = last_of_each_key(rows(table.read()))
    assert table.maintain().records == count - len(expected)
    assert rows(table.read()) == expected
    assert len(passes) >= 5


def test_keys_that_fit_take_one_pass_though_appends_go_on(quiet_store, table, passes, monkeypatch):
    write_updates(table, 100, keys=5)
    run = Pass.run
    monkeypatch.setattr(Pass, "run", lambda step: (run(step), write_updates(table, 100, keys=5)))
    run_round(quiet_store)
    assert len(passes) == 1


def test_compaction_brings_back_nothing_that_was_trimmed(table):
    table.append_many([b"1", b"2", b"3", b"4"], keys=["a", "b", "c", "c"])
    table.trim(1)
    assert table.maintain().records == 1
    assert offsets(table) == [1, 3]
    assert table.trim("latest").records == 2


@pytest.mark.parametrize("change", [{"cleanup_policy": "delete"}, {"retain_for": "late"}])
def test_a_pass_under_way_obeys_a_change_of_settings(table, path, change):
    write_updates(table, 50, keys=1)
    pending = [change]

    def change_once(call):
        if call.path.endswith(".log.cleaned") and pending:
            table.configure(**pending.pop())

    with file_calls.intercepted(change_once, ("open",)):
        assert table.maintain() == pylog.Removed(0, 0)
    assert not pending
    assert len(offsets(table)) == 50
    assert stray_files(path / "t-0") == []


def test_an_open_scan_is_not_changed(table):
    write_updates(table, 50, keys=2)
    expected, scan = rows(table.read()), table.read()
    table.maintain()
    assert rows(scan) == expected


def test_a_scan_too_long_to_map_postpones_compaction(table, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_MAPPINGS", 0)
    write_updates(table, 50, keys=2)
    with table.read() as scan:
        with pytest.raises(pylog.Unavailable, match="an open scan"):
            table.maintain()
        assert len(list(scan)) == 50
    assert table.describe()[0].maintenance_error is None
    assert table.maintain().records == 48


def test_maintain_waits_for_a_reader_that_pins_segments_briefly(table, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_MAPPINGS", 0)
    monkeypatch.setattr(swap, "_LONGEST_WAIT", 30)
    write_updates(table, 50, keys=2)
    threading.Timer(0.3, table.read().close).start()
    assert table.maintain().records == 48


def test_a_read_only_store_refuses_to_maintain(table, path):
    with pylog.open(path, readonly=True) as reader, pytest.raises(pylog.Unsupported):
        reader.topic("t").maintain()
