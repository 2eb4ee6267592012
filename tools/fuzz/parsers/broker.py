"""What Kafka writes beside record batches: small files, internal records, codecs, old formats."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pylog._base.settings import CODECS
from pylog._brokerdir.frames import Frame, Frames
from pylog._format import codecs, legacy, sidecars
from pylog._format.internal import coordinators, kraft
from pylog._log.sources import MemorySource
from tools.fuzz import samples
from tools.fuzz.mending import mend, mend_log
from tools.fuzz.parsers.parser import Parser
from tools.fuzz.samples import SEPARATOR

_INFLATE_LIMIT_BYTES = 1 << 16
_TOPICS = list(coordinators.TYPES)


def _sidecar(data: bytes) -> None:
    """Read the input as each kind of file."""
    list(sidecars.decode_aborts(data))
    list(sidecars.decode_snapshot(mend(sidecars.SNAPSHOT, data)) or ())
    sidecars.decode_checkpoint(data)
    sidecars.decode_topic_id(data)
    for check in (
        sidecars.decode_quorum_leader,
        sidecars.check_properties,
        sidecars.check_topic_id,
        sidecars.check_offset_checkpoint,
        sidecars.check_epochs,
    ):
        with suppress(ValueError):
            check(data)


def _sidecars(_: Path) -> list[bytes]:
    files = samples.broker_files() | samples.kraft_files()
    return [files[name] for name in files if not name.endswith((".log", ".checkpoint"))]


def _kraft(data: bytes) -> None:
    """The first byte is 255 for a metadata record, or else the type of a control record."""
    if data.startswith(b"\xff"):
        kraft.decode_record(data[1:])
    else:
        kraft.decode_control(int.from_bytes(data[:1]), data[1:])


def _kraft_records(_: Path) -> Iterator[bytes]:
    yield from (b"\xff" + value for value in (*samples.CLUSTER, *samples.metadata_records()))
    for number, description in kraft.CONTROLS.items():
        yield bytes([number, 0, 0]) + samples.plainest(description)


def _coordinator(data: bytes) -> None:
    """The first byte chooses the topic."""
    key, *values = data[1:].split(SEPARATOR)
    topic = _TOPICS[int.from_bytes(data[:1]) % len(_TOPICS)]
    coordinators.decode_record(topic, key, values[0] if values else None)


def _coordinator_records(_: Path) -> Iterator[bytes]:
    for index, topic in enumerate(_TOPICS):
        for number, known in coordinators.TYPES[topic].items():
            key = number.to_bytes(2) + samples.plainest(known.key)[:-1].replace(b"\1", b"\0\1g")
            value = known.first_flexible_version.to_bytes(2) + samples.plainest(known.value)
            yield bytes([index]) + key + SEPARATOR + value


def _inflate(data: bytes) -> None:
    """The first byte chooses the codec."""
    codec, content = 1 + int.from_bytes(data[:1]) % len(CODECS), data[1:]
    with suppress(codecs.InflateError):
        assert len(codecs.inflate(codec, content, _INFLATE_LIMIT_BYTES)) <= _INFLATE_LIMIT_BYTES
    assert codecs.inflate(codec, codecs.compressor(codec)(content), len(content)) == content


def _compressed(scratch: Path) -> Iterator[bytes]:
    log = samples.log_with(None, scratch)
    for number in range(len(CODECS)):
        yield bytes([number]) + codecs.compressor(number + 1)(log) * 2


def _unwrap(data: bytes) -> None:
    """Build the compressed wrapper here, since mutations seldom survive a codec."""
    offset, magic = divmod(int.from_bytes(data[:1]), 2)
    packed = codecs.compressor(1)(mend_log(data[1:]) if offset < 64 else data[1:])
    batch = legacy.convert(samples.old_message(offset, packed, magic, 1))
    frames = Frames(MemorySource(memoryview(batch), len(batch)))
    assert isinstance(frame := frames.at(0), Frame) and frames.is_intact(frame)


def _old_messages(_: Path) -> Iterator[bytes]:
    for magic in 0, 1:
        inner = b"".join(samples.old_message(n, b"value", magic) for n in range(3))
        yield bytes([4 + magic]) + inner


PARSERS = {
    "sidecars": Parser(_sidecar, _sidecars),
    "kraft": Parser(_kraft, _kraft_records, (ValueError,)),
    "coordinators": Parser(_coordinator, _coordinator_records, (ValueError,)),
    "codecs": Parser(_inflate, _compressed),
    "old_messages": Parser(_unwrap, _old_messages, (legacy.MalformedMessage,)),
}
