"""Small directories to start from, as files in memory: a store, and a broker's."""

from __future__ import annotations

import itertools
import re
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

import pylog
from pylog._base.settings import CODECS, Compression
from pylog._brokerdir import listing
from pylog._brokerdir.metadata import METADATA_PATH, QUORUM_STATE
from pylog._format import codecs, offsets, sidecars
from pylog._format.batches import CONTROL, TRANSACTIONAL
from pylog._format.internal import kraft
from pylog._local.log import lifecycle
from pylog._local.maintenance.scheduler import Scheduler
from pylog._native.segments import crc32c
from tools.faults import file_calls
from tools.faults.remote import Identity, InProcess

Files = dict[str, bytes]
"""By relative path."""

SEPARATOR = b"<next>"
"""Between the parts of an input, in the C targets too."""
NOW_MS = 1_700_000_000_000
FIRST_LOG = f"{0:020d}.log"

_FIXED_BYTES = {"i8": 1, "i16": 2, "u16": 2, "i32": 4, "i64": 8, "f64": 8, "uuid": 16}
_TOPIC_ID, _NODE = bytes(16), (1).to_bytes(4)
_REPLICAS = b"\2" + _NODE
CLUSTER = [
    b"\1\2\0\2t" + _TOPIC_ID + b"\0",
    b"\1\3\0" + bytes(4) + _TOPIC_ID + _REPLICAS * 2 + b"\1\1" + _NODE + bytes(9),
    b"\1\4\0\2\2t\x0dretention.ms\x051000\0",
    b"\1\5\0" + bytes(4) + _TOPIC_ID + b"\2\0\5" + _REPLICAS + b"\1\4" + _NODE,
]
"""KRaft's records of the topic "t": its name, its partition, a setting and a change."""


@contextmanager
def standing_still() -> Iterator[None]:
    """Turn off threads and syncs, and fix the date and topic ids, so that findings repeat."""
    ids = (f"{number:021d}A" for number in itertools.count())
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(Scheduler, "keep_running", lambda _: None))
        stack.enter_context(mock.patch.object(lifecycle, "new_id", lambda: next(ids)))
        stack.enter_context(file_calls.unlogged())
        for name, result in ("now_ms", NOW_MS), ("sync", 0), ("sync_directory", 0):
            stack.enter_context(file_calls.replaced(name, lambda *_, result=result: result))
        yield


def read_files(root: Path) -> Files:
    """Read a directory's files, except shared pages and locks, which hold no data."""
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    kept = (path for path in paths if path.suffix not in (".page", ".lock", ".new"))
    return {str(path.relative_to(root)): path.read_bytes() for path in kept}


def write_files(root: Path, files: Files) -> None:
    shutil.rmtree(root, ignore_errors=True)
    for directory in sorted({(root / name).parent for name in files}):
        directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content)


def _fill(topic: pylog.Topic, numbers: range) -> None:
    for n in numbers:
        value, headers = None if n % 5 == 4 else b"value %d" % n * (n % 7), {"h": b"1"}
        topic.append(value, key=b"%d" % (n % 6), headers=headers if n % 3 else None, timestamp=n)
    topic.append_many([b"a", b"", b"c" * 70], keys=[b"1", b"", b"k" * 70])


def log_with(compression: Compression | None, scratch: Path) -> bytes:
    """Return a log of 15 records."""
    with tempfile.TemporaryDirectory(dir=scratch) as root:
        with pylog.open(root) as store:
            _fill(topic := store.create_topic("t", compression=compression), range(3))
            topic.append_many([b"value " * 9] * 9, keys=[b"%d" % n for n in range(9)])
        return Path(root, "t-0", FIRST_LOG).read_bytes()


def store_files(scratch: Path) -> Files:
    """Return a killed store's files: a member, a journal, a compacted and an active segment."""
    with tempfile.TemporaryDirectory(dir=scratch) as root:
        with pylog.open(root) as store:
            topic = store.create_topic(
                "t", cleanup_policy="compact", segment_bytes=1024, index_interval_bytes=100
            )
            _fill(topic, range(20))
            topic.maintain()
            _fill(topic, range(20, 27))
            topic.configure(segment_bytes=4096)
            _fill(topic, range(27, 30))
        with pylog.open(root) as store, store.consumer("t", group="g") as consumer:
            consumer.poll(timeout=0)
            for sequence in range(2):
                with store.transaction(id="x", sequence=sequence) as transaction:
                    transaction.append("t", b"committed", key=b"c")
                    transaction.commit_offsets(consumer)
            return read_files(Path(root))


def served_files(scratch: Path) -> Files:
    """Return the files of a store whose server has had both kinds of producer."""
    with tempfile.TemporaryDirectory(dir=scratch) as root, mock.patch("secrets.randbits", abs):
        with pylog.open(root) as store, closing(InProcess(store)) as server:
            store.create_topic("t", partitions=2)
            server.produce(Identity(7), ("t", 0), 0, [b"v"])
            server.stage(server.new_transactor("x"), "t", 0, b"v")
        return read_files(Path(root))


