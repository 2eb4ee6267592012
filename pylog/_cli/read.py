"""`pylog read`: print a topic's records, as they stand or as they arrive."""

from __future__ import annotations

import itertools
import os
import stat
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import click

import pylog
from pylog._api.places import Place
from pylog._checks import is_internal
from pylog._cli import output, spelling, status
from pylog._cli.printing import Printer
from pylog._cli.stores import Location, location_argument
from pylog._inspect.paths import Opened, open_path
from pylog._times import INT64_MAX, to_milliseconds

_RECORDS_BETWEEN_REPORTS = 4096
_RECORDS_PER_COMMIT = 1000
# Nobody wakes the reader of a read-only store, so it looks again, at a small cost while idle.
_SHORTEST_NAP, _LONGEST_NAP, _IDLE_SHARE = 0.05, 2.0, 50


@dataclass(frozen=True, slots=True)
class _Query:
    start: Place | None
    stop: Place | None
    partition: int | None
    key: bytes | None
    limit: int
    follow: bool
    skip_damage: bool

    def check(self, topic: pylog.Topic) -> None:
        for place in (self.start, self.stop) if self.partition is None else ():
            spelling.check_unambiguous(place, topic.partitions)

    def times(self) -> range:
        first = to_milliseconds(self.start) if isinstance(self.start, datetime) else -INT64_MAX - 1
        stop = to_milliseconds(self.stop) if isinstance(self.stop, datetime) else INT64_MAX + 1
        return range(first, stop)

    def bounds_within(self, offsets: range) -> tuple[int, int]:
        """The start and stop in one segment, apart from times."""

        def clamp(place: Place | None, otherwise: int) -> int:
            named = {"earliest": offsets.start, "latest": offsets.stop}
            if isinstance(place, str | dict):
                place = named[place] if isinstance(place, str) else place.get(self.partition)
            offset = place if isinstance(place, int) else otherwise
            return min(max(offset, offsets.start), offsets.stop)

        return clamp(self.start, offsets.start), clamp(self.stop, offsets.stop)


def _only_topic(names: Sequence[str], path: str) -> str:
    names = [name for name in names if not is_internal(name)] or names
    if not names:
        raise status.Failure(f"there is no topic in {path}")
    if len(names) > 1:
        raise ValueError(f"name one of the {len(names)} topics: {', '.join(names)[:400]}")
    return names[0]


def _progress(query: _Query) -> AbstractContextManager[output.Advance]:
    """Only into a file: a pipe may lead to a pager, or to a command that draws its own."""
    to_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    return output.progress("Reading", unit="records", shown=to_file and not query.follow)


class _Scanner:
    """Follows by taking one scan after another, so that every option means the same either way."""

    def __init__(self, topic: pylog.Topic, query: _Query, printer: Printer) -> None:
        self._topic, self._query, self._printer = topic, query, printer
        self._left = query.limit
        self._skipped: set[pylog.Damage] = set()

    def run(self, segment_offsets: range | None = None) -> int:
        """Gives the exit status."""
        query = self._query
        query.check(self._topic)
        start, stop = query.start, query.stop
        if segment_offsets is not None:
            start, stop = query.bounds_within(segment_offsets)
        with _progress(query) as advance:
            reached = self._scan(start, stop, advance)
            nap = _SHORTEST_NAP
            while query.follow and self._left:
                self._printer.rest(nap)
                started, before = time.process_time(), reached
                reached = self._scan(reached, None, advance)
                idle = time.process_time() - started if reached == before else 0
                nap = min(max(idle * _IDLE_SHARE, _SHORTEST_NAP), _LONGEST_NAP)
        return status.DAMAGE if self._skipped else status.FINE

    def _scan(
        self, start: Place | None, stop: Place | None, advance: output.Advance
    ) -> pylog.Offsets:
        query, topic = self._query, self._topic
        checks_times = (start, stop) != (query.start, query.stop)
        try:
            scan = self._open(query.partition, start, stop)
        except pylog.CorruptLog:
            if not query.skip_damage:
                raise
        else:
            return self._print(scan, checks_times, advance)
        # A partition that cannot be opened must not hide the others.
        reached: dict[tuple[str, int], int] = {}
        for index in range(topic.partitions) if query.partition is None else [query.partition]:
            try:
                scan = self._open(index, self._within(start, index), self._within(stop, index))
            except pylog.CorruptLog as error:
                self._skip(error.damage)
            else:
                reached.update(self._print(scan, checks_times, advance))
        return pylog.Offsets(reached)

    def _within(self, place: Place | None, index: int) -> Place | None:
        if isinstance(place, Mapping):
            offsets: Mapping[Any, int] = place
            return offsets.get(index, offsets.get((self._topic.name, index)))
        return place

    def _open(self, partition: int | None, start: Place | None, stop: Place | None) -> pylog.Scan:
        on_damage = self._skip if self._query.skip_damage else None
        return self._topic.read(
            partition=partition, start=start, stop=stop, key=self._query.key, on_damage=on_damage
        )

    def _print(
        self, scan: pylog.Scan, checks_times: bool, advance: output.Advance
    ) -> pylog.Offsets:
        query = self._query
        with scan:
            records: Iterable[pylog.Record] = scan
            if checks_times:
                times = query.times()
                records = (record for record in scan if record.timestamp in times)
            wanted = itertools.islice(records, self._left)
            while printed := self._printer.print(
                itertools.islice(wanted, _RECORDS_BETWEEN_REPORTS)
            ):
                self._left -= printed
                advance(printed)
            return scan.end

    def _skip(self, damage: pylog.Damage) -> None:
        if damage not in self._skipped:
            self._skipped.add(damage)
            self._printer.flush()
            output.note(f"Skipped damage: {damage}")


