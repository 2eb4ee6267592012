"""Contenders that write. Each round has a new store, which is deleted straight after it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import pylog

from .data import count_records, new_store, scratch
from .harness import Contender, Step
from .peers import Writer, limits, peers, weaker_peers
from .results import Role

_Writer = TypeVar("_Writer", bound=Writer)

# pylog syncs in the background every 0.8 s. After a lead-in of one period, a round a little
# longer than another holds about as much of that work as any stretch of a long run does.
_SYNC_PERIOD = 0.8
# Too short for some of a peer's own background work, which errs in its favour.
_PEER_SECONDS = 0.12


def _new_bytes(seconds: float, synced: bool) -> int:
    return int(seconds * (0.4e9 if synced else 1.5e9))


def pylog_contender(
    open_round: Callable[[], AbstractContextManager[Step]], *, synced: bool, backlog: bool
) -> Contender:
    """`backlog` says that writes leave syncing for later, as unsynced and journaled ones do."""
    lead_in = _SYNC_PERIOD if backlog else 0.0
    seconds = _SYNC_PERIOD + 0.2
    new_bytes = _new_bytes(lead_in + seconds, synced)
    return Contender("pylog", open_round, seconds=seconds, lead_in=lead_in, new_bytes=new_bytes)


def as_burst(contender: Contender) -> Contender:
    """Timed exactly as the peers are: too briefly for anything unsynced to reach the disk."""
    new_bytes = _new_bytes(2 * _PEER_SECONDS, synced=False)
    return replace(contender, seconds=_PEER_SECONDS, lead_in=0.0, new_bytes=new_bytes)


def pylog_writer(
    parent: Path,
    start: Callable[[pylog.Store, pylog.Topic], AbstractContextManager[Step]],
    *,
    synced: bool,
    partitions: int = 1,
) -> Contender:
    """pylog writing to one topic, which must end up with every record that the steps claim."""

    @contextmanager
    def open_round() -> Iterator[Step]:
        claimed = []

        def counted() -> int:
            claimed.append(records := step())
            return records

        with new_store(parent) as store:
            topic = store.create_topic("log", partitions=partitions, fsync=synced)
            with start(store, topic) as step:
                counted()
                yield counted
            assert count_records(topic) == sum(claimed)

    return pylog_contender(open_round, synced=synced, backlog=not synced or partitions > 1)


def append_each(topic: pylog.Topic, values: Sequence[bytes]) -> int:
    append = topic.append
    for value in values:
        append(value)
    return len(values)


def pylog_appender(parent: Path, values: Sequence[bytes], *, synced: bool) -> Contender:
    return pylog_writer(
        parent, lambda _, topic: nullcontext(partial(append_each, topic, values)), synced=synced
    )


def peer_writer(
    parent: Path,
    name: str,
    store: _Writer,
    work: Callable[[_Writer], int],
    *,
    synced: bool,
    role: Role = "peer",
) -> Contender:
    @contextmanager
    def open_round() -> Iterator[Step]:
        with scratch(parent) as directory:
            store.open(directory, synced)
            with closing(store):
                work(store)  # As for pylog, the first step is not timed.
                yield partial(work, store)

    new_bytes = _new_bytes(2 * _PEER_SECONDS, synced)
    return Contender(name, open_round, role, _PEER_SECONDS, new_bytes=new_bytes)


def peer_writers(
    parent: Path, work: Callable[[Writer], int], *, synced: bool, context: bool
) -> list[Contender]:
    """The peers; with `context`, the less durable ones and the bare files too."""
    entries: dict[Role, Mapping[str, Writer]] = {"peer": peers(synced)}
    if context:
        entries |= {"weaker": weaker_peers(synced), "limit": limits(synced)}
    return [
        peer_writer(parent, name, store, work, synced=synced, role=role)
        for role, stores in entries.items()
        for name, store in stores.items()
    ]


def peer_appenders(
    parent: Path, values: Sequence[bytes], *, synced: bool, context: bool = False
) -> list[Contender]:
    def work(store: Writer) -> int:
        store.append(values)
        return len(values)

    return peer_writers(parent, work, synced=synced, context=context)
