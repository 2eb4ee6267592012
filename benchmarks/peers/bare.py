"""The limit for appends: a bare pwrite, followed by fdatasync when synced."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

_RING_BYTES = 64 << 20


class BareFile:
    """Writes the values alone, with no framing, checksum, index or lock.

    A growing file makes each fdatasync commit the file system's journal too. With `overwrite`,
    writes go round a file that was filled beforehand, which is the best that the disk can do.
    """

    def __init__(self, *, overwrite: bool = False) -> None:
        self._overwrite = overwrite

    def open(self, directory: Path, synced: bool) -> None:
        self._fd = os.open(directory / "bare", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        self._synced = synced
        self._end = 0
        if self._overwrite:
            # Page by page: one large write makes large folios, which are then dirtied whole.
            for position in range(0, _RING_BYTES, 4096):
                os.pwrite(self._fd, bytes(4096), position)
            os.fsync(self._fd)

    def append(self, values: Iterable[bytes]) -> None:
        fd, pwrite, fdatasync = self._fd, os.pwrite, os.fdatasync
        end = self._end % _RING_BYTES if self._overwrite else self._end
        if self._synced:
            for value in values:
                end += pwrite(fd, value, end)
                fdatasync(fd)
        else:
            for value in values:
                end += pwrite(fd, value, end)
        self._end = end

    def append_many(self, batches: Iterable[Sequence[bytes]]) -> None:
        # Joining the values is no part of a bare write. Takes a batch's values to be of one size.
        self.append(_filler(len(batch) * len(batch[0])) for batch in batches)

    def close(self) -> None:
        os.close(self._fd)


@functools.cache
def _filler(size_bytes: int) -> bytes:
    return os.urandom(size_bytes)
