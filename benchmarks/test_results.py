"""Check the results file, and the tables made from it."""

from pathlib import Path

from .results import Comparison, Figure, Rate, Results
from .tables import as_markdown

RIVALS = [Rate("slow", "peer", 1e3), Rate("fast", "peer", 2e3), Rate("bare", "limit", 6e3)]
APPENDS = Comparison("append", "records", 3e3, RIVALS, target=2)


def test_a_run_replaces_only_the_rows_of_its_own_tests(tmp_path: Path) -> None:
    path, later = tmp_path / "results.json", Figure("heap", 2, "MiB", None)
    Results("here", {"a": [Figure("old", 1, "s", None)], "b": [APPENDS]}).merge_into(path)
    Results("here", {"a": [later]}).merge_into(path)
    assert list(Results.load(path).rows.items()) == [("a", [later]), ("b", [APPENDS])]


def test_rows_from_another_machine_are_dropped(tmp_path: Path) -> None:
    path = tmp_path / "results.json"
    Results("there", {"a": [APPENDS]}).merge_into(path)
    (ours := Results("here", {"b": [APPENDS]})).merge_into(path)
    assert Results.load(path) == ours


def test_markdown_judges_against_the_fastest_peer() -> None:
    results = Results("here", {"x/test_appends.py::a": [APPENDS, Figure("heap", 2, "MiB", 3)]})
    lines = as_markdown(results).splitlines()
    assert "## Appends" in lines
    assert "| append | 3.00k/s | fast | 2.00k/s | 1.50x | 2x MISSED |" in lines
    assert "| heap | 2.00 MiB | 3 MiB met |" in lines
