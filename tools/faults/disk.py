"""Record a store's file calls, and rebuild what a power cut could leave after any one of them.

What was synced stays. Every other sector, truncation and directory entry is kept or lost on its
own. After a failed sync, the writes before it are in doubt for good: no later sync covers them.
Forked children record into the same trace, so their calls must not overlap the parent's.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from pylog._native._engine import ffi
from tools.faults import file_calls
from tools.faults.file_calls import Call, Decide, ShortWrite, Verdict

SECTOR_BYTES = 512

Keeps = Callable[[Path], bool]
"""Asked about each change to a path that is not synced."""


def nothing(path: Path) -> bool:
    return False


def everything(path: Path) -> bool:
    return True


def at_random(rng: Random) -> Keeps:
    """Some files lose all, some nothing, and some are torn."""
    shares: dict[Path, float] = {}
    return lambda path: rng.random() < shares.setdefault(path, rng.choice([0, 0.5, 0.9, 1]))


@contextmanager
def without_syncs() -> Iterator[None]:
    """For where nothing can tell, and they would only take time."""
    with (
        file_calls.replaced("sync", lambda original, fd: 0),
        file_calls.replaced("sync_directory", lambda original, fd: 0),
    ):
        yield


class Event(NamedTuple):
    name: str
    path: Path | None
    """Relative to the root."""
    detail: Any = None


class _Change(NamedTuple):
    """A write within one sector or, with no data, a truncation."""

    position: int
    data: bytes | None
    fate: str = "pending"


class _File:
    def __init__(self, content: bytes = b"") -> None:
        self.changes = [_Change(0, content, "synced")]

    def write(self, position: int, data: bytes) -> None:
        while data:
            size_bytes = SECTOR_BYTES - position % SECTOR_BYTES
            self.changes.append(_Change(position, data[:size_bytes]))
            position, data = position + size_bytes, data[size_bytes:]

    def sync(self, failed: bool) -> None:
        for number, change in enumerate(self.changes):
            if change.fate == "pending" and not (failed and change.data is None):
                self.changes[number] = change._replace(fate="doubtful" if failed else "synced")

    def restore(self, target: Path, path: Path, keeps: Keeps) -> None:
        with open(target / path, "wb", buffering=0) as file:
            for position, data, fate in self.changes:
                if fate != "synced" and not keeps(path):
                    continue
                if data is None:
                    file.truncate(position)
                else:
                    os.pwrite(file.fileno(), data, position)


class _Directory:
    def __init__(self, real: Path | None = None) -> None:
        self.pending: list[_Entries] = []
        self.entries: _Entries = {
            entry.name: _Directory(entry) if entry.is_dir() else _File(entry.read_bytes())
            for entry in (real.iterdir() if real else ())
        }
        self.sync(failed=False)

    def change(self, entries: _Entries) -> None:
        """One atomic step, in which None removes an entry."""
        self.entries.update(entries)
        self.pending.append(entries)

    def sync(self, failed: bool) -> None:
        if not failed:
            self.synced, self.pending = dict(self.entries), []

    def restore(self, target: Path, path: Path, keeps: Keeps) -> None:
        (target / path).mkdir()
        entries = dict(self.synced)
        for change in self.pending:
            if keeps(path):
                entries.update(change)
        for name, node in sorted(entries.items()):
            if node is not None:
                node.restore(target, path / name, keeps)


_Entries = dict[str, _File | _Directory | None]


class Moment:
    """The disk after some of the events, and the notes taken by then."""

    def __init__(self, root: _Directory) -> None:
        self._root = root
        self.notes: list[Any] = []
        self.last: Event | None = None

    def restore(self, target: Path, keeps: Keeps) -> Path:
        self._root.restore(target, Path(), keeps)
        return target

    def _find(self, path: Path) -> Any:
        node: Any = self._root
        for name in path.parts:
            node = node and node.entries.get(name)
        return node

    def apply(self, event: Event) -> None:
        name, path, detail = self.last = event
        if path is None:
            self.notes.append(detail)
            return
        node, parent = self._find(path), self._find(path.parent)
        if node is None:
            if parent is not None and name in ("create", "make_directory"):
                parent.change({path.name: _File() if name == "create" else _Directory()})
        elif name == "write":
            node.write(*detail)
        elif name == "truncate":
            node.changes.append(_Change(detail, None))
        elif name in ("sync", "failed_sync"):
            node.sync(failed=name == "failed_sync")
        elif name == "rename":
            assert detail.parent == path.parent, "only renames within a directory are modelled"
            parent.change({path.name: None, detail.name: node})
        elif name == "remove" or (name == "remove_directory" and not any(node.entries.values())):
            parent.change({path.name: None})


class Disk:
    """Takes what `root` holds now as synced."""

    def __init__(self, root: Path) -> None:
        root.mkdir(exist_ok=True)
        self.root = root.resolve()
        self._start = pickle.dumps(_Directory(root))
        self._trace = root.with_name(f"{root.name}.trace")
        self._trace.write_bytes(b"")
        self.fault: Decide = lambda call: None
        """Decides on each call, as for `file_calls.intercepted`."""

    @contextmanager
    def recording(self) -> Iterator[Disk]:
        def decide(call: Call) -> Verdict:
            self.record(call, verdict := self.fault(call))
            return verdict

        with without_syncs(), file_calls.intercepted(decide, ("open", *file_calls.CHANGING)):
            yield self

    def note(self, note: object) -> None:
        self._add(Event("note", None, note))

    def _add(self, event: Event) -> None:
        with self._trace.open("ab") as trace:
            pickle.dump(event, trace)

    def record(self, call: Call, verdict: Verdict = None) -> None:
        if not Path(call.path).is_relative_to(self.root):
            return
        name, path, arguments = call.name, Path(call.path).relative_to(self.root), call.arguments
        if name in ("sync", "sync_directory"):
            self._add(Event("failed_sync" if verdict else "sync", path))
        elif isinstance(verdict, int):
            return
        elif name == "write":
            size_bytes = verdict.size_bytes if isinstance(verdict, ShortWrite) else None
            data = ffi.buffer(arguments[1], arguments[2])[:size_bytes]
            self._add(Event(name, path, (arguments[3], data)))
        elif name == "open":
            if arguments[2] & os.O_CREAT and not os.path.exists(call.path):
                self._add(Event("create", path))
            elif arguments[2] & os.O_TRUNC:
                self._add(Event("truncate", path, 0))
        elif name == "rename":
            self._add(Event(name, path, Path(os.fsdecode(ffi.string(arguments[2])))))
        else:
            self._add(Event(name, path, arguments[1] if name == "truncate" else None))

    def events(self) -> list[Event]:
        events = []
        with self._trace.open("rb") as trace, suppress(EOFError):
            while True:
                events.append(pickle.load(trace))
        return events

    def moments(self) -> Iterator[Moment]:
        """One Moment, which moves on by an event each time that it is yielded."""
        moment = Moment(pickle.loads(self._start))
        for event in self.events():
            moment.apply(event)
            yield moment

    def now(self) -> Moment:
        *_, moment = self.moments()
        return moment
