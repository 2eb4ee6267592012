"""Create, change and delete a cluster's topics. Each call returns once its change can be seen."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions

from pylog._base.checks import is_internal
from pylog._base.errors import StorageError, TopicNotFound, Unsupported
from pylog._format.kafka_settings import to_kafka
from pylog._kafka.catalog import partitioners
from pylog._kafka.catalog.catalog import Catalog
from pylog._kafka.catalog.creation import Creation
from pylog._kafka.connection import brokers
from pylog._kafka.connection.connection import Connection, operation, rpc
from pylog._kafka.connection.waiting import Deadline
from pylog._kafka.metadata import metadata, settings
from pylog._kafka.metadata.metadata import Layout

_log = logging.getLogger("pylog")

_OTHER_CREATOR_WAIT = 2.0
_TABLE = {"cleanup_policy": "compact"}


class Lifecycle:
    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._connection = connection
        self._catalog = catalog
        self._checked_tables: set[Layout] = set()

    def create(self, name: str, partitions: int, config: Mapping[str, Any]) -> bool:
        """Create a topic. Return False, with nothing changed, if it exists."""
        self._connection.check_writable()
        settings.check_supported(config, config.get("replication_factor"))
        deadline = self._connection.deadline()
        partitioner = config.get("partitioner") or partitioners.DEFAULT
        is_new = self._catalog.find(name, deadline) is None
        if is_new and partitioner != partitioners.DEFAULT:
            self.table(partitioners.TOPIC)  # A refusal here leaves nothing half made.
        is_new = is_new and Creation(self._connection, name, partitions, config, deadline).request()
        if (topic := self._catalog.await_layout(name, bool, deadline)) is None:
            raise metadata.deleted(name)
        if is_new:
            try:  # Only now is the cluster's own replication factor known.
                settings.check_supported(config, len(topic.partitions[0].replicas))
            except ValueError:
                self.delete(name)
                raise
            # A leader is named a moment before it is ready.
            metadata.bounds(self._connection, topic, range(partitions), deadline)
            self._choose_partitioner(topic, partitioner, deadline)
        elif partitioner != partitioners.DEFAULT:
            # The client that has just created the topic may still be storing its partitioner.
            for _ in self._connection.attempts(Deadline(deadline.left(_OTHER_CREATOR_WAIT))):
                if self._catalog.partitioners.of(topic, deadline) != partitioners.DEFAULT:
                    break
        return is_new

    def table(self, name: str, partitions: int = 1) -> Layout:
        """Return one of pylog's internal compacted topics, creating it if it is missing."""
        deadline = self._connection.deadline()
        if (table := self._catalog.find(name, deadline)) is None:
            self.create(name, partitions, _TABLE)
            table = self._catalog.layout(name)
        if table not in self._checked_tables:
            self._fix_table(table, partitions, self._connection.deadline())
            self._checked_tables.add(table)
        return table

    def _fix_table(self, table: Layout, partitions: int, deadline: Deadline) -> None:
        """Fix an internal topic that another client created with the cluster's defaults."""
        if len(table.partitions) < partitions:
            self.grow(table, partitions)
        found, copies = self._catalog.settings(table, deadline), len(table.partitions[0].replicas)
        if found.expires:  # This change must succeed, or expiry would cause repeated records.
            self._alter(table, to_kafka(_TABLE), deadline)
        own = self._catalog.entries(table, deadline).values
        changes = settings.safety(copies, found.min_insync_replicas)
        if not changes.items() <= own.items():
            with suppress(StorageError, Unsupported, ValueError):
                self._alter(table, changes, deadline)
        live = len(brokers.describe(self._connection, deadline).nodes)
        if copies < (wanted := min(settings.SAFE_REPLICAS, live)):
            _log.warning(
                "topic %r has replication_factor=%d, so pylog depends on those brokers: raise it "
                "to %d with kafka-reassign-partitions, which Kafka's Python client cannot do",
                *(table.name, copies, wanted),
            )

    def _choose_partitioner(self, topic: Layout, name: str, deadline: Deadline) -> None:
        chosen = self._catalog.partitioners
        if not is_internal(topic.name) and chosen.of(topic, deadline) != name:
            chosen.choose(self.table(partitioners.TOPIC), topic, name, deadline)

    def configure(self, topic: Layout, config: Mapping[str, Any]) -> None:
        deadline = self._connection.deadline()
        topic = self._catalog.refresh(topic, deadline)
        copies = len(topic.partitions[0].replicas)
        settings.check_supported(config, copies)
        if config.get("replication_factor") not in (None, copies):
            raise Unsupported(
                f"topic {topic.name!r} has replication_factor={copies}, which only Kafka's own "
                "kafka-reassign-partitions can change"
            )
        before = self._catalog.entries(topic, deadline).own_values()
        entries, extras = to_kafka(config), settings.extras(config, before)
        if "fsync" in config and copies == 1:
            extras["flush.messages"] = None if config["fsync"] is False else "1"
        partitioner = config.get("partitioner") or partitioners.DEFAULT
        if "partitioner" in config and partitioner != settings.marked_partitioner(before):
            self.table(partitioners.TOPIC)  # A refusal here leaves nothing half changed.
        try:
            self._alter(topic, {**extras, **entries}, deadline)
        except (Unsupported, ValueError):
            if not extras:
                raise
            self._alter(topic, entries, deadline)
        if "partitioner" in config:
            self._choose_partitioner(topic, partitioner, deadline)
            self._catalog.drop_encoder(topic.name)

    def _alter(self, topic: Layout, entries: Mapping[str, str | None], deadline: Deadline) -> None:
        if not entries:
            return
        delete, put = AlterConfigOpType.DELETE, AlterConfigOpType.SET
        changes = [
            ConfigEntry(key, text, incremental_operation=delete if text is None else put)
            for key, text in entries.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic.name, incremental_configs=changes)
        request = rpc(AdminClient.incremental_alter_configs, [resource])
        self._connection.ask(request, f"configure topic {topic.name!r}", deadline, changes=True)
        self._catalog.await_settings(topic, entries, deadline)

    def grow(self, topic: Layout, partitions: int) -> None:
        name, deadline = topic.name, self._connection.deadline()
        before = len(self._catalog.refresh(topic, deadline).partitions)
        if partitions < before:
            raise ValueError(f"topic {name!r} has {before} partitions, and cannot lose any")
        if partitions == before:
            return
        request = operation(AdminClient.create_partitions, [NewPartitions(name, partitions)])
        try:
            self._connection.ask(request, f"grow topic {name!r}", deadline, changes=True)
        except ValueError as error:
            if f"already has {partitions} " not in str(error):  # Another client grew it first.
                raise
        self._catalog.await_layout(
            name, lambda now: now is not None and len(now.partitions) >= partitions, deadline
        )
        metadata.bounds(self._connection, topic, range(before, partitions), deadline)

    def trim(self, topic: Layout, targets: Mapping[int, int]) -> int:
        """Delete the records before these offsets, and return how many offsets that was."""
        deadline = self._connection.deadline()
        held = metadata.bounds(self._connection, topic, targets, deadline)
        moving = {index: offset for index, offset in targets.items() if offset > held[index].start}
        if moving:
            places = [TopicPartition(topic.name, *target) for target in moving.items()]
            request = operation(AdminClient.delete_records, places)
            doing = f"trim topic {topic.name!r}"
            metadata.ask_leaders(self._connection, topic, moving, request, doing, deadline)
        return sum(offset - held[index].start for index, offset in moving.items())

    def delete(self, name: str) -> Layout:
        self._connection.check_writable()
        deadline = self._connection.deadline()
        topic = self._catalog.layout(name, deadline)
        with suppress(TopicNotFound):  # A retry may find that the first attempt succeeded.
            request = operation(AdminClient.delete_topics, [name])
            self._connection.ask(request, f"delete topic {name!r}", deadline, changes=True)
        self._catalog.await_layout(name, lambda now: now != topic, deadline)
        return topic
