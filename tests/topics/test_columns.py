"""Reading without an object for each record: batches, NumPy and Arrow."""

import gc
from datetime import UTC, datetime

import duckdb
import numpy as np
import polars
import pyarrow
import pytest

import pylog
from tests.support.stored import logs_of, mappings_under, numbered


@pytest.mark.parametrize("mmap", [True, False])
def test_batches_hold_the_same_records_across_codecs_and_segments(path, mmap):
    items = [None, b"", b"a", b"bc" * 9] * 2500
    with pylog.open(path, mmap=mmap) as store:
        topic = store.create_topic("events", partitions=2, segment_bytes=1 << 18, fsync=False)
        for compression in (None, "zstd", None):
            topic.configure(compression=compression)
            topic.append_many(items, keys=items[::-1], timestamps=range(len(items)), partition=1)
        scan = topic.read(start={1: 3}, stop={1: 29_990})
        rows = [
            (batch.partition, offset, time, batch.key(row), batch.value(row))
            for batch in list(scan.batches())
            for row, (offset, time) in enumerate(zip(batch.offsets, batch.timestamps, strict=True))
        ]
        assert len(rows) == 29_987
        assert rows == [(r.partition, r.offset, r.timestamp, r.key, r.value) for r in scan]


def test_columns_locate_each_value_in_a_read_only_buffer(topic):
    topic.append_many([b"first", None, b""], keys=[None, b"key", None])
    (batch,) = topic.read().batches()
    assert (batch.value_lengths.tolist(), batch.key_lengths.tolist()) == ([5, -1, 0], [-1, 3, -1])
    assert batch.buffer[batch.value_starts[0] :][:5].tobytes() == b"first"
    assert batch.buffer[batch.key_starts[1] :][:3].tobytes() == b"key"
    assert (len(batch), batch.buffer.dtype, batch.value(0).readonly) == (3, np.uint8, True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        batch.buffer.flags.writeable = True
    with pytest.raises(IndexError):
        batch.value(3)


def test_the_buffer_is_the_mapped_segment_itself(topic, path):
    topic.append_many(numbered(100))
    (batch,) = topic.read().batches()
    address = batch.buffer.ctypes.data
    found = [rest for addresses, *rest in mappings_under(path) if address in addresses]
    assert found == [["r--s", str(logs_of(path)[0])]]


def test_a_view_keeps_its_mapping_alive_and_no_longer(path):
    with pylog.open(path) as store:
        store.create_topic("events").append(b"still here")
        view = next(store.topic("events").read().batches()).value(0)
        store.delete_topic("events")
    del store
    gc.collect()
    assert view == b"still here"
    del view
    assert mappings_under(path) == []


@pytest.mark.parametrize(("value", "message"), [(None, "is null"), (b"abc", "has 3 bytes")])
def test_to_numpy_names_the_value_that_does_not_fit(topic, value, message):
    topic.append_many([bytes(4), value])
    with pytest.raises(ValueError, match=f"offset 1 of partition 0 {message}"):
        topic.read().to_numpy("i4")


@pytest.mark.parametrize("dtype", [object, "S", [("a", object)]])
def test_to_numpy_never_makes_pointers_of_stored_bytes(topic, dtype):
    topic.append(b"\1" * 8)
    with pytest.raises(TypeError, match="no fixed layout"):
        topic.read().to_numpy(dtype)


def test_arrow_has_the_fields_of_a_record(topic):
    empty = topic.read().to_arrow()
    topic.append(None, key=b"\xff", headers=[("a", b"1"), ("b", None)], timestamp=1000)
    topic.append(b"", timestamp=2000)
    table = topic.read().to_arrow()
    table.validate(full=True)
    assert (len(empty), empty.schema) == (0, table.schema)
    assert table.schema.field("timestamp").type == pyarrow.timestamp("ms", "UTC")
    assert table.to_pydict() == {
        "topic": ["events"] * 2,
        "partition": [0, 0],
        "offset": [0, 1],
        "timestamp": [datetime.fromtimestamp(seconds, UTC) for seconds in (1, 2)],
        "key": [b"\xff", None],
        "value": [None, b""],
        "headers": [[{"name": "a", "value": b"1"}, {"name": "b", "value": None}], []],
    }


def test_arrow_strings_name_the_value_that_is_no_text(topic):
    topic.append_many(["é", None, b"\xc3"])
    assert topic.read(stop=2).to_arrow(value="string")["value"].to_pylist() == ["é", None]
    with pytest.raises(ValueError, match="offset 2 of partition 0 is not UTF-8"):
        topic.read().to_arrow(value="string")
    with pytest.raises(ValueError, match="'binary', 'string'"):
        topic.read().to_arrow(key="text")


@pytest.fixture
def orders(store):
    topic = store.create_topic("orders", partitions=2, fsync=False)
    topic.append_many(f'{{"sku": {number}}}' for number in range(20_000))
    return topic.read()


def test_polars_takes_a_scan(orders):
    frame = polars.DataFrame(orders)
    assert frame.select("partition", "offset", "value").rows() == [
        (record.partition, record.offset, record.value) for record in orders
    ]


def test_duckdb_queries_a_scan_again_and_again(orders):
    with duckdb.connect() as database:
        database.register("texts", orders.to_arrow(value="string"))
        total = database.sql("select sum((value->>'sku')::int) from texts").fetchall()
        assert total == [(sum(range(20_000)),)]
        for _ in range(2):
            counts = database.sql("select partition, count(*) from orders group by 1 order by 1")
            assert counts.fetchall() == [(0, 10_000), (1, 10_000)]
