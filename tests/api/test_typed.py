"""Whatever is given a typed view writes and reads objects, and refuses the wrong ones."""

import asyncio
import pickle
import re
import struct
import subprocess
import sys
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import NamedTuple, TypedDict

import msgspec
import numpy as np
import pydantic
import pytest

import pylog
import pylog.aio

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
NOON_ELSEWHERE = NOON.astimezone(timezone(timedelta(hours=2)))
LATER = NOON + timedelta(hours=1)
SINGLES = [frozenset([number]) for number in range(50)]  # Some collide, so order shows.


@dataclass
class Order:
    sku: int
    at: datetime = NOON
    note: str = ""
    weights: list[float | None] = field(default_factory=list)


class Line(TypedDict):
    sku: int


class Point(msgspec.Struct, rename="camel"):
    from_left: int


class User(pydantic.BaseModel):
    age: int = pydantic.Field(alias="years", ge=0)


class Visit(pydantic.BaseModel):
    at: datetime = NOON
    rooms: frozenset[int] = frozenset()
    fees: tuple[Decimal, ...] = ()


@dataclass(frozen=True)
class Arrival:
    at: datetime


class Departure(NamedTuple):
    at: datetime


class Trip(pydantic.BaseModel, extra="allow"):
    arrival: Arrival | None = None
    departure: Departure | None = None
    stops: deque[datetime] = deque()
    fares: dict[datetime, int] = {}


class Tags(msgspec.Struct, omit_defaults=True):
    tags: set[int | str]
    limit: int = 1000


@dataclass(frozen=True)
class Tally:
    counts: dict[str, int] = field(hash=False)


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@dataclass
class Team:
    users: list[User]


SHORT = pylog.Codec(struct.Struct(">h").pack, lambda data: struct.unpack(">h", data)[0])


@pytest.fixture
def orders(topic):
    return topic.typed(Order, key=str)


def pairs(records):
    return [(record.key, record.value) for record in records]


def test_each_kind_of_type_is_stored_in_its_plain_form_and_read_back(topic):
    cases = [
        (bytes, b"\xff", b"\xff"),
        (str, "é", "é".encode()),
        (str | None, "a", b"a"),
        (int, 7, b"7"),
        (dict, {"a": [1, None]}, b'{"a":[1,null]}'),
        (Order, Order(7), b'{"sku":7,"at":"2026-05-01T12:00:00Z","note":"","weights":[]}'),
        (Line, {"sku": np.int64(1)}, b'{"sku":1}'),
        (Point, Point(2), b'{"fromLeft":2}'),
        (User, User(years=3), b'{"years":3}'),
        (Team, Team([User(years=3)]), b'{"users":[{"years":3}]}'),
        (SHORT, 258, b"\1\2"),
        (Order, None, None),
    ]
    for kind, item, stored in cases:
        view = topic.typed(kind, key=kind)
        offset = view.append(item, key=item).offset
        assert pairs([topic.get(offset), view.get(offset)]) == [(stored, stored), (item, item)]


def test_a_wrong_shape_is_refused_by_its_field_and_nothing_is_stored(store, topic):
    cases = [
        (Order, Order("7"), ValueError, "$.sku"),
        (Order, {"note": "x"}, ValueError, "`sku`"),
        (Order, Order(7, note=object()), TypeError, "$.note"),
        (Order, Order(7, note=b"raw"), ValueError, "$.note"),
        (Order, Order(7, weights=[1, float("nan")]), ValueError, "$.weights[1]"),
        (dict, {"a": {"b": float("inf")}}, ValueError, "$.a.b"),
        (float, float("inf"), ValueError, "JSON cannot hold inf"),
        (User, User.model_construct(years=-1), ValueError, "years"),
        (Line, {"sku": 1, "nmae": "x"}, ValueError, "$.nmae"),
        (Login, Login(password="x"), ValueError, "$.password"),
        (str, b"bytes", TypeError, "must be a str"),
        (pylog.Codec(lambda item: None, bytes), 1, TypeError, "returned None"),
    ]
    with store.producer() as producer, store.transaction() as transaction:
        for kind, item, error, words in cases:
            view = topic.typed(kind)
            for write, *arguments in [
                (view.append, item),
                (view.append_many, [None, item]),
                (producer.send, view, item),
                (transaction.append, view, item),
                (transaction.append_many, view, [None, item]),
            ]:
                with pytest.raises(error, match=re.escape(words)):
                    write(*arguments)
    assert list(topic.read()) == []


