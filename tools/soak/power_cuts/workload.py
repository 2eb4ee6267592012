"""Random steps on a real store, each with its effect on the model."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, cast
from unittest.mock import patch

import pylog
from pylog._api.store import store_backend
from pylog._format.offsets import OFFSETS_TOPIC
from pylog._local.store import LocalStore
from pylog._native.partitions import Progress
from tools.faults import file_calls
from tools.soak.power_cuts import checker
from tools.soak.power_cuts.model import (
    Horizons,
    Log,
    Model,
    Place,
    Row,
    Shape,
    Step,
    compare,
    maintained,
    require,
    require_same,
)
from tools.soak.power_cuts.world import Clock

_NAMES = ("orders", "users")
_KEYS = [b"a", b"b", b"c", b"d", b"e"]
_MOST_PARTITIONS = 3
_MOST_STORES = 3
_LARGER_THAN_A_JOURNAL_PART_BYTES = 530_000
_POLICIES = ("delete", "delete", "compact", "compact", "compact,delete")
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "fsync": (True, False),
    "compression": (None, None, None, None, "lz4", "zstd", "gzip", "snappy"),
    "segment_bytes": (1024, 2048, 8192),
    "segment_ms": (20_000, 10**9, 10**9),
    "index_interval_bytes": (100, 4096),
    "retention_ms": (None, None, 15_000),
    "retention_bytes": (None, None, 2048),
    "delete_retention_ms": (1, 5000),
}

Action = Callable[[], None]
Settings = Mapping[str, tuple[Any, ...]]
"""The values to choose from for a topic's settings."""


