"""Two internal topics for each queue, in which the jobs wait that have been put back.

A broker leases whole batches, counts a delivery against every record in one, and at its limit drops
them. So no job is left to be delivered twice. One that must come again is copied here, with the
attempts that it has really used, and then acknowledged where it was.
"""

from __future__ import annotations

import hashlib
import math
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from pylog._base.errors import StorageError, TopicNotFound
from pylog._base.settings import MIB
from pylog._base.times import INT64_MAX
from pylog._kafka.connection.clients import SOCKET_TIMEOUT
from pylog._kafka.connection.waiting import SLICE, Deadline
from pylog._kafka.context import Context
from pylog._kafka.log.sending import client_settings
from pylog._kafka.metadata import metadata
from pylog._kafka.metadata.metadata import Layout
from pylog._native import Record, blocking

HEADER = "pylog.job"
HEADER_ROOM_BYTES = 8 << 10

_CHECK_SECONDS = 5.0
_NOTE = re.compile(rb"(\d{1,9}) (\d{1,18}) (-?\d{1,19}) (\d{1,10})(?: ([\w.-]+))?")


class Copy(NamedTuple):
    job: Record
    """As it was in the queue's topic."""
    used: int
    """How many attempts."""
    is_suspect: bool
    """Whether its last lease ran out, so that it may be one that kills its workers."""


def original(copy: Record, topic: str) -> tuple[Record, int]:
    """The job as it was in the queue's `topic`, and its attempts so far.

    What another program has written runs as a new job, and keeps its own place. An error would cost
    the jobs that were fetched with it a delivery each time, until the broker dropped them.
    """
    name, note = copy.headers[-1] if copy.headers else (None, None)
    if name == HEADER and (match := _NOTE.fullmatch(note or b"")):
        partition, offset, timestamp, used = map(int, match.groups()[:4])
        if abs(timestamp) <= INT64_MAX:
            place = match[5].decode() if match[5] else topic, partition, offset, timestamp
            return Record(*place, copy.key, copy.value, tuple(copy.headers[:-1])), used
    return copy, 0


def note_for(job: Record, used: int, topic: str) -> bytes:
    note = b"%d %d %d %d" % (job.partition, job.offset, job.timestamp, used)
    return note if job.topic == topic else b"%b %b" % (note, job.topic.encode())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _prefix(topic: Layout) -> str:
    return f"__pylog_jobs.{_digest(f'{topic.name} {topic.id}')}."


def delete_all(context: Context, topic: Layout) -> None:
    """Those of every group of a topic that has been deleted."""
    for name in context.catalog.names():
        if name.startswith(_prefix(topic)):
            with suppress(StorageError, TopicNotFound):
                context.lifecycle.delete(name)


class Sidings:
    """Suspects have a topic to themselves, so that a worker can hold only one at a time."""

    def __init__(self, context: Context, topic: Layout, group: str, config: dict[str, Any]) -> None:
        """`config` is the topic's. A copy is kept for as long again as its original."""
        self._connection, self._topic = context.connection, topic
        self.written_at = -math.inf
        """When a copy was last stored, on the monotonic clock."""
        self._next_check = Deadline(_CHECK_SECONDS)
        batch_bytes = min(config["max_message_bytes"] + HEADER_ROOM_BYTES // 2, MIB)
        self._settings = {**client_settings(None), "batch.size": batch_bytes}
        wanted = {
            "cleanup_policy": "delete",
            "max_message_bytes": config["max_message_bytes"] + HEADER_ROOM_BYTES,
            "retention_bytes": None,
            "retention_ms": config["retention_ms"],
        }

        def prepare(kind: str) -> Layout:
            name = f"{_prefix(topic)}{_digest(group)}.{kind}"
            is_new = context.lifecycle.create(name, 1, wanted)
            layout = context.catalog.layout(name)
            found = context.catalog.settings(layout, self._connection.deadline()).for_topic()
            if not is_new and any(found[key] != value for key, value in wanted.items()):
                context.lifecycle.configure(layout, wanted)
            return layout

        self.ready, self.suspects = prepare("ready"), prepare("suspects")

    def parse(self, record: Record) -> Copy:
        if record.topic == self._topic.name:
            return Copy(record, 0, is_suspect=False)
        job, used = original(record, self._topic.name)
        return Copy(job, used, is_suspect=record.topic == self.suspects.name)

    def check_topics(self) -> None:
        """Raise TopicNotFound if the queue's topic, or one of these, has been deleted."""
        for topic in self._topic, self.ready, self.suspects:
            metadata.check_exists(self._connection, topic, self._connection.deadline())

    def watch_topic(self) -> None:
        """Check now and then, since a client that waits for a deleted topic reports nothing."""
        if self._next_check.has_passed:
            self._next_check.renew()
            metadata.check_exists(self._connection, self._topic, self._connection.deadline())

    def write(self, copies: Iterable[Copy]) -> None:
        connection, doing = self._connection, f"put back jobs of topic {self._topic.name!r}"
        deadline = connection.deadline()
        reports: list[KafkaError | None] = []
        borrowing = connection.borrow(Producer, self._settings, SOCKET_TIMEOUT)
        with borrowing as client, connection.in_use():
            try:
                for job, used, is_suspect in copies:
                    topic = self.suspects if is_suspect else self.ready
                    metadata.prime_client(connection, client, topic, doing, deadline)
                    client.produce(
                        *(topic.name, job.value, job.key, 0),
                        headers=[*job.headers, (HEADER, note_for(job, used, self._topic.name))],
                        on_delivery=lambda error, _: reports.append(error),
                    )
            except KafkaException as failure:
                raise connection.translate(failure.args[0], doing) from None
            while blocking.call(client.flush, deadline.left(SLICE)):
                connection.check_open()
                if deadline.has_passed:
                    raise connection.timed_out(doing)
            for error in reports:
                if error is not None:
                    raise connection.translate(error, doing)
        self.written_at = time.monotonic()
