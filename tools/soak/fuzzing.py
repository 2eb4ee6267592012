"""Fuzz one of the targets that run under the sanitizers for so many seconds."""

from __future__ import annotations

from pathlib import Path

from tools.fuzz import running
from tools.soak.stage import Tally

TARGETS = running.SANITIZED_TARGETS


def run(amount: int, seed: int, scratch: Path, target: str) -> Tally:
    return running.fuzz(target, seed, scratch, seconds=amount)
