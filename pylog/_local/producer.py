"""Write a producer's buffers to a local store, and sync them."""

from __future__ import annotations

import threading
from typing import cast

from pylog import _native
from pylog._api.buffering import BufferedProducer, Outbox
from pylog._api.producer import ProducerOptions
from pylog._errors import Closed, Error, TopicFull, TopicNotFound
from pylog._local.context import Context
from pylog._native import Route
from pylog._storage.log import TopicLog
from pylog._times import INT64_MAX

# A topic with a capacity takes or refuses a write whole, so each must be a small part of that.
_WRITES_PER_CAPACITY = 8


class LocalProducer(BufferedProducer):
    def __init__(self, context: Context, store: object, options: ProducerOptions) -> None:
        context.storage.check_writable()
        self._waits_for_sync = options.acks == "all"
        super().__init__(context, store, options)
        context.clients.add(self)

    def _after_fork(self) -> None:
        super()._after_fork()
        self._syncing = threading.RLock()
        self._unsynced: dict[tuple[TopicLog, int], None] = {}

    def _destination(self, route: Route) -> tuple[TopicLog, int]:
        log = cast(TopicLog, route.log)
        capacity_bytes = log.entry().settings.capacity_bytes
        return log, capacity_bytes // _WRITES_PER_CAPACITY if capacity_bytes else INT64_MAX

    def _write(self, outboxes: list[Outbox]) -> None:
        synced = False
        try:
            _native.write(tuple(outboxes), False, self._waits_for_sync)
            synced = self._waits_for_sync
        except Error as error:
            if len(outboxes) > 1 and isinstance(error, TopicFull | TopicNotFound):
                for outbox in outboxes:  # These concern one topic, and wrote nothing of it.
                    self._write([outbox])
            else:
                self._fail(error, outboxes)
        finally:
            for outbox in () if synced else outboxes:
                log = cast(TopicLog, outbox.log)
                self._unsynced.update({(log, index): None for index in outbox.stored()})

    def _sync(self) -> None:
        """Readers of a synced topic see nothing before this, whatever `acks` says."""
        with self._syncing:
            while self._unsynced:
                (log, index), _ = self._unsynced.popitem()
                try:
                    if log.entry().settings.fsync:
                        log.partition(index).handle.sync(INT64_MAX)
                except (Closed, TopicNotFound):
                    pass
                except Error as error:
                    self._defer(error)

    def _flush(self) -> None:
        super()._flush()
        if self._waits_for_sync:
            self._sync()
        elif self._unsynced:
            self._schedule(0)
