"""Each argument of pylog.aio has the effect that it has without asyncio."""

import asyncio
import json
from datetime import timedelta
from functools import partial

import pytest

import pylog
from pylog import aio
from tests.support.clients import places, values
from tests.support.stored import fill, flip, logs_of, numbered

FIELDS = {"key": b"k", "headers": {"h": b"1"}, "timestamp": 5, "partition": 1}
COLUMNS = {"keys": [b"k"], "headers": [{"h": b"1"}], "timestamps": [5], "partition": 1}


async def test_every_way_of_writing_keeps_every_field(path, store):
    async with aio.open(path) as opened:
        topic = await opened.create_topic("events", partitions=3)
        await topic.append(b"v", **FIELDS)
        await topic.append_many([b"v"], **COLUMNS)
        async with opened.producer() as producer:
            await producer.send(topic, b"v", **FIELDS)
        async with opened.transaction() as transaction:
            transaction.append(topic, b"v", **FIELDS)
            transaction.append_many(topic, [b"v"], **COLUMNS)
    expected = [pylog.Record("events", 1, n, 5, b"k", b"v", {"h": b"1"}) for n in range(5)]
    assert list(store.topic("events").read()) == expected


async def test_opening_and_creating_follow_their_options(path, topic):
    with pytest.raises(pylog.StorageError):
        await aio.open(path / "missing", create=False)
    for option in ("timeout", "mmap", "allow_network_fs"):
        with pytest.raises(TypeError, match=option):
            await aio.open(path, **{option: "yes"})
    async with aio.open(path, readonly=True) as opened:
        with pytest.raises(pylog.Unsupported, match="read-only"):
            await opened.topic("events").append(b"v")
    async with aio.open(path) as opened:
        assert (await opened.create_topic("events", exist_ok=True)).id == topic.id
        with pytest.raises(pylog.TopicExists):
            await opened.create_topic("events")


async def test_a_scan_holds_what_was_selected(path, store):
    topic = store.create_topic("events", partitions=2)
    for partition in (0, 1):
        topic.append_many(list("abcdef"), keys=list("xyxyxy"), partition=partition)
    async with aio.open(path) as opened:
        scan = opened.topic("events").read(partition=1, start=1, stop=5, key="y")
        assert places([record async for record in scan]) == [(1, 1), (1, 3)]
        table = await scan.to_arrow(key="string", value="string")
    assert table.select(["key", "value"]).to_pydict() == {"key": ["y", "y"], "value": ["b", "d"]}


async def test_a_scan_passes_damage_to_on_damage(path):
    fill(path, written := numbered(3))
    flip(logs_of(path)[0], 70)
    async with aio.open(path) as opened:
        damage = []
        scan = opened.topic("events").read(on_damage=damage.append)
        assert values([record async for record in scan]) == written[1:]
    assert [each.offsets for each in damage] == [range(1)]


async def test_serializers_and_a_partitioner_are_used(path, store):
    store.create_topic("events", partitions=3)
    serializers = {"key_serializer": str, "value_serializer": json.dumps}
    deserializers = {"key_deserializer": int, "value_deserializer": json.loads}
    async with aio.open(path) as opened:
        async with opened.producer(partitioner=lambda key, _: int(key), **serializers) as producer:
            for key in range(3):
                await producer.send("events", [key], key=key)
        async with opened.consumer("events", stop="latest", **deserializers) as consumer:
            found = [(record.partition, record.key, record.value) async for record in consumer]
    assert sorted(found) == [(key, key, [key]) for key in range(3)]


@pytest.mark.parametrize(
    ("method", "option"),
    [
        *(("producer", name) for name in ("acks", "batch_bytes", "linger_ms")),
        *(("consumer", name) for name in ("auto_commit", "assignor", "max_poll_interval_ms")),
    ],
)
async def test_a_bad_option_of_a_client_is_named(path, topic, method, option):
    arguments = ["events"] if method == "consumer" else []
    async with aio.open(path) as opened:
        with pytest.raises((TypeError, ValueError), match=option):
            await getattr(opened, method)(*arguments, **{option: timedelta(-1)})


