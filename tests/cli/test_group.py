import os

import pytest

from tests.support.command_line import run

NAME = "[red]billing\x1b"


@pytest.fixture
def group(store):
    """It has committed 2 of partition 0's 5 records, and none of partition 1's 3."""
    topic = store.create_topic("orders", partitions=2)
    topic.append_many([b"x"] * 5, timestamps=range(0, 5000, 1000), partition=0)
    topic.append_many([b"x"] * 3, timestamps=range(0, 3000, 1000), partition=1)
    store.group(NAME).seek({0: 2}, topic="orders")
    return store.group(NAME)


def test_list_gives_each_group_with_its_lag(path, group):
    assert run("group", "list", path).out.split()[4:] == [r"[red]billing\x1b", "0", "6", "orders"]
    assert [(g["name"], g["lag"]) for g in run("group", "list", path, "--json").json()] == [
        (NAME, 6)
    ]


def test_show_gives_offsets_lag_and_the_live_member(path, store, group):
    with store.consumer("orders", group=NAME) as consumer:
        consumer.poll()
        shown = run("group", "show", path, NAME, "--json").json()
        assert str(os.getpid()) in run("group", "show", path, NAME).out.split()
    (member,) = shown["members"]
    assert member["pid"] == os.getpid()
    both = {"topic": "orders", "lag": 3, "member": member["id"]}
    assert shown["partitions"] == [
        {"partition": 0, "committed": 2, "end": 5, **both},
        {"partition": 1, "committed": None, "end": 3, **both},
    ]


def test_seek_previews_until_execute(path, group):
    told = run("group", "seek", path, NAME, "--to", "@4", "--json").json()
    assert [(move["from"], move["to"]) for move in told["partitions"]] == [(2, 4), (None, 3)]
    assert group.offsets() == {("orders", 0): 2}
    run("group", "seek", path, NAME, "--to", "@4", "--execute")
    assert group.offsets() == {("orders", 0): 4, ("orders", 1): 3}


def test_delete_previews_until_execute(path, store, group):
    assert "its 1 offset" in run("group", "delete", path, NAME).out
    assert store.groups() == [NAME]
    run("group", "delete", path, NAME, "--execute")
    assert store.groups() == []


@pytest.mark.parametrize("arguments", ["seek --to latest", "delete"])
def test_a_group_with_a_member_is_left_alone(path, store, group, arguments):
    verb, *options = arguments.split()
    with store.consumer("orders", group=NAME) as consumer:
        consumer.poll()
        assert "has members" in run("group", verb, path, NAME, *options, "--execute", status=3).err
    assert group.offsets() == {("orders", 0): 2}


def test_a_misspelt_group_is_an_error(path, group):
    assert "no group 'biling'" in run("group", "show", path, "biling", status=3).err
    assert "--topic" in run("group", "seek", path, "biling", "--to", "latest", status=2).err
