"""The adapter for persist-queue."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from persistqueue.sqlqueue import SQLiteQueue

from .sqlite import grow_wal

_AS_THEY_ARE = SimpleNamespace(dumps=bytes, loads=bytes)


class PersistQueue:
    """A `SQLiteQueue`. The file queue syncs only full chunks, and renames a file for each put.

    - Values are not pickled.
    - It takes no SQLite settings, so those of `Sqlite` are made on its connection.
    - Every put commits. It has no call for a batch, and so enters no workload of batches.
    - A get deletes its record, so it enters no workload of look-ups either.
    """

    _queue: Any

    def open(self, directory: Path, synced: bool) -> None:
        self.reopen(directory)
        if synced:
            grow_wal(self._queue._putter, 1000, "FULL")
        else:
            self._queue._putter.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4096"
            )

    def append(self, values: Sequence[bytes]) -> None:
        put = self._queue.put
        for value in values:
            put(value)

    def append_many(self, batches: Iterable[Sequence[bytes]]) -> None:
        for batch in batches:
            self.append(batch)

    def sync(self) -> None:
        self._queue._putter.execute("PRAGMA wal_checkpoint")

    def settle(self) -> None:
        self.sync()

    def reopen(self, directory: Path, *, scattered: bool = False) -> None:
        self._queue = SQLiteQueue(str(directory), serializer=_AS_THEY_ARE)
        self._queue._putter.executescript(
            f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA mmap_size = {1 << 40}"
        )

    def scan(self) -> tuple[int, bytes]:
        last = self._queue.queue()[-1]
        return last["id"] - 1, last["data"]

    def get(self, offsets: Iterable[int]) -> bytes | None:
        get, value = self._queue.get, None
        for offset in offsets:
            value = get(False, None, offset + 1)
        return value

    def close(self) -> None:
        self._queue.close()
