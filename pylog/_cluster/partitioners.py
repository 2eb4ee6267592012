"""Keep the one setting that Kafka has no place for, a topic's partitioner, in a topic of pylog's.

That topic comes into being when the first partitioner other than the default is chosen. Its keys
are topic ids, so a new topic never inherits from an old one of the same name.
"""

from __future__ import annotations

from pylog._cluster import metadata, reading, sending
from pylog._cluster.connection import Connection
from pylog._cluster.description import Description
from pylog._cluster.metadata import Layout
from pylog._cluster.waiting import Deadline
from pylog._errors import StorageError, TopicNotFound
from pylog._native import Staging
from pylog._settings import PARTITIONERS, Settings

TOPIC = "__pylog_partitioners"
DEFAULT = Settings().partitioner


class Partitioners:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: tuple[Layout | None, int, dict[bytes, bytes]] = None, 0, {}
        """The table, how far it has been read, and what it held. Replaced whole, for threads."""

    def of(self, topic: Layout, deadline: Deadline) -> str:
        name = self._read(deadline).get(topic.id.encode(), b"").decode(errors="replace")
        return name if name in PARTITIONERS else DEFAULT

    def choose(self, table: Layout, topic: Layout, name: str, deadline: Deadline) -> None:
        staging = Staging(Description(table, Settings()).route())
        staging.add(None if name == DEFAULT else name, topic.id, None, None, 0)
        sending.append(self._connection, staging, deadline)

    def _read(self, deadline: Deadline) -> dict[bytes, bytes]:
        try:
            table = metadata.layout(self._connection, TOPIC, deadline)
        except TopicNotFound:
            return {}
        except StorageError:  # A cluster with access rules does not say whether it exists.
            return {}
        was, position, chosen = self._known
        held = metadata.bounds(self._connection, table, [0], deadline)[0]
        unread, chosen = (
            (held[max(position - held.start, 0) :], dict(chosen)) if was == table else (held, {})
        )
        for run in reading.read(self._connection, table, 0, unread):
            chosen.update((record.key, record.value or b"") for record in run)
        self._known = table, held.stop, chosen
        return chosen
