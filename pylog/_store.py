"""An open store: the way to its topics, producers, consumers, groups and transactions."""

from __future__ import annotations

import os
import weakref
from typing import Any

from pylog._closing import Closing
from pylog._errors import TopicExists, Unsupported
from pylog._maintenance.keeper import Keeper
from pylog._settings import (
    MOST_PARTITIONS,
    check_config,
    check_flag,
    check_number,
    check_topic_name,
    is_internal,
    resolve,
)
from pylog._storage import lifecycle
from pylog._storage.commits import Commits
from pylog._storage.opening import open_storage
from pylog._storage.storage import Storage
from pylog._times import to_seconds
from pylog._topics.topic import Topic, refuse_internal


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
    return Store(storage)


def _shut_down(storage: Storage, keeper: Keeper) -> None:
    try:
        keeper.stop()
    finally:
        storage.close()


class Store(Closing):
    """Get one from `pylog.open`. Threads may share it, and it works in a forked child."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._commits = Commits(storage)
        storage.keeper = self._keeper = Keeper(storage, self._commits)
        # Also runs when the store is collected, and at exit.
        self._finalizer = weakref.finalize(self, _shut_down, storage, self._keeper)
        self._keeper.keep_running()

    def __repr__(self) -> str:
        return f"<pylog.Store {self._storage.directory.path!r}>"

    def create_topic(
        self, name: str, *, partitions: int | None = None, exist_ok: bool = False, **config: Any
    ) -> Topic:
        """Create a topic, with one partition unless told otherwise.

        With `exist_ok`, an existing one will do, provided that it matches all that the call names.
        """
        refuse_internal(check_topic_name(name))
        count = (
            1 if partitions is None else check_number("partitions", partitions, 1, MOST_PARTITIONS)
        )
        config, exist_ok = check_config(config), check_flag("exist_ok", exist_ok)
        if lifecycle.create_topic(self._storage, name, count, config):
            return self.topic(name)
        if not exist_ok:
            raise TopicExists(f"topic {name!r} already exists")
        topic = self.topic(name)
        actual = {**topic.config, "partitions": topic.partitions}
        defaults = self._storage.catalog().document["defaults"]
        asked = resolve(defaults, {**topic._log.entry().own_config, **config}).for_topic()
        wanted = {setting: asked[setting] for setting in config}
        if partitions is not None:
            wanted["partitions"] = count
        for setting, value in wanted.items():
            if actual[setting] != value:
                raise TopicExists(
                    f"topic {name!r} already exists with {setting}={actual[setting]!r}, "
                    f"not {value!r}"
                )
        return topic

    def topic(self, name: str) -> Topic:
        return Topic(self._storage.log(check_topic_name(name)), self._keeper, self)

    def topics(self) -> list[str]:
        """Their names in order, without pylog's internal ones."""
        return sorted(name for name in self._storage.catalog().topics if not is_internal(name))

    def delete_topic(self, name: str) -> None:
        """Delete a topic and all its records, for good. Scans already taken stay readable."""
        refuse_internal(check_topic_name(name))
        lifecycle.delete_topic(self._storage, name)

    def set_defaults(self, **config: Any) -> None:
        """Change the settings of every topic, present and future, that has none of its own."""
        lifecycle.set_defaults(self._storage, check_config(config, store_wide=True))

    def close(self) -> None:
        """Sync what this process wrote, and release the store. Safe to repeat."""
        self._finalizer()
