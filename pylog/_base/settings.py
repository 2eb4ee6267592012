"""Topic settings: their defaults, their checks, and how they combine. Touches no file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, Literal, TypedDict, get_args

from pylog._base.checks import check_choice, check_flag, check_label, check_number
from pylog._base.errors import Unsupported
from pylog._base.times import INT64_MAX

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DAY_MS = 86_400_000
MOST_PARTITIONS = 10_000
Compression = Literal["gzip", "snappy", "lz4", "zstd"]
CODECS: tuple[Compression, ...] = get_args(Compression)  # Kafka numbers them from 1 in this order.
PARTITIONERS = ("murmur2", "crc32", "round_robin")  # The engine numbers them in this order.
STORE_ONLY = ("offsets_retention_ms", "max_transaction_bytes", "cleaner_memory_bytes")

# Retention removes whole segments, so it overshoots its limit by up to this share.
_SEGMENTS_PER_RETENTION = 8
_COPIES = ("replication_factor", "min_insync_replicas")


@dataclass(frozen=True, slots=True)
class Settings:
    """Give these to `Store.create_topic`, `Topic.configure` or `Store.set_defaults`.

    A setting named `*_ms` also takes a `timedelta`. An unknown name raises `ValueError`, and
    suggests the nearest. Where the default is `None`, passing `None` turns the thing off for that
    topic, whatever the store's default is now or later. For any other setting, `None` drops the
    topic's own value, so that the store's default holds again.
    """

    fsync: bool = True
    """Whether an append waits for the disk. If not, a power cut can lose about the last second."""
    compression: str | None = None
    """The codec for new batches: `"lz4"`, `"zstd"`, `"gzip"` or `"snappy"`."""
    partitioner: str = "murmur2"
    """How a key picks its partition: `"murmur2"` as Kafka's Java client, `"crc32"` as librdkafka,
    or `"round_robin"`, which ignores keys and which a compacted topic refuses."""
    segment_bytes: int = 256 * MIB
    """The size at which a segment is closed, from 1 KiB to 2 GiB. The default shrinks to an eighth
    of `retention_bytes`. With `retain_for` as well, so does a value that you set."""
    segment_ms: int = 7 * DAY_MS
    """An append closes a segment that is this old. The default shrinks to an eighth of
    `retention_ms`, but not below a second."""
    index_interval_bytes: int = 4 * KIB
    """The distance between entries of the index."""
    max_message_bytes: int = 16 * MIB
    """The most that a record's key, value and headers may take together, up to 1 GiB."""
    cleanup_policy: str = "delete"
    """`"delete"` applies retention. `"compact"` keeps the last record of each key instead, even if
    a limit is set, and refuses new records without a key. `"compact,delete"` does both."""
    retention_ms: int | None = None
    """A segment is deleted once its youngest record is this old, by the system clock. An idle topic
    expires down to its last record, and the next append goes on from the old end."""
    retention_bytes: int | None = None
    """A segment is deleted once its partition's log files hold this much without it. With
    `retain_for`, this is a capacity, past which appends raise `TopicFull`."""
    retention_clock: str = "arrival"
    """What age counts from: `"arrival"`, or the timestamp with `"record"`. That is Kafka's rule,
    under which a backfill expires at once, and a record from the future holds back its segment and
    all later ones."""
    retain_for: tuple[str, ...] = ()
    """A group, or several, whose uncommitted records retention, trims and compaction leave alone. A
    group that has never committed holds everything, and a queue all from its first unfinished job.
    """
    delete_retention_ms: int = DAY_MS
    """How long a tombstone is kept after the first compaction that reaches it. As in Kafka, that
    compaction fixes the time, and a later change does not move it. A consumer that is
    further behind raises `OffsetOutOfRange`, even if it never held the deleted key."""
    min_compaction_lag_ms: int = 0
    """Compaction leaves a segment alone until its youngest record is this old."""
    max_compaction_lag_ms: int | None = None
    """Compaction starts once a record has waited this long since it arrived, however little
    there is to compact."""
    min_cleanable_dirty_ratio: float = 0.5
    """Compaction starts once more than this share of the closed segments' bytes is uncompacted.
    The active segment is closed early for it once that is this share of its partition, at least
    half, and at least 2 MiB divided among the topic's partitions."""
    replication_factor: int = 1
    """How many brokers hold each partition. It cannot be changed later, and a directory accepts
    only 1. On a cluster the default is 3, or its own if that is higher or 3 is refused."""
    min_insync_replicas: int = 1
    """With fewer replicas in sync, a write raises `Unavailable`. A directory accepts only 1. On a
    cluster the default is the cluster's own, and at least 2 with three replicas or more."""
    unclean_leader_election: bool = False
    """Whether a cluster's replica that is behind may become the leader, which loses records."""
    offsets_retention_ms: int | None = None
    """A group is forgotten once it has no members and has not committed for this long, unless a
    `retain_for` names it. Only for `Store.set_defaults`."""
    max_transaction_bytes: int = 256 * MIB
    """The most that a transaction may hold, up to 1 GiB. Only for `Store.set_defaults`."""
    cleaner_memory_bytes: int = 256 * MIB
    """The most memory for the keys of one pass of compaction, which takes up to 40 MiB plus 48
    bytes for each distinct key. Keys that do not fit take more passes. Only for
    `Store.set_defaults`."""

    def __post_init__(self) -> None:
        # No call may set both, but a stored topic can have them. Its keys are then hashed.
        if self.compacts and self.partitioner == "round_robin":
            object.__setattr__(self, "partitioner", "murmur2")

    @property
    def compacts(self) -> bool:
        return "compact" in self.cleanup_policy

    @property
    def expires(self) -> bool:
        limited = self.retention_ms is not None or self.retention_bytes is not None
        return limited and "delete" in self.cleanup_policy

    @property
    def capacity_bytes(self) -> int | None:
        """The size at which a partition refuses appends, if there is one."""
        return self.retention_bytes if self.retain_for and self.expires else None

    def for_topic(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _DEFAULTS if name not in STORE_ONLY}


