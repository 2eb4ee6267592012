"""A queue's ledger, as its workers replay it: events, snapshots, and the headers of its jobs.

An input is events with a separator between them. They are appended to the ledger of a small queue,
and the first two are also tried as a job's delay.
"""

from __future__ import annotations

import json
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast
from unittest import mock

import pylog
from pylog._api.store import store_backend
from pylog._format import queues
from pylog._local.proposals import Proposer
from pylog._local.queues import state
from pylog._local.queues.ledger import Ledger
from pylog._local.store import LocalStore
from tools.fuzz import samples
from tools.fuzz.samples import SEPARATOR

_MOST_TAKES = 6


def _open(store: pylog.Store) -> pylog.Queue:
    return store.queue("t", group="g", max_attempts=2, backoff_ms=0)


def _proposer(store: pylog.Store) -> Proposer:
    backend = cast(LocalStore, store_backend(store))
    (ledger,) = backend.context.queues.ledgers_of(backend.storage.log("t"))
    return Proposer(ledger, backend.context.appender)


def _work(queue: pylog.Queue) -> None:
    for number in range(_MOST_TAKES):
        for job in queue.take(max_jobs=1 + number // 4, timeout=0):
            if number % 3 == 2:
                job.reject("bad")
            elif number % 3:
                job.retry()
            else:
                job.ack()


def _create(root: Path) -> None:
    with pylog.open(root) as store:
        store.create_topic("t")
        with _open(store) as queue:
            for number in range(12):
                queue.put(b"job", key=b"%d" % (number % 3), delay_ms=1000 * (number % 5 == 4))


def _events(ledger: Ledger) -> list[bytes]:
    view = ledger.partition.view()
    return [ledger.partition.record_at(view, offset).value for offset in range(view.end)]


def seeds(scratch: Path) -> Iterator[bytes]:
    _create(root := Path(tempfile.mkdtemp(dir=scratch)))
    with pylog.open(root) as store, _open(store) as queue:
        ledger = _proposer(store).ledger
        for step in _work, pylog.Queue.redrive, lambda queue: queue.take(max_jobs=3, timeout=0):
            step(queue)
            ledger.current()
            yield SEPARATOR.join(events := _events(ledger))
            yield SEPARATOR.join([*events, ledger.snapshot()])
    for event in queues.EVENTS.values():
        yield SEPARATOR.join([*events, bytes([event.kind]).ljust(event.layout.size, b"\0")])
    yield b"%d" % (samples.NOW_MS + 1)


def _with_head_size(event: bytes) -> bytes:
    """Mend a snapshot's length, so that a change to its JSON is parsed."""
    with suppress(ValueError, RecursionError, struct.error):
        position = queues.SNAPSHOT.layout.unpack_from(event)[1]
        tail = event[queues.SNAPSHOT.layout.size :]
        head_bytes = json.JSONDecoder().raw_decode(tail.decode("latin-1"))[1]
        return queues.SNAPSHOT(position, head_bytes, tail=tail)
    return event


class Target:
    def __init__(self, scratch: Path) -> None:
        _create(root := scratch / "data")
        self._root, self._files = root, samples.read_files(root)

    def run(self, data: bytes) -> None:
        samples.write_files(self._root, self._files)
        events = data.split(SEPARATOR)
        with (
            mock.patch.object(state, "MOST_TAKEN", 64),  # Or one short event could take minutes.
            pylog.open(self._root, timeout=0) as store,
        ):
            proposer = _proposer(store)
            for event in events[:2]:
                store.topic("t").append(b"job", headers={queues.DUE_HEADER: event})
            for event in events:
                if event[:1] == bytes([queues.SNAPSHOT.kind]):
                    proposer.append(_with_head_size(event), key=queues.SNAPSHOT_KEY)
                else:
                    proposer.append(event)
            with suppress(pylog.Error), _open(store) as queue:
                queue.stats()
                _work(queue)
                queue.redrive()
                store.group("g").lag()
