"""A store that is a Kafka cluster."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

from pylog._api.consumer.poller import Poller
from pylog._api.consumer.subscription import Options
from pylog._api.producer.options import ProducerOptions
from pylog._api.queue.options import QueueOptions
from pylog._api.queue.queue import QueueBackend
from pylog._api.topic import TopicBackend, TopicRef
from pylog._base.errors import Unsupported
from pylog._base.values import Broker
from pylog._kafka.connection import brokers
from pylog._kafka.connection.access import Access
from pylog._kafka.connection.connection import Connection
from pylog._kafka.consumer.assignment import KafkaAssignment
from pylog._kafka.consumer.fetcher import KafkaFetcher
from pylog._kafka.consumer.subscription import KafkaSubscription
from pylog._kafka.context import Context
from pylog._kafka.group import KafkaGroup
from pylog._kafka.groups.listing import list_groups
from pylog._kafka.producer import KafkaProducer
from pylog._kafka.queues import sidings
from pylog._kafka.queues.queue import KafkaQueue
from pylog._kafka.table import KafkaTable
from pylog._kafka.topic import KafkaTopic
from pylog._kafka.transactions.transaction import KafkaTransaction, history_of
from pylog._kafka.transactions.writers import Writers
from pylog._process.exits import Closer, Step


def _closing_steps(context: Context) -> list[Step]:
    dependents = [each.close_with_store for each in reversed(context.connection.dependents())]
    return [*dependents, context.connection.close, context.catalog.drop_encoders]


class KafkaStore:
    is_replicated: ClassVar[bool] = True

    def __init__(
        self, url: str, kafka_config: Mapping[str, Any] | None, *, readonly: bool, timeout: float
    ) -> None:
        self.connection = Connection(Access(url, kafka_config), readonly=readonly, timeout=timeout)
        self.context = Context(self.connection)
        self._writers = Writers(self.connection)
        self._closer = Closer(self, partial(_closing_steps, self.context))
        try:
            self.brokers()
        except BaseException:
            self.close()
            raise

    @property
    def location(self) -> str:
        return self.connection.url

    def create_topic(self, name: str, partitions: int, config: dict[str, Any]) -> bool:
        return self.context.lifecycle.create(name, partitions, config)

    def open_topic(self, name: str) -> KafkaTopic:
        layout = self.context.catalog.layout(name)
        return KafkaTopic(self.context, layout, self)

    def name_of(self, topic: TopicRef) -> str:
        return self.context.name_of(topic)

    def topic_names(self) -> Iterable[str]:
        return self.context.catalog.names()

    def delete_topic(self, name: str) -> None:
        sidings.delete_all(self.context, self.context.lifecycle.delete(name))

    def set_defaults(self, config: dict[str, Any]) -> None:
        self.connection.check_open()
        raise Unsupported("a cluster's defaults are its brokers' settings: configure each topic")

    def new_accumulator(self, options: ProducerOptions) -> KafkaProducer:
        return KafkaProducer(self.context, self, options)

    def new_poller(self, topics: list[TopicRef], options: Options) -> Poller:
        names = map(self.context.name_of, topics)
        subscription = KafkaSubscription(self, map(self.open_topic, names), options)
        assignment = KafkaAssignment(self.connection, subscription, options)
        fetcher = KafkaFetcher(self.connection, subscription, assignment.nudges)
        poller = Poller(self, subscription, assignment, fetcher, options)
        self.connection.adopt(poller)
        return poller

    def new_queue(self, topic: str, options: QueueOptions) -> QueueBackend:
        return KafkaQueue(self, self.open_topic(topic), options)

    def new_transaction(self) -> KafkaTransaction:
        return KafkaTransaction(self.context, self._writers)

    def last_sequence(self, id: str, *, settled: bool = True) -> int | None:
        return history_of(self.context.tables, id, self.connection.deadline(), settled=settled).last

    def read_table(self, name: str) -> dict[bytes, bytes]:
        return dict(self.context.tables.read(name, 0, self.connection.deadline()))

    def open_table(self, topic: TopicBackend) -> KafkaTable:
        assert isinstance(topic, KafkaTopic)
        return KafkaTable(topic)

    def group_names(self) -> list[str]:
        return list_groups(self.connection)

    def open_group(self, name: str) -> KafkaGroup:
        self.connection.check_open()
        return KafkaGroup(self.context, name, self)

    def watch_groups(self) -> Iterable[KafkaGroup]:
        return map(self.open_group, self.group_names())

    def brokers(self) -> list[Broker]:
        found = brokers.describe(self.connection, self.connection.deadline())
        controller = found.controller and found.controller.id
        return [
            Broker(id=n.id, host=n.host, port=n.port, rack=n.rack, is_controller=n.id == controller)
            for n in sorted(found.nodes, key=lambda node: node.id)
        ]

    def backup(self, dst: str | os.PathLike[str]) -> None:
        self.connection.check_open()
        raise Unsupported("a cluster has no backup: copy it to a directory with pylog mirror")

    @property
    def is_closed(self) -> bool:
        return self.connection.is_closed

    def close(self) -> None:
        self._closer()