class TopicConfig(TypedDict, total=False):
    """The settings that a topic takes as keyword arguments."""

    fsync: bool | None
    compression: Compression | None
    partitioner: Literal["murmur2", "crc32", "round_robin"] | None
    segment_bytes: int | None
    segment_ms: int | timedelta | None
    index_interval_bytes: int | None
    max_message_bytes: int | None
    cleanup_policy: Literal["delete", "compact", "compact,delete", "delete,compact"] | None
    retention_ms: int | timedelta | None
    retention_bytes: int | None
    retention_clock: Literal["arrival", "record"] | None
    retain_for: str | list[str] | tuple[str, ...] | set[str] | frozenset[str] | None
    delete_retention_ms: int | timedelta | None
    min_compaction_lag_ms: int | timedelta | None
    max_compaction_lag_ms: int | timedelta | None
    min_cleanable_dirty_ratio: float | None
    replication_factor: int | None
    min_insync_replicas: int | None
    unclean_leader_election: bool | None


class StoreConfig(TopicConfig, total=False):
    """The settings that `Store.set_defaults` takes: a topic's, and those of the whole store."""

    offsets_retention_ms: int | timedelta | None
    max_transaction_bytes: int | None
    cleaner_memory_bytes: int | None


Check = Callable[[str, Any], Any]
_DEFAULTS = {field.name: field.default for field in fields(Settings)}


def _number(lowest: int, highest: int = INT64_MAX) -> Check:
    return lambda name, value: check_number(name, value, lowest, highest)


def _choice(*choices: str) -> Check:
    return lambda name, value: check_choice(name, value, choices)


def _policy(name: str, value: Any) -> str:
    if isinstance(value, str):
        value = ",".join(sorted(part.strip() for part in value.split(",")))
    return check_choice(name, value, ("delete", "compact", "compact,delete"))


def _groups(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, str | list | tuple | set | frozenset):
        raise TypeError(f"{name} must be a group's name or several, not {type(value).__name__}")
    names = [value] if isinstance(value, str) else value
    return tuple(sorted({check_label(f"a group in {name}", group) for group in names}))