@pytest.mark.parametrize("kind", [None, 5, "Order", type("Plain", (), {}), len])
def test_what_is_no_type_for_json_is_refused_at_once(topic, kind):
    with pytest.raises(TypeError, match="value must be bytes, str"):
        topic.typed(kind)


def test_every_writer_and_reader_uses_the_views_types(store, orders):
    orders.append(Order(0), key="k0")
    orders.append_many((Order(n) for n in (1, 2)), keys=["k1", "k2"])
    with store.producer() as producer:
        producer.send(orders, Order(3), key="k3")
        producer.send(orders.name, b'{"sku":4}', key=b"k4")
        producer.send(orders, Order(5), key="k5")
    with store.transaction() as transaction:
        transaction.append(orders, Order(6), key="k6")
        transaction.append_many(orders, [Order(7)], keys=["k7"])
    expected = [(f"k{n}", Order(n)) for n in range(8)]
    assert pairs(orders.read()) == expected
    assert pairs(orders.read(key="k3")) == [expected[3]]
    assert pairs(store.consumer(orders, stop="latest")) == expected
    assert pairs(pickle.loads(pickle.dumps(orders)).read()) == expected


def test_asyncio_uses_the_views_types_whether_or_not_it_was_awaited(location, topic):
    async def use(store, orders):
        start = topic.describe()[0].end
        with pytest.raises(ValueError, match="sku"):
            await store.topic(topic.name).typed(Order).append(Order("0"))
        async with store.producer() as producer:
            await producer.send(orders(), Order(0), key="k0")
        async with store.transaction() as transaction:
            transaction.append(orders(), order := Order(1), key="k1")
            order.sku = "changed"
            transaction.append_many(orders(), [Order(2)], keys=["k2"])
        await orders().append_many([Order(3)], keys=["k3"])
        last = await orders().append(Order(4), key="k4")
        expected = [(f"k{n}", Order(n)) for n in range(5)]
        assert pairs([record async for record in orders().read(start=start)]) == expected
        assert (await orders().get(last.offset)).value == Order(4)
        async with store.consumer(orders(), start=start, stop="latest") as consumer:
            assert pairs([record async for record in consumer]) == expected

    async def main():
        async with pylog.aio.open(location) as store:
            await use(store, lambda: store.topic(topic.name).typed(Order, key=str))
            view = (await store.topic(topic.name)).typed(Order, key=str)
            assert view.partitions == 1
            await use(store, lambda: view)

    asyncio.run(main())


def test_one_consumer_reads_each_topic_as_its_own_types(store, orders, create):
    counts, raw = create("counts"), create("raw")
    orders.append(Order(1))
    counts.append(b"2")
    raw.append(b"3")
    records = store.consumer([orders, counts.typed(int), raw], stop="latest")
    found = {record.topic: record.value for record in records}
    assert found == {orders.name: Order(1), counts.name: 2, raw.name: b"3"}


def test_equal_keys_are_stored_as_equal_bytes(topic):
    view = topic.typed(bytes, key=dict[str, float])
    view.append_many([b"", b""], keys=[{"a": 1, "b": 2.0}, {"b": 2, "a": 1.0}])
    assert len(list(view.read(key={"b": 2, "a": 1}))) == 2


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        (float, 0.0, -0.0),
        (Decimal, Decimal("1.50"), Decimal("1.5")),
        (Decimal, Decimal("1" * 40 + ".0"), Decimal("1" * 40)),
        (tuple[str, datetime], ("a", NOON), ("a", NOON_ELSEWHERE)),
        (dict, {"a": 1}, {"a": 1.0}),
        (Visit, Visit(at=NOON), Visit(at=NOON_ELSEWHERE)),
        (Visit, Visit(fees=["1.50"]), Visit(fees=["1.5"])),
        (Visit, Visit(rooms=[0, 8]), Visit(rooms=[8, 0])),  # They collide, so order shows.
        (list[Visit], [Visit(at=NOON)], [Visit(at=NOON_ELSEWHERE)]),
        (Trip, Trip(arrival=Arrival(NOON)), Trip(arrival=Arrival(NOON_ELSEWHERE))),
        (Trip, Trip(departure=Departure(NOON)), Trip(departure=Departure(NOON_ELSEWHERE))),
        (Trip, Trip(stops=[NOON]), Trip(stops=[NOON_ELSEWHERE])),
        (Trip, Trip(fares={NOON: 1}), Trip(fares={NOON_ELSEWHERE: 1})),
        (Trip, Trip(extra=1), Trip(extra=1.0)),
        (dict[Decimal, int], {Decimal("1.50"): 1}, {Decimal("1.5"): 1}),
        (time, NOON.timetz(), NOON_ELSEWHERE.timetz()),
        (set[Arrival], {Arrival(NOON), Arrival(LATER)}, {Arrival(LATER), Arrival(NOON_ELSEWHERE)}),
        (Tags, Tags({0, 8, "new"}), Tags({"new", 8, 0})),
        (Tags, Tags(set()), Tags(set(), int("1000"))),
        (
            set[Tally],
            {Tally({"a": 1, "b": 9}), Tally({"a": 2, "b": 0})},
            {Tally({"b": 9, "a": 1}), Tally({"b": 0, "a": 2})},
        ),
        (set[frozenset[int]], set(SINGLES), {*reversed(SINGLES)}),
        (time, time.fromisoformat("01+02"), time.fromisoformat("02+03")),
    ],
)
def test_a_key_is_found_however_it_is_spelt(topic, kind, one, other):
    view = topic.typed(bytes, key=kind)
    view.append(b"", key=one)
    assert [record.key for record in view.read(key=other)] == [one]


