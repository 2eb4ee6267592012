"""List the stores that pylog is compared with.

No one setting is best for every workload, so a store may enter more than once.
"""

from .bare import BareFile
from .base import Peer, Reader, Writer
from .diskcache import DiskCache
from .lmdb import Lmdb
from .persist_queue import PersistQueue
from .rocksdb import RocksDb
from .sqlite import Sqlite

__all__ = ["Peer", "Reader", "Writer", "best_of_each", "limits", "peers", "queues", "weaker_peers"]


def peers(synced: bool) -> dict[str, Peer]:
    """Return unopened stores that are as durable as pylog."""
    stores: dict[str, Peer] = {
        "sqlite3 (1K pages)": Sqlite(page_bytes=1024),
        "sqlite3 (4K pages)": Sqlite(page_bytes=4096),
        "sqlite3 (64K pages)": Sqlite(page_bytes=65536),
        "lmdb": Lmdb(writemap=False),
        "rocksdb": RocksDb(),
    }
    if synced:
        stores["lmdb (writemap)"] = Lmdb(writemap=True)
        stores["rocksdb (recycled WAL)"] = RocksDb(recycle_wal=True)
    return stores


def best_of_each(synced: bool, *, bulk: bool) -> dict[str, Peer]:
    """Return one setting of each store, for runs too long to repeat with all of them."""
    names = [
        "sqlite3 (64K pages)" if bulk else "sqlite3 (1K pages)",
        "lmdb",
        "rocksdb (recycled WAL)" if synced else "rocksdb",
    ]
    return {name: peers(synced)[name] for name in names}


def queues() -> dict[str, Peer]:
    """Return the libraries that Python programs use as durable queues. Both wrap SQLite."""
    return {"diskcache": DiskCache(), "persist-queue": PersistQueue()}


def weaker_peers(synced: bool) -> dict[str, Peer]:
    """Return unopened stores that buy speed with the risk that a power cut ruins them."""
    if synced:
        return {}
    return {
        "sqlite3 (synchronous=OFF)": Sqlite(page_bytes=4096, unsynced="OFF"),
        "lmdb (writemap, no sync)": Lmdb(writemap=True),
    }


def limits(synced: bool) -> dict[str, Writer]:
    """Return unopened bare files, which show what the system calls alone cost."""
    if not synced:
        return {"pwrite": BareFile()}
    return {
        "pwrite + fdatasync": BareFile(),
        "pwrite + fdatasync (overwrite)": BareFile(overwrite=True),
    }
