"""Misuse of a transaction gets a clear error and stores nothing."""

import os

import pytest

import pylog


def uses(transaction, consumer):
    yield lambda: transaction.append("left", b"x")
    yield lambda: transaction.append_many("left", [b"x"])
    yield lambda: transaction.commit_offsets(consumer)


def test_use_outside_the_block_is_refused(store, outputs, consumer):
    def refuse_all():
        for use in uses(transaction, consumer):
            with pytest.raises(pylog.Closed, match="with-block"):
                use()

    transaction = store.transaction()
    refuse_all()
    with transaction:
        pass
    refuse_all()
    with pytest.raises(pylog.Closed, match="only once"), transaction:
        pass
    assert outputs() == []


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
    ("options", "message"),
    [({}, "with a group"), ({"group": "workers", "auto_commit": True}, "auto_commit")],
)
def test_an_unsuitable_consumer_is_refused(store, outputs, options, message):
    with (
        store.consumer("right", **options) as consumer,
        pytest.raises(ValueError, match=message),
        store.transaction() as transaction,
    ):
        transaction.append("left", b"x")
        transaction.commit_offsets(consumer)
    assert outputs() == []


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


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda t: t.append("missing", b"x"), pylog.TopicNotFound),
        (lambda t: t.append("__consumer_offsets", b"x", key=b"k"), ValueError),
        (lambda t: t.append(["left"], b"x"), TypeError),
        (lambda t: t.append("left", 7), TypeError),
        (lambda t: t.append("left", b"x", partition=2), ValueError),
        (lambda t: t.append("left", bytes(17 << 20)), pylog.RecordTooLarge),
        (lambda t: t.append_many("left", [b"x", 7]), TypeError),
        (lambda t: t.append_many("left", [b"x"], keys=[]), ValueError),
        (lambda t: t.commit_offsets("workers"), TypeError),
    ],
)
def test_a_refused_call_adds_nothing_and_leaves_the_rest(store, outputs, use, error):
    with store.transaction() as transaction:
        transaction.append("left", b"kept")
        with pytest.raises(error):
            use(transaction)
    assert outputs() == [b"kept"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"id": "job"}, ValueError),
        ({"sequence": 1}, ValueError),
        ({"id": "", "sequence": 1}, ValueError),
        ({"id": b"job", "sequence": 1}, TypeError),
        ({"id": "job", "sequence": -1}, ValueError),
        ({"id": "job", "sequence": 2**63}, ValueError),
        ({"id": "job", "sequence": 1.0}, TypeError),
    ],
)
def test_a_bad_id_or_sequence_is_refused(store, options, error):
    with pytest.raises(error, match=r"id|sequence"):
        store.transaction(**options)


@pytest.mark.parametrize("made_again", [False, True])
def test_a_topic_deleted_during_the_block_fails_all_of_it(store, outputs, made_again):
    store.create_topic("brief").append(b"old")
    with pytest.raises(pylog.TopicNotFound), store.transaction() as transaction:
        transaction.append("left", b"x")
        transaction.append("brief", b"x")
        store.delete_topic("brief")
        if made_again:
            store.create_topic("brief")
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
