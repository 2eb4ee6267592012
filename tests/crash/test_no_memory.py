"""Each allocation that the CPython layer makes fails in turn. The engine's are in the soak.

Most calls here are the layer's own: when memory runs out, CPython itself leaks references.
"""

import gc
import itertools
import struct
import sys
from contextvars import Context
from functools import partial
from types import SimpleNamespace

import pytest

import pylog
from pylog import _native
from pylog._log.reader import Reader
from pylog._log.view import Selection
from pylog._native.directory import new_word
from tests.support import native
from tests.support.clients import NEVER_MS
from tests.support.stored import logs_of, values_of

testcapi = pytest.importorskip("_testcapi", reason="this Python cannot fail its allocations")

VALUE, KEY = b"value" * 10, "clé"
HEADERS = {"name": VALUE, "null": None}
ROWS = memoryview(VALUE * 2).cast("B", (2, len(VALUE)))
STRIDED = memoryview(bytes(byte for byte in VALUE for _ in range(2)))[::2]
INPUTS = VALUE, KEY, HEADERS, ROWS, STRIDED
READER, EVERYTHING = Reader("events", 0, 1 << 20), Selection(0, 1)


def append(store, topic, batches):
    yield partial(topic.append, STRIDED, key=KEY, headers=HEADERS)


def send(store, topic, batches):
    with store.producer(linger_ms=NEVER_MS, key_serializer=str.encode) as producer:
        # Or its thread would start, and meet the failure instead.
        producer._accumulator._running.acquire()
        producer.send("events", VALUE)  # Opening an outbox is Python's work.
        yield partial(producer.send, "events", STRIDED, key=KEY, headers=HEADERS)


def stage_and_write(store, topic, batches):
    def run():
        first, second = _native.WriteBatch(encoder), _native.WriteBatch(encoder)
        first.add_many(2, ROWS, keys, headers, None, None, 1 << 30)
        second.add(VALUE, KEY, HEADERS, None, None)
        first.absorb(second)
        first.unstored()
        assert _native.Write((first,), True, _native.Guard()).attempt(False) == 0
        first.stored()

    encoder, keys, headers = topic._backend.encoder(), [KEY, STRIDED], [HEADERS, None]
    yield run


def cursor_over(batches):
    return READER.cursor(batches, 0, EVERYTHING)


def read(store, topic, batches):
    yield lambda: cursor_over(batches).take(5)[0].headers


def read_columns(store, topic, batches):
    columns = bytearray(4096)
    yield lambda: cursor_over(batches).columns(columns)


def get(store, topic, batches):
    topic.get(0)
    # Until they are kept, records need no memory: they reuse that of earlier ones.
    yield lambda: [topic.get(0).headers for _ in range(10)]


def clean(store, topic, batches):
    def run():
        cleaner = _native.Cleaner(0, 1, 1 << 20, 0, 0)
        cleaner.map(cursor_over(batches))
        cleaner.begin(0, 4096)
        cleaner.copy(cursor_over(batches))
        _native.compress(cleaner.take(1), 1, bytes)

    yield run


def make_record(store, topic, batches):
    def run():
        record = pylog.Record("events", 0, 1000, 2000, KEY, VALUE, HEADERS)
        return record.__reduce__(), record == record, hash(record)

    yield run


def index_keys(store, topic, batches):
    def run():
        keys = _native.KeyIndex(0, 1, 0)
        keys.load(cursor_over(batches))
        keys.copy().trim(1)
        _native.Condition((0, 0, 0), (VALUE,))

    yield run


def use_a_tail(store, topic, batches):
    table = store.create_topic("table", cleanup_policy="compact", fsync=False, exist_ok=True)
    tail, encoder = native.tail_of(store, table), table._backend.encoder()
    yield lambda: [tail.replace(encoder, b"key", tail.get(b"key").offset, VALUE) for _ in range(3)]


def take_a_job(store, topic, batches):
    state, stop = native.ledger(cursors={300: 1000}), (300 << 48) + 1001
    events = [native.take_event(2000, stop)]
    arguments = lambda _: events, 2000, *state, lambda _: (0, 2000), 1, [VALUE], stop, 2**62
    yield lambda: _native.Shortcut(*arguments).take()


