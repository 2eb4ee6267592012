"""Run Kafka's DumpLogSegments and parse what it prints.

The tool exits 0 on most damage, so a file is sound only when `Dump.complaints` is empty.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from .jvm import run_tool, tool_class

# Keys and values are printed raw, so a record runs on until a line that the tool itself writes.
_ENTRY = re.compile(
    r"(?s:\| offset: .*?)"
    r"(?=\n(?:\| offset: -?\d|baseOffset: -?\d|offset: \d+ position: "
    r"|Dumping /|Found \d+ invalid |\Z))"
    r"|.+"
)
_FIELD = re.compile(r"(\w+): (\S+)")
_RECORD = re.compile(
    r"(?P<fields>.*? valueSize: -?\d+(?: sequence: -?\d+)?(?: isValid: \w+)?(?: crc: \w+)?)"
    r"(?: headerKeys: \[(?P<headers>.*?)\](?= key: | payload: | endTxn| control|\Z))?(?P<rest>.*)",
    re.DOTALL,
)
_PREAMBLE = re.compile(r"Log starting offset: \d+|Snapshot end offset: .*|.* passed sanity check\.")
# Stack frames and the JVM's own notices say nothing about the files.
_NOISE = ("at ", "... ", "Picked up ", "WARNING: ")


@dataclass(frozen=True)
class Record:
    """A record. A size of -1 is null.

    `key` and `value` are None unless data was asked for, and exact only for UTF-8 text.
    `marker` is "COMMIT" or "ABORT" in a transaction's marker.
    """

    offset: int
    timestamp: int
    key_size: int
    value_size: int
    header_keys: tuple[str, ...]
    key: str | None
    value: str | None
    marker: str | None


@dataclass(frozen=True)
class Batch:
    """A batch. `fields` has all that was printed of it, by Kafka's names.

    Formats 0 and 1 print only a last offset, and have None for `base_offset` and `count`.
    """

    base_offset: int | None
    last_offset: int
    count: int | None
    position: int
    size_bytes: int
    max_timestamp: int
    magic: int
    codec: str
    is_valid: bool
    is_transactional: bool
    is_control: bool
    fields: dict[str, str]
    records: list[Record] = field(default_factory=list)


@dataclass
class FileDump:
    """One file's contents. `entries` has the lines of a .txnindex or a producer snapshot."""

    batches: list[Batch] = field(default_factory=list)
    offset_index: list[tuple[int, int]] = field(default_factory=list)  # offset, position
    time_index: list[tuple[int, int]] = field(default_factory=list)  # timestamp, offset
    entries: list[dict[str, str]] = field(default_factory=list)


@dataclass
class Dump:
    """The files of one run by absolute path, and everything that the tool objected to."""

    files: dict[Path, FileDump] = field(default_factory=dict)
    complaints: list[str] = field(default_factory=list)

    @property
    def batches(self) -> list[Batch]:
        """The batches of all files, in the order printed."""
        return [batch for file in self.files.values() for batch in file.batches]

    @property
    def records(self) -> list[Record]:
        """The records of all files, markers included."""
        return [record for batch in self.batches for record in batch.records]


def segment_files(*paths: str | PathLike[str]) -> list[Path]:
    """Return these paths, with each partition directory replaced by its logs and indexes."""
    files: list[Path] = []
    for path in (Path(each).absolute() for each in paths):
        if path.is_dir():
            kinds = (".log", ".index", ".timeindex", ".txnindex")
            files += sorted(file for file in path.iterdir() if file.suffix in kinds)
        else:
            files.append(path)
    return files


def dump(
    *paths: str | PathLike[str],
    data: bool = False,
    allow_gaps: bool = False,
    options: Sequence[str] = (),
) -> Dump:
    """Dump files or partition directories, record by record; with `data`, keys and values too.

    A gap in offsets is a complaint unless `allow_gaps`, which a compacted log needs. `options` go
    to the tool as they are. Each call starts a JVM, so pass many paths at once.
    """
    files = segment_files(*paths)
    if not files:
        raise ValueError(f"no segment files in {', '.join(map(str, paths))}")
    depth = "--print-data-log" if data else "--deep-iteration"
    arguments = ["--files", ",".join(map(str, files)), depth, *options]
    done = run_tool(tool_class("DumpLogSegments"), *arguments, check=False)
    result = parse(done.stdout, done.stderr, allow_gaps=allow_gaps)
    if done.returncode:
        result.complaints.append(f"DumpLogSegments exited with {done.returncode}")
    return result


