"""A store's directory, held by descriptor, and the file calls on paths relative to it."""

from __future__ import annotations

import errno
import math
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from pylog._base.errors import Closed, StorageError, Unavailable
from pylog._native import Section, Word, blocking
from pylog._native._engine import ffi, lib
from pylog._native.files import File, Lock, LockFile
from pylog._native.filesystems import network_filesystem
from pylog._native.status import address_of, as_storage_error, call, copy_of

T = TypeVar("T")

PAGE_BYTES = 4096

_patience = ContextVar("patience", default=math.inf)


def impatiently(seconds: float, work: Callable[[], T]) -> T:
    """Do work that can be left for later, waiting at most so long for any one lock."""
    context = copy_context()
    context.run(_patience.set, seconds)
    return context.run(work)


class ignoring(AbstractContextManager[None]):
    """As a generator, it would keep its caller's frames in a cycle on early 3.12 and 3.13."""

    def __init__(self, *codes: int) -> None:
        self._codes = codes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, StorageError) and error.errno in self._codes


def word_at(pointer: Any, owner: object) -> Word | None:
    return Word(address_of(pointer), owner) if pointer else None


def new_word() -> Word:
    """A word of this process's own memory, for a guard to watch."""
    memory = ffi.new("uint64_t *")
    return Word(address_of(memory), memory)


class Page:
    """The words of a page that processes share."""

    def __init__(self, pointer: Any) -> None:
        self._memory = ffi.gc(pointer, lib.pl_store_unmap_page)
        self._addresses = range(start := address_of(pointer), start + PAGE_BYTES, 8)

    def __getitem__(self, index: int) -> Word:
        return Word(self._addresses[index], self._memory)


class Directory:
    def __init__(self, path: str, *, readonly: bool, timeout: float) -> None:
        self.path = path
        self.readonly = readonly
        self.full_timeout = timeout
        self._deadline: float | None = None
        self.closed = False
        self.reserve_is_short: Word | None = None
        """Nonzero while the reserve of disk space is not whole. Set by a writer's attach()."""
        with as_storage_error("open", path):
            root = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.network_filesystem = network_filesystem(root)
        self.may_miss_copy_up = readonly and bool(lib.pl_is_on_overlay(root))
        """Whether the store's page may be a lower layer's, which attach() then replaces."""
        opened = ffi.new("pl_store **")
        call(lib.pl_store_open, root, readonly, opened)
        self.handle = ffi.gc(opened[0], lib.pl_store_free)

    @property
    def timeout(self) -> float:
        """How long to wait for a lock, given `impatiently` and a close that is under way."""
        timeout = min(self.full_timeout, _patience.get())
        if self._deadline is None:
            return timeout
        return min(timeout, max(self._deadline - time.monotonic(), 0.0))

    def is_past_deadline(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def begin_closing(self) -> None:
        """All waits from now on share one timeout."""
        self._deadline = time.monotonic() + self.full_timeout
        lib.pl_store_set_deadline(self.handle, self.full_timeout)

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        call(function, *arguments, timeout=self.timeout)

    def check_open(self) -> None:
        if self.closed:
            raise Closed("the store is closed")

    def has_descriptors(self) -> bool:
        """False once the program has closed the store's descriptors. Every call then raises."""
        return bool(lib.pl_store_has_descriptors(self.handle))

    def attach(self) -> Word | None:
        """Join the store's users. Gives the catalog's version, if there is a page to hold it."""
        self.call(lib.pl_store_attach, self.handle)
        if self.reserve_is_short is None and not self.readonly:
            self.reserve_is_short = word_at(lib.pl_store_reserve_is_short(self.handle), self.handle)
        return word_at(lib.pl_store_catalog_version(self.handle), self.handle)

    def close(self) -> None:
        self.closed = True
        blocking.call(lib.pl_store_close, self.handle)

    def open(self, path: str, flags: int = os.O_RDONLY) -> File:
        return File(self.handle, path, flags)

    def open_if_present(self, path: str, flags: int = os.O_RDONLY) -> File | None:
        with ignoring(errno.ENOENT):
            return self.open(path, flags)
        return None

    def read(self, path: str, most_bytes: int, position: int = 0) -> bytes | None:
        """None if there is no such file."""
        if (file := self.open_if_present(path)) is None:
            return None
        with file:
            return bytes(file.read(position, max(min(most_bytes, file.size() - position), 0)))

    def write(self, path: str, content: bytes, *, sync: bool) -> None:
        with self.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            file.write(0, content)
            if sync:
                file.sync()

    def list(self, path: str = ".") -> list[str]:
        """This avoids os.listdir(), which would use and close a descriptor without checking it."""
        names = ffi.gc(ffi.new("pl_buffer *"), lib.pl_buffer_free)
        with self.open(path, os.O_RDONLY | os.O_DIRECTORY) as file:
            call(lib.pl_file_list, file.handle, names)
        return os.fsdecode(copy_of(names)).split("\0")[:-1]

    def rename(self, source: str, target: str) -> None:
        self.call(lib.pl_store_rename, self.handle, os.fsencode(source), os.fsencode(target))

    def remove(self, path: str) -> None:
        """A file that is already gone is no error."""
        with ignoring(errno.ENOENT):
            self.call(lib.pl_store_remove, self.handle, os.fsencode(path))

    def make_directory(self, path: str) -> None:
        self.call(lib.pl_store_make_directory, self.handle, os.fsencode(path))

    def remove_directory(self, path: str) -> None:
        self.call(lib.pl_store_remove_directory, self.handle, os.fsencode(path))

    def sync(self, path: str = ".") -> None:
        """Make a directory's entries durable."""
        self.call(lib.pl_store_sync_directory, self.handle, os.fsencode(path))

    def map_page(self, path: str) -> Page | None:
        """A page that processes share, made if need be. None if read-only and there is none."""
        page = ffi.new("void **")
        self.call(lib.pl_store_map_page, self.handle, os.fsencode(path), page)
        return Page(page[0]) if page[0] else None

    def open_lock_file(self) -> LockFile:
        return LockFile(self.handle)

    def try_lock(self, lock: Lock, timeout: float = 0.0) -> Section[bool]:
        """A with-block whose value says whether it got the lock."""
        return self.open_lock_file().section(lambda lock_file: lock_file.lock(lock, timeout))

    def lock(self, lock: Lock) -> Section[None]:
        return self.lock_and(lock, lambda: None)

    def lock_and(self, lock: Lock, prepare: Callable[[], T]) -> Section[T]:
        """A with-block under the lock, whose value is the result of `prepare`.

        A generator around lock() would not do: an interrupt can leave one suspended.
        """

        def take(lock_file: LockFile) -> T:
            if not lock_file.lock(lock, self.timeout):
                raise self.timed_out(lock)
            return prepare()

        return self.open_lock_file().section(take)

    def timed_out(self, lock: Lock) -> Unavailable:
        return Unavailable(
            f"timed out waiting for {lock.name}: a live process or thread holds its lock"
        )

    def is_alive(self, owner: int) -> bool:
        return bool(lib.pl_store_owner_is_alive(self.handle, owner))

    def wake_waiters(self) -> None:
        lib.pl_wake_waiters(self.handle)
