"""A short, seeded share of each fuzz target."""

import os
import sys
from contextlib import suppress

import pytest

from tools.fuzz import running, seeds
from tools.fuzz.parsers import PARSERS
from tools.soak.stage import Skipped

pytestmark = pytest.mark.slow

# Runs, and the fewest edges that show the inputs to have got past the checksums.
SHARES = {
    "batches": (20_000, 500),
    "segment": (10_000, 300),
    "journal": (10_000, 140),
    "recovery": (1500, 600),
    "logs": (200, 2000),
    "metadata": (200, 2000),
    "requests": (200, 2000),
    "queues": (200, 1500),
    "internals": (200, 1000),
}
PARSER_SHARE = 2000, 5


@pytest.mark.parametrize("target", running.TARGETS)
def test_a_seeded_run_reaches_deep_and_finds_nothing(target, tmp_path):
    runs, least_edges = PARSER_SHARE if target in PARSERS else SHARES[target]
    try:
        tally = running.fuzz(target, 1, tmp_path, runs=runs)
    except Skipped as reason:
        if os.environ.get("CI") and (target in running.C_TARGETS or sys.version_info < (3, 14)):
            raise
        pytest.skip(f"cannot fuzz {target}: {reason}")
    assert tally.counts["executions"] >= runs
    assert tally.counts["edges"] >= least_edges


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_starts_from_inputs_that_it_mostly_accepts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parser, accepted = PARSERS[name], 0
    for seed in (examples := seeds.for_target(name, tmp_path)):
        with suppress(*parser.refusals):
            parser.parse(seed)
            accepted += 1
    assert accepted > len(examples) / 2
