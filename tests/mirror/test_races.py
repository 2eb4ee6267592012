"""What others may do between two steps of a mirror, placed at exactly that moment."""

from contextlib import suppress

import pytest

import pylog
from pylog._mirror.lease import Lease
from pylog._mirror.link import Link
from pylog._mirror.reader import Reader
from tests.support.mirrors import contents, values


@pytest.fixture
def around_first_batch(monkeypatch):
    def arrange(before=lambda: None, after=lambda: None):
        store = Link.store

        def store_once(*arguments):
            monkeypatch.setattr(Link, "store", store)
            before()
            store(*arguments)
            after()

        monkeypatch.setattr(Link, "store", store_once)

    return arrange


def test_a_destination_made_again_just_before_a_batch_gets_it_once(ends, name, around_first_batch):
    src, dst, _ = ends
    src.create_topic(name).append_many([b"a", b"b"])
    around_first_batch(before=lambda: (dst.delete_topic(name), dst.create_topic(name)))
    pylog.mirror(src, dst, name)
    pylog.mirror(src, dst, name)
    assert values(dst, name) == [b"a", b"b"]


def test_a_source_made_again_does_not_get_the_old_ones_commit(ends, name, around_first_batch):
    src, dst, _ = ends
    src.create_topic(name).append_many([b"a", b"b"])

    def make_again():
        src.delete_topic(name)
        src.create_topic(name).append_many([b"c", b"d", b"e"])

    around_first_batch(after=make_again)
    pylog.mirror(src, dst, name, group=name)
    committed = src.group(name).offsets().get((name, 0), 0)
    assert set(values(src, name)[:committed]) <= set(values(dst, name))


def test_a_fenced_copy_commits_nothing_even_if_its_rival_is_not_yet_visible(
    ends, name, around_first_batch, monkeypatch
):
    src, dst, _ = ends
    src.create_topic(name).append(b"a")

    def start_a_rival_that_dies():
        with monkeypatch.context() as rival, suppress(ZeroDivisionError):
            rival.setattr(Link, "prepare", lambda *_: 1 / 0)
            pylog.mirror(src, dst, name, group=name)
        # As on a cluster, behind somebody else's open transaction.
        monkeypatch.setattr(Lease, "_last", lambda _: 0)

    around_first_batch(before=start_a_rival_that_dies)
    with pytest.raises(pylog.Fenced):
        pylog.mirror(src, dst, name, group=name)
    assert values(dst, name) == []
    assert src.group(name).offsets() == {}


def die_before_a_position_is_stored(monkeypatch, src, dst, name):
    with monkeypatch.context() as dying, pytest.raises(ZeroDivisionError):
        dying.setattr(Link, "store", lambda *_: 1 / 0)
        pylog.mirror(src, dst, name)


@pytest.mark.parametrize("copy", ["missing", "made by hand", "in use", "deleted"])
def test_a_source_may_grow_before_its_positions_are_stored(ends, name, monkeypatch, caplog, copy):
    src, dst, _ = ends
    topic = src.create_topic(name)
    topic.append(b"0")
    if copy == "made by hand":
        dst.create_topic(name)
    elif copy != "missing":
        pylog.mirror(src, dst, name)
    if copy == "deleted":
        dst.delete_topic(name)
    for added in 1, 2, 3:
        topic.append(b"more", partition=0)
        die_before_a_position_is_stored(monkeypatch, src, dst, name)
        topic.grow(added + 1)
        topic.append(b"new", partition=added)
    pylog.mirror(src, dst, name)
    assert contents(dst, name) == contents(src, name)
    assert ("deleted at the destination" in caplog.text) == (copy == "deleted")


def test_a_source_may_grow_while_its_first_batch_is_read(ends, name, monkeypatch):
    src, dst, _ = ends
    topic, take = src.create_topic(name), Reader.take
    topic.append(b"0")

    def grow_and_take(*arguments):
        monkeypatch.setattr(Reader, "take", take)
        topic.grow(2)
        topic.append(b"1", partition=1)
        return take(*arguments)

    monkeypatch.setattr(Reader, "take", grow_and_take)
    assert pylog.mirror(src, dst, name) == 2
    assert contents(dst, name) == contents(src, name)


