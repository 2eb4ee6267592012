"""Look at what a store holds: its values, its files, and what this process has open of them."""

import os
from contextlib import suppress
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


def logs_of(path, partition="events-0"):
    return sorted((path / partition).glob("*.log"))


def batch_positions(log):
    """Where each batch of a segment starts, and then where the last ends."""
    content, positions = log.read_bytes(), [0]
    while length := int.from_bytes(content[positions[-1] + 8 : positions[-1] + 12]):
        positions.append(positions[-1] + 12 + length)
    return positions


def overwrite(file, position, content):
    with file.open("r+b") as opened:
        opened.seek(position)
        opened.write(content)


def flip(file, position):
    overwrite(file, position, bytes([file.read_bytes()[position] ^ 0x10]))


def files_under(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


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
