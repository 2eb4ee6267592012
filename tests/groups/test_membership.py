"""Members join, leave, die and stall, and each partition keeps one owner."""

import gc
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import pylog
from pylog._clients.assignment import LocalAssignment
from tests.support.clients import fill, places, settle, take
from tests.support.processes import wait_until

EVERYTHING = [("events", index) for index in range(4)]


@pytest.fixture
def topic(store):
    return store.create_topic("events", partitions=4)


@pytest.fixture
def join(store, topic):
    return lambda **options: store.consumer("events", **{"group": "g", **options})


@pytest.mark.parametrize(
    ("assignor", "share"), [("range", [0, 1]), ("round_robin", [0, 2]), ("sticky", [0, 1])]
)
def test_members_share_the_partitions_by_the_oldest_ones_assignor(topic, join, assignor, share):
    members = [join(assignor=assignor), join()]
    settle(members, 4)
    assert [index for _, index in members[0].assignment()] == share
    fill(topic, 1)
    assert sorted(places(take(members[0], 2) + take(members[1], 2))) == places(topic.read())


def test_groups_are_independent(store, topic, join):
    fill(topic, 2)
    first, second = join(), join(group="other")
    take(first, 8)
    first.commit()
    assert len(take(second, 8)) == 8
    assert store.group("other").offsets() == {}


def test_members_may_read_different_topics_and_outnumber_partitions(store, topic):
    store.create_topic("single")
    members = [store.consumer(name, group="g") for name in ("events", "single", "single")]
    assert [member.assignment() for member in members] == [EVERYTHING, [("single", 0)], []]


def test_a_partition_moves_only_once_its_owner_has_let_go(topic, join):
    fill(topic, 2)
    events = []

    def on_revoke(partitions):
        events.append(("revoked", partitions))
        first.commit()

    first = join(on_revoke=on_revoke)
    take(first, 8)
    second = join(on_assign=lambda partitions: events.append(("assigned", partitions)))
    assert (second.poll(timeout=0), second.assignment()) == ([], [])
    assert settle([first, second], 4) == []
    assert events == [("revoked", second.assignment()), ("assigned", second.assignment())]


def test_a_member_that_leaves_hands_over_at_its_last_commit(topic, join):
    first, second = members = [join(), join()]
    settle(members, 4)
    fill(topic, 2)
    done = take(first, 1)
    first.commit()
    take(first, 3)
    first.close()
    assert sorted(places(done + take(second, 7))) == places(topic.read())


def test_a_partition_that_comes_back_is_reloaded_from_the_commit(topic, join):
    first = join()
    settle([first], 4)
    with join(auto_commit=True) as second:
        settle([first, second], 4)
        fill(topic, 1)
        take(second, 2)
    assert len(settle([first], 4)) == 2


def test_a_forgotten_consumer_leaves_without_the_cycle_collector(store, join):
    gc.disable()
    try:
        assert join().assignment() == EVERYTHING
        assert store.group("g").members() == []
    finally:
        gc.enable()


def test_a_killed_members_partitions_move_without_any_timeout(store, topic, join, children):
    survivor = join(max_poll_interval_ms=3_600_000)
    victim = children.start(lambda: list(join(max_poll_interval_ms=3_600_000)))
    wait_until(lambda: survivor.poll(timeout=0) or len(survivor.assignment()) == 2)
    victim.kill()
    victim.join()
    fill(topic, 1)
    assert sorted(places(take(survivor, 4))) == places(topic.read())


def test_a_stalled_member_is_fenced_and_then_carries_on(store, topic, join):
    fill(topic, 1)
    revoked = []
    stalled = join(max_poll_interval_ms=50, on_revoke=revoked.extend)
    (record, *_) = take(stalled, 4)
    with join() as rival:
        assert len(take(rival, 4)) == 4
    for upto in (None, record):
        with pytest.raises(pylog.Fenced):
            stalled.commit(upto)
    assert store.group("g").offsets() == {}
    assert sorted(places(take(stalled, 4))) == places(topic.read())
    assert revoked == EVERYTHING
    stalled.commit()
    assert store.group("g").offsets() == dict.fromkeys(EVERYTHING, 1)


def test_ownership_is_checked_with_the_write_itself(store, topic, join, monkeypatch):
    fill(topic, 2)
    stalled, stage = join(max_poll_interval_ms=50), LocalAssignment.stage
    take(stalled, 1)

    def stall_after_every_check_in_python(*arguments):
        stage(*arguments)
        monkeypatch.undo()
        with join(auto_commit=True) as rival:
            take(rival, 8)

    monkeypatch.setattr(LocalAssignment, "stage", stall_after_every_check_in_python)
    with pytest.raises(pylog.Fenced):
        stalled.commit()
    assert store.group("g").offsets() == dict.fromkeys(EVERYTHING, 2)


def test_a_record_of_a_partition_that_was_handed_over_cannot_be_committed(topic, join):
    fill(topic, 1)
    first = join()
    records = take(first, 4)
    settle([first, second := join()], 4)
    with pytest.raises(pylog.Fenced):
        first.commit(next(r for r in records if (r.topic, r.partition) in second.assignment()))
    first.commit()


def test_regaining_partitions_does_not_unfence_work_from_before(store, topic, join):
    fill(topic, 1)
    stalled = join(max_poll_interval_ms=50)
    take(stalled, 4)
    with join(auto_commit=True) as rival:
        take(rival, 4)
    assert settle([stalled], 4) == []
    with pytest.raises(pylog.Fenced), store.transaction() as transaction:
        transaction.append("events", b"the rival has done this already")
        transaction.commit_offsets(stalled)


