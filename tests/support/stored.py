"""Look at what a store holds: its values, its files, and what this process has open of them."""

import hashlib
import os
import struct
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pylog


def values_of(topic, **selection):
    return [record.value for record in topic.read(**selection)]


def values_after_reopening(path, name="events", **options):
    with pylog.open(path, **options) as store:
        return values_of(store.topic(name))


def numbered(count, size_bytes=100):
    """Values that all differ, and have no zero byte."""
    return [(b"%d" % number).ljust(size_bytes, b".") for number in range(count)]


def fill(path, values, **config):
    """Leave a closed store whose topic "events" has a batch for each value."""
    with pylog.open(path) as store:
        topic = store.create_topic("events", fsync=False, **config)
        for offset, value in enumerate(values):
            topic.append(value, timestamp=offset)


def logs_in(directory):
    return sorted(directory.glob("*.log"))


def logs_of(path, partition="events-0"):
    return logs_in(path / partition)


def batch_positions(log):
    """Where each batch of a segment starts, and then where the last ends."""
    content, positions = log.read_bytes(), [0]
    while length := int.from_bytes(content[positions[-1] + 8 : positions[-1] + 12]):
        positions.append(positions[-1] + 12 + length)
    return positions


def batches_of(log):
    """The bytes and the offsets of each batch in an undamaged segment."""
    content, found = log.read_bytes(), []
    for start, end in pairwise(batch_positions(log)):
        base, last_delta = struct.unpack_from(">q15xi", content, start)
        found.append((range(start, end), range(base, base + last_delta + 1)))
    return found


def overwrite(file, position, content):
    with file.open("r+b") as opened:
        opened.seek(position)
        opened.write(content)


def flip(file, position, bit=4):
    overwrite(file, position, bytes([file.read_bytes()[position] ^ 1 << bit]))


def files_under(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


def fingerprint(root):
    """Every name, time and byte under `root`."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and hashlib.sha1(path.read_bytes()).digest())
        for path in [Path(root), *Path(root).rglob("*")]
    }


def mappings_under(path):
    """(addresses, permissions, file) for each."""
    found = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_, file = line.split(maxsplit=5)
        if file.startswith(str(path)):
            found.append((range(*(int(end, 16) for end in span.split("-"))), permissions, file))
    return found


def descriptors_under(path):
    files = []
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            files.append(os.readlink(f"/proc/self/fd/{number}"))
    return [file for file in files if file.startswith(str(path))]
