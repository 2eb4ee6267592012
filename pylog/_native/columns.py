"""The columns that a cursor fills, and copying what they point at."""

from __future__ import annotations

from typing import Any

from pylog._native._engine import ffi, lib

COLUMNS: int = lib.PL_COLUMNS


def gather(source: Any, starts: Any, lengths: Any, target: Any) -> None:
    """Copy spans of `source` end to end into `target`. All four are contiguous arrays."""
    source, target = ffi.from_buffer(source), ffi.from_buffer(target, require_writable=True)
    starts, lengths = ffi.from_buffer("int64_t[]", starts), ffi.from_buffer("int64_t[]", lengths)
    count = min(len(starts), len(lengths))
    if not lib.pl_gather(source, len(source), starts, lengths, count, target, len(target)):
        raise ValueError("the spans do not fit their buffers")
