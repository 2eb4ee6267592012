"""How far each partition has been copied, as the destination stores it in __pylog_mirrors.

Keys and values are JSON; docs/format.md gives their fields.
"""

from __future__ import annotations

import json
import zlib
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pylog._api.store import Store, store_backend
from pylog._base.errors import Unsupported
from pylog._native import Record

POSITIONS_TOPIC = "__pylog_mirrors"
CLAIM = ""
"""The destination's id until the first batch is stored. The topic may not exist yet."""
_VERSION = 1


class Progress(NamedTuple):
    offset: int
    """The next offset to copy."""
    tombstone_offset: int = 0
    """Tombstones below this were gone before the copy began, so it has not missed them."""
    last_offset: int | None = None
    last_crc: int | None = None
    """The last copied record's checksum. A restored source has another record at that offset."""


class Saved(NamedTuple):
    group: str
    source_id: str
    partition: int
    topic: str
    destination_id: str
    progress: Progress

    def encode(self) -> tuple[bytes, bytes]:
        key = [self.group, self.source_id, self.partition]
        value = {"version": _VERSION, "topic": self.topic, "destination": self.destination_id}
        return _dump(key), _dump(value | self.progress._asdict())

    @classmethod
    def decode(cls, key: bytes, value: bytes) -> Saved:
        with suppress(ValueError, TypeError, KeyError, RecursionError, msgspec.DecodeError):
            place, facts = json.loads(key), json.loads(value)
            if facts["version"] == _VERSION:
                progress = [facts[name] for name in Progress._fields]
                return msgspec.convert(
                    [*place, facts["topic"], facts["destination"], progress], cls
                )
        raise Unsupported(
            f"{POSITIONS_TOPIC} holds {key[:200]!r} in a form that this pylog cannot read. Upgrade "
            "pylog, or if no mirror wrote it, have a Kafka client send a tombstone for that key"
        )


def _dump(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def load(dst: Store) -> list[Saved]:
    return [Saved.decode(*each) for each in store_backend(dst).read_table(POSITIONS_TOPIC).items()]


def checksum(record: Record) -> int:
    crc = zlib.crc32(record.timestamp.to_bytes(8, "big", signed=True))
    return zlib.crc32(record.value or b"", zlib.crc32(record.key or b"", crc))
