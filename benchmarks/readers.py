"""Contenders that read the same records, all from a warm cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pylog

from .data import BATCH_RECORDS, scratch
from .harness import Contender, Step
from .peers import Peer, peers

_SECONDS = 0.1


@dataclass(frozen=True)
class Stock:
    """The same values in pylog's topic "log" and in each peer. The peers are settled and idle."""

    values: Sequence[bytes]
    path: Path
    stores: dict[str, Peer]

    def pylog_reader(self, work: Callable[[pylog.Store], int]) -> Contender:
        @contextmanager
        def open_round() -> Iterator[Step]:
            with pylog.open(self.path) as store:
                work(store)  # Maps the files, as the peers have by now.
                yield partial(work, store)

        return Contender("pylog", open_round, seconds=_SECONDS)

    def peer_readers(self, work: Callable[[Peer], int]) -> list[Contender]:
        def reader(name: str, step: Step) -> Contender:
            step()
            return Contender(name, lambda: nullcontext(step), seconds=_SECONDS)

        return [reader(name, partial(work, store)) for name, store in self.stores.items()]

    def peer_scanners(self) -> list[Contender]:
        def scan(store: Peer) -> int:
            assert store.scan() == (len(self.values) - 1, self.values[-1])
            return len(self.values)

        return self.peer_readers(scan)


@contextmanager
def stocked(parent: Path, values: Sequence[bytes]) -> Iterator[Stock]:
    batches = [values[at : at + BATCH_RECORDS] for at in range(0, len(values), BATCH_RECORDS)]
    with ExitStack() as cleanup:
        stock = Stock(values, cleanup.enter_context(scratch(parent)), peers(synced=False))
        with pylog.open(stock.path) as ours:
            topic = ours.create_topic("log", fsync=False)
            for batch in batches:
                topic.append_many(batch)
        for store in stock.stores.values():
            store.open(cleanup.enter_context(scratch(parent)), False)
            cleanup.enter_context(closing(store))
            store.append_many(batches)
            store.settle()
        yield stock
