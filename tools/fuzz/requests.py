"""A Python target: requests to a server, from the bytes of each to the bytes of its response.

An input is requests with a separator between them. They go to a new store, which has a topic, a
group with a member, and an open transaction. Whatever they are, the server may only answer or
refuse, and what it has stored must be readable.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import pylog
from pylog._api.store import store_backend
from pylog._format import codecs
from pylog._format.batches import HEADER, LENGTH_END, TRANSACTIONAL, Header, encode_record, with_crc
from pylog._native.segments import Bytes
from pylog._serve.broker import Broker
from pylog._serve.groups import coordinator, group
from pylog._serve.limits import Budget, Lease, OverBudget
from pylog._serve.log import administration
from pylog._serve.producers import transactions
from pylog._serve.protocol.decoding import Decoder, Malformed
from pylog._serve.protocol.encoding import encode
from pylog._serve.protocol.schemas import Schema, fields_of
from pylog._serve.requests import dispatch
from pylog._serve.requests.session import Session
from pylog._serve.security.access import Access, Rules
from tools.fuzz import samples
from tools.fuzz.samples import SEPARATOR

_JOIN, _SYNC, _NEW_PRODUCER, _ADD_PARTITIONS, _ADD_OFFSETS, _END = 11, 14, 22, 24, 25, 26
_PRODUCER_ID, _MEMBER_ID = 7, "t"
# Every name is "t", and every other number 0.
_BY_TYPE: dict[str | None, Any] = {
    "string": "t",
    "bytes": b"\0\0\0\0\0\1\0\1t\xff\xff\xff\xff",
    "timedelta_i32": timedelta(minutes=1),
    "timedelta_i64": timedelta(minutes=1),
    "uuid": None,
}
_BY_NAME = {
    **dict.fromkeys(["producer_id", "v3_and_below_producer_id"], _PRODUCER_ID),
    **dict.fromkeys(["generation_id", "generation_id_or_member_epoch", "acks", "committed"], 1),
    **dict.fromkeys(["max_bytes", "partition_max_bytes"], 1000),
    **dict.fromkeys(["resource_type", "count"], 2),
    "group_instance_id": None,
    "protocol_type": "consumer",
    "value": "90000",
}


def _plausible(schema: Schema, given: dict[str, Any]) -> dict[str, Any]:
    fields = {}
    for field in fields_of(schema):
        value: Any
        if field.name == "configs":
            value = {"name": "retention.ms", "value": "90000"}
        elif field.schema is not None:
            value = _plausible(field.schema, given)
        else:
            value = _BY_NAME.get(field.name, _BY_TYPE.get(field.kafka_type, 0))
        fields[field.name] = given.get(field.name, [value] if field.is_array else value)
    return fields


def _request(key: int, version: int, **given: Any) -> bytes:
    schema = dispatch.schemas(key, version)[0]
    chunks: list[Bytes] = []
    encode(
        schema.__header_schema__, {"request_api_key": key, "request_api_version": version}, chunks
    )
    encode(schema, _plausible(schema, {"records": _batch(0), **given}), chunks)
    return b"".join(chunks)


def _batch(attributes: int) -> bytes:
    records = bytes(encode_record(0, 0, b"key", b"value") + encode_record(1, 5, b"key", None))
    codec = attributes & ~TRANSACTIONAL
    body = codecs.compressor(codec)(records) if codec else records
    length, times = HEADER.size - LENGTH_END + len(body), (samples.NOW_MS, samples.NOW_MS + 5)
    header = Header(0, length, 0, 2, 0, attributes, 1, *times, _PRODUCER_ID, 0, 0, 2)
    return with_crc(HEADER.pack(*header) + body)


def seeds() -> Iterator[bytes]:
    for key, api in dispatch.APIS.items():
        versions = range(api.lowest, api.highest + 1)
        yield from (_request(key, version) for version in {api.lowest, api.highest})
        yield SEPARATOR.join(_request(key, version) for version in versions)
    for attributes in *range(1, 5), TRANSACTIONAL:
        produce = _request(dispatch.PRODUCE, 9, records=_batch(attributes))
        yield SEPARATOR.join(
            [produce, produce, _request(28, 3), _request(_END, 3), _request(1, 12)]
        )
    yield _request(19, 7, name="new", num_partitions=2, replication_factor=1, assignments=[])


def _mended(frame: bytes) -> bytes:
    """Give a Produce request's batches their CRCs, so that their records are looked at."""
    version = int.from_bytes(frame[2:4])
    if frame[:2] == bytes(2) and 3 <= version <= dispatch.APIS[dispatch.PRODUCE].highest:
        schema = dispatch.schemas(dispatch.PRODUCE, version)[0]
        decoder = Decoder(memoryview(frame), Lease(Budget(2**62)))
        with suppress(Malformed):
            decoder.read(schema.__header_schema__)
            for topic in decoder.read(schema).topic_data:
                for batch in (bytes(each.records or b"") for each in topic.partition_data):
                    if len(batch) >= HEADER.size:
                        frame = frame.replace(batch, with_crc(batch))
    return frame


class Target:
    def __init__(self, scratch: Path) -> None:
        self._root = scratch / "data"
        self.refused = 0
        """How many requests of the last input would have closed their connection unanswered."""
        self._prelude = [
            _request(_JOIN, 3, member_id=""),
            _request(_SYNC, 3),
            *(_request(key, 1) for key in (_NEW_PRODUCER, _ADD_PARTITIONS, _ADD_OFFSETS)),
        ]

    def run(self, data: bytes) -> None:
        self.refused = 0
        shutil.rmtree(self._root, ignore_errors=True)
        with ExitStack() as stack:
            for module, name, replacement in (
                (transactions, "new_producer_id", lambda: _PRODUCER_ID),
                (coordinator, "new_member_id", lambda _: _MEMBER_ID),
                (group, "new_member_id", lambda _: "invited"),
                (administration, "MOST_PARTITIONS", 4),
            ):
                stack.enter_context(mock.patch.object(module, name, replacement))
            store = stack.enter_context(pylog.open(self._root))
            store.create_topic("t").append_many([b"a", b"b"])
            broker = stack.enter_context(closing(Broker(store_backend(store))))
            broker.stop_waiting()
            access = Access(Rules(None, None, None, False), broker.directory, writable=True)
            session = Session(broker, access, "127.0.0.1", ("127.0.0.1", 9092))
            for frame in [*self._prelude, *map(_mended, data.split(SEPARATOR))]:
                try:
                    list(dispatch.answer(session, [memoryview(frame)]))
                except (Malformed, OverBudget):
                    self.refused += 1
                session.farewell = None
            for name in store.topics():
                for record in store.topic(name).read():
                    repr(record.headers)
            for name in store.groups():
                store.group(name).offsets()
