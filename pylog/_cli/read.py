"""`pylog read`: print a topic's records, as they stand or as they arrive."""

from __future__ import annotations

import itertools
import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import click

import pylog
from pylog._cli import output, spelling, status
from pylog._cli.printing import Printer
from pylog._cli.stores import open_existing
from pylog._topics.places import Place

_RECORDS_BETWEEN_REPORTS = 4096


@dataclass(frozen=True, slots=True)
class _Query:
    start: Place | None
    stop: Place | None
    partition: int | None
    key: bytes | None
    skip_damage: bool


def _only_topic(store: pylog.Store, path: str) -> str:
    names = store.topics() or sorted(store._storage.catalog().topics)
    if not names:
        raise status.Failure(f"there is no topic in {path}")
    if len(names) > 1:
        raise ValueError(f"name one of the {len(names)} topics: {', '.join(names)[:400]}")
    return names[0]


class _Reading:
    """One run of the command, which prints at most `left` more records."""

    def __init__(self, topic: pylog.Topic, query: _Query, printer: Printer, left: int) -> None:
        self._topic, self._query, self._printer, self._left = topic, query, printer, left
        self.found_damage = False

    def _skip(self, damage: pylog.Damage) -> None:
        self.found_damage = True
        self._printer.flush()
        output.note(f"Skipped damage: {damage}")

    def _print(self, records: Iterator[pylog.Record], *, show_progress: bool) -> None:
        wanted = itertools.islice(records, self._left)
        with output.progress("Reading", unit="records", shown=show_progress) as advance:
            while True:
                # Counted by compress(), so that the printer's loop stays the only one in Python.
                ticks = itertools.count(1)
                run = itertools.islice(wanted, _RECORDS_BETWEEN_REPORTS)
                self._printer.print(itertools.compress(run, ticks))
                if not (printed := next(ticks) - 1):
                    return
                self._left -= printed
                advance(printed)

    def print_stored(self) -> pylog.Offsets:
        query = self._query
        with self._topic.read(
            partition=query.partition,
            start=query.start,
            stop=query.stop,
            key=query.key,
            on_damage=self._skip if query.skip_damage else None,
        ) as scan:
            # A pipe may lead to a pager, or to another command that draws on the same terminal.
            to_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
            self._print(iter(scan), show_progress=to_file)
            return scan.end


@click.command("read", short_help="Print records.")
@click.argument("path", metavar="PATH")
@click.argument("name", metavar="[TOPIC]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print whole records, one object a line.")
@click.option("--from", "start", type=spelling.PLACE, help="Start here.")
@click.option("--to", "stop", type=spelling.PLACE, help="Stop just before here.")
@click.option("-p", "--partition", type=click.IntRange(0), metavar="N", help="Only this partition.")
@click.option("--key", type=os.fsencode, metavar="K", help="Only records with this key.")
@click.option(
    "-n", "--limit", type=click.IntRange(0), metavar="N", help="Stop after this many records."
)
@click.option("--skip-damage", is_flag=True, help="Report damage and read on. Still exits with 1.")
def command(
    path: str,
    name: str | None,
    as_json: bool,
    start: Place | None,
    stop: Place | None,
    partition: int | None,
    key: bytes | None,
    limit: int | None,
    skip_damage: bool,
) -> None:
    """Print a topic's values, one a line, partition by partition.

    PATH is a data directory, a partition directory or a segment file, written by pylog or by
    Kafka. TOPIC may be left out where there is only one.

    A PLACE is earliest, latest, an offset, PARTITION:OFFSET pairs, an ISO 8601 time, @ and epoch
    seconds, or an age such as 90s, 2h or 7d.

    \b
    Examples:
      pylog read data events --from 2h
      pylog read data events --from 2025-01-31T08:00Z --to 2025-01-31T09:00Z
      pylog read data orders -p 3 --from 4100 -n 10 --json
      pylog read data orders --key customer-42
    """
    query = _Query(start, stop, partition, key, skip_damage)
    with open_existing(path) as store, Printer(as_json) as printer:
        topic = store.topic(name or _only_topic(store, path))
        for place in (start, stop) if partition is None else ():
            spelling.check_unambiguous(place, topic.partitions)
        reading = _Reading(
            topic, query, printer, sys.maxsize if limit is None else min(limit, sys.maxsize)
        )
        reading.print_stored()
    if reading.found_damage:
        raise click.exceptions.Exit(status.DAMAGE)
