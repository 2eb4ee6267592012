"""Fuzz one of the parsers that are written in Python, by itself, for so many seconds."""

from __future__ import annotations

from tools.fuzz.parsers import PARSERS as TARGETS
from tools.soak.fuzzing import run

__all__ = ["TARGETS", "run"]
