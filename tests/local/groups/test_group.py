"""A group from the outside."""

import os
from datetime import timedelta

import pytest

import pylog
from tests.support.clients import STALL_MS, fill, take
from tests.support.maintenance import DAY_MS, run_round
from tests.support.processes import wait_until

FIRST, SECOND = ("events", 0), ("events", 1)


@pytest.fixture
def topic(store):
    created = store.create_topic("events", partitions=2)
    for partition in range(2):
        created.append_many([b"v"] * 5, timestamps=range(0, 5000, 1000), partition=partition)
    return created


def test_members_are_the_living_as_any_reader_sees_them(path, store, topic, children):
    child = children.start(lambda: list(store.consumer("events", group="g")))
    with pylog.open(path, readonly=True) as reader:
        group = reader.group("g")
        (member,) = wait_until(lambda: [each for each in group.members() if each.assignment])
        assert (member.pid, member.topics) == (child.pid, ("events",))
        assert member.assignment == (FIRST, SECOND)
        children.kill_all()
        assert group.members() == []


@pytest.mark.parametrize("name", ["../outside", "a/b c", "é" * 100])
def test_a_groups_name_is_any_text(path, store, topic, name):
    with store.consumer("events", group=name, auto_commit=True) as consumer:
        take(consumer, 10)
    assert store.groups() == [name]
    assert store.group(name).offsets() == {FIRST: 5, SECOND: 5}
    assert os.listdir(path.parent) == [path.name]


def test_offsets_expire_only_when_asked_and_only_without_members(no_background, clock, store):
    fill(store.create_topic("events"), 1)
    for name in ("idle", "attended"):
        store.group(name).seek("latest", topic="events")
    with store.consumer("events", group="attended"):
        clock.advance(1000 * DAY_MS)
        run_round(store)
        assert store.groups() == ["attended", "idle"]
        store.set_defaults(offsets_retention_ms=DAY_MS)
        run_round(store)
        assert store.groups() == ["attended"]
        assert store.group("attended").offsets() == {FIRST: 1}


def test_a_group_that_a_topic_is_retained_for_never_expires(no_background, clock, store):
    fill(store.create_topic("events"), 1)
    spool = store.create_topic("spool", retain_for="uploader")
    for name in ("idle", "uploader"):
        store.group(name).seek("latest", topic="events")
    store.group("uploader").seek("latest", topic=spool.name)
    store.set_defaults(offsets_retention_ms=DAY_MS)
    clock.advance(1000 * DAY_MS)
    run_round(store)
    assert store.groups() == ["uploader"]
    assert store.group("uploader").offsets() == {FIRST: 1, ("spool", 0): 0}


def test_a_poll_interval_may_be_a_timedelta(store, topic):
    options = {"group": "g", "max_poll_interval_ms": timedelta(milliseconds=STALL_MS)}
    with store.consumer(topic, **options) as stalled, store.consumer(topic, group="g") as heir:
        stalled.poll(timeout=0)

        def has_all():
            heir.poll(timeout=0)
            return len(heir.assignment()) == topic.partitions

        wait_until(has_all)
        (member,) = store.group("g").members()
        assert isinstance(member, pylog.Member) and len(member.assignment) == topic.partitions
