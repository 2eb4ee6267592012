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

# Other baselines, such as a bare codec, are yardsticks that pylog is not meant to beat.
STORES = ("sqlite3", "lmdb", "rocksdb", "diskcache", "persist-queue")
BARE = "a bare file"


def without_settings(name: str) -> str:
    return name.partition(" (")[0]


@dataclass(frozen=True)
class Rate:
    """A rival's median rate, and the median and quartiles of pylog's ratio to it, by round."""

    name: str
    role: Role
    per_second: float
    ratio: float
    quartiles: list[float]
    rounds: int


@dataclass(frozen=True)
class Comparison:
    """pylog's median rate on one workload, beside its rivals'.

    A `tenfold` row repeats the row of the same name with ten times the data.
    """

    name: str
    unit: str
    pylog: float
    rivals: list[Rate]
    target: float | None
    tenfold: bool = False

    def fastest(self, role: Role) -> Rate | None:
        rates = (rate for rate in self.rivals if rate.role == role)
        return min(rates, key=lambda rate: rate.ratio, default=None)

    @property
    def baseline(self) -> Rate:
        fastest = self.fastest("peer")
        assert fastest, "a comparison needs a peer"
        return fastest

    @property
    def ratio(self) -> float:
        return self.baseline.ratio

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


@dataclass(frozen=True)
class Cost:
    """What one job costs pylog, each peer and a bare file, in time or space. Less is better.

    Costs that differ only in `statistic`, such as a latency's percentiles, share a line.
    """

    name: str
    unit: str
    pylog: float
    peers: dict[str, float]
    bare: float
    statistic: str = ""
    tenfold: bool = False

    @property
    def cheapest(self) -> tuple[str, float]:
        return min(self.peers.items(), key=lambda peer: peer[1])


@dataclass(frozen=True)
class Figure:
    """A plain measurement of pylog, which should stay at or below `limit`."""

    name: str
    value: float
    unit: str
    limit: float | None

    @property
    def met(self) -> bool | None:
        return None if self.limit is None else self.value <= self.limit


Row = Comparison | Cost | Figure


def this_machine() -> str:
    return f"{platform.platform()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"


@dataclass
class Results:
    """The rows that each test measured, and when it started, by the test's id."""

    machine: str
    rows: dict[str, list[Row]] = field(default_factory=dict)
    times: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        document = json.loads(path.read_text())
        tests = document["tests"].items()
        rows = {test: list(map(_decode, entry["rows"])) for test, entry in tests}
        return cls(document["machine"], rows, {test: entry["time"] for test, entry in tests})

    def merge_into(self, path: Path) -> None:
        """Keeps the file's rows for the tests that did not run, if they are from this machine."""
        earlier = self.load(path) if path.exists() else self
        if earlier.machine != self.machine:
            earlier = self
        times = earlier.times | self.times
        tests = {
            test: {"time": times[test], "rows": list(map(_encode, rows))}
            for test, rows in (earlier.rows | self.rows).items()
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"machine": self.machine, "tests": tests}, indent=2) + "\n")

    def headline(self) -> list[Comparison]:
        return [row for row in self.by_suite().get("headline", []) if isinstance(row, Comparison)]

    def by_suite(self) -> dict[str, list[Row]]:
        """The rows of test_NAME.py, by NAME."""
        suites: dict[str, list[Row]] = {}
        for test, rows in self.rows.items():
            name = Path(test.partition("::")[0]).stem.removeprefix("test_")
            suites.setdefault(name, []).extend(rows)
        return suites


def _encode(row: Row) -> dict[str, Any]:
    return {"kind": type(row).__name__, **asdict(row)}


def _decode(fields: dict[str, Any]) -> Row:
    kind = fields.pop("kind")
    if kind == "Comparison":
        fields["rivals"] = [Rate(**rival) for rival in fields["rivals"]]
        return Comparison(**fields)
    return Cost(**fields) if kind == "Cost" else Figure(**fields)
