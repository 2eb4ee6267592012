"""Create, change and delete topics, so that a crash leaves each change whole or absent.

New partitions exist before the catalog names them. A deleted topic moves to the catalog's
"deleting" list first, and whoever next edits the catalog finishes the job if need be. A deletion
that cannot finish holds up nothing but a new topic of the same name.
"""

from __future__ import annotations

import errno
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pylog._errors import StorageError, TopicExists, TopicNotFound, Unavailable
from pylog._native import Section
from pylog._native.directory import Directory, ignoring
from pylog._native.partitions import Handle
from pylog._settings import merge
from pylog._storage import directories, names
from pylog._storage.catalog import parse
from pylog._storage.identity import id_bytes, new_id
from pylog._storage.log import TopicLog
from pylog._storage.storage import Storage


def _editing(storage: Storage) -> Section[dict[str, Any]]:
    storage.check_writable()
    return storage.catalog_file.editing(lambda document: _try_deletions(storage, document))


def _add_partitions(directory: Directory, name: str, stored: dict[str, Any], first: int) -> None:
    paths = [names.partition_directory(name, index) for index in range(first, stored["partitions"])]
    directories.create(directory, paths, id_bytes(stored["id"]))


def create_topic(storage: Storage, name: str, partitions: int, config: Mapping[str, Any]) -> bool:
    """False, with nothing changed, if the topic exists."""
    storage.check_writable()
    if name in storage.catalog().topics:
        return False
    with _editing(storage) as document:
        if name in document["topics"]:
            return False
        for other in document["topics"]:
            if other.replace(".", "_") == name.replace(".", "_"):
                raise TopicExists(f"{name!r} collides with {other!r}: Kafka takes '.' for '_'")
        if name in document["deleting"]:
            _finish_deletion(storage, document, name, storage.directory.timeout)
        stored = {"id": new_id(), "partitions": partitions, "config": merge({}, config)}
        document["topics"][name] = stored
        parse(document)
        _add_partitions(storage.directory, name, stored, 0)
        storage.catalog_file.save(document)
    return True


def grow(log: TopicLog, partitions: int) -> None:
    with _editing(log.storage) as document:
        before = log.entry().partitions
        if partitions < before:
            raise ValueError(f"topic {log.name!r} has {before} partitions, and cannot lose any")
        if partitions > before:
            stored = document["topics"][log.name]
            stored["partitions"] = partitions
            _add_partitions(log.storage.directory, log.name, stored, before)
            log.storage.catalog_file.save(document)


def configure(log: TopicLog, changes: Mapping[str, Any]) -> None:
    with _editing(log.storage) as document:
        config = merge(log.entry().own_config, changes)
        document["topics"][log.name]["config"] = config
        log.storage.catalog_file.save(document)


def set_defaults(storage: Storage, changes: Mapping[str, Any]) -> None:
    with _editing(storage) as document:
        document["defaults"] = merge(document["defaults"], changes)
        storage.catalog_file.save(document)


def delete_topic(storage: Storage, name: str) -> None:
    with _editing(storage) as document:
        storage.log(name)
        document["deleting"][name] = document["topics"].pop(name)
        storage.catalog_file.save(document)
        _finish_deletion(storage, document, name, storage.directory.timeout)
    storage.release_stale_files()


def finish_deletions(storage: Storage) -> None:
    """Each gets its turn before the first failure is raised."""
    if storage.catalog().document["deleting"]:
        with storage.catalog_file.editing() as document:
            if failures := _try_deletions(storage, document):
                raise failures[0]


def _try_deletions(storage: Storage, document: dict[str, Any]) -> list[Exception]:
    """Waits for nobody, and gives the failures."""
    failures: list[Exception] = []
    for name in list(document["deleting"]):
        try:
            _finish_deletion(storage, document, name, 0.0)
        except (StorageError, Unavailable) as error:
            failures.append(error)
    return failures


def _finish_deletion(storage: Storage, document: dict[str, Any], name: str, timeout: float) -> None:
    directory, stored = storage.directory, document["deleting"][name]
    for index in range(stored["partitions"]):
        path = names.partition_directory(name, index)
        with ignoring(errno.ENOENT, errno.ENOTDIR), suppress(TopicNotFound):
            Handle(directory, path, id_bytes(stored["id"]), index, 0).retire(timeout)
            with directory.try_lock(names.maintenance_lock(path), timeout) as held:
                if not held:
                    raise directory.timed_out(names.maintenance_lock(path))
                directories.remove(directory, path)
    directory.sync()
    del document["deleting"][name]
    storage.catalog_file.save(document)