def _ratio(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1")
    return float(value)


_CHECKS: dict[str, Check] = {
    "fsync": check_flag,
    "compression": _choice(*CODECS),
    "partitioner": _choice(*PARTITIONERS),
    "segment_bytes": _number(KIB, 2 * GIB - 1),
    "segment_ms": _number(1),
    "index_interval_bytes": _number(0, 2 * GIB - 1),
    "max_message_bytes": _number(1, GIB),
    "cleanup_policy": _policy,
    "retention_ms": _number(0),
    "retention_bytes": _number(1),
    "retention_clock": _choice("arrival", "record"),
    "retain_for": _groups,
    "delete_retention_ms": _number(0),
    "min_compaction_lag_ms": _number(0),
    "max_compaction_lag_ms": _number(1),
    "min_cleanable_dirty_ratio": _ratio,
    "replication_factor": _number(1, 2**15 - 1),
    "min_insync_replicas": _number(1, 2**15 - 1),
    "unclean_leader_election": check_flag,
    "offsets_retention_ms": _number(0),
    "max_transaction_bytes": _number(1, GIB),
    "cleaner_memory_bytes": _number(64 * KIB),
}


def _is_limit(name: str) -> bool:
    return _DEFAULTS[name] is None and name.endswith(("_ms", "_bytes"))


def check_config(
    config: Mapping[str, Any], *, store_wide: bool = False, replicated: bool = False
) -> dict[str, Any]:
    """Check a caller's settings, and normalise each value to its stored form."""
    checked = _check_each(config, store_wide=store_wide, replicated=replicated)
    refuse_scattering("a topic", {}, checked)
    return checked


def refuse_scattering(what: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Refuse a change of settings that combines compaction with the round-robin partitioner."""

    def scatters(config: Mapping[str, Any]) -> bool:
        compacts = "compact" in (config.get("cleanup_policy") or "")
        return compacts and config.get("partitioner") == "round_robin"

    if scatters(after) and not scatters(before):
        raise ValueError(
            f"{what} cannot be compacted with partitioner='round_robin': a key's tombstone would "
            "miss its values in other partitions, and deleted keys would come back"
        )


def _check_each(config: Mapping[str, Any], *, store_wide: bool, replicated: bool) -> dict[str, Any]:
    checked = {}
    for name, value in config.items():
        if name == "partitions":
            raise ValueError("there is no setting 'partitions': add some with the topic's grow()")
        if name not in _CHECKS:
            import difflib

            nearest = difflib.get_close_matches(name, [*_CHECKS, "partitions"], n=1, cutoff=0.3)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise ValueError(f"there is no setting {name!r}{hint}")
        if name in STORE_ONLY and not store_wide:
            raise ValueError(f"{name} belongs to the whole store: pass it to set_defaults()")
        if isinstance(value, int) and value == -1 and _is_limit(name):  # Kafka's "no limit".
            raise ValueError(f"{name} cannot be -1: for no limit, pass None")
        checked[name] = None if value is None else _CHECKS[name](name, value)
        if name in _COPIES and not replicated and checked[name] not in (None, 1):
            raise Unsupported(
                f"a local store keeps one copy, so {name} can only be 1. For more, open a Kafka "
                "cluster with kafka://host:port, or copy to one with pylog mirror"
            )
    return checked


def merge(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply checked changes. None means "off" where a setting can be, and else "not set here"."""
    merged = {**stored, **changes}
    return {
        name: value
        for name, value in merged.items()
        if value is not None or _DEFAULTS.get(name) is None
    }


def resolve(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> Settings:
    """Combine a store's defaults with a topic's own settings, ignoring names that are unknown."""
    known = {name: value for name, value in {**defaults, **own}.items() if name in _CHECKS}
    chosen = merge({}, _check_each(known, store_wide=True, replicated=False))
    plain = Settings(**chosen)
    if plain.max_compaction_lag_ms and plain.max_compaction_lag_ms < plain.min_compaction_lag_ms:
        raise ValueError("max_compaction_lag_ms cannot be below min_compaction_lag_ms")
    if plain.expires:
        for segment, retention, lowest in (
            ("segment_bytes", plain.retention_bytes, KIB),
            ("segment_ms", plain.retention_ms, 1000),
        ):
            if retention is not None:
                share = max(retention // _SEGMENTS_PER_RETENTION, lowest)
                # A spool frees whole segments, so a large one would keep it full.
                if segment not in chosen or (segment == "segment_bytes" and plain.capacity_bytes):
                    chosen[segment] = min(share, getattr(plain, segment))
    return Settings(**chosen)
