"""The inputs that each target starts from, made afresh by the code under test."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from pathlib import Path

from pylog._base.settings import CODECS
from tools.fuzz import internals, logs, metadata, queues, requests, samples
from tools.fuzz.mending import essence
from tools.fuzz.parsers import PARSERS
from tools.fuzz.uses import USES

# As in the C targets.
_LEAVE_CHECKSUMS = 0x80


def _plain_logs(scratch: Path) -> list[bytes]:
    files = samples.store_files(scratch)
    stored = [essence(name, files[name]) for name in files if name.endswith(".log")]
    return [*stored, samples.log_with(None, scratch), samples.transactional_log()]


def _batches(scratch: Path) -> Iterator[bytes]:
    for log, flags in product(_plain_logs(scratch), (*range(16), _LEAVE_CHECKSUMS)):
        yield bytes([flags, 2, 40, 30]) + log


def _segment(scratch: Path) -> Iterator[bytes]:
    contents = [*_plain_logs(scratch), *samples.old_logs()]
    for log, flags in product(contents, (*range(4), _LEAVE_CHECKSUMS)):
        yield bytes([flags, 255, 50, 30]) + log


def _journal(scratch: Path) -> Iterator[bytes]:
    journal = essence("pylog.journal", samples.store_files(scratch)["pylog.journal"])
    for flags, hit in product((0, _LEAVE_CHECKSUMS), (0, 8, 16, 255)):
        yield bytes([flags, 0, hit, 0]) + journal


def _recovery(scratch: Path) -> Iterator[bytes]:
    files = samples.store_files(scratch)
    stem = max(name for name in files if name.startswith("t-0/0")).partition(".")[0]
    parts = [essence(name, files[name]) for name in ("t-0/pylog.state", "pylog.journal")]
    log, *indexes = (files[stem + suffix] for suffix in (".log", ".index", ".timeindex"))
    log = essence(".log", log)
    for flags, kept in product((*range(8), _LEAVE_CHECKSUMS), (log, log[:-100])):
        yield bytes([flags, 40, 100, flags]) + samples.SEPARATOR.join([*parts, kept, *indexes])


def _logs(scratch: Path) -> Iterator[bytes]:
    own = [samples.log_with(codec, scratch) for codec in (None, *CODECS)]
    brokers = [own[0], samples.transactional_log(), *samples.old_logs()]
    for place, contents in (logs.STORE, own), (logs.BROKER, brokers):
        for (number, log), use in product(enumerate(contents), range(len(USES))):
            damaged = 1 if (number + use) % 2 else logs.ALL_SOUND
            yield bytes([place, use, damaged, 15 * (number % 2)]) + log
    for log, damaged in product(brokers, (0, 1)):
        yield bytes([logs.FRAMES, 0, damaged, 0]) + log


def _metadata(scratch: Path) -> Iterator[bytes]:
    for number, (files, name) in enumerate(metadata.subjects(scratch)):
        for use in range(len(USES)):
            yield bytes([number, use, 0, 5]) + essence(name, files[name])


_MAKERS: dict[str, Callable[[Path], Iterable[bytes]]] = {
    "batches": _batches,
    "segment": _segment,
    "journal": _journal,
    "recovery": _recovery,
    "logs": _logs,
    "metadata": _metadata,
    "requests": lambda _: requests.seeds(),
    "queues": queues.seeds,
    "internals": internals.seeds,
    **{name: parser.seeds for name, parser in PARSERS.items()},
}


def for_target(target: str, scratch: Path) -> list[bytes]:
    with samples.standing_still():
        return list(_MAKERS[target](scratch))
