"""Let objects drop what they must not share with a parent process: locks, threads and buffers."""

from __future__ import annotations

import os
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def _after_fork(self) -> None:
        """Runs in the child, which has one thread. Must not touch the disk or start a thread."""


_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()


count = 0
"""Differs in a child from its parent's, and is cheaper to read than the process id."""


def watch(owner: ForkAware) -> None:
    _watched.add(owner)


def _tell_all() -> None:
    global count
    count += 1
    for owner in list(_watched):
        owner._after_fork()


os.register_at_fork(after_in_child=_tell_all)
