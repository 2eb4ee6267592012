"""What a commit covers, by hand and automatically, and where the next member starts."""

import errno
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


def test_a_start_from_on_assign_replaces_the_stored_one_once(store, committed):
    store.group("g").seek(8, topic="events")
    with store.consumer("events", group="g", on_assign=lambda _: {PLACE: 10}) as consumer:
        assert consumer.poll(timeout=0) == []
        consumer.commit()
        consumer.commit()
    assert committed() == 10
    assert len(list(store.topic("__consumer_offsets").read())) == 2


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