class Workload:
    """Each step leaves in `model` what has been promised by its end."""

    def __init__(
        self,
        path: Path,
        model: Model,
        clock: Clock,
        rng: Random,
        settings: Settings,
        horizons: Horizons,
    ) -> None:
        self._settings, self._horizons = {**_SETTINGS, **settings}, horizons
        self.model = model
        self._path, self._clock, self._rng = path, clock, rng
        self._written: dict[pylog.Store, dict[tuple[str, int], int]] = {}
        """The open stores, and how far each has written, by topic id and partition."""
        self._store: pylog.Store
        self._tables: dict[tuple[pylog.Store, str], pylog.Table] = {}
        """By topic id. They stay open, and so fall behind trims and compaction."""

    def step(self, action: Action | None = None) -> Step:
        action, before = action or self._choose(), self.model
        with file_calls.recorded(["write_mapped"] * (action == self.burst)) as mapped:
            action()
        is_atomic = action in (self.transaction, self.transfer)
        return Step("mapped appends" if mapped else action.__name__, before, self.model, is_atomic)

    def _choose(self) -> Action:
        rng = self._rng
        self._clock.now_ms += rng.choice([0, 10, 1000, 4000])
        if not self._written:
            return self.open
        self._store = rng.choice(list(self._written))
        if not self.model.topics:
            return self.create_topic
        weights: dict[Action, float] = {
            self.append: 5,
            self.append_many: 5,
            self.burst: 10 * bool(self._mappable()),
            self.produce: 2,
            self.transaction: 5,
            self.modify: 3 * bool(self._compacted()),
            self.transfer: 2 * bool(self._compacted()),
            self.commit: 1.5,
            self.seek_group: 1,
            self.delete_group: 0.5,
            self.sync: 0.7,
            self.background_sync: 1.5,
            self.trim: 1.5,
            self.maintain: 3,
            self.background_maintenance: 1,
            self.compact_offsets: 0.5 * bool(self.model.offsets),
            self.create_topic: 1.5 * (len(self.model.topics) < len(_NAMES)),
            self.configure: 0.7,
            self.grow: 0.3,
            self.delete_topic: 0.5,
            self.open: 1 * (len(self._written) < _MOST_STORES),
            self.close: 1,
        }
        return rng.choices(list(weights), list(weights.values()))[0]

    def abandon(self) -> None:
        for store in self._written:
            store.close()

    def open(self) -> None:
        self._store = pylog.open(self._path, mmap=self._rng.random() < 0.5)
        self._written[self._store] = {}

    def recover(self) -> None:
        """Partitions are recovered on first use, so after a plain `open` any step may do it."""
        self.open()
        require_same(checker.read_model(self._store), self.model, "a second recovery")

    def take_over(self, killed_in: Step) -> None:
        """Beside a survivor there is no recovery. A killed append stays in doubt until its lock is
        taken over and the log synced, and a killed trim until the state is next saved."""
        self.open()
        for name in self._backend.topic_names():
            for partition in self._backend.storage.log(name).partitions():
                partition.handle.barrier(timeout=30)
                partition.handle.checkpoint(Progress())
        self.model = checker.read_model(self._store)
        compare(self.model, killed_in)

    def close(self) -> None:
        self._store.close()
        self._note_synced(self._written.pop(self._store))

    def create_topic(self) -> None:
        rng = self._rng
        name = rng.choice([name for name in _NAMES if name not in self.model.topics])
        config = {setting: rng.choice(values) for setting, values in self._settings.items()}
        config |= {"cleanup_policy": rng.choice(_POLICIES), "partitioner": "crc32"}
        partitions = rng.choice([1, 1, 2])
        self._note_shape(self._store.create_topic(name, partitions=partitions, **config))

    def configure(self) -> None:
        topic, setting = self._topic(), self._rng.choice(list(self._settings))
        topic.configure(**{setting: self._rng.choice(self._settings[setting])})
        self._note_shape(topic)

    def grow(self) -> None:
        topic = self._topic()
        if "compact" not in topic.config["cleanup_policy"]:
            topic.grow(min(topic.partitions + 1, _MOST_PARTITIONS))
        self._note_shape(topic)

    def delete_topic(self) -> None:
        name, model = self._topic().name, self.model
        self._store.delete_topic(name)
        self.model = Model(
            {other: shape for other, shape in model.topics.items() if other != name},
            {place: log for place, log in model.logs.items() if place[0] != name},
            {key: offset for key, offset in model.offsets.items() if key[1][0] != name},
            model.sequences,
        )

    def append(self) -> None:
        name, index = place = self._place()
        row = self._new_row(place)
        position = self._store.topic(name).append(row.value, key=row.key, partition=index)
        require(position.offset == row.offset, f"{place} went on at {position.offset}")
        self._note_row(place, row)
        self._note_written([place])

    def _mappable(self) -> list[Place]:
        configs = {place: self.model.topics[place[0]].config for place in sorted(self.model.logs)}
        return [at for at, it in configs.items() if not it["fsync"] and it["segment_bytes"] > 8192]

    def burst(self) -> None:
        """So many unsynced appends that the later ones go through a mapping."""
        name, index = place = self._rng.choice(self._mappable())
        for _ in range(self._rng.randint(8, 16)):
            row = self._new_row(place)._replace(value=self._rng.randbytes(1500))
            self._store.topic(name).append(row.value, key=row.key, partition=index)
            self._note_row(place, row)
        self._note_written([place])

    def append_many(self) -> None:
        """The keys choose the partitions."""
        topic = self._topic()
        rows = [self._new_row((topic.name, 0), keyed=True) for _ in range(self._rng.randint(2, 8))]
        spans = topic.append_many([row.value for row in rows], keys=[row.key for row in rows])
        for row in rows:
            place = topic.name, zlib.crc32(row.key or b"") % topic.partitions
            self._note_row(place, row)
        places = [(topic.name, index) for index in spans]
        ends = [self.model.logs[place].end for place in places]
        require(ends == [span.stop for span in spans.values()], f"{topic.name} gave {spans}")
        self._note_written(places)

    def produce(self) -> None:
        acks = self._rng.choice(["all", 1])
        with self._store.producer(acks=cast(Any, acks)) as producer:
            places = self._send_some(producer.send)
        self._note_written(places)

    def transaction(self) -> None:
        rng, store = self._rng, self._store
        name = rng.choice([None, *checker.TRANSACTION_IDS])
        sequence = self.model.sequences.get(name, 0) + 1 if name else None
        group, offsets = self._group_and_offsets() if rng.random() < 0.4 else (None, {})
        consumer = self._join(group, offsets) if group else None
        with store.transaction(id=name, sequence=sequence) as transaction:
            places = self._send_some(transaction.append)
            if consumer:
                transaction.commit_offsets(consumer, offsets)
        if name and sequence:
            self.model = replace(self.model, sequences={**self.model.sequences, name: sequence})
        if consumer and group:
            consumer.close()
            self._note_offsets(group, offsets)
        self._note_written(places, is_durable=True)

    def modify(self) -> None:
        table, place, row = self._table_and_row()
        expected = self._value_of(place, row.key)

        def change(value: bytes | None) -> bytes | None:
            require(value == expected, f"modify found an outdated value in {place}")
            return row.value

        table.modify(row.key, change, default=None)
        self._note_row(place, row)
        self._note_written([place])

    def transfer(self) -> None:
        """A transaction reads a key of one table, and writes keys of any."""
        table, source, row = self._table_and_row()
        based_on, places = self.model.logs[source].end, []
        with self._store.transaction() as transaction:
            value = transaction.table(table).get(row.key)
            require(value == self._value_of(source, row.key), f"{source} gave an outdated value")
            for _ in range(self._rng.randint(1, 3)):
                table, place, row = self._table_and_row()
                transaction.table(table)[row.key] = row.value
                self._note_row(place, row)
                places.append(place)
        self.model = self.model.with_log(source, self.model.logs[source].synced(based_on))
        self._note_written(places, is_durable=True)

    def _compacted(self) -> list[Place]:
        return [place for place in sorted(self.model.logs) if self.model.is_table(place[0])]

    def _table_and_row(self) -> tuple[pylog.Table, Place, Row]:
        place = self._rng.choice(self._compacted())
        which = self._store, self.model.topics[place[0]].id
        if which not in self._tables:
            self._tables[which] = self._store.table(place[0])
        return self._tables[which], place, self._new_row(place)

    def _value_of(self, place: Place, key: bytes | None) -> bytes | None:
        return self.model.table(place[0]).get(key)

    def commit(self) -> None:
        group, offsets = self._group_and_offsets()
        with self._join(group, offsets) as consumer:
            consumer.commit(offsets)
        self._note_offsets(group, offsets)

    def seek_group(self) -> None:
        group, offsets = self._group_and_offsets()
        self._store.group(group).seek(offsets)
        self._note_offsets(group, offsets)

    def delete_group(self) -> None:
        group = self._rng.choice(checker.GROUPS)
        with suppress(pylog.GroupNotFound):
            self._store.group(group).delete()
        offsets = {key: offset for key, offset in self.model.offsets.items() if key[0] != group}
        self.model = replace(self.model, offsets=offsets)

    def sync(self) -> None:
        topic = self._topic()
        topic.sync()
        logs = self.model.logs.items()
        self._note_synced({(topic.id, at[1]): log.end for at, log in logs if at[0] == topic.name})

    def background_sync(self) -> None:
        scheduler, stops = self._backend.scheduler, iter([False, True])
        with patch.object(scheduler._stop, "wait", lambda interval: next(stops)):
            scheduler._sync_loop()
        failures = self._backend.context.maintainer.failures
        require(not failures, f"the background sync failed: {failures}")
        self._note_synced(self._written[self._store])

    def trim(self) -> None:
        name, index = place = self._place()
        log = self.model.logs[place]
        start = self._rng.randint(log.start, log.end)
        self._store.topic(name).trim({index: start})
        self.model = self.model.with_log(place, log._replace(start=start).synced(start))

    def maintain(self) -> None:
        topic = self._topic()
        topic.maintain()
        self._note_maintenance([topic.name])

    def background_maintenance(self) -> None:
        self._backend.scheduler._round()
        failures = self._backend.context.maintainer.failures
        require(not failures, f"maintenance failed: {failures}")
        self._note_maintenance(self.model.topics)

    def compact_offsets(self) -> None:
        self._store.topic(OFFSETS_TOPIC).maintain()

    def _topic(self) -> pylog.Topic:
        return self._store.topic(self._rng.choice(sorted(self.model.topics)))

    def _place(self) -> Place:
        return self._rng.choice(sorted(self.model.logs))

    def _new_row(self, place: Place, *, keyed: bool = False) -> Row:
        rng = self._rng
        keys, partitions = _KEYS, self.model.topics[place[0]].partitions
        if not keyed and (keyed := self.model.is_table(place[0])):
            keys = [key for key in _KEYS if zlib.crc32(key) % partitions == place[1]]
        size_bytes = rng.choice([8, 8, 60, 200, 700])
        if rng.random() < 0.001:
            size_bytes = _LARGER_THAN_A_JOURNAL_PART_BYTES
        key = rng.choice(keys) if keyed or rng.random() < 0.5 else None
        value = None if key and rng.random() < 0.25 else rng.randbytes(size_bytes)
        return Row(self.model.logs[place].end, self._clock.now_ms, key, value)

    def _send_some(self, send: Callable[..., None]) -> list[Place]:
        places = [self._place() for _ in range(self._rng.randint(1, 5))]
        for place in places:
            row = self._new_row(place)
            send(place[0], row.value, key=row.key, partition=place[1])
            self._note_row(place, row)
        return places

    def _group_and_offsets(self) -> tuple[str, dict[Place, int]]:
        logs = {place: self.model.logs[place] for place in (self._place(), self._place())}
        offsets = {place: self._rng.randint(log.start, log.end) for place, log in logs.items()}
        return self._rng.choice(checker.GROUPS), offsets

    def _join(self, group: str, places: Iterable[Place]) -> pylog.Consumer:
        names = sorted({name for name, _ in places})
        consumer = self._store.consumer(names, group=group, on_data_loss="skip")
        require(set(places) <= set(consumer.assignment()), "a dead member kept a partition")
        return consumer

    @property
    def _backend(self) -> LocalStore:
        return cast(LocalStore, store_backend(self._store))

    def _note_shape(self, topic: pylog.Topic) -> None:
        shape = Shape(topic.id, topic.partitions, topic.config)
        logs = {(topic.name, index): Log() for index in range(topic.partitions)}
        topics = {**self.model.topics, topic.name: shape}
        self.model = replace(self.model, topics=topics, logs=logs | self.model.logs)

    def _note_row(self, place: Place, row: Row) -> None:
        log = self.model.logs[place]
        rows = (*log.rows, row._replace(offset=log.end))
        self.model = self.model.with_log(place, log._replace(end=log.end + 1, rows=rows))

    def _note_written(self, places: list[Place], *, is_durable: bool = False) -> None:
        expiring = set()
        for place in places:
            shape, log = self.model.topics[place[0]], self.model.logs[place]
            self._written[self._store][shape.id, place[1]] = log.end
            if is_durable or shape.config["fsync"]:
                self.model = self.model.with_log(place, log.synced(log.end))
            if shape.config["retention_ms"] or shape.config["retention_bytes"]:
                expiring.add(place[0])  # A roll sets retention off.
        self._note_maintenance(sorted(expiring))

    def _note_synced(self, ends: dict[tuple[str, int], int]) -> None:
        logs = {
            (name, index): log.synced(ends.get((self.model.topics[name].id, index), 0))
            for (name, index), log in self.model.logs.items()
        }
        self.model = replace(self.model, logs=logs)

    def _note_offsets(self, group: str, offsets: dict[Place, int]) -> None:
        for place, offset in offsets.items():
            model = self.model.with_log(place, self.model.logs[place].synced(offset))
            self.model = replace(model, offsets={**model.offsets, (group, place): offset})

    def _note_maintenance(self, names: Iterable[str]) -> None:
        for name in names:
            config, now_ms = self.model.topics[name].config, self._clock.now_ms
            for index, found in checker.read_logs(self._store.topic(name)).items():
                log = self.model.logs[name, index]
                self._horizons.note_pass((name, index), log, config)
                log = maintained((name, index), log, found, config, self._horizons, now_ms)
                self.model = self.model.with_log((name, index), log)
