"""Check that the adapters really store what they are timed on, and that a cold cache is cold."""

from contextlib import closing
from mmap import PAGESIZE, PROT_READ, mmap
from pathlib import Path

import pytest

from .memory import StillCached, cached_pages, evict
from .peers import Peer, peers, queues, weaker_peers
from .peers.diskcache import DiskCache
from .peers.persist_queue import PersistQueue
from .peers.sqlite import SqliteTables


def _stores(synced: bool) -> dict[str, Peer]:
    return peers(synced) | weaker_peers(synced) | queues()


ENTRIES = [(name, synced) for synced in (False, True) for name in _stores(synced)]


@pytest.mark.parametrize(("name", "synced"), ENTRIES)
def test_peer_gives_back_each_value_at_its_offset(name: str, synced: bool, data_dir: Path) -> None:
    values = [b"%d" % offset for offset in range(700)]
    peer = _stores(synced)[name]
    peer.open(data_dir, synced)
    with closing(peer):
        peer.append(values[:3])
        peer.append_many([values[3:600], values[600:]])
        peer.sync()
        peer.settle()
    peer.reopen(data_dir)
    with closing(peer):
        assert peer.scan() == (699, values[-1])
        assert [peer.get([offset]) for offset in range(700)] == values


def test_sqlite_stores_every_row_of_its_transactions(data_dir: Path) -> None:
    peer = SqliteTables(page_bytes=4096)
    peer.open(data_dir, synced=True)
    with closing(peer):
        peer.transact([b"a", b"b"], times=2)
        peer.append_keyed([b"k", b"v", b"l", b"w"], times=1)
        assert (
            peer.rows("log") == peer.rows("other") == [(1, b"a"), (2, b"b"), (3, b"a"), (4, b"b")]
        )
        assert peer.rows("offsets") == [(0, 2)]
        assert peer.rows("keyed") == [(1, b"k", b"v"), (2, b"l", b"w")]


def test_eviction_empties_the_cache_or_says_that_it_could_not(data_dir: Path) -> None:
    (path := data_dir / "file").write_bytes(bytes(8 * PAGESIZE))
    assert cached_pages(path) == 8
    with path.open("rb") as file, mmap(file.fileno(), 0, prot=PROT_READ) as mapped:
        mapped.read()
        with pytest.raises(StillCached, match="stay cached"):
            evict(data_dir)
    evict(data_dir)
    assert cached_pages(path) == 0


@pytest.mark.parametrize("synced", [False, True])
def test_the_queues_sync_each_commit_only_when_synced(synced: bool, data_dir: Path) -> None:
    cache, queue = DiskCache(), PersistQueue()
    cache.open(data_dir, synced)
    queue.open(data_dir, synced)
    with closing(cache), closing(queue):
        for db in (cache._cache._con, queue._queue._putter):
            assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            assert db.execute("PRAGMA synchronous").fetchone() == (2 if synced else 1,)
