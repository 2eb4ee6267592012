"""Copy every intact batch under a path to a new store. From a broker's files, that is an import."""

from __future__ import annotations

import os
import struct
import zlib
from contextlib import closing
from typing import Any

from pylog._errors import Error, Unsupported
from pylog._inspect import paths
from pylog._inspect.checking import OnProgress
from pylog._inspect.inventory import Inventory, Scope, find_scope
from pylog._inspect.report import Findings, Report, about_file
from pylog._inspect.store_check import StoreCheck
from pylog._inspect.unreadable import Unreadables
from pylog._inspect.verify import (
    check_broker_partition,
    note_unserved,
    readable_partitions,
    take_inventory,
)
from pylog._native.directory import Directory
from pylog._native.partitions import Progress
from pylog._native.segments import Bytes, Seal
from pylog._settings import MOST_PARTITIONS, is_internal
from pylog._storage import catalog, commits, copies, identity, names, tables
from pylog._storage.backup import progress_of, whole_segments
from pylog._storage.broker import legacy
from pylog._storage.broker.offsets import BrokerCommit, read_commits
from pylog._storage.commits import OFFSETS_TOPIC, Bookmark
from pylog._storage.copies import PartitionCopy, StoreCopy
from pylog._storage.reader import Reader
from pylog._storage.snapshot import Portion
from pylog._storage.view import Selection
from pylog._times import INT64_MAX
from pylog._values import Damage

_BROKERS_OWN = "__cluster_metadata", "__transaction_state", "__share_group_state"

_Ends = dict[tuple[str, int], int]


def salvage(src: str | os.PathLike[str], dst: str | os.PathLike[str]) -> Report:
    """Copy all that is intact in `src` to a new store, with its offsets, and report what is lost.

    `src` is as for `verify`, and is never changed. `dst` must be empty or not exist.
    """
    return salvage_with_progress(src, dst, lambda size_bytes: None)


def salvage_with_progress(
    src: str | os.PathLike[str], dst: str | os.PathLike[str], on_progress: OnProgress
) -> Report:
    target, findings, unreadables = paths.resolve(src), Findings(), Unreadables()
    # A part's data directory is as much the source as the part is.
    for source in target, *filter(paths.is_root, target.parents[:2]):
        copies.refuse_inside(dst, str(source))
    if (scope := find_scope(target)) is not None:
        with closing(unreadables.open_directory(scope.root)) as directory:
            _salvage_store(directory, scope, dst, findings, unreadables, on_progress)
    else:
        with (
            paths.open_path(src, mmap=False, open_directory=unreadables.open_directory) as opened,
            copies.new_store(dst, paths.TIMEOUT) as copy,
        ):
            _import(opened, copy, findings, unreadables, on_progress)
    unreadables.report(findings)
    return findings.report()


class _CommitWatch:
    """Passes the offsets topic on, noting how far any group has come in each partition."""

    def __init__(self, target: PartitionCopy, reader: Reader, reached: _Ends) -> None:
        self._target, self._reader, self._reached = target, reader, reached

    def begin_segment(self, base_offset: int, model: Seal | None = None) -> None:
        self._target.begin_segment(base_offset, model)

    def skip_to(self, offset: int) -> None:
        self._target.skip_to(offset)

    def add(self, batches: Bytes | bytearray, offsets: range) -> None:
        self._target.add(batches, offsets)
        everything = Selection(0, INT64_MAX)
        for record in self._reader.cursor(memoryview(batches), offsets.start, everything):
            key, commit = commits.decode_key(record.key), commits.decode_value(record.value)
            if key and commit:
                place = commit.topic_id, key.partition
                self._reached[place] = max(self._reached.get(place, 0), commit.bookmark.offset)


def _snapshot(
    directory: Directory, scope: Scope, unreadables: Unreadables
) -> tuple[Inventory, list[Portion]]:
    """Again if a topic comes or goes meanwhile, since a transaction may span it."""
    while True:
        inventory = take_inventory(directory, scope, unreadables)
        try:
            opened = [inventory.open(*place, inventory.findings) for place in inventory.places()]
            portions = whole_segments(filter(None, opened))
        except Error:
            if inventory.is_current():
                raise
            continue
        if inventory.is_current():
            return inventory, portions


def _salvage_store(
    directory: Directory,
    scope: Scope,
    dst: str | os.PathLike[str],
    findings: Findings,
    unreadables: Unreadables,
    on_progress: OnProgress,
) -> None:
    inventory, portions = _snapshot(directory, scope, unreadables)
    copies.check_features(directory.path, inventory.store)
    findings.absorb(inventory.findings)
    topics, reached = inventory.catalog.topics, _Ends()
    lacking = {(name, index) for name, entry in topics.items() for index in range(entry.partitions)}
    with copies.new_store(dst, paths.TIMEOUT) as copy:
        # The offsets topic comes first. A log then goes on above all that a group has passed.
        for portion in sorted(portions, key=lambda each: each.partition.topic != OFFSETS_TOPIC):
            partition, entry = portion.partition, topics[portion.partition.topic]
            target = copy.partition(entry, partition.index)
            is_offsets = entry.name == OFFSETS_TOPIC
            sink = _CommitWatch(target, partition.reader, reached) if is_offsets else target
            StoreCheck(partition, findings, on_progress, sink).run(portion, scope)
            target.skip_to(reached.get((entry.id, partition.index), 0))
            target.finish(progress_of(portion.view))
            lacking.remove((entry.name, partition.index))
        for name, index in sorted(lacking):
            end = reached.get((topics[name].id, index), 0)
            copy.partition(topics[name], index).finish(Progress(end))
            _note_empty(name, index, findings)
        for name in topics:
            if not inventory.is_listed(name):
                _note_defaults(name, findings)
        copy.publish(inventory.catalog.document, inventory.store)


