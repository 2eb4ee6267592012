"""Lay results out as tables. For the manual's: python -m benchmarks.tables [RESULTS.json]."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from .results import RESULTS_PATH, Comparison, Figure, Rate, Results, Row

_Cells = tuple[str, ...]

_COMPARISONS = ("Workload", "pylog", "Against", "Its rate", "Ratio", "Target")
_FIGURES = ("Figure", "Value", "Limit")
_VERDICTS = {True: "met", False: "MISSED", None: ""}


def as_text(results: Results) -> str:
    lines = []
    for table in _tables([row for rows in results.rows.values() for row in rows]):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table] + [""]
    return "\n".join(lines)


def as_markdown(results: Results) -> str:
    """A section for each suite."""
    suites: dict[str, list[Row]] = {}
    for test, rows in results.rows.items():
        suites.setdefault(Path(test.partition("::")[0]).stem, []).extend(rows)
    lines = [f"Measured on {results.machine}.", ""]
    for suite, rows in suites.items():
        lines += [f"## {suite.removeprefix('test_').replace('_', ' ').capitalize()}", ""]
        for header, *body in _tables(rows):
            table = [header, ("---",) * len(header), *body]
            lines += [f"| {' | '.join(cells)} |" for cells in table] + [""]
    return "\n".join(lines)


def _tables(rows: Sequence[Row]) -> list[list[_Cells]]:
    comparisons = [c for row in rows if isinstance(row, Comparison) for c in _comparison(row)]
    figures = [_figure(row) for row in rows if isinstance(row, Figure)]
    tables = [_COMPARISONS, *comparisons], [_FIGURES, *figures]
    return [table for table in tables if len(table) > 1]


def _comparison(row: Comparison) -> Iterator[_Cells]:
    def against(rate: Rate) -> _Cells:
        return rate.name, _rate(rate.per_second, row.unit), f"{row.pylog / rate.per_second:.2f}x"

    target = "" if row.target is None else f"{row.target:.2g}x {_VERDICTS[row.met]}"
    yield row.workload, _rate(row.pylog, row.unit), *against(row.baseline), target
    weaker = row.fastest("weaker")
    if weaker and weaker.per_second > row.baseline.per_second:
        yield "  (a less durable store)", "", *against(weaker), ""
    if limit := row.fastest("limit"):
        yield "  (the system calls alone)", "", *against(limit), ""


def _figure(row: Figure) -> _Cells:
    limit = "" if row.limit is None else f"{row.limit:.4g} {row.unit} {_VERDICTS[row.met]}"
    return row.name, f"{row.value:,.2f} {row.unit}", limit


def _rate(per_second: float, unit: str) -> str:
    suffix = "/s" if unit == "records" else f" {unit}/s"
    for factor, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if per_second >= factor:
            return f"{per_second / factor:.2f}{prefix}{suffix}"
    return f"{per_second:.2f}{suffix}"


if __name__ == "__main__":
    print(as_markdown(Results.load(Path(sys.argv[1]) if sys.argv[1:] else RESULTS_PATH)), end="")