def acknowledge(store, topic, batches):
    events = [pylog.Record("t", 0, 0, 0, value=b"\2" + struct.pack("qq", 1000, 0))]
    state = native.ledger(running={1000: (0,) * 6})
    yield lambda: _native.apply_routine(events, 0, *state)


def await_appends(store, topic, batches):
    def run():
        waiters = _native.Waiters(loop, _native.WriteBatch(encoder), 1 << 20)
        kept = waiters.add(encoder, VALUE, KEY, None, None, None)
        cancelled = waiters.add(encoder, VALUE, KEY, None, None, None)
        for waiter in kept, cancelled:
            waiter.add_done_callback(id, context=context)
        cancelled.cancel()
        waiters.answer(stored)
        next(kept, None)

    encoder, context, stored = topic._backend.encoder(), Context(), {0: range(1000, 1002)}
    loop = SimpleNamespace(call_soon=lambda *_, context: None)
    yield run


def append_at_once(store, topic, batches):
    def run():
        encoder.append_at_once(VALUE, KEY, HEADERS, None, None)
        expired.append_at_once(VALUE, KEY, HEADERS, None, None)

    encoder, log = topic._backend.encoder(), topic._backend.log
    expired = store._backend.context.appender.encoder_to(log)
    expired.expired = True
    yield run


def describe_a_write(store, topic, batches):
    def run():
        write_batch = _native.WriteBatch(encoder)
        write_batch.add_batch(0, batches[: 12 + int.from_bytes(batches[8:12])], 0)
        write_batch.require(0, condition)
        _native.Write((write_batch,), True, _native.Guard()).parts()

    encoder, condition = topic._backend.encoder(), _native.Condition((0, 0, 0), None)
    yield run


def convert_messages(store, topic, batches):
    messages = [native.Message() for _ in range(3)]
    yield lambda: _native.convert_messages(messages, 0, "t", 0, True)


def hand_to_a_client(store, topic, batches):
    def client(*_):
        return 0

    yield lambda: _native.produce_batch(client, cursor_over(batches).take(1), 1, None)


def make_the_rest(store, topic, batches):
    def run():
        _native.Run(id), _native.NativeTopic(), _native.Guard(word.guard())
        _native.Lookup("events", 0, 0, _native.Guard())
        cursor_over(batches).delays(0, 0, False, True)

    word = new_word()
    yield run


def fails_at(number, steps):
    """None if the action makes no more allocations than that."""
    action, failed = next(steps), False
    testcapi.set_nomemory(number, number + 1)
    try:
        action()
        try:
            for _ in range(10):  # Free lists make the action's own count vary.
                bytearray(100)
        except MemoryError:
            failed = None
    except MemoryError:
        failed = True
    finally:
        testcapi.remove_mem_hooks()
    next(steps, None)
    return failed


@pytest.mark.parametrize(
    "prepare",
    [
        *(append, send, stage_and_write, read, read_columns, get, clean, make_record),
        *(index_keys, use_a_tail, take_a_job, acknowledge, await_appends, append_at_once),
        *(describe_a_write, convert_messages, hand_to_a_client, make_the_rest),
    ],
)
def test_any_allocation_may_fail_and_nothing_is_lost_or_leaked(
    no_background, children, path, prepare
):
    if prepare is send and (3, 12) <= sys.version_info < (3, 14):
        pytest.skip("this Python frees a function's code if it has no memory for the function")

    def references():
        gc.collect()
        return [sys.getrefcount(each) for each in INPUTS]

    def run():
        with pylog.open(path, timeout=5) as store:
            topic = store.create_topic("events", fsync=False)
            topic.append(VALUE, key=KEY, headers=HEADERS)
            steps = partial(prepare, store, topic, logs_of(path)[0].read_bytes())
            fails_at(10**9, steps())
            before = references()
            outcomes = (fails_at(number, steps()) for number in range(2000))
            failures = list(itertools.takewhile(lambda failed: failed is not None, outcomes))
            assert 0 < sum(failures) <= len(failures) < 2000
            assert references() == before
            assert set(values_of(topic)) == {VALUE}
        assert pylog.verify(path).damage == []

    assert children.run(run) == 0
