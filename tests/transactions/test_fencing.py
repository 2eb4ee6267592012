"""A transaction whose consumer has lost a partition stores nothing."""

import pytest

import pylog
from pylog._clients.fetcher import Fetcher
from tests.support.processes import wait_until

BOTH = [("input", 0), ("input", 1)]


@pytest.fixture
def stalled(store, consumer):
    """A member that has been handed every record, and will be evicted as soon as another polls."""
    consumer.close()
    with store.consumer("input", group="workers", max_poll_interval_ms=50) as member:
        assert len(member.poll()) == 4
        yield member


def evict(store):
    with store.consumer("input", group="workers") as rival:
        wait_until(lambda: rival.poll(timeout=0.01) is not None and rival.assignment() == BOTH)


def test_eviction_after_commit_offsets_fences_the_whole_transaction(store, outputs, stalled):
    with pytest.raises(pylog.Fenced), store.transaction(id="job", sequence=1) as transaction:
        transaction.append("left", b"x")
        transaction.commit_offsets(stalled)
        evict(store)
    assert (outputs(), store.last_sequence("job")) == ([], None)
    assert sum(store.group("workers").lag().values()) == 4


def test_catching_fenced_in_the_block_does_not_let_the_rest_commit(store, outputs, stalled):
    evict(store)
    with pytest.raises(pylog.Fenced), store.transaction() as transaction:
        transaction.append("left", b"x")
        with pytest.raises(pylog.Fenced):
            transaction.commit_offsets(stalled)
    assert outputs() == []


def test_a_fenced_consumer_must_poll_again_and_then_gets_the_same_records(store, outputs, stalled):
    def commit():
        with store.transaction() as transaction:
            transaction.append("left", b"x")
            transaction.commit_offsets(stalled)

    evict(store)
    for _ in range(2):
        with pytest.raises(pylog.Fenced):
            commit()
    assert len(stalled.poll(timeout=60)) == 4
    commit()
    assert (outputs(), sum(store.group("workers").lag().values())) == ([b"x"], 0)


def test_a_partition_given_up_between_two_polls_fences_what_came_from_it(store, outputs, consumer):
    records = consumer.poll()
    with store.consumer("input", group="workers"):
        wait_until(lambda: not consumer.poll(timeout=0) and len(consumer.assignment()) == 1)
        with pytest.raises(pylog.Fenced), store.transaction() as transaction:
            transaction.append_many("left", [record.value for record in records])
            transaction.commit_offsets(consumer)
        assert outputs() == []
        assert len(consumer.poll(timeout=60)) == 2


def test_a_rebalance_that_waits_for_the_next_poll_fences_nothing(store, outputs, consumer):
    consumer.poll()
    with store.consumer("input", group="workers") as rival:
        assert rival.poll(timeout=0) == []
        with store.transaction() as transaction:
            transaction.append("left", b"x")
            transaction.commit_offsets(consumer)
    assert (outputs(), sum(store.group("workers").lag().values())) == ([b"x"], 0)


def test_closing_the_consumer_inside_the_block_fences_it(store, outputs, consumer):
    consumer.poll()
    with pytest.raises(pylog.Fenced), store.transaction() as transaction:
        transaction.append("left", b"x")
        transaction.commit_offsets(consumer)
        consumer.close()
    assert outputs() == []


@pytest.mark.parametrize("evicted_first", [True, False])
def test_every_consumer_of_a_fenced_transaction_goes_back(store, stalled, evicted_first):
    with store.consumer("input", group="others") as other:
        records = other.poll()
        with pytest.raises(pylog.Fenced), store.transaction() as transaction:
            transaction.commit_offsets(other)
            if not evicted_first:
                transaction.commit_offsets(stalled)
            evict(store)
            if evicted_first:
                transaction.commit_offsets(stalled)
        assert len(other.poll(timeout=0)) == len(records) == 4


def test_a_member_evicted_within_a_poll_misses_nothing_that_its_heir_let_expire(
    store, stalled, monkeypatch
):
    def stall_then_fetch(*arguments, **named):
        monkeypatch.undo()
        with store.consumer("input", group="workers") as heir:
            while any(store.group("workers").lag().values()):
                heir.poll(timeout=0.01)
                heir.commit()
        topic.trim("latest")
        return Fetcher.fetch(*arguments, **named)

    (topic := store.topic("input")).append_many([b"4", b"5"])
    stalled.seek("earliest")
    monkeypatch.setattr(Fetcher, "fetch", stall_then_fetch)
    assert stalled.poll(timeout=0) == []
    topic.append(b"6")
    assert [record.value for record in stalled.poll(timeout=60)] == [b"6"]
