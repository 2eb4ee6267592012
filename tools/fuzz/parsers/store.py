"""The documents and internal records that pylog keeps, in a store or on a cluster."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from pylog import CorruptLog, OutOfOrderSequence, Record, Unsupported
from pylog._cli.loading import progress
from pylog._format import offsets, queues
from pylog._format.sequences import History
from pylog._kafka.consumer import assignment
from pylog._kafka.queues import sidings
from pylog._local.files import catalog, members
from pylog._local.queues import ledger, snapshots
from pylog._mirror import positions
from tools.fuzz import queues as ledgers
from tools.fuzz import samples
from tools.fuzz.mending import essence, mend
from tools.fuzz.parsers.parser import Parser, text
from tools.fuzz.samples import SEPARATOR


def _documents(suffix: str, scratch: Path) -> list[bytes]:
    files = samples.store_files(scratch)
    return [essence(name, files[name]) for name in files if name.endswith(suffix)]


def _holding(document: bytes) -> Any:
    """Stands for a directory."""
    return SimpleNamespace(read=lambda name, _: mend(name, document))


def _catalog(data: bytes) -> None:
    """Whatever is accepted can be saved and read again."""
    found = catalog.read_catalog(_holding(data))
    assert catalog.parse(json.loads(found.as_json())).topics.keys() == found.topics.keys()


def _commit(data: bytes) -> None:
    """As a store keeps it, and as a cluster does."""
    key, _, value = data.partition(SEPARATOR)
    _cluster_notes(value)
    offsets.decode_key(key)
    offsets.decode_fields(value)
    if commit := offsets.decode_value(value):
        assert all(commit.bookmark.offset < a < b for a, b in commit.bookmark.finished)


def _sequences(data: bytes) -> None:
    history = History.decode("x", data)
    assert History.decode("x", history.encode()) == history
    with suppress(OutOfOrderSequence):
        history.is_duplicate(5)


def _snapshot(data: bytes) -> None:
    """The input is the JSON, and then the entries. It may be refused as the ledger expects."""
    head, _, entries = data.partition(SEPARATOR)
    snapshots.decode(queues.SNAPSHOT(0, len(head), tail=head + entries))


def _snapshots(scratch: Path) -> Iterator[bytes]:
    for events in ledgers.seeds(scratch):
        if (last := events.rpartition(SEPARATOR)[2]).find(b"cursors") > 0:
            head_bytes = queues.SNAPSHOT.layout.unpack_from(last)[2]
            tail = last[queues.SNAPSHOT.layout.size :]
            yield tail[:head_bytes]
            yield tail[:head_bytes] + SEPARATOR + tail[head_bytes:]


def _job_headers(data: bytes) -> None:
    def record(*names: str) -> Record:
        headers = zip(names, data.split(SEPARATOR), strict=False)
        return Record("t", 0, 0, 0, None, b"job", tuple(headers))

    assert 0 <= queues.due_ms(record(queues.DUE_HEADER)) < 2**63
    if letter := queues.DeadLetter.parse(record(*queues.DEAD_HEADERS)):
        letter.headers()
    job, used = sidings.original(record(sidings.HEADER), "q")
    note = sidings.HEADER, sidings.note_for(job, used, "q")
    again = Record("t", 1, 1, 1, None, b"job", (*job.headers, note))
    assert sidings.original(again, "q") == (job, used)


def _cluster_notes(data: bytes) -> None:
    """What other clients may put in a commit's metadata."""
    commit: Any = SimpleNamespace(partition=0, offset=5, metadata=text(data))
    assert assignment._first_count([commit]) >= 0
    assert all(5 < start < stop for start, stop in assignment._bookmark(commit).finished)


def _load_progress(data: bytes) -> None:
    topic: Any = SimpleNamespace(id="t")
    for alike in progress._Departed({b"pylog-load/t/x": data}, topic)._by_head.values():
        alike[0].has_left()
        alike[0].after([b"row"])


def _mirror_position(data: bytes) -> None:
    key, _, value = data.partition(SEPARATOR)
    saved = positions.Saved.decode(key, value)
    assert positions.Saved.decode(*saved.encode()) == saved
    assert type(saved.partition) is type(saved.progress.offset) is int


_COMMIT = (
    offsets.encode_key("g", "t", 0),
    offsets.encode_value(offsets.Bookmark(5, 2, ((7, 9), (11, 12))), "id", 1, "a note"),
)
_PROGRESS = msgspec.json.encode(progress._Saved("load", "", 1, 7, b"input", 1, "head"))
_POSITION = positions.Saved("g", "s", 0, "t", "d", positions.Progress(7, 1, 6, 99)).encode()

PARSERS = {
    "catalog": Parser(_catalog, partial(_documents, ".catalog"), (CorruptLog,), reads_json=True),
    "members": Parser(
        lambda data: members._read(_holding(data), "g.members"),
        partial(_documents, ".members"),
        reads_json=True,
    ),
    "commits": Parser(
        _commit, [SEPARATOR.join(_COMMIT), SEPARATOR + b"pylog partitions=2 finished=7-9"]
    ),
    "sequences": Parser(_sequences, [History("x").plus(1).plus(2).plus(7).encode()], (CorruptLog,)),
    "snapshots": Parser(_snapshot, _snapshots, ledger._MALFORMED, reads_json=True),
    "job_headers": Parser(
        _job_headers, [b"1700000000000", b"0 7 -1 2", SEPARATOR.join([b"t-0@1", b"g", b"2", b"e"])]
    ),
    "load_progress": Parser(_load_progress, [_PROGRESS], reads_json=True),
    "mirror_positions": Parser(_mirror_position, [SEPARATOR.join(_POSITION)], (Unsupported,)),
}
