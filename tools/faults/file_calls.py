"""Watch, fail or interrupt the calls that go through the engine's table of file calls."""

import itertools
import os
import signal
from contextlib import contextmanager
from typing import NamedTuple

from pylog._native._engine import ffi, lib

CHANGING = (
    "write",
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
_retired_callbacks = []


class Call(NamedTuple):
    name: str
    path: str
    """Absolute. For a rename, the source."""
    arguments: tuple


class ShortWrite(NamedTuple):
    size_bytes: int


def _describe(name, arguments):
    path = os.readlink(f"/proc/self/fd/{arguments[0]}")
    if name in _BY_PATH:
        path = os.path.normpath(os.path.join(path, os.fsdecode(ffi.string(arguments[1]))))
    return Call(name, path, arguments)


@contextmanager
def replaced(name, function):
    """Put `function(original, *arguments)` in the table."""
    original = getattr(lib.pl_io, name)
    callback = ffi.callback(ffi.typeof(original), lambda *given: function(original, *given))
    _retired_callbacks.append(callback)
    setattr(lib.pl_io, name, callback)
    try:
        yield
    finally:
        setattr(lib.pl_io, name, original)


@contextmanager
def intercepted(decide, names=ALL):
    """Ask `decide(call)` before each call: None lets it go, an errno fails it, or a ShortWrite."""
    if not names:
        yield
        return
    name = names[0]

    def run(original, *arguments):
        verdict = decide(_describe(name, arguments))
        if isinstance(verdict, ShortWrite):
            fd, data, size_bytes, position = arguments
            return original(fd, data, min(size_bytes, verdict.size_bytes), position)
        if not verdict:
            return original(*arguments)
        ffi.errno = verdict
        return ffi.NULL if name == "map" else -1

    with replaced(name, run), intercepted(decide, names[1:]):
        yield


@contextmanager
def recorded(names=ALL):
    calls = []
    with intercepted(calls.append, names):
        yield calls


def at_call(number, fault, *, lasting=False, names=CHANGING):
    counter = itertools.count()

    def decide(call):
        reached = next(counter)
        return fault(call) if reached == number or (lasting and reached > number) else None

    return intercepted(decide, names)


def die_midway(call):
    if call.name == "write":
        fd, data, size_bytes, position = call.arguments
        os.pwrite(fd, ffi.buffer(data, size_bytes // 2), position)
    os.kill(os.getpid(), signal.SIGKILL)
