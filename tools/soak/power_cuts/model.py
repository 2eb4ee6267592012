"""What a store should hold between two steps of a workload, and what a cut in a step may leave.

Plain values and rules. Never opens a file.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tools.soak.stage import Failure

Place = tuple[str, int]


class Row(NamedTuple):
    offset: int
    timestamp: int
    """Also when it arrived."""
    key: bytes | None
    value: bytes | None


class Shape(NamedTuple):
    id: str
    partitions: int
    config: dict[str, Any]


class Log(NamedTuple):
    start: int = 0
    durable: int = 0
    """What lies below was promised to survive a cut."""
    end: int = 0
    rows: tuple[Row, ...] = ()
    """Without those that compaction has dropped, but with those below the start."""
    may_return: frozenset[Row] = frozenset()
    """Dropped by a compaction that was killed, and that a cut may still undo."""

    def outline(self) -> str:
        return f"offsets {[row.offset for row in self.rows]} of {self.start} to {self.end}"

    def synced(self, offset: int) -> Log:
        return self._replace(durable=max(self.durable, offset))


@dataclass(frozen=True)
class Model:
    topics: dict[str, Shape] = field(default_factory=dict)
    logs: dict[Place, Log] = field(default_factory=dict)
    offsets: dict[tuple[str, Place], int] = field(default_factory=dict)
    """By group and partition."""
    sequences: dict[str, int] = field(default_factory=dict)

    def with_log(self, place: Place, log: Log) -> Model:
        return replace(self, logs={**self.logs, place: log})

    def is_table(self, name: str) -> bool:
        return "compact" in self.topics[name].config["cleanup_policy"]

    def table(self, name: str) -> dict[bytes | None, bytes]:
        logs = [log for place, log in self.logs.items() if place[0] == name]
        return _table(row for log in logs for row in log.rows if row.offset >= log.start)

    def unsettled_since(self, earlier: Model) -> Model:
        """Return a copy in which whatever was dropped since then may come back."""
        model = self
        for place in self.logs.keys() & earlier.logs.keys():
            log, old = self.logs[place], earlier.logs[place]
            dropped = old.may_return.union(old.rows).difference(log.rows)
            may_return = frozenset(row for row in dropped if row.offset < log.end)
            model = model.with_log(place, log._replace(may_return=may_return))
        return model

    @property
    def facts(self) -> tuple[object, ...]:
        """Return everything that a step changes atomically."""
        return self.topics, self.offsets, self.sequences


class Step(NamedTuple):
    name: str
    before: Model
    after: Model
    is_atomic: bool = False
    """Whether its records come all together, and with its facts."""


class Horizons(dict[tuple[Place, Row], int]):
    """No tombstone may go earlier. Any pass may have stamped it, and a stamp outlives a setting."""

    def note_pass(self, place: Place, log: Log, config: dict[str, Any]) -> None:
        for row in log.rows:
            if row.value is None:
                horizon_ms = row.timestamp + config["delete_retention_ms"]
                self[place, row] = min(horizon_ms, self.get((place, row), horizon_ms))


def require(holds: object, message: str) -> None:
    if not holds:
        raise Failure(message)


def require_same(found: Model, expected: Model, reader: str) -> None:
    if found.facts != expected.facts:
        raise Failure(f"{reader} found {found.facts}, not {expected.facts}")
    for place, log in found.logs.items():
        if log != (other := expected.logs[place]):
            raise Failure(f"{reader} found {log.outline()} in {place}, not {other.outline()}")


def compare(found: Model, step: Step) -> int:
    """Raise unless a cut in `step` may leave `found`. Gives the promised records that it holds."""
    before, after = step.before, step.after
    sides = [side for side in (before, after) if side.facts == found.facts]
    if not sides:
        raise Failure(f"found {found.facts}, which is neither {before.facts} nor {after.facts}")
    for (group, place), offset in found.offsets.items():
        require(offset <= found.logs[place].end, f"{group} has committed past the end of {place}")
    promised = 0
    for place, log in found.logs.items():
        old = before.logs.get(place, Log())
        _compare_log(place, log, old, after.logs.get(place, old))
        promised += sum(row.offset < old.durable for row in log.rows)
    if step.is_atomic:
        grown = [place for place, log in after.logs.items() if log.end > before.logs[place].end]
        is_whole = all(found.logs[place].end == after.logs[place].end for place in grown)
        is_absent = all(found.logs[place].end <= before.logs[place].end for place in grown)
        require(
            (is_whole and after.facts == found.facts)
            or (is_absent and before.facts == found.facts),
            "a part of the transaction took effect",
        )
    return promised


def _compare_log(place: Place, found: Log, old: Log, new: Log) -> None:
    require(found.end >= old.durable, f"{place} ends at {found.end}, not {old.durable}")
    require(found.end <= new.end, f"{place} ends at {found.end}, past all that was written")
    require(
        old.start <= found.start <= min(new.start, found.end),
        f"{place} starts at {found.start}, not within {old.start} to {new.start}",
    )
    held, span = set(found.rows), range(found.start, found.end)
    history = sorted(row for row in {*old.rows, *new.rows} if row.offset in span)
    allowed = old.may_return.union(history)
    if list(found.rows) != sorted(held & allowed):
        strays = sorted(row.offset for row in held - allowed)
        raise Failure(f"{place} has records out of order, altered or resurrected: {strays}")
    lost = [row.offset for row in new.rows if row.offset in span and row not in held]
    require(not lost, f"{place} has lost offsets {lost}")
    require(_table(found.rows) == _table(history), f"a key of {place} has an outdated value")


def _table(rows: Iterable[Row]) -> dict[bytes | None, bytes]:
    last = {row.key: row.value for row in rows}
    return {key: value for key, value in last.items() if value is not None}


def maintained(
    place: Place, log: Log, found: Log, config: dict[str, Any], horizons: Horizons, now_ms: int
) -> Log:
    """`log` less what maintenance was seen to remove, provided that its rules allow that."""
    held = set(found.rows)
    gone = {row for row in log.rows if row.offset >= log.start and row not in held}
    dropped, durable = set(), found.start
    for row in gone:
        if row.offset < found.start:
            age_ms = now_ms - row.timestamp
            is_old = config["retention_ms"] is not None and age_ms >= config["retention_ms"]
            require(is_old or config["retention_bytes"], f"{place} expired {row.offset} early")
            continue
        newer = [each.offset for each in log.rows if each.key == row.key and each > row]
        is_spent = row.value is None and now_ms >= horizons[place, row]
        require(
            "compact" in config["cleanup_policy"] and (newer or is_spent),
            f"{place} has lost offset {row.offset}",
        )
        dropped.add(row)
        # A record may go only once the one that replaces it cannot be lost.
        durable = max(durable, min(newer, default=row.offset) + 1)
    rows = tuple(row for row in log.rows if row not in dropped)
    new = log._replace(start=found.start, rows=rows).synced(durable)
    _compare_log(place, found, log.synced(log.end), new)
    return new
