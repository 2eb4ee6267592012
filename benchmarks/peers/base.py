"""What a benchmark asks of a store that it compares pylog with.

Every method runs its own loop, so that no adapter call is timed along with each record.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol


class Writer(Protocol):
    """Stores values at offsets that count from 0. Used from one thread."""

    def open(self, directory: Path, synced: bool) -> None:
        """Create a store in an empty directory.

        Synced: a write survives a power cut once it returns. Unsynced: it survives kill -9, and a
        power cut may lose the tail but must not ruin the store.
        """

    def append(self, values: Sequence[bytes]) -> None:
        """Store each value with a write and a commit of its own."""

    def append_many(self, batches: Iterable[Sequence[bytes]]) -> None:
        """Store each batch with one commit."""

    def sync(self) -> None:
        """Make all that was written survive a power cut, as cheaply as the store can."""

    def close(self) -> None:
        """Release the store."""


class Reader(Protocol):
    """Reads what a writer stored."""

    def reopen(self, directory: Path, *, scattered: bool = False) -> None:
        """Open a closed store to read it. `scattered` reads from disk are best not read ahead."""

    def scan(self) -> tuple[int, bytes]:
        """Visit every (offset, value) in order, and return the last.

        Where keys are bytes, only the last is decoded, which errs in the peer's favour.
        """

    def get(self, offsets: Iterable[int]) -> bytes | None:
        """Look up each offset by itself, and return the last value."""

    def close(self) -> None:
        """Release the store."""


class Peer(Writer, Reader, Protocol):
    """A store that does both."""

    def settle(self) -> None:
        """Bring what was written into the shape that reads fastest. Call it before timing reads."""
