"""Choose the back end that a location names."""

from __future__ import annotations

import os

from pylog._api.store import Store
from pylog._errors import Unsupported
from pylog._settings import check_flag
from pylog._storage.opening import open_storage
from pylog._store import LocalStore
from pylog._times import to_seconds


def open(
    location: str | os.PathLike[str],
    *,
    readonly: bool = False,
    create: bool = True,
    timeout: float | None = 30.0,
    mmap: bool = True,
    allow_network_fs: bool = False,
) -> Store:
    """Open the store in a directory. Any number of threads and processes may do so at once.

    `readonly` creates, changes and repairs nothing. `timeout` is how many seconds a call waits for
    a lock before it raises Unavailable. `mmap=False` reads by copying, so that a failing disk
    raises an error where it would otherwise kill the process with SIGBUS.
    """
    path = os.fsdecode(location)
    if not path:
        raise ValueError("the location is empty")
    if path.startswith("kafka://"):
        raise Unsupported("this version opens only directories, not a Kafka cluster")
    storage = open_storage(
        os.path.realpath(path),
        readonly=check_flag("readonly", readonly),
        create=check_flag("create", create),
        timeout=to_seconds(timeout),
        mmap=check_flag("mmap", mmap),
        allow_network_fs=check_flag("allow_network_fs", allow_network_fs),
    )
    return LocalStore(storage)
