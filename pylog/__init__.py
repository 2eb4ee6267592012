"""Kafka's log as an embedded library. Start with `pylog.open`.

Whatever has `close()` is a context manager. Bad arguments raise `TypeError` or `ValueError`, and
every other failure is a `pylog.Error`. `pylog.__version__` is the release.

Several calls share these kinds of argument:

- **Data**, for a key, a value or a header's value, is bytes-like, `str` (stored as UTF-8) or
    `None`. Empty is not `None`. Nothing is ever pickled. A view from `Topic.typed` takes objects
    instead. `V` and `K` are their types, as in `Topic[Order, str]` or `Record[Order]`.
- **Headers** are a mapping, or pairs, of a name and its data.
- A **Timestamp** is an aware `datetime`, a `datetime64` or integer epoch milliseconds, from 1970
    on, and is rounded down to a millisecond. An integer that is a date from 1980 to 2200 in
    seconds, microseconds or nanoseconds raises `ValueError`, unless it is a stored record's own.
- A **Place** is `"earliest"`, `"latest"`, an aware `datetime`, a `timedelta` for that long ago,
    an offset where there is only one partition to mean, `Offsets`, or `{partition: offset}` for one
    topic. Partitions that it does not name have no bound. Other topics' offsets are passed over,
    but to give only those raises `ValueError`. Ranges include their start and exclude their stop.
- A **topic** is a name or a `Topic`. A `Topic` means that very one: one of another store raises
    `ValueError`, and a deleted one `TopicNotFound`, even if another has taken its name.
"""

import os as _os
import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if _sys.version_info[:2] in ((3, 13), (3, 14)):
    _import_module("pylog._process.bytecode").install()

from pylog._base.errors import (
    Closed,
    Conflict,
    CorruptLog,
    DecodeError,
    Error,
    Fenced,
    GroupNotFound,
    OffsetOutOfRange,
    OutOfOrderSequence,
    RecordTooLarge,
    StorageError,
    TopicExists,
    TopicFull,
    TopicNotFound,
    Unavailable,
    Unsupported,
)
from pylog._base.position import Position
from pylog._native import Record
from pylog._process import exits as _exits  # noqa: F401 (its hook must be set before the exit)

# The other names load on first use, from the modules that `_HOMES` gives.
if TYPE_CHECKING:
    from pylog import aio as aio
    from pylog._api.consumer.consumer import Consumer
    from pylog._api.group import Group
    from pylog._api.producer.producer import Producer
    from pylog._api.prometheus import PrometheusCollector
    from pylog._api.queue.job import Job
    from pylog._api.queue.queue import Queue
    from pylog._api.scan.batch import Batch
    from pylog._api.scan.scan import Scan
    from pylog._api.store import Store
    from pylog._api.table.snapshot import Snapshot
    from pylog._api.table.table import Table
    from pylog._api.table.view import TableView
    from pylog._api.topic import Topic
    from pylog._api.transaction import Transaction
    from pylog._api.typed.codecs import Codec
    from pylog._api.watching.log_handler import LogHandler
    from pylog._api.watching.metrics import Activity, Lag, Metrics
    from pylog._base.values import (
        Broker,
        Damage,
        Member,
        Offsets,
        PartitionInfo,
        QueueStats,
        Removed,
    )
    from pylog._inspect.salvage.salvage import salvage
    from pylog._inspect.verify.report import Report
    from pylog._inspect.verify.verify import verify
    from pylog._mirror.run import mirror
    from pylog._open import open
    from pylog._serve.server import Server, serve

    __version__: str

_HOMES = {
    "Activity": "pylog._api.watching.metrics",
    "Batch": "pylog._api.scan.batch",
    "Broker": "pylog._base.values",
    "Codec": "pylog._api.typed.codecs",
    "Consumer": "pylog._api.consumer.consumer",
    "Damage": "pylog._base.values",
    "Group": "pylog._api.group",
    "Job": "pylog._api.queue.job",
    "Lag": "pylog._api.watching.metrics",
    "LogHandler": "pylog._api.watching.log_handler",
    "Member": "pylog._base.values",
    "Metrics": "pylog._api.watching.metrics",
    "Offsets": "pylog._base.values",
    "PartitionInfo": "pylog._base.values",
    "Producer": "pylog._api.producer.producer",
    "PrometheusCollector": "pylog._api.prometheus",
    "Queue": "pylog._api.queue.queue",
    "QueueStats": "pylog._base.values",
    "Removed": "pylog._base.values",
    "Report": "pylog._inspect.verify.report",
    "Scan": "pylog._api.scan.scan",
    "Snapshot": "pylog._api.table.snapshot",
    "Server": "pylog._serve.server",
    "Store": "pylog._api.store",
    "Table": "pylog._api.table.table",
    "TableView": "pylog._api.table.view",
    "Topic": "pylog._api.topic",
    "Transaction": "pylog._api.transaction",
    "mirror": "pylog._mirror.run",
    "open": "pylog._open",
    "salvage": "pylog._inspect.salvage.salvage",
    "serve": "pylog._serve.server",
    "verify": "pylog._inspect.verify.verify",
}

__all__ = [
    "Activity",
    "Batch",
    "Broker",
    "Closed",
    "Codec",
    "Conflict",
    "Consumer",
    "CorruptLog",
    "Damage",
    "DecodeError",
    "Error",
    "Fenced",
    "Group",
    "GroupNotFound",
    "Job",
    "Lag",
    "LogHandler",
    "Member",
    "Metrics",
    "OffsetOutOfRange",
    "Offsets",
    "OutOfOrderSequence",
    "PartitionInfo",
    "Position",
    "Producer",
    "PrometheusCollector",
    "Queue",
    "QueueStats",
    "Record",
    "RecordTooLarge",
    "Removed",
    "Report",
    "Scan",
    "Server",
    "Snapshot",
    "StorageError",
    "Store",
    "Table",
    "TableView",
    "Topic",
    "TopicExists",
    "TopicFull",
    "TopicNotFound",
    "Transaction",
    "Unavailable",
    "Unsupported",
    "mirror",
    "open",
    "salvage",
    "serve",
    "verify",
]


def _adopt_loaded() -> None:
    """Tracebacks and pickles give the public names, which outlast the private modules."""
    for name in __all__:
        home = _sys.modules.get(_HOMES.get(name, __name__))
        if getattr(found := getattr(home, name, None), "__module__", "").startswith("pylog._"):
            found.__module__ = __name__


_adopt_loaded()

if not TYPE_CHECKING:  # A type checker would take any misspelt name for good.

    def __getattr__(name):
        if name in _HOMES:
            found = globals()[name] = getattr(_import_module(_HOMES[name]), name)
            _adopt_loaded()
            return found
        if name == "aio":
            return _import_module("pylog.aio")
        if name == "__version__":
            from contextlib import suppress
            from importlib import metadata

            with suppress(metadata.PackageNotFoundError):  # A copy that was never installed.
                return metadata.version("pylog-store")
        raise AttributeError(f"module 'pylog' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__, "aio"})

    if _os.geteuid() == 0:  # A daemon may yet change its user or its root, which can hide modules.
        __getattr__("open")


del TYPE_CHECKING
