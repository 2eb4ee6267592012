"""Consuming with asyncio, above all when tasks are cancelled."""

import asyncio
import gc
import random
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

import pylog
from pylog import aio
from tests.support.clients import fill, values
from tests.support.processes import wait_until

PLACE = ("events", 0)


async def by_iteration(consumer):
    return [await anext(consumer)]


async def by_polling(consumer):
    return await consumer.poll(max_records=3)


@pytest.mark.parametrize("read", [by_iteration, by_polling])
@pytest.mark.parametrize("deserializer", [None, bytes])
async def test_cancelling_at_any_moment_loses_and_repeats_nothing(path, read, deserializer):
    rng, offsets, cancellations = random.Random(1), [], 0
    async with aio.open(path) as store:
        topic = await store.create_topic("events", fsync=False)
        consumer = await store.consumer(topic, value_deserializer=deserializer)
        for turn in range(300):
            task = asyncio.create_task(read(consumer))
            if turn % 3 == 0:
                await topic.append_many([b"v"] * 2)
            for _ in range(rng.randrange(4)):
                await asyncio.sleep(rng.choice([0, 0, 0.001]))
            task.cancel()
            try:
                offsets += [record.offset for record in await task]
            except asyncio.CancelledError:
                cancellations += 1
            assert consumer.positions() == {PLACE: len(offsets)}
        while len(offsets) < 200:
            offsets += [record.offset for record in await read(consumer)]
    assert cancellations
    assert offsets == list(range(200))


async def test_tasks_that_share_a_consumer_get_each_record_once(path, topic):
    fill(topic, 400)

    async def read():
        return [record.offset async for record in consumer if not await asyncio.sleep(0)]

    async with aio.open(path) as store, store.consumer("events", stop="latest") as consumer:
        shares = await asyncio.gather(read(), read(), read())
    assert sorted(offset for share in shares for offset in share) == list(range(400))


async def test_many_waiting_consumers_leave_room_for_the_append_that_wakes_them(path, topic):
    async with aio.open(path) as store:
        consumers = [await store.consumer("events") for _ in range(40)]
        polls = asyncio.gather(*(consumer.poll() for consumer in consumers))
        await asyncio.sleep(0.05)
        await store.topic("events").append(b"v")
        assert list(map(values, await polls)) == [[b"v"]] * 40


@pytest.mark.parametrize("call", ["stop", "close"])
async def test_iteration_waits_until_it_is_ended(path, topic, call, monkeypatch):
    monkeypatch.setattr("pylog.aio._consumer._LONGEST_TRIP", 0.01)
    async with aio.open(path) as store, store.consumer("events") as consumer:
        assert await consumer.poll(timeout=0) == await consumer.poll(timeout=0.03) == []
        waiting = asyncio.ensure_future(anext(consumer, "ended"))
        assert not (await asyncio.wait([waiting], timeout=0.1))[0]
        consumer.stop() if call == "stop" else await consumer.close()
        assert await waiting == "ended"


@pytest.mark.parametrize(
    ("ending", "committed"), [("returns", 1), ("fails", 1), ("cancelled", 1), ("goes on", 1)]
)
async def test_closing_never_commits_another_tasks_record(path, store, topic, ending, committed):
    fill(topic, 2)
    in_hand = asyncio.Event()

    async def work():
        await consumer.poll(max_records=1)
        await consumer.poll(max_records=1)
        in_hand.set()
        if ending == "fails":
            raise RuntimeError
        if ending != "returns":
            await asyncio.Event().wait()

    async with (
        aio.open(path) as opened,
        opened.consumer("events", group="g", auto_commit=True) as consumer,
    ):
        task = asyncio.create_task(work())
        await in_hand.wait()
        if ending == "cancelled":
            task.cancel()
        if ending != "goes on":
            await asyncio.wait([task])
    task.cancel()
    with suppress(RuntimeError, asyncio.CancelledError):
        await task
    assert store.group("g").offsets() == {PLACE: committed}
    assert store.group("g").members() == []


async def test_hooks_run_on_the_loop_and_may_await_their_consumer(path, store, topic):
    fill(topic, 5)
    threads = []

    async def on_assign(partitions):
        threads.append(threading.get_ident())
        await consumer.seek(3)

    async def on_revoke(partitions):
        threads.append(threading.get_ident())
        await consumer.commit()

    async with (
        aio.open(path) as opened,
        opened.consumer("events", group="g", on_assign=on_assign, on_revoke=on_revoke) as consumer,
    ):
        assert (await anext(consumer)).offset == 3
    assert threads == [threading.get_ident()] * 2
    assert store.group("g").offsets() == {PLACE: 4}


