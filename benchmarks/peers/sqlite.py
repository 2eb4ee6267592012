"""The adapter for the standard library's sqlite3."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

_INSERT = "INSERT INTO log(value) VALUES (?)"
_ROWS_PER_INSERT = 250
_UNSYNCED_WAL_BYTES = 16 << 20


def grow_wal(db: sqlite3.Connection, pages: int, synchronous: str) -> None:
    """Bring the WAL to its full size now: overwriting it, the steady state, is faster."""
    db.execute("PRAGMA synchronous = OFF")
    for version in range(pages):
        db.execute(f"PRAGMA user_version = {version}")
    db.execute(f"PRAGMA synchronous = {synchronous}")
    db.execute("PRAGMA wal_checkpoint(RESTART)")


class Sqlite:
    """A table keyed by its row id, which is the offset plus one.

    - WAL needs one fsync a commit. FULL syncs each commit, and NORMAL only checkpoints, which
      keeps the file sound after a power cut. `unsynced="OFF"` does not.
    - An exclusive lock saves file locks on every commit, and nearly doubles single appends.
    - A commit writes whole pages, so the best `page_bytes` grows with the size of a commit.
    - A long WAL means few checkpoints when unsynced; when synced, its length does not matter.
    - One INSERT of many rows is nearly twice as fast as executemany.
    - mmap_size saves a read call for each page that the cache lacks.
    """

    def __init__(self, *, page_bytes: int, unsynced: str = "NORMAL") -> None:
        self._page_bytes = page_bytes
        self._unsynced = unsynced

    def open(self, directory: Path, synced: bool) -> None:
        self._db = sqlite3.connect(directory / "log.db", isolation_level=None)
        wal_pages = 1000 if synced else _UNSYNCED_WAL_BYTES // self._page_bytes
        self._db.executescript(f"""
            PRAGMA page_size = {self._page_bytes};
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = OFF;
            PRAGMA wal_autocheckpoint = {wal_pages};
            PRAGMA mmap_size = {1 << 40};
            PRAGMA cache_size = -65536;
            CREATE TABLE log(id INTEGER PRIMARY KEY, value BLOB);
        """)
        grow_wal(self._db, wal_pages, "FULL" if synced else self._unsynced)

    def append(self, values: Sequence[bytes]) -> None:
        # With no transaction open, each row commits by itself.
        self._db.executemany(_INSERT, zip(values))

    def append_many(self, batches: Iterable[Sequence[bytes]]) -> None:
        execute = self._db.cursor().execute
        for batch in batches:
            execute("BEGIN")
            for start in range(0, len(batch), _ROWS_PER_INSERT):
                rows = batch[start : start + _ROWS_PER_INSERT]
                execute(_INSERT + ",(?)" * (len(rows) - 1), rows)
            execute("COMMIT")

    def sync(self) -> None:
        self._db.execute("PRAGMA wal_checkpoint")

    def settle(self) -> None:
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def reopen(self, directory: Path, *, scattered: bool = False) -> None:
        self._db = sqlite3.connect(directory / "log.db", isolation_level=None)
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute(f"PRAGMA mmap_size = {0 if scattered else 1 << 40}")

    def scan(self) -> tuple[int, bytes]:
        row_id, value = 0, b""
        for row_id, value in self._db.execute("SELECT id, value FROM log"):  # noqa: B007
            pass
        return row_id - 1, value

    def get(self, offsets: Iterable[int]) -> bytes | None:
        execute = self._db.cursor().execute
        value = None
        execute("BEGIN")
        for offset in offsets:
            (value,) = execute("SELECT value FROM log WHERE id = ? + 1", (offset,)).fetchone()
        execute("COMMIT")
        return value

    def close(self) -> None:
        self._db.close()


class SqliteTables(Sqlite):
    """Adds plain rowid tables for transactions: two of values, one with keys, one of offsets."""

    def open(self, directory: Path, synced: bool) -> None:
        super().open(directory, synced)
        self._db.executescript("""
            CREATE TABLE other(id INTEGER PRIMARY KEY, value BLOB);
            CREATE TABLE keyed(id INTEGER PRIMARY KEY, key BLOB, value BLOB);
            CREATE TABLE offsets(partition INTEGER PRIMARY KEY, offset INTEGER);
            INSERT INTO offsets VALUES (0, 0);
        """)

    def transact(self, values: Sequence[bytes], times: int) -> None:
        """Each time, one commit adds the values to both tables and moves the offset on."""
        execute = self._db.cursor().execute
        rows = ",".join(["(?)"] * len(values))
        inserts = [f"INSERT INTO {table}(value) VALUES {rows}" for table in ("log", "other")]
        for _ in range(times):
            execute("BEGIN")
            for insert in inserts:
                execute(insert, values)
            execute("UPDATE offsets SET offset = offset + 1 WHERE partition = 0")
            execute("COMMIT")

    def append_keyed(self, keys_and_values: Sequence[bytes], times: int) -> None:
        """Each time, one commit adds all the rows. Keys and values alternate."""
        rows = ",".join(["(?,?)"] * (len(keys_and_values) // 2))
        insert = f"INSERT INTO keyed(key, value) VALUES {rows}"
        for _ in range(times):
            self._db.execute(insert, keys_and_values)

    def rows(self, table: str) -> list[tuple[object, ...]]:
        return self._db.execute(f"SELECT * FROM {table}").fetchall()
