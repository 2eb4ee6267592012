"""Measure what a process or a store holds on to, and tell a slow leak from ups and downs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

ALLOWANCES = {"KiB of memory": 1024, "descriptors": 5, "mappings": 10, "KiB of disk": 2048}
"""Growth that is too little to tell from chance."""

PERIODS = 5
_SUDDEN = 16


def held_by(pid: int) -> dict[str, int]:
    """Memory leaves out mapped files, whose pages the kernel takes back when it likes."""
    process = Path("/proc", str(pid))
    sizes = re.findall(r"(?:RssAnon|VmSwap):\s*(\d+)", (process / "status").read_text())
    return {
        "KiB of memory": sum(map(int, sizes)),
        "descriptors": len(os.listdir(process / "fd")),
        "mappings": (process / "maps").read_bytes().count(b"\n"),
    }


def held_in(store: Path) -> dict[str, int]:
    blocks = 0
    for folder, _, names in os.walk(store):
        for name in names:
            with suppress(FileNotFoundError):
                blocks += os.stat(os.path.join(folder, name)).st_blocks
    return {"KiB of disk": blocks // 2}


def levels(samples: Sequence[int]) -> list[int]:
    """The median of each fifth of a run but the first, in which caches fill."""
    bounds = [len(samples) * period // PERIODS for period in range(1, PERIODS + 1)]
    return [round(median(samples[start:stop])) for start, stop in pairwise(bounds)]


def is_leaking(samples: Sequence[int], allowance: int) -> bool:
    """A leak keeps its pace, while a heap settles. A rise that is not steady has to be larger."""
    rises = [later - earlier for earlier, later in pairwise(levels(samples))]
    is_steady = min(rises) >= mean(rises) / 2
    return sum(rises) > allowance * (1 if is_steady else _SUDDEN)