def test_waiting_in_poll_is_no_stall(store, join):
    waiting, watcher = join(max_poll_interval_ms=1500), join()
    with ThreadPoolExecutor(1) as pool:
        before = store.group("g").members()[0].id
        pool.submit(waiting.poll)
        watcher.poll(timeout=2)
        waiting.stop()
    assert store.group("g").members()[0].id == before


def test_a_stopped_process_is_replaced_and_comes_back(store, topic, join, children):
    idle = multiprocessing.get_context("fork").Semaphore(0)
    # By its first on_assign it holds no lock, and nobody could take one from it.
    child = children.start(
        lambda: list(join(max_poll_interval_ms=300, on_assign=lambda _: idle.release()))
    )
    assert idle.acquire(timeout=60)
    os.kill(child.pid, signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    settle([survivor := join()], 4)
    os.kill(child.pid, signal.SIGCONT)
    wait_until(lambda: survivor.poll(timeout=0) or len(survivor.assignment()) == 2)


def test_on_assign_may_say_where_to_start(topic, join):
    fill(topic, 3)
    consumer = join(stop="latest", on_assign=lambda partitions: dict.fromkeys(partitions, 2))
    assert sorted(places(consumer)) == [(index, 2) for index in range(4)]


@pytest.mark.parametrize("error", [RuntimeError, pylog.Unavailable])
def test_nothing_is_delivered_until_on_assign_has_succeeded(topic, join, error):
    fill(topic, 1)
    calls = []

    def on_assign(partitions):
        calls.append(partitions)
        if len(calls) == 1:
            raise error

    consumer = join(on_assign=on_assign)
    with pytest.raises(error):
        consumer.poll()
    assert len(take(consumer, 4)) == 4
    assert calls == [EVERYTHING] * 2


def test_a_large_share_is_announced_whole(store):
    store.create_topic("wide", partitions=40)
    calls = []
    store.consumer("wide", group="g", on_assign=calls.append).poll(timeout=0)
    assert list(map(len, calls)) == [40]


def test_a_failing_on_revoke_still_lets_go(join):
    first = join(on_revoke=lambda _: 1 / 0)
    settle([first], 4)
    second = join()
    with pytest.raises(ZeroDivisionError):
        first.poll(timeout=0)
    settle([first, second], 4)


@pytest.mark.parametrize("hook", ["on_assign", "on_revoke"])
def test_a_hook_may_close_its_consumer(store, join, hook):
    consumer = join(max_poll_interval_ms=50, **{hook: lambda _: consumer.close()})
    assert consumer.poll(timeout=0) == []
    with join() as rival:
        settle([rival], 4)
    if hook == "on_revoke":
        assert consumer.poll(timeout=0) == []
    assert store.group("g").members() == []


def test_members_outlive_damage_to_their_roster(path, topic, join):
    members = [join(), join()]
    settle(members, 4)
    (roster,) = path.glob("*.members")
    roster.write_bytes(b"\0" * 10)
    settle([*members, join()], 4)


def test_32_members_settle_over_1000_partitions(store, children):
    store.create_topic("wide", partitions=1000)

    def is_settled(count):
        shares = [member.assignment for member in store.group("g").members()]
        sizes = sorted(map(len, shares))
        assert sum(sizes) == len(set().union(*shares))
        return len(sizes) == count and sum(sizes) == 1000 and sizes[-1] - sizes[0] <= 1

    members = [children.start(lambda: list(store.consumer("wide", group="g"))) for _ in range(32)]
    wait_until(lambda: is_settled(32), timeout=300)
    members[0].kill()
    wait_until(lambda: is_settled(31), timeout=300)


def test_members_too_brief_to_watch_a_stall_evict_between_them(topic, join):
    def brief_member_gets_everything():
        with join() as member:
            return member.assignment() == EVERYTHING

    stalled = join(max_poll_interval_ms=300)
    settle([stalled], 4)
    wait_until(brief_member_gets_everything)
    with pytest.raises(pylog.Fenced):
        stalled.commit()


def test_lag_keeps_a_topic_whose_only_subscriber_has_left(store, join):
    store.create_topic("other").append(b"v")
    with join() as staying:
        store.consumer("other", group="g").close()
        settle([staying], 4)
        assert store.group("g").lag()["other", 0] == 1


@pytest.mark.parametrize("hook", ["on_assign", "on_revoke"])
def test_a_blocking_consumer_refuses_a_hook_that_it_could_not_await(join, hook):
    async def coroutine(partitions):
        pass

    with pytest.raises(TypeError, match=f"{hook} is a coroutine function"):
        join(**{hook: coroutine})


@pytest.mark.parametrize("auto_commit", [False, True])
def test_a_member_whose_topic_is_deleted_leaves_the_rest_to_its_group(store, join, auto_commit):
    store.create_topic("doomed").append(b"v")
    member = store.consumer(["events", "doomed"], group="g", auto_commit=auto_commit)
    take(member, 1)
    store.delete_topic("doomed")
    for _ in range(2):
        with pytest.raises(pylog.TopicNotFound):
            member.poll(timeout=0)
        assert store.group("g").members() == []
    assert join().assignment() == EVERYTHING
