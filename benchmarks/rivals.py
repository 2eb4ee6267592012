"""Open every peer for one workload, each in a folder of its own."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .harness import Rival
from .peers import Peer, Writer, limits, peers, weaker_peers
from .results import Role


class Rivals:
    """The `rivals` fixture. What it opens is closed with `cleanup`."""

    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self._directory = directory
        self._cleanup = cleanup

    def writing(self, run: Callable[[Writer], object], *, synced: bool) -> list[Rival]:
        """Return rivals that do `run` on a new store: the peers, the weaker ones and the limits."""
        entries: dict[Role, Mapping[str, Writer]] = {
            "peer": peers(synced),
            "weaker": weaker_peers(synced),
            "limit": limits(synced),
        }
        rivals = []
        for role, stores in entries.items():
            for name, store in stores.items():
                self._open(store, synced)
                rivals.append(Rival(name, partial(run, store), role))
        return rivals

    def reading(
        self, run: Callable[[Peer], object], *, batches: Sequence[Sequence[bytes]]
    ) -> list[Rival]:
        """Return rivals that do `run` on a store that holds `batches`."""
        rivals = []
        for name, store in peers(synced=False).items():
            self._open(store, synced=False)
            store.append_many(batches)
            store.settle()
            rivals.append(Rival(name, partial(run, store)))
        return rivals

    def _open(self, store: Writer, synced: bool) -> None:
        store.open(Path(tempfile.mkdtemp(prefix="rival-", dir=self._directory)), synced)
        self._cleanup.callback(store.close)