def test_a_smaller_topic_that_took_the_name_meanwhile_is_not_grown(ends, name, monkeypatch):
    src, dst, _ = ends
    src.create_topic(name, partitions=3).append(b"x")
    monkeypatch.setattr(Link, "_create", lambda _: dst.create_topic(name, partitions=2))
    for _ in range(2):
        with pytest.raises(pylog.TopicExists, match="3 partitions at the source and 2 at"):
            pylog.mirror(src, dst, name)
    assert dst.topic(name).partitions == 2


def test_a_first_copy_that_died_starts_at_the_oldest_record(ends, name, monkeypatch):
    src, dst, _ = ends
    topic = src.create_topic(name)
    topic.append_many([b"a", b"b"])
    topic.trim(1)
    die_before_a_position_is_stored(monkeypatch, src, dst, name)
    pylog.mirror(src, dst, name)
    assert values(dst, name) == [b"b"]


def test_a_copy_that_saw_no_topic_keeps_the_positions_of_the_one_that_made_it(
    ends, name, monkeypatch
):
    src, dst, _ = ends
    src.create_topic(name).append(b"once")
    hold = Lease.hold

    def let_a_rival_finish_first(lease):
        monkeypatch.setattr(Lease, "hold", hold)
        pylog.mirror(src, dst, name)
        hold(lease)

    monkeypatch.setattr(Lease, "hold", let_a_rival_finish_first)
    assert [pylog.mirror(src, dst, name) for _ in range(2)] == [0, 0]
    assert values(dst, name) == [b"once"]


@pytest.mark.parametrize("is_drained", [False, True])
@pytest.mark.parametrize("left", ["a claim", "a position"])
def test_what_a_deleted_copy_left_does_not_grow_a_topic_in_use(
    ends, name, monkeypatch, left, is_drained
):
    src, dst, _ = ends
    src.create_topic(name).append(b"ours")
    if left == "a claim":
        die_before_a_position_is_stored(monkeypatch, src, dst, name)
    else:
        pylog.mirror(src, dst, name)
    dst.delete_topic(name)
    theirs = dst.create_topic(name, partitions=2)
    theirs.append(b"theirs", partition=1)
    if is_drained:
        theirs.trim({1: 1})
    src.topic(name).grow(4)
    with pytest.raises(pylog.TopicExists, match=r"4 partitions at the source and 2 at.* grow it"):
        pylog.mirror(src, dst, name)
    assert dst.topic(name).partitions == 2
    assert values(dst, name) == ([] if is_drained else [b"theirs"])


def test_both_ends_may_be_grown_as_the_mirror_starts(ends, name, monkeypatch):
    src, dst, _ = ends
    src.create_topic(name).append(b"0")
    pylog.mirror(src, dst, name)
    hold = Lease.hold

    def grow_and_hold(lease):
        monkeypatch.setattr(Lease, "hold", hold)
        for end in src, dst:
            end.topic(name).grow(2)
        src.topic(name).append(b"1", partition=1)
        hold(lease)

    monkeypatch.setattr(Lease, "hold", grow_and_hold)
    assert pylog.mirror(src, dst, name) == 1
    assert contents(dst, name) == contents(src, name)


def test_a_source_made_again_as_the_mirror_starts_is_copied_from_its_start(ends, name, monkeypatch):
    src, dst, _ = ends
    src.create_topic(name).append_many([b"a", b"b"])
    pylog.mirror(src, dst, name)
    check_history = Link.check_history

    def make_again(_):
        monkeypatch.setattr(Link, "check_history", check_history)
        src.delete_topic(name)
        src.create_topic(name).append(b"c")

    monkeypatch.setattr(Link, "check_history", make_again)
    assert pylog.mirror(src, dst, name) == 1
    assert values(dst, name) == [b"a", b"b", b"c"]
