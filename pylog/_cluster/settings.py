"""Translate topic settings between pylog's form and Kafka's. Asks the cluster nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pylog._errors import Unsupported
from pylog._settings import CODECS, Settings
from pylog._times import INT64_MAX

FRAMING_BYTES = 128
"""Kafka's size limit is on a batch, and pylog's on a record. A batch of one adds less than this."""

_DEFAULTS = Settings()

# How to read each setting that Kafka keeps with the topic.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "compression": lambda text: text if text in CODECS else None,
    "segment_bytes": int,
    "segment_ms": int,
    "index_interval_bytes": int,
    "max_message_bytes": lambda text: max(int(text) - FRAMING_BYTES, 0),
    "cleanup_policy": lambda text: ",".join(sorted(text.replace(" ", "").split(","))),
    "retention_ms": int,
    "retention_bytes": int,
    "delete_retention_ms": int,
    "min_compaction_lag_ms": int,
    "max_compaction_lag_ms": int,
    "min_cleanable_dirty_ratio": float,
    "min_insync_replicas": int,
    "unclean_leader_election": lambda text: text == "true",
}
_OTHER_NAMES = {
    "compression": "compression.type",
    "unclean_leader_election": "unclean.leader.election.enable",
}
# How Kafka writes None, for the settings that can be off.
_OFF = {
    "compression": "producer",
    "retention_ms": "-1",
    "retention_bytes": "-1",
    "max_compaction_lag_ms": str(INT64_MAX),
}

KEEP_EVERYTHING = {"retention.ms": "-1", "retention.bytes": "-1"}
ACCEPT_AS_LOCALLY = {
    "max.message.bytes": str(_DEFAULTS.max_message_bytes + FRAMING_BYTES),
    "message.timestamp.type": "CreateTime",
    "message.timestamp.after.max.ms": str(INT64_MAX),
}


def _kafka_name(name: str) -> str:
    return _OTHER_NAMES.get(name, name.replace("_", "."))


def check_supported(config: Mapping[str, Any], replication_factor: int | None) -> None:
    if config.get("retain_for"):
        raise Unsupported("a cluster has no retain_for: its retention takes no notice of groups")
    if config.get("retention_clock") == "arrival":
        raise Unsupported("a cluster's retention goes by record time: retention_clock is 'record'")
    # Kafka would quietly settle for fewer.
    if replication_factor and (config.get("min_insync_replicas") or 1) > replication_factor:
        raise ValueError(
            f"min_insync_replicas cannot be above the replication_factor, {replication_factor}"
        )


def to_kafka(config: Mapping[str, Any]) -> dict[str, str | None]:
    """Of checked settings. None leaves one to the cluster's default."""
    entries = {}
    for name, value in config.items():
        if name == "max_message_bytes":
            value = (value or _DEFAULTS.max_message_bytes) + FRAMING_BYTES
        if name in _PARSERS:
            entries[_kafka_name(name)] = _OFF.get(name) if value is None else str(value).lower()
    return entries


def from_kafka(entries: Mapping[str, str | None]) -> dict[str, Any]:
    """Only the settings that `entries` has."""
    return {
        name: None if text == _OFF.get(name) else parse(text)
        for name, parse in _PARSERS.items()
        if (text := entries.get(_kafka_name(name))) is not None
    }
