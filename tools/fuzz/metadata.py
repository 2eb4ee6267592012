"""Every file of a store or of a broker but its users' logs, changed one at a time.

An input is a byte each for the file, the use, flags and a number, and then that file's content.
"""

from __future__ import annotations

from pathlib import Path

from pylog._serve.log.topics import PRODUCERS_TOPIC
from tools.fuzz import samples, uses
from tools.fuzz.mending import mend
from tools.fuzz.samples import Files

KNOBS, LEAVE_CHECKSUMS = 4, 128


def subjects(scratch: Path) -> list[tuple[Files, str]]:
    """Each file that an input can stand for, with the directory that it belongs to."""
    served, kraft = samples.served_files(scratch), samples.kraft_files()
    return [
        (served, f"{PRODUCERS_TOPIC}-0/{samples.FIRST_LOG}"),
        *(({**samples.broker_files(), **kraft}, name) for name in kraft),
    ] + [
        (files, name)
        for files in (samples.store_files(scratch), samples.broker_files())
        for name in files
        if not (name.startswith("t-0/") and name.endswith(".log"))
        and not (name.startswith("__") and name.endswith("index"))
    ]


class Target:
    def __init__(self, scratch: Path) -> None:
        self._root = scratch / "data"
        self._subjects = subjects(scratch)

    def run(self, data: bytes) -> None:
        subject, use, flags, number = data[:KNOBS].ljust(KNOBS, b"\0")
        files, name = self._subjects[subject % len(self._subjects)]
        content = data[KNOBS:] if flags >= LEAVE_CHECKSUMS else mend(name, data[KNOBS:])
        samples.write_files(self._root, {**files, name: content})
        uses.USES[use % len(uses.USES)](self._root, number)
        if name.startswith(PRODUCERS_TOPIC):
            uses.serve(self._root)
