"""Copy between two open stores until done, or until a change makes it inspect both again.

Only the leases survive a failure. Each round loads its positions from the destination,
just as a restarted process does.
"""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from pylog._api.consumer.subscription import OnDataLoss
from pylog._api.store import Store
from pylog._base.errors import (
    OffsetOutOfRange,
    RecordTooLarge,
    StorageError,
    TopicExists,
    TopicFull,
    TopicNotFound,
    Unsupported,
)
from pylog._base.values import Offsets
from pylog._mirror import positions
from pylog._mirror.lease import Lease
from pylog._mirror.link import Link
from pylog._mirror.reader import Reader, TopicBatch

_log = logging.getLogger("pylog.mirror")

_LOOK_INTERVAL = 2.0


class Copier:
    def __init__(
        self,
        src: Store,
        dst: Store,
        topics: Sequence[str] | None,
        group: str,
        follow: bool,
        on_data_loss: OnDataLoss,
    ) -> None:
        self._src, self._dst, self._topics, self._group = src, dst, topics, group
        self._follow, self._on_data_loss = follow, on_data_loss
        self.copied = 0
        self._links: dict[str, Link] = {}
        self._leases: dict[str, Lease] = {}
        self._in_doubt: tuple[str, TopicBatch] | None = None
        self._uncommitted: Offsets = {}
        self._can_commit = True
        self._most_records = sys.maxsize

    def run_round(self, go_on: Callable[[], bool]) -> bool:
        """Copy, and return True once all is copied. `go_on` is called after each good step."""
        names = self._names() if self._follow or self._topics is None else self._topics
        links = {
            name: Link(self._src.topic(name), self._dst, self._group, self._on_data_loss)
            for name in names
        }
        try:
            self._link(links)
            return self._copy(go_on)
        except (OffsetOutOfRange, TopicExists, ValueError):
            if all(link.has_source(self._src) for link in links.values()):
                raise
            return False  # A source grew or was made again, so the refusal may be out of date.

    def _copy(self, go_on: Callable[[], bool]) -> bool:
        if not self._links:
            while self._follow and go_on() and not self._names():
                time.sleep(_LOOK_INTERVAL / 8)
            return not self._follow
        look_at = time.monotonic() + _LOOK_INTERVAL
        with Reader(self._src, self._links, self._follow, self._on_data_loss) as reader:
            while not reader.has_ended:
                for name, batch in reader.take(self._most_records).items():
                    if not self._store(self._links[name], batch):
                        return False
                self._commit_at_source()
                if self._follow and time.monotonic() >= look_at:
                    if not self._is_current():
                        return False
                    look_at = time.monotonic() + _LOOK_INTERVAL
                if not go_on():
                    return False
        return True

    def _names(self) -> list[str]:
        return [name for name in self._src.topics() if self._topics is None or name in self._topics]

    def _link(self, links: dict[str, Link]) -> None:
        for link in self._links.values():  # A copy that was fenced must not take a new topic.
            self._leases[link.source_id].check()
        for link in links.values():
            link.check_compatible()
        self._check_one_way(links.values())
        for link in links.values():
            if link.source_id not in self._leases:
                self._leases[link.source_id] = Lease(
                    self._dst, self._group, link.source_id, link.name
                )
            self._leases[link.source_id].hold()
        saved = positions.load(self._dst)  # With the leases held, no other copy moves these.
        for link in links.values():
            link.prepare(self._leases[link.source_id], saved)
            link.check_history()
        for name, link in self._links.items():
            if name not in links or links[name].source_id != link.source_id:
                _log.warning("topic %r was deleted at the source; its copy stays", name)
        self._links = links
        self._resolve_doubt()
        self._uncommitted = {
            (name, index): progress.offset
            for name, link in links.items()
            for index, progress in link.progress.items()
        }

    def _check_one_way(self, links: Iterable[Link]) -> None:
        with suppress(StorageError):  # Access rules may hide the source's positions.
            saved = positions.load(self._src)
            for link in links:
                link.check_one_way(saved)

    def _resolve_doubt(self) -> None:
        """Count a batch whose commit seemed to fail, but took effect."""
        if self._in_doubt is not None:
            (name, batch), self._in_doubt = self._in_doubt, None
            if name in self._links and batch.moves.items() <= self._links[name].progress.items():
                self.copied += batch.records

    def _is_current(self) -> bool:
        for link in self._links.values():
            self._leases[link.source_id].check()
        links = self._links.values()
        self._check_one_way(links)  # Two mirrors that start together find nothing at first.
        return self._names() == list(self._links) and all(x.is_current(self._src) for x in links)

    def _store(self, link: Link, batch: TopicBatch) -> bool:
        if not link.is_current(self._src):
            return False
        self._in_doubt = link.name, batch
        try:
            link.store(self._leases[link.source_id], batch.runs, batch.moves)
        except (RecordTooLarge, TopicFull, Unsupported, ValueError) as error:
            # Smaller batches either fit the destination, or close in on the record to blame.
            if batch.records > 1:
                self._most_records = batch.records // 2
                return False
            for index, (record,) in batch.runs.items():
                error.add_note(
                    f"The destination refused offset {record.offset} of {link.name}-{index}. "
                    "All before it is copied."
                )
            raise
        self._in_doubt = None
        self.copied += batch.records
        self._most_records = min(self._most_records + self._most_records // 8 + 1, sys.maxsize)
        self._uncommitted |= {(link.name, i): move.offset for i, move in batch.moves.items()}
        return True

    def _commit_at_source(self) -> None:
        if not (self._uncommitted and self._can_commit):
            return
        links = [self._links[name] for name in {name for name, _ in self._uncommitted}]
        try:
            # Records that expire meanwhile are for the next read to report.
            with suppress(OffsetOutOfRange, TopicNotFound):
                # In a topic made again, these offsets would free records that were never copied.
                if all(link.has_source(self._src) for link in links):
                    self._src.group(self._group).seek(self._uncommitted)
                    self._uncommitted = {}
        except Unsupported as error:
            self._can_commit = False
            _log.warning("not committing to group %r at the source: %s", self._group, error)