def _note_empty(topic: str, index: int, findings: Findings) -> None:
    findings.partitions += 1
    reason = "nothing was read of this partition, so it is empty in the copy"
    path = names.partition_directory(topic, index)
    findings.harmless(Damage(path, 0, topic, index, None, reason))


def _note_defaults(topic: str, findings: Findings) -> None:
    if not is_internal(topic):
        reason = "the topic's settings are not known, so the copy has the defaults"
        findings.harmless(Damage(topic, 0, topic, None, None, reason), "set them again")


def _plan_import(opened: paths.Opened, findings: Findings) -> dict[str, Any]:
    """The new store's catalog."""
    topics: dict[str, Any] = {}
    for name in opened.topics():
        entry = opened.storage.catalog().topics[name]
        if name in _BROKERS_OWN or (name == OFFSETS_TOPIC and opened.topic is not None):
            finding = about_file(opened.partitions(name)[0].path, f"{name} is left out")
            findings.harmless(finding, "nothing, since it means something only to a cluster")
        elif name == OFFSETS_TOPIC:
            topics[name] = {"id": identity.new_id(), "partitions": 1, "config": tables.TABLE_CONFIG}
        elif entry.partitions > MOST_PARTITIONS:
            raise Unsupported(f"topic {name!r} has more than {MOST_PARTITIONS} partitions")
        else:
            is_taken = any(stored["id"] == entry.id for stored in topics.values())
            topic_id = identity.new_id() if is_taken else entry.id
            topics[name] = {
                "id": topic_id,
                "partitions": entry.partitions,
                "config": entry.own_config,
            }
    return {"topics": topics, "defaults": {}, "deleting": {}}


def _import(
    opened: paths.Opened,
    copy: StoreCopy,
    findings: Findings,
    unreadables: Unreadables,
    on_progress: OnProgress,
) -> None:
    note_unserved(opened, findings)
    planned = catalog.parse(_plan_import(opened, findings))
    # Read before the logs, so that a running broker's groups are not ahead of what is copied.
    committed: dict[bytes, BrokerCommit] = {}
    if OFFSETS_TOPIC in planned.topics:
        for partition in readable_partitions(opened, OFFSETS_TOPIC, unreadables):
            committed |= read_commits(partition, lambda damage: None)
            check_broker_partition(opened, partition, findings, on_progress)
        # The copy holds only the last commits, which are counted as they are written.
        findings.partitions, findings.records, findings.size_bytes = 1, 0, 0
    ends = _Ends()
    for name, entry in planned.topics.items():
        if name == OFFSETS_TOPIC:
            continue
        _note_defaults(name, findings)
        present = {each.index: each for each in readable_partitions(opened, name, unreadables)}
        for index in range(entry.partitions):
            target, start = copy.partition(entry, index), 0
            if index in present:
                check_broker_partition(opened, present[index], findings, on_progress, target)
                start = opened.offsets.start if opened.offsets else present[index].view().start
                ends[name, index] = max(target.next_offset, start)
            else:
                _note_empty(name, index, findings)
            target.finish(Progress(start))
    if OFFSETS_TOPIC in planned.topics:
        target = copy.partition(planned.topics[OFFSETS_TOPIC], 0)
        _write_commits(target, planned, committed, ends, findings)
    copy.publish(planned.document, None)


def _write_commits(
    target: PartitionCopy,
    planned: catalog.Catalog,
    committed: dict[bytes, BrokerCommit],
    ends: _Ends,
    findings: Findings,
) -> None:
    """Those for the partitions that were imported, and none past its partition's end."""
    target.begin_segment(0)
    for raw_key, commit in committed.items():
        key = commits.decode_key(raw_key)
        if key is None or key[1:] not in ends or commit.offset < 0:
            continue
        bookmark = Bookmark(min(commit.offset, ends[key.topic, key.partition]))
        time_ms = max(commit.timestamp, 0)
        value = commits.encode_value(bookmark, planned.topics[key.topic].id, time_ms)
        offset = target.next_offset
        batch = _lone_batch(offset, time_ms, raw_key, value)
        target.add(batch, range(offset, offset + 1))
        findings.records += 1
        findings.size_bytes += len(batch)
    target.finish(Progress())


def _lone_batch(offset: int, time_ms: int, key: bytes, value: bytes) -> bytes:
    """By way of format 1, which has fixed widths."""
    fields = b"".join(len(field).to_bytes(4) + field for field in (key, value))
    checked = struct.pack(">bbq", 1, 0, time_ms) + fields
    return legacy.convert(
        struct.pack(">qiI", offset, len(checked) + 4, zlib.crc32(checked)) + checked
    )
