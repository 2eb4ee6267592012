"""The last sequence that each transaction id has committed, in __pylog_sequences.

The key is the id in UTF-8. The value is an i16 version, 0, and the sequence as an i64.
"""

from __future__ import annotations

import struct

from pylog._native import Staging
from pylog._storage.storage import Storage
from pylog._storage.tables import Table

SEQUENCES_TOPIC = "__pylog_sequences"
_VALUE = struct.Struct(">hq")


class Sequences:
    def __init__(self, storage: Storage) -> None:
        self._table = Table(storage, SEQUENCES_TOPIC)

    def lock_name(self, transaction_id: str) -> str:
        """Held from reading an id's last sequence until its next is committed."""
        return f"the transaction id {transaction_id}"

    def last(self, transaction_id: str) -> int | None:
        value = self._table.read().get(transaction_id.encode())
        return None if value is None else int(_VALUE.unpack_from(value)[1])

    def stage(self, transaction_id: str, sequence: int) -> Staging:
        staging = self._table.new_staging()
        staging.add(_VALUE.pack(0, sequence), transaction_id, None, None, 0)
        return staging
