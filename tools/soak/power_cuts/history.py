"""One seed's history: a store lives several lives on the simulated disk, each ended by a crash.

A life is recorded once and cut at many moments. The next life starts from one of those cuts, or
from a kill, which loses nothing yet but leaves unsynced changes for the next process to build on.
"""

from __future__ import annotations

import fcntl
import glob
import math
import os
import shutil
import struct
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import NamedTuple

from tools.faults.disk import Disk, Event, Moment, at_random, everything, nothing
from tools.faults.medium import Image, read_image, write_image
from tools.soak.power_cuts import checker
from tools.soak.power_cuts.model import Horizons, Model, Step, require
from tools.soak.power_cuts.workload import Settings, Workload
from tools.soak.power_cuts.world import Clock

_LIVES = 6
_STEPS_A_LIFE = 14
_CUTS_A_LIFE = 24
_STORE = "store"
_KILL_OF_ONE = "the kill of one process"
"""Another outlives it, so that the pages and their locks still count."""
_USERS_BYTE = 1  # See csrc/os/lockfile.h.


class Cut(NamedTuple):
    promised: int
    """Records that had to survive, and did."""
    cases: list[str]


class _Start(NamedTuple):
    disk: Disk
    model: Model
    follows: str | None = None
    in_doubt: Step | None = None
    """A step whose outcome does not stand until a writer has seen it."""


