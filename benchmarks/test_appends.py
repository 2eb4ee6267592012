"""Appends with fsync=False, which survive a kill at once and a power cut a second later."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

import pylog

from .data import BATCH_RECORDS, SIZES, values
from .harness import Compare, Scale
from .peers import Writer
from .writers import as_burst, peer_appenders, peer_writers, pylog_appender, pylog_writer


@pytest.mark.parametrize("size", SIZES)
def test_append(size: str, compare: Compare, data_dir: Path) -> None:
    main = size == "100 B"
    some = values(100 if size == "64 KiB" else 1000, SIZES[size])
    compare(
        f"`append`, `fsync=False`, {size}",
        pylog_appender(data_dir, some, synced=False),
        peer_appenders(data_dir, some, synced=False, context=main),
        target=1.5 if main else None,
        rounds=7 if main else 1,
    )


@pytest.mark.parametrize(("size", "burst"), [("100 B", True), *((size, False) for size in SIZES)])
def test_append_many(
    size: str, burst: bool, compare: Compare, data_dir: Path, scale: Scale
) -> None:
    """It outruns the disk, so a long run measures that. The peers' rounds are bursts in both."""
    batch = values(scale(BATCH_RECORDS), SIZES[size])

    def ours(topic: pylog.Topic) -> int:
        topic.append_many(batch)
        return len(batch)

    def theirs(store: Writer) -> int:
        store.append_many([batch])
        return len(batch)

    kind = "a burst" if burst else "sustained"
    writer = pylog_writer(
        data_dir, lambda _, topic: nullcontext(partial(ours, topic)), synced=False
    )
    compare(
        f"`append_many`, 1,000 a call, `fsync=False`, {size}, {kind}",
        as_burst(writer) if burst else writer,
        peer_writers(data_dir, theirs, synced=False, context=burst),
        target=4 if burst else None,
        rounds=5 if burst else 1,
    )
