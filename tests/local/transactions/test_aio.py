"""Transactions through pylog.aio."""

import asyncio
import threading

import pytest

import pylog
import pylog.aio
from tools.faults import file_calls


@pytest.fixture
def run(no_background, path, outputs):
    """Runs an async function on the store, opened through pylog.aio."""

    async def opened(function):
        async with pylog.aio.open(path) as store:
            return await function(store)

    return lambda function: asyncio.run(opened(function))


def test_appends_offsets_and_the_sequence_commit_together_and_once(run, store, outputs):
    async def work(store):
        duplicates = []
        async with store.consumer("input", group="workers") as consumer:
            values = [record.value for record in await consumer.poll()]
            for _ in range(2):
                async with store.transaction(id="job", sequence=3) as transaction:
                    transaction.append_many("left", values)
                    transaction.append(await store.topic("right"), b"c", key=b"k")
                    transaction.commit_offsets(consumer)
                duplicates.append(transaction.duplicate)
        return duplicates, await store.last_sequence("job")

    store.create_topic("input").append_many([b"a", b"b"])
    assert run(work) == ([False, True], 3)
    assert (outputs(), store.group("workers").offsets()) == ([b"a", b"b", b"c"], {("input", 0): 2})


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
def test_an_exception_or_a_cancellation_in_the_block_stores_nothing(run, outputs, error):
    async def work(store):
        async with store.transaction() as transaction:
            transaction.append("left", b"x")
            if error is ValueError:
                raise error
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

    with pytest.raises(error):
        run(work)
    assert outputs() == []


def test_the_loop_runs_during_a_commit_which_a_cancellation_waits_for(run, outputs):
    syncing, resume = threading.Event(), threading.Event()

    def hold(call):
        syncing.set()
        assert resume.wait(60)

    async def commit(store):
        async with store.transaction(id="job", sequence=1) as transaction:
            transaction.append("left", b"x")
            transaction.append("right", b"y")
        return transaction.duplicate

    async def work(store):
        with file_calls.intercepted(hold, ["sync"]):
            task = asyncio.create_task(commit(store))
            await asyncio.to_thread(syncing.wait, 60)
            for _ in range(2):
                task.cancel()
                ended_early, _ = await asyncio.wait([task], timeout=0.02)
            resume.set()
            await asyncio.wait([task])
        return ended_early, task.cancelled(), await store.last_sequence("job"), await commit(store)

    assert run(work) == (set(), True, 1, True)
    assert outputs() == [b"x", b"y"]


def test_tasks_commit_side_by_side(run, outputs):
    async def commit(store, value):
        async with store.transaction() as transaction:
            transaction.append("left", value)
            await asyncio.sleep(0)
            transaction.append("right", value)

    values = [b"%d" % number for number in range(30)]
    run(lambda store: asyncio.gather(*(commit(store, value) for value in values)))
    assert outputs() == sorted(values * 2)


def test_misuse_raises_as_it_does_without_asyncio(run, outputs, consumer):
    async def work(store):
        transaction = store.transaction()
        with pytest.raises(pylog.Closed, match="with-block"):
            transaction.append("left", b"x")
        member = await store.consumer("input", group="others")
        await member.poll()
        with pytest.raises(pylog.Closed, match="consumer was closed"):
            async with transaction:
                transaction.append("left", b"x")
                with pytest.raises(TypeError, match=r"pylog\.aio\.Consumer"):
                    transaction.commit_offsets(consumer)
                transaction.commit_offsets(member)
                await member.close()
        with pytest.raises(pylog.Closed, match="with-block"):
            transaction.append("left", b"x")

    run(work)
    assert outputs() == []
