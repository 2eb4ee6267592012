"""What the commands that manage a store share: its arguments, and previews before destruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import click

import pylog
from pylog._cli import output
from pylog._store import LocalStore

Callback = TypeVar("Callback", bound=Callable[..., None])

directory_argument = click.argument("directory", metavar="DIR")


def previewed(function: Callback) -> Callback:
    """Gives a command `execute` and `as_json`."""
    execute = click.option("--execute", is_flag=True, help="Do it, rather than preview it.")
    return execute(output.json_option(function))


def local(store: pylog.Store) -> LocalStore:
    if not isinstance(store, LocalStore):
        raise pylog.Unsupported("this command works on a directory, not on a Kafka cluster")
    return store


def open_existing(directory: str, *, writable: bool = False) -> LocalStore:
    """Looking must be read-only, since a writable store does its maintenance as it closes."""
    return local(pylog.open(directory, readonly=not writable, create=False, mmap=False))


def note_preview() -> None:
    output.note("Nothing was changed. Add --execute to do it.")