def parse(stdout: str, stderr: str = "", *, allow_gaps: bool = False) -> Dump:
    """Parse the tool's output. A line that is not understood counts as a complaint."""
    result = Dump()
    path, file = Path(), FileDump()
    for line in _ENTRY.findall(stdout):
        if line.startswith("Dumping "):
            path = Path(line.removeprefix("Dumping "))
            file = result.files[path] = FileDump()
        elif line.startswith("| offset: "):
            file.batches[-1].records.append(_record(line))
        elif " isvalid: " in line:
            file.batches.append(batch := _batch(dict(_FIELD.findall(line))))
            if not batch.is_valid:
                result.complaints.append(f"{path}: bad CRC in the batch at byte {batch.position}")
        elif entry := re.fullmatch(r"offset: (\d+) position: (\d+)", line):
            file.offset_index.append((int(entry[1]), int(entry[2])))
        elif entry := re.fullmatch(r"timestamp: (-?\d+) offset: (\d+)", line):
            file.time_index.append((int(entry[1]), int(entry[2])))
        elif re.match(r"(version: \d+ )?producerId: ", line):
            file.entries.append(dict(_FIELD.findall(line)))
        elif not _PREAMBLE.fullmatch(line) and line != f"{path} is empty.":
            result.complaints.append(line)
    result.complaints += _complaints(stderr, allow_gaps)
    return result


def _complaints(stderr: str, allow_gaps: bool) -> Iterator[str]:
    log = ""
    for line in filter(None, map(str.strip, stderr.splitlines())):
        if line.startswith("Non-consecutive offsets in "):
            log = line.removeprefix("Non-consecutive offsets in ")
        elif gap := re.fullmatch(r"(-?\d+) is followed by (-?\d+)", line):
            before, after = int(gap[1]), int(gap[2])
            # Kafka 4.4 sees a gap after "-1" in every segment that does not start at offset 0.
            if before != -1 and not (allow_gaps and after > before):
                yield f"{log}: offset {line}"
        elif not line.startswith(_NOISE):
            yield line


def _timestamp(fields: dict[str, str]) -> int:
    return int(fields.get("CreateTime") or fields.get("LogAppendTime") or -1)


def _batch(fields: dict[str, str]) -> Batch:
    modern = "baseOffset" in fields
    return Batch(
        base_offset=int(fields["baseOffset"]) if modern else None,
        last_offset=int(fields["lastOffset" if modern else "offset"]),
        count=int(fields["count"]) if modern else None,
        position=int(fields["position"]),
        size_bytes=int(fields["size"]),
        max_timestamp=_timestamp(fields),
        magic=int(fields["magic"]),
        codec=fields["compresscodec"].lower(),
        is_valid=fields["isvalid"] == "true",
        is_transactional=fields.get("isTransactional") == "true",
        is_control=fields.get("isControl") == "true",
        fields=fields,
    )


def _record(line: str) -> Record:
    parts = _RECORD.fullmatch(line)
    if not parts:
        raise ValueError(f"DumpLogSegments printed a record in an unknown form: {line!r}")
    fields = dict(_FIELD.findall(parts["fields"]))
    data = re.fullmatch(r"(?: key: (.*?))?(?: payload: (.*))?", parts["rest"], re.DOTALL)
    marker = re.match(r" endTxnMarker: (\w+)", parts["rest"])
    return Record(
        offset=int(fields["offset"]),
        timestamp=_timestamp(fields),
        key_size=int(fields["keySize"]),
        value_size=int(fields["valueSize"]),
        header_keys=tuple(parts["headers"].split(",")) if parts["headers"] else (),
        key=data[1] if data else None,
        value=data[2] if data else None,
        marker=marker[1] if marker else None,
    )
