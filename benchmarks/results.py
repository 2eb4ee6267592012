"""Hold what a run measured, and keep it in a JSON file. Measures nothing."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

BUILD = Path(__file__).parents[1] / "build" / "bench"
RESULTS_PATH = BUILD / "results.json"

# Only a "peer" can be the baseline. A "weaker" one promises less, and a "limit" is no store.
Role = Literal["peer", "weaker", "limit"]


@dataclass(frozen=True)
class Rate:
    """A rival's median rate."""

    name: str
    role: Role
    per_second: float


@dataclass(frozen=True)
class Comparison:
    """pylog's median rate on one workload, beside its rivals'."""

    workload: str
    unit: str
    pylog: float
    rivals: list[Rate]
    target: float | None

    def fastest(self, role: Role) -> Rate | None:
        rates = (rate for rate in self.rivals if rate.role == role)
        return max(rates, key=lambda rate: rate.per_second, default=None)

    @property
    def baseline(self) -> Rate:
        fastest = self.fastest("peer")
        assert fastest, "a comparison needs a peer"
        return fastest

    @property
    def ratio(self) -> float:
        return self.pylog / self.baseline.per_second

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


@dataclass(frozen=True)
class Figure:
    """A plain measurement, such as a latency, which should stay at or below `limit`."""

    name: str
    value: float
    unit: str
    limit: float | None

    @property
    def met(self) -> bool | None:
        return None if self.limit is None else self.value <= self.limit


Row = Comparison | Figure


def this_machine() -> str:
    return f"{platform.platform()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"


@dataclass
class Results:
    """The rows that each test measured, by the test's id."""

    machine: str
    rows: dict[str, list[Row]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        document = json.loads(path.read_text())
        tests = document["tests"].items()
        return cls(document["machine"], {test: list(map(_decode, rows)) for test, rows in tests})

    def merge_into(self, path: Path) -> None:
        """Keeps the file's rows for the tests that did not run, if they are from this machine."""
        earlier = self.load(path) if path.exists() else self
        merged = earlier.rows | self.rows if earlier.machine == self.machine else self.rows
        tests = {test: list(map(_encode, rows)) for test, rows in merged.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"machine": self.machine, "tests": tests}, indent=2) + "\n")


def _encode(row: Row) -> dict[str, Any]:
    fields = {**asdict(row), "met": row.met}
    if isinstance(row, Comparison):
        fields |= {"fastest_peer": row.baseline.name, "ratio": row.ratio}
    return fields


def _decode(row: dict[str, Any]) -> Row:
    if "workload" not in row:
        return Figure(row["name"], row["value"], row["unit"], row["limit"])
    rivals = [Rate(**rival) for rival in row["rivals"]]
    return Comparison(row["workload"], row["unit"], row["pylog"], rivals, row["target"])
