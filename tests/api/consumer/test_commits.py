"""What a commit covers, by hand and automatically, and where the next member starts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import islice

import pytest

import pylog
from tests.support.clients import fill, settle, take, values
from tests.support.processes import wait_until


@pytest.fixture
def committed(topic, group):
    """Ten records, and a function that gives the group's offset in them."""
    topic.append_many(map(str, range(10)))
    return lambda: group.offsets().get((topic.name, 0))


def test_commit_covers_what_was_handed_over_and_not_what_was_fetched(join, committed):
    with join() as consumer:
        list(islice(consumer, 3))
        consumer.commit()
        next(consumer)
    assert committed() == 3
    assert next(join(start="latest")).offset == 3


def test_commit_up_to_a_record_covers_its_partition_alone(topic, group, join):
    topic.grow(2)
    fill(topic, 3)
    consumer = join()
    consumer.commit(next(r for r in take(consumer, 6) if (r.partition, r.offset) == (1, 1)))
    assert group.offsets() == {(topic.name, 1): 2}
    consumer.commit({0: 1})
    assert group.offsets() == {(topic.name, 0): 1, (topic.name, 1): 2}


@pytest.mark.parametrize(
    ("upto", "error"),
    [
        ({0: 11}, pylog.OffsetOutOfRange),
        ({0: -1}, ValueError),
        ({0: 1, ("misspelt", 0): 1}, ValueError),
        (pylog.Record("other", 0, 0, 0), ValueError),
        ("latest", TypeError),
    ],
)
def test_a_bad_commit_stores_nothing(join, committed, upto, error):
    consumer = join()
    take(consumer, 2)
    with pytest.raises(error):
        consumer.commit(upto)
    assert committed() is None


def test_only_a_member_of_a_group_can_commit(store, topic):
    with pytest.raises(ValueError, match="group"):
        store.consumer(topic.name).commit()


def test_auto_commit_never_covers_the_record_in_hand(topic, join, committed):
    fill(topic, 300)
    with join(auto_commit=True, stop="latest") as consumer:
        seen = [(committed() or 0, record.offset) for record in consumer]
        assert committed() == 310
    assert all(offset <= in_hand for offset, in_hand in seen)
    assert seen[-1][0] > 0


def test_auto_commit_covers_a_poll_at_the_next_or_on_a_clean_exit(join, committed):
    with join(auto_commit=True) as consumer:
        consumer.poll(max_records=3)
        assert committed() is None
        consumer.poll(max_records=3)
        assert committed() == 3
    assert committed() == 6


@pytest.mark.parametrize("ending", ["with", "finally", "store", "other thread"])
def test_an_unfinished_record_is_not_committed_at_close(
    location, store, topic, group, join, committed, ending
):
    consumer = join(auto_commit=True, on_revoke=lambda _: consumer.commit())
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
    with pylog.open(location) as reopened:
        assert reopened.group(group.name).offsets() == {(topic.name, 0): 3}


@pytest.mark.parametrize("auto_commit", [True, False])
@pytest.mark.parametrize("read", [lambda c: c.poll(max_records=1), next])
def test_a_bare_close_never_commits_the_records_in_hand(join, committed, auto_commit, read):
    consumer = join(auto_commit=auto_commit, on_revoke=lambda _: consumer.commit())
    for _ in range(3):
        read(consumer)
    consumer.close()
    assert committed() == (2 if auto_commit else None)


def test_committing_an_earlier_record_raises_and_only_offsets_or_a_seek_go_back(
    store, join, committed
):
    consumer = join()
    records = take(consumer, 5)
    consumer.commit()
    consumer.commit(records[4])
    with pytest.raises(ValueError, match="move the group back"):
        consumer.commit(records[0])
    with pytest.raises(ValueError, match="move the group back"), store.transaction() as late:
        late.commit_offsets(consumer, records[0])
    assert committed() == 5
    consumer.commit({0: 3})
    assert committed() == 3
    consumer.seek(1)
    consumer.commit()
    assert committed() == 1


def test_a_commit_does_not_undo_explicit_offsets_that_lie_ahead(join, committed):
    with join(auto_commit=True) as consumer:
        consumer.commit({0: 8})
        take(consumer, 2)
        consumer.commit()
    assert committed() == 8


def test_a_decode_error_that_ends_the_loop_is_met_again(topic, join):
    topic.append_many([b"1", b"bad"])
    for _ in range(2):
        consumer = join(auto_commit=True, value_deserializer=int)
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
def test_the_starting_position_is_saved(topic, join, committed, option):
    with join(**option) as consumer:
        assert consumer.positions() == {(topic.name, 0): 10}
    topic.append(b"while nobody was there")
    consumer = join(**option)
    assert values(consumer.poll()) == [b"while nobody was there"]


def test_a_commit_that_trim_has_passed_is_not_reset(topic, group, join, committed):
    group.seek(2, topic=topic.name)
    topic.trim(5)
    with pytest.raises(pylog.OffsetOutOfRange, match="offsets 2-4"):
        join(auto_offset_reset="earliest").poll()
    assert committed() == 2


def test_a_topic_made_again_inherits_no_commit(store, create, topic, group, join, committed):
    group.seek(4, topic=topic.name)
    store.delete_topic(topic.name)
    fill(create("events"), 10)
    wait_until(lambda: committed() is None)
    assert next(join()).offset == 0


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_late_commit_skips_nothing_of_a_topic_made_again(
    store, create, topic, join, committed, in_transaction
):
    def commit():
        if not in_transaction:
            return consumer.commit()
        with store.transaction() as transaction:
            return transaction.commit_offsets(consumer)

    with join() as consumer:
        take(consumer, 3)
        store.delete_topic(topic.name)
        fill(create("events"), 10)
        with pytest.raises(pylog.TopicNotFound):
            commit()
    assert next(join()).offset == 0


@pytest.mark.parametrize(
    ("option", "upto", "offset"),
    [
        ({"start": "latest"}, None, 10),
        ({"start": 10}, None, 10),
        ({"on_assign": lambda _: {0: 10}}, None, 10),
        ({}, {0: 6}, 6),
        ({}, None, None),
        ({"start": 11}, None, None),
    ],
)
def test_a_commit_before_any_record_stores_a_chosen_start(join, committed, option, upto, offset):
    with join(**option) as consumer:
        consumer.commit(upto)
    assert committed() == offset


def test_a_record_from_an_earlier_ownership_does_not_move_the_group_back(join, committed, stall_ms):
    stalled = join(max_poll_interval_ms=stall_ms)
    (old,) = take(stalled, 1)
    with join(auto_commit=True) as rival:
        take(rival, 10)
    assert settle([stalled], 1) == []
    with pytest.raises(pylog.Fenced, match="move the group back"):
        stalled.commit(old)
    assert committed() == 10
    stalled.seek(0)
    stalled.commit(old)
    assert committed() == 1


def test_latest_does_not_skip_a_partition_added_while_the_group_was_down(topic, join, committed):
    with join(auto_offset_reset="latest") as consumer:
        assert consumer.positions() == {(topic.name, 0): 10}
    topic.grow(2)
    fill(topic, 1, b"new")
    assert values(join(auto_offset_reset="latest", stop="latest")) == [b"new"] * 2