def _batch(offset: int, key: bytes, value: bytes, flags: int = 0, producer: int = -1) -> bytes:
    """Return a batch of one short record."""
    body = bytes([0, 0, 0, 2 * len(key), *key, 2 * len(value), *value, 0])
    fields = struct.pack(">hiqqqhii", flags, 0, offset, offset, producer, 0, 0, 1)
    checked = fields + bytes([2 * len(body)]) + body
    return struct.pack(">qiibI", offset, len(checked) + 9, 3, 2, crc32c(checked)) + checked


def old_message(offset: int, value: bytes, magic: int, codec: int = 0) -> bytes:
    checked = bytes([magic, codec]) + offset.to_bytes(8) * magic
    checked += struct.pack(">ici", 1, b"k", len(value)) + value
    return struct.pack(">qiI", offset, len(checked) + 4, zlib.crc32(checked)) + checked


def old_logs() -> Iterator[bytes]:
    for magic, codec in itertools.product((0, 1), range(1, len(CODECS))):
        inner = b"".join(old_message(n + 1 - magic, b"inner", magic) for n in range(3))
        wrapper = old_message(3, codecs.compressor(codec)(inner), magic, codec)
        yield old_message(0, b"plain", magic) + wrapper + old_message(4, b"last", magic)


def transactional_log() -> bytes:
    """Producer 1 commits, 2 aborts, and 3 stays open."""
    data = [_batch(n, b"k", b"v", TRANSACTIONAL, n + 1) for n in range(2)]
    ends = [
        _batch(n + 2, struct.pack(">hh", 0, n == 0), bytes(6), TRANSACTIONAL | CONTROL, n + 1)
        for n in range(2)
    ]
    return b"".join([*data, *ends, _batch(4, b"k", b"v"), _batch(5, b"k", b"v", TRANSACTIONAL, 3)])


def broker_files() -> Files:
    """Return a broker's files. An abort marker is damaged, so that the abort index is read."""
    log = bytearray(transactional_log())
    log[log.index((3).to_bytes(8) + (66).to_bytes(4)) + 70] ^= 1
    producers = (1).to_bytes(4) + struct.pack(">qhiqiqiq", 3, 0, 0, 5, 0, 5, 0, 5)
    key = offsets.encode_key("g", "t", 0)
    values = (
        offsets.encode_value(offsets.Bookmark(1), "", 5),
        struct.pack(">hqibqb", 4, 2, 0, 1, 5, 0),
    )
    stem, size_bytes = f"t-0/{0:020d}", len(_batch(0, b"k", b"v"))
    return {
        "meta.properties": b"version=1\nnode.id=1\n",
        listing.START_CHECKPOINT: b"0\n1\nt 0 1\n",
        listing.RECOVERY_CHECKPOINT: b"0\n1\nt 0 7\n",
        listing.CLEANER_CHECKPOINT: b"0\n1\nt 0 2\n",
        listing.WATERMARK_CHECKPOINT: b"0\n1\nt 0 7\n",
        f"{stem}.log": bytes(log),
        f"{stem}.index": struct.pack(">ii", 1, size_bytes),
        f"{stem}.timeindex": struct.pack(">qi", 1, 1),
        f"{stem}.txnindex": sidecars.ABORT_ENTRY.pack(0, 2, 1, 3, 4),
        f"t-0/{6:020d}.log": _batch(6, b"k", b"v"),
        f"t-0/{6:020d}.snapshot": struct.pack(">hI", 1, crc32c(producers)) + producers,
        "t-0/partition.metadata": b"version: 0\ntopic_id: " + b"A" * 22,
        "t-0/leader-epoch-checkpoint": b"0\n1\n3 0\n",
        f"{offsets.OFFSETS_TOPIC}-0/{FIRST_LOG}": b"".join(
            _batch(n, key, value) for n, value in enumerate(values)
        ),
    }


def plainest(description: str) -> bytes:
    """A flexible message of version 0 in which all is zero or empty."""
    while (flatter := re.sub(r"\[[^][]*\]", "str", description)) != description:
        description = flatter
    kinds = re.findall(r":(\w+)(?![\w#@])", re.sub(r"\?\{.*?\}", "bool", description))
    return b"".join(bytes(_FIXED_BYTES[k]) if k in _FIXED_BYTES else b"\1" for k in kinds) + b"\0"


def metadata_records() -> Iterator[bytes]:
    """One of each type that KRaft has."""
    for number, (_, description) in kraft.RECORDS.items():
        yield bytes([1, number, 0]) + plainest(description)


def kraft_files() -> Files:
    """Return the metadata that a KRaft node keeps beside its log: a snapshot, and the leader."""
    ends = [
        (struct.pack(">hh", 0, kind), bytes(size_bytes), CONTROL)
        for kind, size_bytes in ((kraft.SNAPSHOT_HEADER, 11), (kraft.SNAPSHOT_FOOTER, 3))
    ]
    records = ends[0], *((b"", value, 0) for value in CLUSTER), ends[1]
    return {
        f"{METADATA_PATH}/{4:020d}-{1:010d}.checkpoint": b"".join(
            _batch(offset, *record) for offset, record in enumerate(records)
        ),
        f"{METADATA_PATH}/{4:020d}.log": _batch(4, b"", CLUSTER[-1]),
        QUORUM_STATE: b'{"leaderId":1,"leaderEpoch":1,"data_version":1}',
    }