def _read_alone(
    opened: Opened, path: str, name: str | None, query: _Query, printer: Printer
) -> int:
    """Gives the exit status."""
    if opened.topic is not None:
        if name not in (None, opened.topic) or query.partition not in (None, opened.partition):
            raise ValueError(f"{path} holds only partition {opened.partition} of {opened.topic!r}")
        query = replace(query, partition=opened.partition)
    if query.follow and os.path.isfile(path):
        raise ValueError("one segment cannot be followed: name its directory")
    topic = opened.store.topic(name or _only_topic(opened.topics(), path))
    return _Scanner(topic, query, printer).run(opened.offsets)


def _no_later_than_now(stop: Place | None, topic: pylog.Topic) -> Place:
    """A consumer would wait for a stop that lies ahead."""
    if isinstance(stop, datetime):
        return stop if stop <= datetime.now(UTC) else "latest"
    with topic.read(stop=stop) as scan:
        return scan.end


def _read_in_group(
    store: pylog.Store, name: str, group: str, query: _Query, printer: Printer
) -> None:
    """Commits only what has left this process."""
    query.check(topic := store.topic(name))
    stop = None if query.follow else _no_later_than_now(query.stop, topic)
    left, timeout = query.limit, 1.0 if query.follow else None
    with (
        store.consumer(name, group=group, start=query.start, stop=stop) as consumer,
        _progress(query) as advance,
    ):
        while left:
            try:
                records = consumer.poll(max_records=min(left, _RECORDS_PER_COMMIT), timeout=timeout)
            except pylog.OffsetOutOfRange as error:
                error.add_note("To go on from another place, use pylog group seek.")
                raise
            left -= printer.print(records)
            printer.flush()
            try:
                consumer.commit()
            except pylog.Fenced as error:
                output.note(f"Another member will repeat some records: {error}")
            advance(len(records))
            if not records:
                if not query.follow:
                    return
                printer.rest(0)


@click.command("read", short_help="Print records.")
@location_argument("PATH")
@click.argument("name", metavar="[TOPIC]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print whole records, one object a line.")
@click.option("--from", "start", type=spelling.PLACE, help="Start here.")
@click.option("--to", "stop", type=spelling.PLACE, help="Stop just before here.")
@click.option("-p", "--partition", type=click.IntRange(0), metavar="N", help="Only this partition.")
@click.option("--key", type=os.fsencode, metavar="K", help="Only records with this key.")
@click.option(
    "-n", "--limit", type=click.IntRange(0), metavar="N", help="Stop after this many records."
)
@click.option("-f", "--follow", is_flag=True, help="Wait for more, until Ctrl-C.")
@click.option("--group", metavar="G", help="Read as a member, and commit what is printed.")
@click.option("--skip-damage", is_flag=True, help="Report damage and read on. Still exits with 1.")
@click.option("--uncommitted", is_flag=True, help="Show a broker's aborted and open transactions.")
def command(
    location: Location,
    name: str | None,
    as_json: bool,
    limit: int | None,
    group: str | None,
    uncommitted: bool,
    **options: Any,
) -> None:
    """Print a topic's values, one a line, partition by partition.

    PATH is a data directory, a partition directory or a segment file, written by pylog or by
    Kafka, or a kafka:// URL. TOPIC may be left out where there is only one.

    A PLACE is earliest, latest, an offset, PARTITION:OFFSET pairs, an ISO 8601 time, @ and epoch
    seconds, or an age such as 90s, 2h or 7d. With --group, --from applies only where the group has
    committed nothing.

    \b
    Examples:
      pylog read data events --from 2h
      pylog read data events --from 2025-01-31T08:00Z --to 2025-01-31T09:00Z
      pylog read data events --from latest -f
      pylog read data orders -p 3 --from 4100 -n 10 --json
      pylog read data orders --group export >> orders.txt
      pylog read /var/lib/kafka/orders-0 --key customer-42 --skip-damage
    """
    query = _Query(limit=sys.maxsize if limit is None else min(limit, sys.maxsize), **options)
    if query.follow and query.stop is not None:
        raise click.UsageError("--follow has no end, so it cannot go with --to")
    if (times := query.times()).start > times.stop:
        raise click.UsageError("--from is later than --to")
    path = location.text
    if group is None and location.is_cluster:
        if uncommitted:
            raise click.UsageError("--uncommitted needs a broker's files, not its URL")
        with location.open_existing() as store, Printer(as_json) as printer:
            _Scanner(store.topic(name or _only_topic(store.topics(), path)), query, printer).run()
        return
    if group is None:
        # Copying keeps memory small, and a failing disk then gives an error rather than SIGBUS.
        with (
            open_path(path, uncommitted=uncommitted, mmap=False) as opened,
            Printer(as_json) as printer,
        ):
            outcome = _read_alone(opened, path, name, query, printer)
        raise click.exceptions.Exit(outcome)
    if query.partition is not None or query.key is not None or query.skip_damage or uncommitted:
        raise click.UsageError(
            "a group is given every committed record, so --group cannot go with --partition, "
            "--key, --skip-damage or --uncommitted"
        )
    if sys.__stdout__ is None:
        raise status.Failure("standard output is closed, so the group would commit what nobody saw")
    with location.open_existing(writable=True) as store, Printer(as_json) as printer:
        _read_in_group(store, name or _only_topic(store.topics(), path), group, query, printer)
