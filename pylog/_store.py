"""An open store: the way to its topics, producers, consumers, groups and transactions."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from pylog._clients.consumer import Consumer
from pylog._clients.context import Context
from pylog._clients.producer import Acks, Partitioner, Producer, Serializer
from pylog._clients.subscription import (
    Assignor,
    Deserializer,
    OnAssign,
    OnDataLoss,
    OnRevoke,
    Options,
    Reset,
)
from pylog._clients.transaction import Transaction
from pylog._closing import Closing
from pylog._errors import TopicExists, Unsupported
from pylog._groups.group import Group, OffsetExpiry, list_groups
from pylog._maintenance.keeper import Keeper
from pylog._settings import (
    MIB,
    MOST_PARTITIONS,
    check_config,
    check_flag,
    check_label,
    check_number,
    check_topic_name,
    is_internal,
    resolve,
)
from pylog._storage import lifecycle
from pylog._storage.backup import backup
from pylog._storage.opening import open_storage
from pylog._storage.storage import Storage
from pylog._times import to_seconds
from pylog._topics.places import Place
from pylog._topics.topic import Topic, refuse_internal


class _Unnamed(int):
    """A default that can be told from the same number given by the caller."""


ONE_UNLESS_IT_EXISTS = _Unnamed(1)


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


def _shut_down(context: Context, keeper: Keeper) -> None:
    """Every step runs, whatever fails before it."""
    with ExitStack() as steps:
        steps.callback(context.storage.close)
        steps.callback(keeper.stop)
        for client in list(context.clients):
            steps.callback(client._close_with_store)


class Store(Closing):
    """Get one from `pylog.open`. Threads may share it, and it works in a forked child."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._context = context = Context(storage)
        storage.keeper = self._keeper = Keeper(storage, context.commits)
        self._keeper.errands.append(OffsetExpiry(storage, context.commits))
        # Also runs when the store is collected, and at exit.
        self._finalizer = weakref.finalize(self, _shut_down, context, self._keeper)
        self._keeper.keep_running()

    def __repr__(self) -> str:
        return f"<pylog.Store {self._storage.directory.path!r}>"

    def create_topic(
        self,
        name: str,
        *,
        partitions: int = ONE_UNLESS_IT_EXISTS,
        exist_ok: bool = False,
        **config: Any,
    ) -> Topic:
        """Create a topic, with one partition unless told otherwise.

        With `exist_ok`, an existing one will do, provided that it matches all that the call names.
        """
        refuse_internal(check_topic_name(name))
        count = check_number("partitions", partitions, 1, MOST_PARTITIONS)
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
        if partitions is not ONE_UNLESS_IT_EXISTS:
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
        """Delete a topic and all its records, for good.

        A scan already taken stays readable, unless it has more segments than the process can keep
        open. That one raises TopicNotFound.
        """
        refuse_internal(check_topic_name(name))
        lifecycle.delete_topic(self._storage, name)

    def set_defaults(self, **config: Any) -> None:
        """Change the settings of every topic, present and future, that has none of its own."""
        lifecycle.set_defaults(self._storage, check_config(config, store_wide=True))

    def producer(
        self,
        *,
        acks: Acks = "all",
        batch_bytes: int = MIB,
        linger_ms: int | timedelta = 5,
        key_serializer: Serializer | None = None,
        value_serializer: Serializer | None = None,
        partitioner: Partitioner | None = None,
    ) -> Producer:
        """A buffer that writes once a topic has `batch_bytes` waiting, or after `linger_ms`."""
        functions = key_serializer, value_serializer, partitioner
        return Producer(self._context, self, acks, batch_bytes, linger_ms, *functions)

    def consumer(
        self,
        topics: str | Topic | Iterable[str | Topic],
        *,
        group: str | None = None,
        start: Place | None = None,
        stop: Place | None = None,
        auto_offset_reset: Reset = "earliest",
        auto_commit: bool = False,
        on_data_loss: OnDataLoss = "raise",
        on_assign: OnAssign | None = None,
        on_revoke: OnRevoke | None = None,
        assignor: Assignor = "sticky",
        max_poll_interval_ms: int | timedelta = 300_000,
        key_deserializer: Deserializer | None = None,
        value_deserializer: Deserializer | None = None,
    ) -> Consumer:
        """A reader that waits for new records. With a group, it shares the partitions."""
        options = Options(
            group,
            start,
            stop,
            auto_offset_reset,
            auto_commit,
            on_data_loss,
            on_assign,
            on_revoke,
            assignor,
            max_poll_interval_ms,
            key_deserializer,
            value_deserializer,
        )
        return Consumer(self._context, self, topics, options)

    def transaction(self, *, id: str | None = None, sequence: int | None = None) -> Transaction:
        """A with-block whose appends and offsets take effect together or not at all.

        With `id` and `sequence`, it stores nothing unless `sequence` is above `last_sequence(id)`.
        """
        return Transaction(self._context, self, id, sequence)

    def last_sequence(self, id: str) -> int | None:
        """The highest sequence that a transaction with this id has committed."""
        return self._context.sequences.last(check_label("id", id))

    def groups(self) -> list[str]:
        """The names, in order, of the groups that have had a member or hold an offset."""
        return list_groups(self._storage, self._context.commits)

    def group(self, name: str) -> Group:
        self._storage.directory.check_open()
        return Group(self._storage, self._context.commits, check_label("group", name), self)

    def backup(self, dst: str | os.PathLike[str]) -> None:
        """Copy the store as it is at one moment to `dst`, which must be empty or not exist.

        Writers and maintenance go on. The copy is durable on return, and is itself a store.
        """
        backup(self._storage, dst)

    def close(self) -> None:
        """Flush its producers, close its consumers, sync, and let go. Safe to repeat."""
        self._finalizer()
