"""Hold what a run measured, and render it as a table or as JSON. Measures nothing."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from typing import Literal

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


@dataclass
class Results:
    """Everything that one run measured."""

    comparisons: list[Comparison] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def to_json(self) -> str:
        machine = {
            "platform": platform.platform(),
            "python": platform.python_version(),
            "cpus": os.cpu_count(),
        }
        comparisons = [
            {**asdict(c), "fastest_peer": c.baseline.name, "ratio": c.ratio, "met": c.met}
            for c in self.comparisons
        ]
        figures = [{**asdict(figure), "met": figure.met} for figure in self.figures]
        document = {"machine": machine, "comparisons": comparisons, "figures": figures}
        return json.dumps(document, indent=2) + "\n"

    def to_lines(self) -> list[str]:
        comparisons = [row for each in self.comparisons for row in _comparison_rows(each)]
        figures = [_figure_row(figure) for figure in self.figures]
        return [
            *_table(("workload", "pylog", "fastest peer", "", "ratio", "target", ""), comparisons),
            *_table(("figure", "value", "limit", ""), figures),
        ]


_VERDICTS = {True: "met", False: "MISSED", None: ""}


def _comparison_rows(each: Comparison) -> list[tuple[str, ...]]:
    def against(rate: Rate) -> tuple[str, str, str]:
        return _per_second(rate.per_second), rate.name, f"{each.pylog / rate.per_second:.2f}x"

    target = "" if each.target is None else f"{each.target:g}x"
    pylog = _per_second(each.pylog)
    rows: list[tuple[str, ...]] = [
        (each.workload, pylog, *against(each.baseline), target, _VERDICTS[each.met])
    ]
    weaker = each.fastest("weaker")
    if weaker and weaker.per_second > each.baseline.per_second:
        rows.append(("  less durable", "", *against(weaker), "", ""))
    if limit := each.fastest("limit"):
        rows.append(("  limit", "", *against(limit), "", ""))
    return rows


def _figure_row(figure: Figure) -> tuple[str, ...]:
    limit = "" if figure.limit is None else f"{figure.limit:g} {figure.unit}"
    return figure.name, f"{figure.value:,.2f} {figure.unit}", limit, _VERDICTS[figure.met]


def _per_second(rate: float) -> str:
    for scale, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rate >= scale:
            return f"{rate / scale:.2f}{prefix}/s"
    return f"{rate:.2f}/s"


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> list[str]:
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)] + [""]
