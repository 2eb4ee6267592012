"""Logs as Python reads them: codecs, old formats, control records, and the way on after damage.

An input is a byte each for the place, the use, the batch to leave damaged and a number, and then
the bytes of a log. The place is a broker's segment, a store's, or the walk of frames alone.
"""

from __future__ import annotations

from pathlib import Path

import pylog
from pylog._brokerdir.frames import Frames
from pylog._log.sources import MemorySource
from tools.fuzz import samples, uses
from tools.fuzz.mending import mend_log

BROKER, STORE, FRAMES = PLACES = range(3)
ALL_SOUND, LEAVE_CHECKSUMS = 64, 128


def _walk(log: bytes, number: int) -> None:
    """Check that every byte lies in exactly one frame or gap."""
    frames = Frames(MemorySource(memoryview(log), len(log)), next_offset=number or 2**63 - 1)
    position = 0
    for found in frames.walk(0, 0):
        assert position == found.position < found.end
        position = found.end
    assert position == len(log)


class Target:
    def __init__(self, scratch: Path) -> None:
        self._root = scratch / "data"
        with pylog.open(self._root) as store:
            store.create_topic("t", cleanup_policy="compact", segment_bytes=1024)
        self._empty_store = samples.read_files(self._root)

    def run(self, data: bytes) -> None:
        place, use, damaged, number = data[:4].ljust(4, b"\0")
        place, content = place % len(PLACES), data[4:]
        log = content if damaged >= LEAVE_CHECKSUMS else mend_log(content, damaged)
        if place == FRAMES:
            return _walk(log, number)
        files = {**(self._empty_store if place == STORE else {}), f"t-0/{samples.FIRST_LOG}": log}
        if number > 1:
            files[f"t-0/{number:020d}.log"] = b""
        samples.write_files(self._root, files)
        uses.USES[use % len(uses.USES)](self._root, number)