def test_a_keys_bytes_stay_as_they_are_since_stored_keys_must_be_found(topic):
    key = {
        "set": {2, 10, "a"},
        "at": NOON_ELSEWHERE,
        "fee": Decimal("1.50"),
        "Whole": 2.0,
        "é": 0.5,
    }
    topic.typed(bytes, key=dict).append(b"", key=key)
    stored = '{"Whole":2,"at":"2026-05-01T12:00:00Z","fee":"1.5","set":["a",10,2],"é":0.5}'
    assert [record.key for record in topic.read()] == [stored.encode()]


def test_times_of_day_on_either_side_of_midnight_are_two_keys(topic):
    view, keys = topic.typed(bytes, key=time), [time(23, tzinfo=UTC), time.fromisoformat("01+02")]
    view.append_many([b"", b""], keys=keys)
    assert [[record.key for record in view.read(key=key)] for key in keys] == [keys[:1], keys[1:]]


def test_a_key_is_found_though_its_type_does_not_declare_its_fields(topic):
    view = topic.typed(bytes, key=list)
    view.append(b"", key=[NOON, Decimal("1.50"), {0, 8}])
    assert len(list(view.read(key=[NOON_ELSEWHERE, Decimal("1.5"), {8, 0}]))) == 1


def test_a_dicts_key_that_would_come_back_as_text_is_refused(topic):
    """Or `counts.get(7, 0) + 1` would be 1 for ever."""
    for counts in {7: 1}, {"7": 1, 7: 2}, {"skus": {7: 1}}:
        with pytest.raises(ValueError, match="key 7 would be read back as str"):
            topic.typed(dict).append(counts)
    view = topic.typed(dict[int, tuple[int, ...]])
    view.append({7: [1]})
    assert [record.value for record in view.read()] == [{7: (1,)}]


def test_a_bad_record_hides_no_neighbour_from_a_scan(topic):
    topic.append_many([b"0", b"one", b"2"])
    records, errors = iter(topic.typed(int).read()), []
    assert next(records).value == 0
    with pytest.raises(pylog.DecodeError, match="offset 1"):
        next(records)
    assert next(records).value == 2
    assert [r.value for r in topic.typed(int).read(on_decode_error=errors.append)] == [0, 2]
    assert [error.record.value for error in errors] == [b"one"]


def test_a_view_is_not_mixed_with_another_way_to_encode(store, topic, orders):
    with pytest.raises(ValueError, match="without serializers"):
        store.producer(key_serializer=str).send(orders, Order(1))
    with pytest.raises(ValueError, match="leave out the deserializers"):
        store.consumer(orders, value_deserializer=bytes)
    with pytest.raises(ValueError, match="twice, with different types"):
        store.consumer([orders, topic])


def test_only_a_view_with_json_loads_msgspec(path):
    program = """
import sys, pylog, pylog.aio
store = pylog.open(sys.argv[1])
text = store.create_topic("t").typed(str)
text.append("a")
assert [r.value for r in text.read(last=1)] == ["a"] and store.metrics().topics
assert not {"msgspec", "prometheus_client", "pydantic"} & sys.modules.keys()
text.typed(int)
assert "msgspec" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_an_object_in_a_plain_topic_is_refused_with_the_way_out(topic):
    with pytest.raises(TypeError, match=r"not dict\. To store objects, use Topic\.typed"):
        topic.append({"sku": 7})
