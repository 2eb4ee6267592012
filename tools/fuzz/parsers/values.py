"""Records' values, as `--decode` reads them, and the records of a schema registry."""

from __future__ import annotations

import json
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any
from unittest import mock

from google.protobuf import descriptor_pb2, message

from pylog import Record
from pylog._inspect.decode import avro, decoder, protobuf, registry
from pylog._inspect.decode.documents import Parse, Undecodable, parse_msgpack
from tools.fuzz.parsers.parser import Parser
from tools.fuzz.samples import SEPARATOR

_TYPES = [{"name": "A", "nested_type": [{"name": "B"}]}, {"name": "C"}]
_DESCRIPTORS = descriptor_pb2.FileDescriptorSet(
    file=[{"name": "a.proto", "message_type": _TYPES}]
).SerializeToString()
_PARSERS: list[Parse] = [
    decoder._parse_framed_json,
    parse_msgpack,
    decoder._maybe_framed(avro.parser('"string"')),
    decoder._protobuf(protobuf.Messages(_DESCRIPTORS), "C"),
]


class _Scan(list[Record]):
    end = None

    def close(self) -> None:
        pass


def _record(value: bytes) -> Record:
    return Record("t", 0, 0, 0, None, value, ())


def _value(data: bytes) -> None:
    """In each encoding, a value becomes JSON, or is kept with the reason."""
    for parse in _PARSERS:
        decoded = decoder.Decoder(parse).decode(_record(data))
        assert (decoded.value is None) != (decoded.error is None)
        with suppress(RecursionError):
            json.loads(decoded.value or b"0", parse_int=str, parse_float=str)
    with suppress(Undecodable):
        assert data.endswith(protobuf.split_indexes(data)[1])


def _registered(data: bytes) -> None:
    """The input is the records of the registry's topic, and then a header that names a schema.

    A Decoder would catch any exception, so the registry is called without one. The payload is
    fixed, since libraries parse that, and protoc does not run, since it is a process.
    """
    *schemas, header = data.split(SEPARATOR)
    topic = SimpleNamespace(read=lambda start: closing(_Scan(map(_record, schemas))))
    store: Any = SimpleNamespace(topic=lambda _: topic)
    found, (id, indexes) = registry.Registry(store), registry.split_header(header) or (1, b"\0")
    found.has("s", id)
    with (
        mock.patch.object(protobuf, "_compile", return_value=_DESCRIPTORS),
        mock.patch("fastavro.schemaless_reader", return_value={"datum": None}),
        mock.patch.object(registry, "parse_json", len),
        suppress(message.DecodeError),
    ):
        found.parse("s", id, b"", indexes)


def _schema(number: int, schema: object, **fields: object) -> bytes:
    text = json.dumps(schema)
    return json.dumps(
        {"subject": ":.c:s", "version": number, "id": number, "schema": text, **fields}
    ).encode()


_NAMED = {"type": "record", "name": "n", "fields": [{"name": "a", "type": ["null", "long"]}]}
_REFERENCES = [{"name": "n", "subject": "s", "version": 2}]
_FIRST = b"\0\0\0\0\1"
_REGISTRIES = [
    [
        _schema(2, _NAMED),
        _schema(1, {"type": "array", "items": "n"}, references=_REFERENCES),
        _FIRST,
    ],
    [_schema(1, {"type": "bytes", "logicalType": "decimal"}, guid="0" * 32), b"\1" + bytes(16)],
    [_schema(1, {}, schemaType="JSON", md5="A" * 22 + "=="), _FIRST],
    [
        _schema(2, ""),
        _schema(1, "", schemaType="PROTOBUF", references=_REFERENCES),
        _FIRST + b"\4\0\0",
    ],
]
_VALUES = [
    b'{"a": [1.50, null, "\\u00e9"]}',
    b"\x82\1\xc4\1\xff\xa1a\x92\xd4\1\2\xca\x7f\x80\0\0",
    _FIRST + b"\2a",
    b"\4\2\0rest",
]

PARSERS = {
    "values": Parser(_value, _VALUES),
    "registry": Parser(
        _registered, [SEPARATOR.join(each) for each in _REGISTRIES], (Undecodable,), reads_json=True
    ),
}
