"""The files that `pylog write` loads, and the fields that it takes from their rows."""

from __future__ import annotations

import gzip
from contextlib import suppress
from datetime import UTC
from functools import partial

from pylog._cli.input import fields, lines
from pylog._cli.loading.delimited import Layout
from pylog._cli.loading.formats import Reader
from pylog._cli.loading.rows import Limits
from tools.fuzz.parsers.parser import Parser, saved


def _rows(format: str, data: bytes, block_bytes: int) -> list[bytes | None]:
    rows: list[bytes | None] = []
    with saved(data).open("rb") as file:
        reader, limits = Reader(format, None, Layout()), Limits(block_bytes, 1 << 16)
        for block in reader.read(file, "input", limits, lambda _: None):
            rows += [row if isinstance(row, bytes) else None for row in block.rows]
    return rows


def _load(format: str, data: bytes) -> None:
    """A file with no bad row gives the same rows however it is cut into blocks."""
    with suppress(*lines.UNREADABLE):
        whole, pieces = _rows(format, data, 1 << 16), _rows(format, data, 16)
        assert None in whole or None in pieces or whole == pieces, (whole, pieces)


def _delimited(data: bytes) -> None:
    for format in "csv", "tsv":
        with suppress(ValueError):
            _load(format, data)


_TABLE = b'a title\n\nid,name,when\n1,"a ""b""\nc",2025-01-31\r\n2,,1.5\n'
_TIMES = (
    b"1700000000",
    b'"2025-01-31T08:00:00Z"',
    b'"31 Jan 2025 8:00 pm"',
    b'"1/31/2025"',
    b"1.7e9",
)
_TABLES = [
    *(_TABLE.replace(b",", separator) for separator in (b",", b";", b"\t")),
    _TABLE.decode().encode("utf-16"),
]
_ENVELOPE = b'{"value": {"base64": "AA=="}, "key": "k", "headers": [["h", null]], "timestamp": 1.0}'

PARSERS = {
    "csv": Parser(_delimited, _TABLES),
    "json": Parser(
        partial(_load, "json"),
        [b'[{"a": [1, "]\\""]}, 2,\n null]', b'{"a": 1}\n\n[2]\n'],
        (ValueError,),
    ),
    "lines": Parser(
        partial(_load, "lines"), [b"a\r\nb\n\nc", gzip.compress(_TABLE, mtime=0)], (ValueError,)
    ),
    "fields": Parser(
        fields.FieldParser("k.id", "t", None, UTC, None),
        [b'{"k": {"id": [1]}, "t": %b}' % time for time in _TIMES],
        (ValueError,),
        reads_json=True,
    ),
    "envelopes": Parser(fields.parse_envelope, [_ENVELOPE], (ValueError,), reads_json=True),
}
