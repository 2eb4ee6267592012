"""The last sequence that each transaction id has committed, in __pylog_sequences.

The key is the id in UTF-8. The value is an i16 version, 0, and the sequence as an i64.
"""

from __future__ import annotations

import struct

from pylog._native import Section, Staging
from pylog._storage.documents import damaged
from pylog._storage.storage import Storage
from pylog._storage.tables import Table

SEQUENCES_TOPIC = "__pylog_sequences"
_VALUE = struct.Struct(">hq")


def encode_sequence(sequence: int) -> bytes:
    return _VALUE.pack(0, sequence)


def decode_sequence(transaction_id: str, value: bytes | None) -> int | None:
    if value is not None and len(value) < _VALUE.size:
        raise damaged(f"{SEQUENCES_TOPIC}-0", f"malformed sequence for {transaction_id!r}")
    return None if value is None else int(_VALUE.unpack_from(value)[1])


class Sequences:
    def __init__(self, storage: Storage) -> None:
        self._directory = storage.directory
        self._table = Table(storage, SEQUENCES_TOPIC)

    def reserved(self, transaction_id: str) -> Section[int | None]:
        """Gives the id's last sequence, which nobody else can change until the block ends."""

        def settled_last() -> int | None:
            # A killed holder may lose this lock before it is seen to be dead, with its commit
            # made but not yet showing.
            self._table.settle(self._directory.timeout)
            return self.last(transaction_id)

        return self._directory.lock_and(f"the transaction id {transaction_id}", settled_last)

    def last(self, transaction_id: str) -> int | None:
        return decode_sequence(transaction_id, self._table.read().get(transaction_id.encode()))

    def stage(self, transaction_id: str, sequence: int) -> Staging:
        staging = self._table.new_staging()
        staging.add(encode_sequence(sequence), transaction_id, None, None, 0)
        return staging
