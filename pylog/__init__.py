"""Kafka's log as an embedded library. Start with `pylog.open`."""

from pylog._errors import (
    Closed,
    CorruptLog,
    DecodeError,
    Error,
    Fenced,
    OffsetOutOfRange,
    RecordTooLarge,
    StorageError,
    TopicExists,
    TopicFull,
    TopicNotFound,
    Unavailable,
    Unsupported,
)
from pylog._native import Record
from pylog._store import Store, open
from pylog._topics.batch import Batch
from pylog._topics.scan import Scan
from pylog._topics.topic import Topic
from pylog._values import Damage, Offsets, PartitionInfo, Position, Removed

__all__ = [
    "Batch",
    "Closed",
    "CorruptLog",
    "Damage",
    "DecodeError",
    "Error",
    "Fenced",
    "OffsetOutOfRange",
    "Offsets",
    "PartitionInfo",
    "Position",
    "Record",
    "RecordTooLarge",
    "Removed",
    "Scan",
    "StorageError",
    "Store",
    "Topic",
    "TopicExists",
    "TopicFull",
    "TopicNotFound",
    "Unavailable",
    "Unsupported",
    "open",
]

# Tracebacks and pickles give the public names, which outlast the private modules.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("pylog._"):
        globals()[_name].__module__ = __name__
