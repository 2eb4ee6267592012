"""What the commands that manage a store share: its arguments, and previews before destruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import click

import pylog
from pylog._cli import output

Callback = TypeVar("Callback", bound=Callable[..., None])

directory_argument = click.argument("directory", metavar="DIR")


def previewed(function: Callback) -> Callback:
    """Gives a command `execute` and `as_json`."""
    execute = click.option("--execute", is_flag=True, help="Do it, rather than preview it.")
    return execute(output.json_option(function))


def open_existing(directory: str, *, writable: bool = False) -> pylog.Store:
    """Looking must be read-only, since a writable store does its maintenance as it closes."""
    return pylog.open(directory, readonly=not writable, create=False, mmap=False)


def note_preview() -> None:
    output.note("Nothing was changed. Add --execute to do it.")
