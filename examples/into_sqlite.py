"""Apply each record to a SQLite table exactly once.

pylog cannot commit to another database. So the offsets live in SQLite, change in the same
transaction as the rows, and are restored by on_assign. The group only shares out the partitions
among any number of these. It ends when it has caught up.

    echo '{"account": "ann", "cents": 250}' | pylog write data payments
    python examples/into_sqlite.py data totals.db
"""

import argparse
import json
import sqlite3
from contextlib import closing

import pylog

SCHEMA = """
CREATE TABLE IF NOT EXISTS totals (account TEXT PRIMARY KEY, cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS offsets (
    topic TEXT, partition INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, partition)
);
"""
ADD = (
    "INSERT INTO totals VALUES (:account, :cents) ON CONFLICT DO UPDATE SET cents = cents + :cents"
)


def saved_offsets(database: sqlite3.Connection) -> dict[tuple[str, int], int]:
    rows = database.execute("SELECT topic, partition, next FROM offsets")
    return {(topic, partition): offset for topic, partition, offset in rows}


def apply(database: sqlite3.Connection, records: list[pylog.Record]) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        # If this process stalled, its partitions' next owner may have applied these already.
        saved = saved_offsets(database)
        for record in records:
            place = record.topic, record.partition
            if record.offset >= saved.get(place, 0):
                database.execute(ADD, json.loads(record.value))
                database.execute(
                    "REPLACE INTO offsets VALUES (?, ?, ?)", (*place, record.offset + 1)
                )


def main() -> None:
    parser = argparse.ArgumentParser(description="Sum payments by account.")
    parser.add_argument("store")
    parser.add_argument("database")
    arguments = parser.parse_args()
    with (
        pylog.open(arguments.store, create=False) as store,
        closing(sqlite3.connect(arguments.database, timeout=60)) as database,
    ):
        database.executescript(SCHEMA)
        with store.consumer(
            "payments", group="totals", stop="latest", on_assign=lambda _: saved_offsets(database)
        ) as consumer:
            while records := consumer.poll(max_records=20):
                apply(database, records)


if __name__ == "__main__":
    main()