class History:
    def __init__(
        self, seed: int, scratch: Path, clock: Clock, settings: Settings | None = None
    ) -> None:
        self._settings, self._horizons = settings or {}, Horizons()
        self._rng, self._scratch, self._clock = Random(seed), scratch, clock
        self.doing = "starting"
        """For the message of a failure."""

    def cuts(self) -> Iterator[Cut]:
        start = _Start(Disk(self._scratch / "life-0"), Model())
        for life in range(_LIVES):
            steps, files = self._live(life, start)
            start = yield from self._cut(life, start, steps, files)

    def _live(self, life: int, start: _Start) -> tuple[list[Step], Image]:
        """Record one life, and return its final files too. Each note is a step's number."""
        disk, rng = start.disk, self._rng
        workload = Workload(
            disk.root / _STORE, start.model, self._clock, rng, self._settings, self._horizons
        )
        steps: list[Step] = []
        self.doing = f"life {life}, starting"
        self._date_logs(disk.root)
        with ExitStack() as stack:
            stack.callback(workload.abandon)
            if start.follows == _KILL_OF_ONE:
                stack.enter_context(_surviving_process(disk.root / _STORE))
            stack.enter_context(disk.recording(pages=True))
            for number in range(_STEPS_A_LIFE):
                self.doing = f"life {life}, running step {number}"
                disk.note(len(steps))
                step = self._first_step(workload, start) if number == 0 else workload.step()
                steps += [step, Step(f"after {step.name}", workload.model, workload.model)]
                disk.note(len(steps) - 1)
            return steps, read_image(disk.root)

    def _first_step(self, workload: Workload, start: _Start) -> Step:
        if start.in_doubt is None:
            return workload.step(workload.recover if self._rng.random() < 0.5 else None)
        if start.follows == _KILL_OF_ONE:
            workload.take_over(start.in_doubt)
        else:
            workload.recover()
        workload.model = workload.model.unsettled_since(start.in_doubt.before)
        return start.in_doubt._replace(name="recover")

    def _cut(
        self, life: int, start: _Start, steps: list[Step], files: Image
    ) -> Generator[Cut, None, _Start]:
        rng, events = self._rng, start.disk.events()
        chosen = Counter(rng.choices(range(len(events)), _weights(events), k=_CUTS_A_LIFE))
        # A kill is at its worst just before a sync.
        unsynced = [number - 1 for number, event in enumerate(events) if event.name == "sync"]
        is_kill = bool(unsynced) and rng.random() < 0.5
        # Most crashes come late, so that the store grows, but some interrupt the last recovery.
        last = max(rng.choices(unsynced if is_kill else sorted(chosen), k=rng.choice([1, 3, 3])))
        target = self._scratch / f"life-{life + 1}"
        for number, moment in enumerate(start.disk.moments(events)):
            if number not in chosen and number != last:
                continue
            step = steps[moment.notes[-1]]
            where = f"life {life}, event {number} {events[number][:2]} of {step.name}"
            for _ in range(chosen[number]):
                self.doing = f"{where}, after a cut"
                keeps = rng.choices([at_random(rng), nothing, everything], [18, 1, 1])[0]
                found, cut = self._check(image := moment.image(keeps), step)
                if start.follows:
                    cut.cases.append(f"following {start.follows}")
                yield cut
            if number == last and not is_kill:
                following = self._restart(write_image(image, target), found, step)
            elif number == last:
                self.doing = f"{where}, after a kill"
                following = self._kill(moment, step, target)
        self.doing = f"life {life}, at its end"
        require(moment.image(everything) == files, "a change bypassed the file calls")
        shutil.rmtree(start.disk.root)
        return following

    def _restart(self, root: Path, found: Model, step: Step) -> _Start:
        is_plain = not found.topics or checker.read_unrecovered(root / _STORE) == found
        return _Start(Disk(root), found, "a cut", None if is_plain else step)

    def _kill(self, moment: Moment, step: Step, target: Path) -> _Start:
        found, _ = self._check(moment.image(everything), step)
        has_survivor = step.name not in ("open", "recover") and self._rng.random() < 0.5
        return _Start(
            moment.resume(target), found, _KILL_OF_ONE if has_survivor else "a kill", step
        )

    def _check(self, image: Image, step: Step) -> tuple[Model, Cut]:
        root = self._date_logs(write_image(image, self._scratch / "cut"))
        found, promised = checker.check(root / _STORE, step, Random(self._rng.random()))
        cases = ["between steps" if step.name.startswith("after") else f"in {step.name}"]
        if any(name.endswith(".cleaned") for name in image):
            cases.append("with a compaction half done")
        if any(log.end < step.before.logs.get(at, log).end for at, log in found.logs.items()):
            cases.append("with unsynced records lost")
        if step.is_atomic:
            is_whole = all(found.logs[at].end == log.end for at, log in step.after.logs.items())
            cases.append(f"with an unacknowledged transaction {'kept' if is_whole else 'undone'}")
        if _remove(root) - image.keys():
            cases.append("with a torn tail cut")
        return found, Cut(promised, cases)

    def _date_logs(self, root: Path) -> Path:
        """A lost seal is rebuilt with its log's own time."""
        for log in glob.glob(f"{root}/{_STORE}/*/*.log"):
            os.utime(log, ns=(self._clock.now_ms * 1_000_000,) * 2)
        return root


def _weights(events: list[Event]) -> list[float]:
    """A long step gets more cuts than a short one, but not in proportion."""
    steps = list(accumulate(event.name == "note" for event in events))
    lengths = Counter(steps)
    return [
        (0.2 if event.name == "store" else 1) * (step > 0) / math.sqrt(lengths[step] + 2)
        for step, event in zip(steps, events, strict=True)
    ]


def _remove(root: Path) -> set[str]:
    """Remove a store, and return the torn tails that were kept in it."""
    torn = set()
    for directory, _, names in os.walk(root, topdown=False):
        for name in names:
            os.unlink(path := f"{directory}/{name}")
            if name.endswith(".torn"):
                torn.add(os.path.relpath(path, root))
        os.rmdir(directory)
    return torn


@contextmanager
def _surviving_process(path: Path) -> Iterator[None]:
    """Imitate an idle process, which others see only as a share of one lock."""
    with (path / "pylog.lock").open("rb") as file:
        lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, _USERS_BYTE, 1, 0)
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)
        yield
