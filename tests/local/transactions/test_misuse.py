"""Misuse of a transaction gets a clear error and stores nothing."""

import os

import pytest

import pylog


def uses(transaction, consumer):
    yield lambda: transaction.append("left", b"x")
    yield lambda: transaction.append_many("left", [b"x"])
    yield lambda: transaction.commit_offsets(consumer)


def test_a_forked_child_can_neither_use_nor_commit_it(store, outputs, consumer, children):
    def in_child():
        for use in [*uses(transaction, consumer), lambda: transaction.__exit__(None, None, None)]:
            with pytest.raises(pylog.Closed, match="forked"):
                use()
        with store.transaction() as own:
            own.append("left", str(os.getpid()))

    with store.transaction() as transaction:
        transaction.append("left", b"parent")
        (child := children.start(in_child)).join()
        assert (child.exitcode, outputs()) == (0, [b"%d" % child.pid])
    assert outputs() == [b"%d" % child.pid, b"parent"]


def test_a_consumer_or_topic_of_another_store_is_refused(store, outputs, tmp_path):
    with pylog.open(tmp_path / "other") as other:
        topic = other.create_topic("left")
        foreign = other.consumer(topic, group="workers")
        for use in (lambda t: t.commit_offsets(foreign)), (lambda t: t.append(topic, b"x")):
            with pytest.raises(ValueError, match="another store"), store.transaction() as made:
                made.append("left", b"x")
                use(made)
        assert (outputs(), list(topic.read())) == ([], [])


@pytest.mark.parametrize(
    "overfill",
    [
        lambda transaction: [transaction.append("right", bytes(100)) for _ in range(100)],
        lambda transaction: transaction.append_many("right", [bytes(100)] * 100),
    ],
)
def test_passing_max_transaction_bytes_stores_nothing_even_if_caught(store, outputs, overfill):
    store.set_defaults(max_transaction_bytes=5000)
    refusal = pytest.raises(pylog.RecordTooLarge, match="max_transaction_bytes, 5000")
    with refusal, store.transaction() as transaction:
        transaction.append("left", b"x")
        with pytest.raises(pylog.RecordTooLarge):
            overfill(transaction)
    assert outputs() == []


@pytest.mark.parametrize("options", [{}, {"id": "job", "sequence": 1}])
def test_a_closed_or_read_only_store_takes_no_transaction(store, topic, path, options):
    with pytest.raises(pylog.Closed), store.transaction(**options) as transaction:
        transaction.append(topic, b"x")
        store.close()
    with pytest.raises(pylog.Closed):
        store.transaction(**options)
    with pylog.open(path, readonly=True) as reader:
        with pytest.raises(pylog.Unsupported, match="read-only"):
            reader.transaction(**options)
        assert list(reader.topic("events").read()) == []
