"""The adapter for RocksDB, through rocksdict."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import rocksdict

_KEY = struct.Struct(">Q")
_RECYCLED_WAL_BYTES = 4 << 20


class RocksDb:
    """A database with big-endian keys, which sort as offsets do.

    - Raw mode skips rocksdict's type tags, and a write batch makes one WAL write of many records.
    - The WAL stays on, or a write would not survive kill -9.
    - No compression, as in the other stores. Plain tables, mapped, read faster than block tables.
    - A vector memtable is the cheapest to append to, but very slow to read: `settle` first.
    - `recycle_wal` overwrites old WAL files, so that a sync commits no file-system metadata. That
      is 40% faster for small synced writes, but needs small memtables, which slow large ones.
    """

    def __init__(self, *, recycle_wal: bool = False) -> None:
        self._recycle_wal = recycle_wal

    def _options(self) -> rocksdict.Options:
        table = rocksdict.PlainTableFactoryOptions()
        table.user_key_length = _KEY.size
        table.hash_table_ratio = 0
        options = rocksdict.Options(raw_mode=True)
        options.set_plain_table_factory(table)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        options.set_allow_concurrent_memtable_write(False)
        options.set_memtable_factory(rocksdict.MemtableFactory.vector())
        options.set_allow_mmap_reads(True)
        if self._recycle_wal:
            options.set_recycle_log_file_num(4)
            options.set_write_buffer_size(_RECYCLED_WAL_BYTES)
        return options

    def open(self, directory: Path, synced: bool) -> None:
        self._db = rocksdict.Rdict(str(directory), self._options())
        if self._recycle_wal:
            # Reach the steady state, in which every WAL file has been filled once before.
            for _ in range(4):
                for _ in range(_RECYCLED_WAL_BYTES // 4096):
                    self._db[_KEY.pack(0)] = bytes(4096)
                self._db.flush()
        writes = rocksdict.WriteOptions()
        writes.sync = synced
        self._db.set_write_options(writes)
        self._end = 0

    def append(self, values: Sequence[bytes]) -> None:
        db = self._db
        for key, value in self._keyed(values):
            db[key] = value

    def append_many(self, batches: Iterable[Sequence[bytes]]) -> None:
        for batch in batches:
            write = rocksdict.WriteBatch(raw_mode=True)
            for key, value in self._keyed(batch):
                write[key] = value
            self._db.write(write)

    def sync(self) -> None:
        self._db.flush_wal(True)

    def reopen(self, directory: Path, *, scattered: bool = False) -> None:
        options = self._options()
        options.set_advise_random_on_open(scattered)
        self._db = rocksdict.Rdict(str(directory), options)

    def settle(self) -> None:
        self._db.flush()
        self._db.compact_range(None, None)

    def scan(self) -> tuple[int, bytes]:
        key: Any = b""
        value = b""
        for key, value in self._db.items():  # noqa: B007
            pass
        return _KEY.unpack(key)[0], value

    def get(self, offsets: Iterable[int]) -> bytes | None:
        db, pack = self._db, _KEY.pack
        value: bytes | None = None
        for offset in offsets:
            value = db[pack(offset)]
        return value

    def close(self) -> None:
        self._db.close()

    def _keyed(self, values: Sequence[bytes]) -> Iterable[tuple[bytes, bytes]]:
        start = self._end
        self._end += len(values)
        return zip(map(_KEY.pack, range(start, self._end)), values, strict=True)
