"""Check that the adapters really store what they are timed on."""

from contextlib import closing
from pathlib import Path

import pytest

from .peers import Peer, peers, queues, weaker_peers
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
