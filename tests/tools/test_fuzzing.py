"""A short, seeded share of each fuzz target."""

import os
import sys

import pytest

from tools.fuzz import running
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
PARSER_RUNS = 2000
# About three quarters of what each reaches.
PARSER_EDGES = {
    "catalog": 69,
    "members": 24,
    "commits": 51,
    "sequences": 14,
    "snapshots": 7,
    "job_headers": 20,
    "load_progress": 12,
    "mirror_positions": 5,
    "sidecars": 41,
    "kraft": 88,
    "coordinators": 142,
    "codecs": 41,
    "old_messages": 81,
    "frames": 25,
    "protocol": 69,
    "configs": 85,
    "logins": 12,
    "users": 10,
    "values": 59,
    "registry": 97,
    "csv": 193,
    "json": 102,
    "lines": 61,
    "fields": 63,
    "envelopes": 42,
    "options": 100,
    "templates": 9,
    "patterns": 17,
    "urls": 10,
    "properties": 16,
}


@pytest.mark.parametrize("target", running.TARGETS)
def test_a_seeded_run_reaches_deep_and_finds_nothing(target, tmp_path):
    runs, least_edges = SHARES.get(target) or (PARSER_RUNS, PARSER_EDGES[target])
    try:
        tally = running.fuzz(target, 1, tmp_path, runs=runs)
    except Skipped as reason:
        if os.environ.get("CI") and (target in running.C_TARGETS or sys.version_info < (3, 14)):
            raise
        pytest.skip(f"cannot fuzz {target}: {reason}")
    assert tally.counts["executions"] >= runs
    assert tally.counts["edges"] >= least_edges
