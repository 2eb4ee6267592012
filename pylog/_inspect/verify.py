"""Read every batch under a path, and tell damage from what is harmless. Changes nothing."""

from __future__ import annotations

import os
from contextlib import closing

from pylog._errors import Error
from pylog._inspect import paths
from pylog._inspect.broker_check import RESTORE, BrokerCheck
from pylog._inspect.checking import OnProgress, Sink
from pylog._inspect.inventory import Inventory, Scope, find_scope
from pylog._inspect.report import Findings, Report, about_file
from pylog._inspect.store_check import StoreCheck
from pylog._inspect.unreadable import Unreadables
from pylog._native.directory import Directory
from pylog._storage.backup import whole_segments
from pylog._storage.broker.layout import parse_partition_name
from pylog._storage.broker.storage import CLEANER_CHECKPOINT, WATERMARK_CHECKPOINT, read_checkpoint
from pylog._storage.partition import Partition


def verify(path: str | os.PathLike[str]) -> Report:
    """Check a data directory, a partition's directory or one segment, of pylog's or of Kafka's.

    Damage is reported, not raised. It is safe beside a running writer, and on a read-only mount.
    """
    return verify_with_progress(path, lambda size_bytes: None)


def verify_with_progress(path: str | os.PathLike[str], on_progress: OnProgress) -> Report:
    findings, unreadables = Findings(), Unreadables()
    if (scope := find_scope(paths.resolve(path))) is not None:
        with closing(unreadables.open_directory(scope.root)) as directory:
            inventory = take_inventory(directory, scope, unreadables)
            _verify_store(inventory, scope, findings, on_progress)
    else:
        with paths.open_path(path, mmap=False, open_directory=unreadables.open_directory) as opened:
            note_unserved(opened, findings)
            for topic in opened.topics():
                for partition in readable_partitions(opened, topic, unreadables):
                    check_broker_partition(opened, partition, findings, on_progress)
    unreadables.report(findings)
    return findings.report()


def take_inventory(directory: Directory, scope: Scope, unreadables: Unreadables) -> Inventory:
    while not (inventory := Inventory(directory, scope, unreadables)).is_current():
        pass
    return inventory


def readable_partitions(
    opened: paths.Opened, topic: str, unreadables: Unreadables
) -> list[Partition]:
    readable = []
    for partition in opened.partitions(topic):
        with unreadables.noting(partition.path):
            partition.view()
            readable.append(partition)
    return readable


def _verify_store(
    inventory: Inventory, scope: Scope, findings: Findings, on_progress: OnProgress
) -> None:
    """One partition at a time, so that few files are held. A topic may be deleted meanwhile."""
    findings.absorb(inventory.findings)
    for topic, index in inventory.places():
        found = Findings()
        try:
            if (partition := inventory.open(topic, index, found)) is not None:
                (portion,) = whole_segments([partition])
                StoreCheck(partition, found, on_progress).run(portion, scope)
                partition.release(everything=True)
        except Error:
            if inventory.has_topic(topic):
                raise
            continue
        if found.report().ok or inventory.has_topic(topic):
            findings.absorb(found)


def note_unserved(opened: paths.Opened, findings: Findings) -> None:
    for name in sorted(opened.storage.directory.list()) if opened.topic is None else ():
        if (parsed := parse_partition_name(name)) is not None and parsed.state is not None:
            reason = f"the broker does not serve this directory, which is marked {parsed.state}"
            findings.harmless(about_file(name, reason), "to look into it, give its own path")


def check_broker_partition(
    opened: paths.Opened,
    partition: Partition,
    findings: Findings,
    on_progress: OnProgress,
    sink: Sink | None = None,
) -> None:
    storage = opened.storage
    # Only the cleaner's checkpoint can say that a topic has never been compacted.
    is_known = storage.directory.read(CLEANER_CHECKPOINT, 1) is not None
    is_served = partition.path == f"{partition.topic}-{partition.index}"
    compacts = storage.catalog().topics[partition.topic].settings.compacts
    check = BrokerCheck(
        partition, findings, on_progress, sink, compacts or not (is_known and is_served)
    )
    # Read first, so that a running broker's watermark is not ahead of the log as it is seen.
    watermarks = read_checkpoint(storage.directory, WATERMARK_CHECKPOINT)
    (portion,) = whole_segments([partition])
    check.run(portion, opened.offsets)
    lost = range(portion.view.end, watermarks.get((partition.topic, partition.index), 0))
    if lost and is_served and opened.offsets is None:
        reason = "the log ends before its high watermark, so acknowledged records are gone"
        last = portion.view.shelf.segments[-1].path()
        finding = check.finding(last, portion.view.extent.active.size_bytes, reason, lost)
        findings.damage(finding, RESTORE)
