"""KRaft's records, as the metadata log of a broker's directory.

An input is a byte for the use, and then values with a separator between them.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pylog._format.batches import encode_batch, encode_record
from pylog._format.internal import kraft
from tools.fuzz import samples, uses
from tools.fuzz.samples import SEPARATOR


def seeds(scratch: Path) -> Iterator[bytes]:
    for use, value in enumerate(samples.metadata_records()):
        yield bytes([use]) + SEPARATOR.join([*samples.CLUSTER, value])


class Target:
    def __init__(self, scratch: Path) -> None:
        self._root, self._files = scratch / "data", samples.broker_files()

    def run(self, data: bytes) -> None:
        log = b"".join(
            encode_batch(range(n, n + 1), encode_record(0, 0, None, value), 1, 0, 0)
            for n, value in enumerate(data[1:].split(SEPARATOR))
        )
        name = f"{kraft.METADATA_TOPIC}-0/{samples.FIRST_LOG}"
        samples.write_files(self._root, {**self._files, name: log})
        (uses.read, uses.inspect)[int.from_bytes(data[:1]) % 2](self._root, 0)
