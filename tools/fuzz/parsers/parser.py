"""What the fuzzer needs to know of a parser."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple


class Parser(NamedTuple):
    parse: Callable[[bytes], object]
    examples: Iterable[bytes] | Callable[[Path], Iterable[bytes]]
    """The inputs to start from, or what makes them in a scratch directory."""
    refusals: tuple[type[Exception], ...] = ()
    """Any other exception is a finding."""
    reads_json: bool = False

    def seeds(self, scratch: Path) -> Iterable[bytes]:
        return self.examples(scratch) if callable(self.examples) else self.examples

    def run(self, data: bytes) -> None:
        with suppress(*self.refusals), redirect_stderr(io.StringIO()):
            self.parse(data)


def text(data: bytes) -> str:
    """As Python decodes a command's arguments, which cannot hold a null."""
    return data.replace(b"\0", b"").decode(errors="surrogateescape")


def saved(data: bytes) -> Path:
    """The working directory is the fuzzer's scratch."""
    (path := Path("input")).write_bytes(data)
    return path