async def test_a_consumer_starts_where_its_options_say(path, topic):
    topic.append_many(list("abcd"))
    topic.trim(1)
    async with aio.open(path) as opened:
        for options, offset in [
            ({"start": 2}, 2),
            ({"start": 0, "on_data_loss": "skip"}, 1),
            ({"auto_offset_reset": "latest"}, 4),
        ]:
            async with opened.consumer("events", **options) as consumer:
                polled = [record.offset for record in await consumer.poll(timeout=0)]
                assert polled == list(range(offset, 4))


async def test_seeks_pauses_and_commits_reach_only_what_they_name(path, store):
    for name in "ab":
        store.create_topic(name).append_many(list("xyz"))
    async with aio.open(path) as opened, asyncio.timeout(60):
        group = opened.group("g")
        async with opened.consumer(["a", "b"], group="g") as consumer:
            consumer.pause(partitions=[("a", 0)])
            first, second, _ = await consumer.poll()
            await consumer.commit(upto=first)
            assert (await group.offsets())["b", 0] == 1
            async with opened.transaction() as transaction:
                transaction.commit_offsets(consumer, upto=second)
            assert (await group.offsets())["b", 0] == 2
            await consumer.seek(2, topic="a")
            consumer.resume(partitions=[("a", 0)])
            assert [(each.topic, each.offset) for each in await consumer.poll()] == [("a", 2)]
        await group.seek(1, topic="a")
        assert await group.offsets() == {("a", 0): 1, ("b", 0): 2}


async def coroutine_function(*arguments):
    pass


class AsyncCallable:
    __call__ = coroutine_function


@pytest.mark.parametrize(
    "function", [coroutine_function, partial(coroutine_function, 1), AsyncCallable()]
)
async def test_a_coroutine_function_is_refused_where_nothing_awaits_it(
    path, store, topic, function
):
    async with aio.open(path) as opened:
        for blocking, awaitable, options in [
            (topic.read, opened.topic("events").read, ["on_damage"]),
            (
                store.producer,
                opened.producer,
                ["key_serializer", "value_serializer", "partitioner"],
            ),
            (
                partial(store.consumer, "events"),
                partial(opened.consumer, "events"),
                ["key_deserializer", "value_deserializer"],
            ),
        ]:
            for option in options:
                with pytest.raises(TypeError, match=f"{option} must be a plain function"):
                    blocking(**{option: function})
                with pytest.raises(TypeError, match=f"{option} must be a plain function"):
                    await awaitable(**{option: function})


async def test_a_coroutine_behind_a_lambda_hides_no_damage(path):
    fill(path, numbered(3))
    flip(logs_of(path)[0], 70)
    async with aio.open(path) as opened:
        scan = opened.topic("events").read(on_damage=lambda damage: coroutine_function(damage))
        with pytest.raises(TypeError, match="on_damage returned a coroutine"):
            await anext(aiter(scan))


async def test_reprs_give_public_names(path, store, topic):
    assert repr(store.producer()) == "<pylog.Producer>"
    assert repr(store.transaction(id="a", sequence=1)) == "<pylog.Transaction 'a', sequence 1>"
    async with aio.open(path) as opened:
        assert repr(opened) == f"<pylog.aio.Store {str(path)!r}>"
        assert repr(opened.topic("events")) == "<pylog.aio.Topic 'events'>"
        assert repr(opened.group("g")) == "<pylog.aio.Group 'g'>"
        assert repr(await opened.consumer("events")) == "<pylog.aio.Consumer of events>"
        assert repr(await opened.transaction()) == "<pylog.aio.Transaction>"
        assert repr(opened.producer()) == "<pylog.aio.Producer, not yet open>"
        assert repr(await opened.topic("events").read()).startswith("<pylog.aio.Scan")
    assert {getattr(aio, name).__module__ for name in aio.__all__} == {"pylog.aio"}
