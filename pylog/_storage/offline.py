"""Work out where a partition starts and ends when no writer vouches for its page.

Reaches the same answer as recovery would, from the files alone, and changes none of them.
"""

from __future__ import annotations

from typing import NamedTuple

from pylog._errors import CorruptLog, TopicNotFound
from pylog._native import journal
from pylog._native.files import File
from pylog._native.journal import JOURNAL_FILE, JournalPart
from pylog._native.partitions import Progress, read_state
from pylog._native.segments import Indexes, Summary, is_intact, parse_header
from pylog._storage import names
from pylog._storage.documents import damaged
from pylog._storage.layout import Layout
from pylog._storage.segment import Home
from pylog._times import INT64_MAX
from pylog._values import Damage


class Findings(NamedTuple):
    progress: Progress
    active: Summary
    patch: bytes
    damage: tuple[Damage, ...]


def examine(home: Home, layout: Layout, topic_id: bytes, index: int) -> Findings:
    damage = []
    # Where pylog's own files cannot say what was committed, a rescue keeps all that is intact.
    committed_bytes = 0
    try:
        found_id, progress, mark = read_state(home.directory, home.path)
    except CorruptLog as error:
        damage.append(error.damage)
        first = layout.bases[0] if layout.bases else 0
        found_id, progress, mark = topic_id, Progress(first), Summary.empty(first)
        committed_bytes = INT64_MAX
    if found_id != topic_id:
        raise TopicNotFound(f"{home.path}: the topic was deleted")
    if layout.bases and layout.bases[-1] > mark.base_offset:
        mark = Summary.empty(layout.bases[-1])

    patch = b""
    try:
        file = home.directory.open_if_present(JOURNAL_FILE)
        if file is None:
            raise damaged(JOURNAL_FILE, "the file is missing")
        with file:
            place = topic_id, mark.base_offset, index
            parts = [part for part in journal.read_parts(file) if part[:3] == place]
            journaled_bytes = max((part.end_byte for part in parts), default=0)
            tail = _survey(home, mark, max(committed_bytes, journaled_bytes))
            patch = _read_patch(file, parts, tail.summary)
    except CorruptLog as error:
        damage.append(error.damage)
        journaled_bytes, tail = 0, _survey(home, mark, INT64_MAX)
    active = tail.extended(patch, home.interval_bytes).summary
    if patch:
        active = active._replace(min_timestamp=-1)
    if active.size_bytes < journaled_bytes:
        path = names.segment_path(home.path, mark.base_offset)
        topic = home.path.rpartition("-")[0]
        reason = "a committed batch is damaged"
        damage.append(Damage(path, active.size_bytes, topic, index, None, reason))
    return Findings(progress, active, patch, tuple(damage))


def _survey(home: Home, mark: Summary, committed_bytes: int) -> Indexes:
    file = home.directory.open_if_present(names.segment_path(home.path, mark.base_offset))
    if file is None:
        return Indexes(mark)
    with file:
        return Indexes(mark).surveyed(file, file.size(), committed_bytes, home.interval_bytes)


def _read_patch(file: File, parts: list[JournalPart], tail: Summary) -> bytes:
    """The sound batches that the journal holds from the tail's end on."""
    patch = bytearray()
    for part in parts:
        end = tail.size_bytes + len(patch)
        if part.start_byte <= end < part.end_byte:
            patch += file.read(part.position + end - part.start_byte, part.end_byte - end)
    data, position, offset = memoryview(patch), 0, tail.next_offset
    while (header := parse_header(data[position:])) and header.base_offset == offset:
        if not is_intact(data[position:]):
            break
        position, offset = position + header.size_bytes, header.next_offset
    return bytes(data[:position])
