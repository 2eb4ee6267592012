"""Watch, fail or interrupt the calls that go through the engine's table of file calls."""

import gc
import itertools
import logging
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from pylog._native._engine import ffi, lib

WRITING = ("write", "write_mapped")
"""Both begin with the descriptor, the data, its size and its position."""
CHANGING = (
    *WRITING,
    "truncate",
    "sync",
    "sync_directory",
    "rename",
    "remove",
    "make_directory",
    "remove_directory",
)
ALL = ("open", "read", "size", "map", *CHANGING)
_BY_PATH = ("open", "rename", "remove", "make_directory", "remove_directory")

# A background thread may still be inside a callback after it has been taken out of the table.
_retired_callbacks: list[object] = []


class Call(NamedTuple):
    name: str
    path: str
    """Absolute. For a rename, the source."""
    arguments: tuple[Any, ...]


class ShortWrite(NamedTuple):
    size_bytes: int


Verdict = int | ShortWrite | None
"""None lets a call go, and an errno fails it."""
Decide = Callable[[Call], Verdict]


def _describe(name: str, arguments: tuple[Any, ...]) -> Call:
    path = os.readlink(f"/proc/self/fd/{arguments[0]}")
    if name in _BY_PATH:
        path = os.path.normpath(os.path.join(path, os.fsdecode(ffi.string(arguments[1]))))
    return Call(name, path, arguments)


@contextmanager
def replaced(name: str, function: Callable[..., object]) -> Iterator[None]:
    """Put `function(original, *arguments)` in the table."""
    original = getattr(lib.pl_io, name)
    callback = ffi.callback(ffi.typeof(original), lambda *given: function(original, *given))
    _retired_callbacks.append(callback)
    # A lock file is opened under a mutex, which the destructor of another would wait for.
    if pauses_collector := name == "open" and gc.isenabled():
        gc.disable()
    setattr(lib.pl_io, name, callback)
    try:
        yield
    finally:
        setattr(lib.pl_io, name, original)
        if pauses_collector:
            gc.enable()


@contextmanager
def intercepted(decide: Decide, names: Sequence[str] = ALL) -> Iterator[None]:
    """Ask `decide` before each call."""
    if not names:
        yield
        return
    name = names[0]

    def run(original: Callable[..., object], *arguments: Any) -> object:
        verdict = decide(_describe(name, arguments))
        if isinstance(verdict, ShortWrite):
            fd, data, size_bytes, *rest = arguments
            return original(fd, data, min(size_bytes, verdict.size_bytes), *rest)
        if not verdict:
            return original(*arguments)
        ffi.errno = verdict
        return ffi.NULL if name == "map" else -1

    with replaced(name, run), intercepted(decide, names[1:]):
        yield


@contextmanager
def recorded(names: Sequence[str] = ALL) -> Iterator[list[Call]]:
    calls: list[Call] = []
    with intercepted(calls.append, names):
        yield calls


def at_call(
    number: int, fault: Decide, *, lasting: bool = False, names: Sequence[str] = CHANGING
) -> AbstractContextManager[None]:
    counter = itertools.count()

    def decide(call: Call) -> Verdict:
        reached = next(counter)
        return fault(call) if reached == number or (lasting and reached > number) else None

    return intercepted(decide, names)


@contextmanager
def unlogged() -> Iterator[None]:
    """For runs that cause errors by the thousand."""
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def die_midway(call: Call) -> None:
    if call.name in WRITING:
        fd, data, size_bytes, position = call.arguments[:4]
        os.pwrite(fd, ffi.buffer(data, size_bytes // 2), position)
    os.kill(os.getpid(), signal.SIGKILL)
