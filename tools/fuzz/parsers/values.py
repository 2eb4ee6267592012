"""Records' values, as `--decode` reads them, and the records of a schema registry."""

from __future__ import annotations

import json
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any
from unittest import mock

from pylog import Record
from pylog._inspect.decode import protobuf, registry
from pylog._inspect.decode.decoder import Decoder, open_decoder
from pylog._inspect.decode.documents import Undecodable, parse_json, parse_msgpack
from tools.fuzz.parsers.parser import Parser
from tools.fuzz.samples import SEPARATOR


class _Scan(list[Record]):
    end = None

    def close(self) -> None:
        pass


def _record(value: bytes) -> Record:
    return Record("t", 0, 0, 0, None, value, ())


def _decode(decoder: Decoder, value: bytes) -> None:
    """A value becomes JSON, or is kept with the reason."""
    decoded = decoder.decode(_record(value))
    assert decoded.value is None or decoded.error is None
    with suppress(RecursionError):
        json.loads(decoded.value or b"0", parse_int=str, parse_float=str)


def _value(data: bytes) -> None:
    for parse in parse_json, parse_msgpack:
        _decode(Decoder(parse), data)
    registry.split_header(data)
    with suppress(Undecodable):
        assert data.endswith(protobuf.split_indexes(data)[1])


def _registered(data: bytes) -> None:
    """The input is the records of the registry's topic, and then the payload of schema 1."""
    *schemas, payload = data.split(SEPARATOR)
    topic = SimpleNamespace(read=lambda start: closing(_Scan(map(_record, schemas))))
    store: Any = SimpleNamespace(topic=lambda _: topic)
    with mock.patch.object(protobuf, "_compile", return_value=b""):  # It starts a process.
        _decode(open_decoder("auto", None, None, store), b"\0\0\0\0\1" + payload)


def _schema(number: int, schema: object, **fields: object) -> bytes:
    text = json.dumps(schema)
    return json.dumps(
        {"subject": ":.c:s", "version": number, "id": number, "schema": text, **fields}
    ).encode()


_NAMED = {"type": "record", "name": "n", "fields": [{"name": "a", "type": ["null", "long"]}]}
_REFERENCES = [{"name": "n", "subject": "s", "version": 2}]
_REGISTRIES = [
    [
        _schema(2, _NAMED),
        _schema(1, {"type": "array", "items": "n"}, references=_REFERENCES),
        b"\2\2\4\0",
    ],
    [
        _schema(1, {"type": "bytes", "logicalType": "decimal", "precision": 2}, guid="0" * 32),
        b"\2\7",
    ],
    [_schema(1, {}, schemaType="JSON", md5="A" * 22 + "=="), b"[1]"],
    [_schema(2, ""), _schema(1, "", schemaType="PROTOBUF", references=_REFERENCES), b"\0"],
]
_VALUES = [
    b'{"a": [1.50, null, "\\u00e9"]}',
    b"\x82\1\xc4\1\xff\xa1a\x92\xd4\1\2\xca\x7f\x80\0\0",
    b"\1" + bytes(17),
    b"\4\2\0rest",
]

PARSERS = {
    "values": Parser(_value, _VALUES),
    "registry": Parser(
        _registered, [SEPARATOR.join(each) for each in _REGISTRIES], reads_json=True
    ),
}
