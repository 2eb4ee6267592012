"""Find the next batch that can be trusted after damage."""

from __future__ import annotations

from collections.abc import Iterator

from pylog._native.segments import BATCH_HEADER_BYTES, BatchHeader, is_intact, parse_header
from pylog._storage.sources import Source

_WINDOW_BYTES = 1 << 20
_EPOCH_AND_MAGIC, _EPOCH_AT = b"\0\0\0\0\x02", 12


def _header_at(source: Source, position: int) -> BatchHeader | None:
    return parse_header(source.read(position, BATCH_HEADER_BYTES))


def _candidates(source: Source, position: int, limit_bytes: int, foreign: bool) -> Iterator[int]:
    sign, at = (b"\x02", _EPOCH_AT + 4) if foreign else (_EPOCH_AND_MAGIC, _EPOCH_AT)
    for start in range(position + 1, limit_bytes, _WINDOW_BYTES):
        window = bytes(source.read(start + at, _WINDOW_BYTES + len(sign) - 1))
        found = window.find(sign)
        while found >= 0:
            yield start + found
            found = window.find(sign, found + 1)


def find_resume(
    source: Source,
    position: int,
    limit_bytes: int,
    offset: int,
    next_offset: int,
    *,
    foreign: bool = False,
) -> tuple[int, int]:
    """The position and offset to go on from, when the batch that should hold `offset` is bad."""
    damaged = _header_at(source, position)
    if damaged is not None:
        # Where its length and its span of offsets agree with what follows, only its body is bad.
        after = position + damaged.size_bytes
        resume = offset + damaged.next_offset - damaged.base_offset
        following = _header_at(source, after) if after < limit_bytes else None
        if resume == (following.base_offset if following else next_offset) and after <= limit_bytes:
            return after, resume
    for candidate in _candidates(source, position, limit_bytes, foreign):
        header = _header_at(source, candidate)
        if (
            header is not None
            and offset < header.base_offset < header.next_offset <= next_offset
            and candidate + header.size_bytes <= limit_bytes
            and is_intact(source.read(candidate, header.size_bytes))
        ):
            return candidate, header.base_offset
    return limit_bytes, next_offset
