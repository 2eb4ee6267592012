"""A transaction whose consumer has lost a partition stores nothing."""

import pytest

import pylog
from pylog import _native
from pylog._clients.fetcher import LocalFetcher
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


def test_eviction_before_commit_offsets_is_raised_at_the_end_of_the_block(store, outputs, stalled):
    evict(store)
    with pytest.raises(pylog.Fenced), store.transaction() as transaction:
        transaction.append("left", b"x")
        transaction.commit_offsets(stalled)
        transaction.append("left", b"y")
        reached_the_end = True
    assert (outputs(), reached_the_end) == ([], True)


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


def test_closing_the_consumer_inside_the_block_raises_closed(store, outputs, consumer):
    consumer.poll()
    with (
        pytest.raises(pylog.Closed, match="consumer was closed"),
        store.transaction() as transaction,
    ):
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


def test_a_consumer_named_after_the_fenced_one_goes_back_too(store, stalled):
    evict(store)
    with store.consumer("input", group="others") as other:
        records = other.poll()
        with pytest.raises(pylog.Fenced, match="workers"), store.transaction() as transaction:
            transaction.commit_offsets(stalled)
            transaction.commit_offsets(other)
        assert len(other.poll(timeout=0)) == len(records) == 4


@pytest.mark.parametrize("upto", [{("typo", 0): 1}, pylog.Record("typo", 0, 0, 0)])
def test_a_topic_that_the_consumer_does_not_read_is_bad_input(store, outputs, consumer, upto):
    with pytest.raises(ValueError, match="does not read"), store.transaction() as transaction:
        transaction.append("left", b"x")
        transaction.commit_offsets(consumer, upto)
    assert outputs() == []


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("in_transaction", [True, False])
def test_a_fence_after_an_interrupted_commit_goes_back_to_what_is_stored(
    store, consumer, monkeypatch, in_transaction, stored
):
    def interrupted(*arguments):
        monkeypatch.undo()
        if stored:
            _native.write(*arguments)
        raise KeyboardInterrupt

    assert len(consumer.poll()) == 4
    monkeypatch.setattr(_native, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        if in_transaction:
            with store.transaction() as transaction:
                transaction.commit_offsets(consumer)
        else:
            consumer.commit()
    with store.consumer("input", group="workers"):
        with pytest.raises(pylog.Fenced), store.transaction() as transaction:
            transaction.commit_offsets(consumer)
            transaction.append("input", b"x")
            wait_until(lambda: not consumer.poll(timeout=0) and len(consumer.assignment()) == 1)
        assert list(consumer.positions().values()) == [2 if stored else 0]


def test_a_duplicate_is_known_only_at_the_end_and_leaves_its_consumer_ahead(store, consumer):
    with store.transaction(id="job", sequence=1):
        consumer.poll()
    with store.transaction(id="job", sequence=1) as transaction:
        transaction.commit_offsets(consumer)
        assert not transaction.duplicate
    assert (transaction.duplicate, store.group("workers").offsets()) == (True, {})
    assert consumer.positions() == dict.fromkeys(BOTH, 2)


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
        return LocalFetcher.fetch(*arguments, **named)

    (topic := store.topic("input")).append_many([b"4", b"5"])
    stalled.seek("earliest")
    monkeypatch.setattr(LocalFetcher, "fetch", stall_then_fetch)
    assert stalled.poll(timeout=0) == []
    topic.append(b"6")
    assert [record.value for record in stalled.poll(timeout=60)] == [b"6"]