async def test_a_bad_record_raises_between_its_neighbours(path, topic):
    topic.append_many([b"1", b"bad", b"3"])
    async with (
        aio.open(path) as store,
        store.consumer("events", value_deserializer=int) as consumer,
    ):
        assert values(await consumer.poll()) == [1]
        with pytest.raises(pylog.DecodeError):
            await consumer.poll()
        assert values(await consumer.poll()) == [3]


def test_a_poll_in_an_abandoned_loop_does_not_keep_the_process_alive(path, topic):
    script = """
import asyncio, sys, pylog
loop = asyncio.new_event_loop()
consumer = loop.run_until_complete(pylog.aio.open(sys.argv[1]).consumer("events"))
task = loop.create_task(consumer.poll())
loop.run_until_complete(asyncio.sleep(0.1))
"""
    assert subprocess.run([sys.executable, "-c", script, path], timeout=60).returncode == 0


async def test_records_that_a_helper_task_polled_are_committed_only_by_the_next_poll(
    path, store, topic
):
    fill(topic, 2)
    async with (
        aio.open(path) as opened,
        opened.consumer("events", group="g", auto_commit=True) as consumer,
    ):
        for _ in range(2):
            await asyncio.wait_for(asyncio.create_task(consumer.poll(max_records=1)), 60)
    assert store.group("g").offsets() == {PLACE: 1}


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_slow_commit_is_not_overtaken(path, store, topic, monkeypatch, cancel):
    fill(topic, 2)
    commit, begun, go_on = pylog.Consumer._commit, threading.Event(), threading.Event()

    def first_is_slow(consumer, claim):
        if not begun.is_set():
            begun.set()
            go_on.wait(60)
        commit(consumer, claim)

    monkeypatch.setattr(pylog.Consumer, "_commit", first_is_slow)
    async with aio.open(path) as opened, opened.consumer("events", group="g") as consumer:
        first, second = (asyncio.create_task(consumer.commit(r)) for r in await consumer.poll())
        await asyncio.to_thread(begun.wait, 60)
        if cancel:
            first.cancel()
        overtakers, _ = await asyncio.wait([second], timeout=0.1)
        go_on.set()
        await asyncio.wait([first, second])
    assert not overtakers
    assert store.group("g").offsets() == {PLACE: 2}


async def test_a_consumer_whose_opening_is_cancelled_leaves_its_group(path, store, topic):
    gc.disable()
    try:
        async with aio.open(path) as opened:
            consumer = opened.consumer("events", group="g")
            opening = asyncio.create_task(consumer.__aenter__())
            await asyncio.sleep(0)
            opening.cancel()
            await asyncio.to_thread(
                wait_until, lambda: store.groups() and not store.group("g").members()
            )
            assert opening.cancelled()
    finally:
        gc.enable()


async def test_a_poll_keeps_its_timeout_while_another_waits(path, topic):
    async with aio.open(path) as store, store.consumer("events") as consumer:
        waiting = asyncio.create_task(consumer.poll())
        await asyncio.sleep(0)
        for timeout in (0, 0.01):
            assert await asyncio.wait_for(consumer.poll(timeout=timeout), 30) == []
        topic.append(b"v")
        assert values(await waiting) == [b"v"]


@pytest.mark.parametrize("call", ["poll", "close"])
async def test_a_hook_that_fails_in_a_cancelled_poll_raises_from_the_next_call(path, store, call):
    store.create_topic("events", partitions=2)
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def on_revoke(partitions):
        if not begun.is_set():
            begun.set()
            await go_on.wait()
            raise RuntimeError("flush failed")

    async with (
        aio.open(path) as opened,
        opened.consumer("events", group="g", on_revoke=on_revoke) as consumer,
    ):
        await consumer.poll(timeout=0)
        with store.consumer("events", group="g"):
            poll = asyncio.create_task(consumer.poll())
            await begun.wait()
            poll.cancel()
            await asyncio.wait([poll])
            go_on.set()
            with pytest.raises(RuntimeError, match="flush failed"):
                await (consumer.poll(timeout=0) if call == "poll" else consumer.close())
