"""What a commit covers, by hand and automatically, and where the next member starts."""

import errno
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import islice

import pytest

import pylog
from tests.support.clients import fill, take, values
from tests.support.processes import die
from tools.faults import file_calls

PLACE = ("events", 0)


@pytest.fixture
def committed(store, topic):
    """Ten records, and a function that gives the group's offset in them."""
    topic.append_many(map(str, range(10)))
    return lambda: store.group("g").offsets().get(PLACE)


def test_commit_covers_what_was_handed_over_and_not_what_was_fetched(store, committed):
    with store.consumer("events", group="g") as consumer:
        list(islice(consumer, 3))
        consumer.commit()
        next(consumer)
    assert committed() == 3
    assert next(store.consumer("events", group="g", start="latest")).offset == 3


def test_commit_up_to_a_record_covers_its_partition_alone(store):
    fill(store.create_topic("events", partitions=2), 3)
    consumer = store.consumer("events", group="g")
    consumer.commit(next(r for r in take(consumer, 6) if (r.partition, r.offset) == (1, 1)))
    assert store.group("g").offsets() == {("events", 1): 2}
    consumer.commit({PLACE: 1})
    assert store.group("g").offsets() == {PLACE: 1, ("events", 1): 2}


@pytest.mark.parametrize(
    ("upto", "error"),
    [
        ({PLACE: 11}, pylog.OffsetOutOfRange),
        ({PLACE: -1}, ValueError),
        ({PLACE: 1, ("misspelt", 0): 1}, ValueError),
        (pylog.Record("other", 0, 0, 0), ValueError),
        ("latest", TypeError),
    ],
)
def test_a_bad_commit_stores_nothing(store, committed, upto, error):
    consumer = store.consumer("events", group="g")
    take(consumer, 2)
    with pytest.raises(error):
        consumer.commit(upto)
    assert committed() is None


def test_only_a_member_of_a_group_can_commit(store, topic):
    with pytest.raises(ValueError, match="group"):
        store.consumer("events").commit()


def test_a_commit_survives_a_kill(store, committed, children):
    def child():
        consumer = store.consumer("events", group="g")
        take(consumer, 4)
        consumer.commit()
        take(consumer, 2)
        die()

    children.run(child)
    assert next(store.consumer("events", group="g")).offset == 4


def test_records_are_synced_before_the_commit_that_refers_to_them(no_background, store):
    store.set_defaults(fsync=False)
    topic, consumer = store.create_topic("events"), store.consumer("events", group="g")
    for _ in range(2):
        topic.append(b"v")
        take(consumer, 1)
        with file_calls.recorded(["write", "sync"]) as calls:
            consumer.commit()
    steps = [(c.name, c.path.split("/")[-2]) for c in calls if c.path.endswith(".log")]
    offsets = "__consumer_offsets-0"
    assert steps.index(("sync", "events-0")) < steps.index(("write", offsets))
    assert steps[-1] == ("sync", offsets)


def test_a_commit_that_failed_can_be_repeated(store, committed):
    consumer = store.consumer("events", group="g")
    consumer.commit(next(consumer))
    next(consumer)
    with file_calls.intercepted(lambda _: errno.ENOSPC, ["write"]), pytest.raises(OSError):
        consumer.commit()
    assert committed() == 1
    consumer.commit()
    assert committed() == 2


def test_auto_commit_never_covers_the_record_in_hand(store, topic, committed):
    fill(topic, 300)
    with store.consumer("events", group="g", auto_commit=True, stop="latest") as consumer:
        seen = [(committed() or 0, record.offset) for record in consumer]
        assert committed() == 310
    assert all(offset <= in_hand for offset, in_hand in seen)
    assert seen[-1][0] > 0


def test_auto_commit_covers_a_poll_at_the_next_or_on_a_clean_exit(store, committed):
    with store.consumer("events", group="g", auto_commit=True) as consumer:
        consumer.poll(max_records=3)
        assert committed() is None
        consumer.poll(max_records=3)
        assert committed() == 3
    assert committed() == 6


@pytest.mark.parametrize("ending", ["with", "finally", "store", "other thread"])
def test_an_unfinished_record_is_not_committed_at_close(store, committed, path, ending):
    consumer = store.consumer(
        "events", group="g", auto_commit=True, on_revoke=lambda _: consumer.commit()
    )
    consumer.poll(max_records=3)
    consumer.poll(max_records=3)
    with pytest.raises(RuntimeError):
        try:
            if ending == "other thread":
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(consumer.close).result()
            with {"with": consumer, "store": store}.get(ending, nullcontext()):
                raise RuntimeError
        finally:
            consumer.close()
    with pylog.open(path) as reopened:
        assert reopened.group("g").offsets() == {PLACE: 3}


