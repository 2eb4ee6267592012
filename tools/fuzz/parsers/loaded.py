"""The files that `pylog write` loads, and the fields that it takes from their rows."""

from __future__ import annotations

import gzip
from contextlib import suppress
from datetime import UTC
from functools import partial

from pylog._cli.input import dates, fields, lines
from pylog._cli.loading.delimited import Layout
from pylog._cli.loading.formats import Reader
from pylog._cli.loading.rows import Limits
from tools.fuzz.parsers.parser import Parser, saved

_DELIMITED = [
    Reader("csv", None, Layout()),
    Reader("tsv", None, Layout()),
    Reader("csv", "cp1252", Layout(";", 3, None, False)),
    Reader("csv", "utf-16", Layout(",", None, ("a", "b", "c"), True)),
]


def _rows(reader: Reader, data: bytes, block_bytes: int) -> list[bytes | None]:
    rows: list[bytes | None] = []
    with saved(data).open("rb") as file:
        for block in reader.read(file, "input", Limits(block_bytes, 1 << 16), lambda _: None):
            rows += [row if isinstance(row, bytes) else None for row in block.rows]
    return rows


def _load(reader: Reader, data: bytes) -> None:
    """A file with no bad row gives the same rows however it is cut into blocks."""
    with suppress(*lines.UNREADABLE):
        whole, pieces = _rows(reader, data, 1 << 16), _rows(reader, data, 16)
        assert None in whole or None in pieces or whole == pieces, (whole, pieces)


def _delimited(data: bytes) -> None:
    """The first byte chooses the options."""
    _load(_DELIMITED[int.from_bytes(data[:1]) % len(_DELIMITED)], data[1:])


def _fields(data: bytes) -> None:
    for order in None, *dates.ORDERS:
        with suppress(ValueError):
            fields.FieldParser("k.id", "t", None, UTC, order)(data)


_TABLE = b'a title\n\nid,name,when\n1,"a ""b""\nc",2025-01-31\r\n2,,1.5\n'
_TIMES = (
    b"1700000000",
    b'"2025-01-31T08:00:00Z"',
    b'"31 Jan 2025 8:00 pm"',
    b'"1/31/2025"',
    b"1.7e9",
)
_TABLES = [
    *(b"\0" + _TABLE.replace(b",", separator) for separator in (b",", b";")),
    b"\1" + _TABLE.replace(b",", b"\t"),
    b"\2" + _TABLE.replace(b",", b";"),
    *(options + _TABLE.decode().encode("utf-16") for options in (b"\0", b"\3")),
]
_ENVELOPE = b'{"value": {"base64": "AA=="}, "key": "k", "headers": [["h", null]], "timestamp": 1.0}'

PARSERS = {
    "csv": Parser(_delimited, _TABLES),
    "json": Parser(
        partial(_load, Reader("json", None, Layout())),
        [b'[{"a": [1, "]\\""]}, 2,\n null]', b'{"a": 1}\n\n[2]\n'],
    ),
    "lines": Parser(
        partial(_load, Reader("lines", None, Layout())),
        [b"a\r\nb\n\nc", gzip.compress(_TABLE, mtime=0)],
    ),
    "fields": Parser(_fields, [b'{"k": {"id": [1]}, "t": %b}' % time for time in _TIMES]),
    "envelopes": Parser(fields.parse_envelope, [_ENVELOPE], (ValueError,), reads_json=True),
}