def test_a_decode_error_that_ends_the_loop_is_met_again(store, topic):
    topic.append_many([b"1", b"bad"])
    for _ in range(2):
        consumer = store.consumer("events", group="g", auto_commit=True, value_deserializer=int)
        with pytest.raises(pylog.DecodeError, match="offset 1"), consumer:
            list(consumer)


@pytest.mark.parametrize(
    "option",
    [
        {"start": "latest"},
        {"auto_offset_reset": "latest"},
        {"start": datetime(2200, 1, 1, tzinfo=UTC)},
    ],
)
def test_the_starting_position_is_saved(store, topic, committed, option):
    with store.consumer("events", group="g", **option) as consumer:
        assert consumer.poll(timeout=0) == []
    topic.append(b"while nobody was there")
    consumer = store.consumer("events", group="g", **option)
    assert values(consumer.poll(timeout=0)) == [b"while nobody was there"]


def test_a_commit_that_trim_has_passed_is_not_reset(store, topic, committed):
    store.group("g").seek(2, topic="events")
    topic.trim(5)
    with pytest.raises(pylog.OffsetOutOfRange, match="offsets 2-4"):
        store.consumer("events", group="g", auto_offset_reset="earliest").poll()
    assert committed() == 2


def test_a_topic_made_again_inherits_no_commit(store, committed):
    store.group("g").seek(4, topic="events")
    store.delete_topic("events")
    fill(store.create_topic("events"), 10)
    assert committed() is None
    assert next(store.consumer("events", group="g")).offset == 0


def test_commits_go_to_a_hidden_compacted_topic_and_outlast_compaction(store, committed, path):
    with store.consumer("events", group="g") as consumer:
        for record in islice(consumer, 5):
            consumer.commit(record)
    offsets = store.topic("__consumer_offsets")
    assert offsets.config["cleanup_policy"] == "compact"
    assert store.topics() == ["events"]
    store.set_defaults(segment_ms=1)
    store.group("other").seek(0, topic="events")
    offsets.maintain()
    assert len(list(offsets.read())) < 6
    with pylog.open(path, readonly=True) as reader:
        assert reader.group("g").offsets() == {PLACE: 5}


@pytest.mark.parametrize(
    ("option", "upto", "offset"),
    [
        ({"start": "latest"}, None, 10),
        ({"start": 10}, None, 10),
        ({"on_assign": lambda _: {PLACE: 10}}, None, 10),
        ({}, {PLACE: 6}, 6),
        ({}, None, None),
        ({"start": 11}, None, None),
    ],
)
def test_a_commit_before_any_record_stores_a_chosen_start(store, committed, option, upto, offset):
    with store.consumer("events", group="g", **option) as consumer:
        consumer.commit(upto)
    assert committed() == offset


def test_a_start_from_on_assign_replaces_the_stored_one_once(store, committed):
    store.group("g").seek(8, topic="events")
    with store.consumer("events", group="g", on_assign=lambda _: {PLACE: 10}) as consumer:
        assert consumer.poll(timeout=0) == []
        consumer.commit()
        consumer.commit()
    assert committed() == 10
    assert len(list(store.topic("__consumer_offsets").read())) == 2


def test_a_record_from_an_earlier_ownership_does_not_move_the_group_back(store, committed):
    stalled = store.consumer("events", group="g", max_poll_interval_ms=50)
    (old,) = take(stalled, 1)
    with store.consumer("events", group="g", auto_commit=True) as rival:
        take(rival, 10)
    assert stalled.poll(timeout=0) == []
    with pytest.raises(pylog.Fenced, match="move the group back"):
        stalled.commit(old)
    assert committed() == 10
    stalled.seek(0)
    stalled.commit(old)
    assert committed() == 1


@pytest.mark.parametrize("roster_is_lost", [False, True])
def test_latest_does_not_skip_a_partition_added_while_the_group_was_down(
    path, store, topic, committed, roster_is_lost
):
    with store.consumer("events", group="g", auto_offset_reset="latest") as consumer:
        assert consumer.poll(timeout=0) == []
    topic.grow(2)
    fill(topic, 1, b"new")
    if roster_is_lost:
        next(path.glob("*.members")).unlink()
    consumer = store.consumer("events", group="g", auto_offset_reset="latest", stop="latest")
    assert values(consumer) == [b"new"] * 2


def test_latest_holds_for_a_member_that_polls_after_another_has_saved_its_start(store):
    fill(store.create_topic("events", partitions=2), 3)
    members = [store.consumer("events", group="g", start="latest") for _ in range(2)]
    assert [member.poll(timeout=0) for member in members] == [[], []]
    assert store.group("g").offsets() == {PLACE: 3, ("events", 1): 3}
