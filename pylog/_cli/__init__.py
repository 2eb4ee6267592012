"""The `pylog` command.

Each subcommand is a module of `commands`, imported on demand. `--help` imports them all, so none
may import NumPy or Arrow at its top.
"""

from __future__ import annotations

import importlib
import io
import os
import sys
from typing import Any, NoReturn

import click

from pylog._cli.output import status

_COMMANDS = (
    "write",
    "read",
    "sql",
    "stats",
    "topic",
    "group",
    "queue",
    "info",
    "dump",
    "verify",
    "salvage",
    "backup",
    "mirror",
    "serve",
    "user",
    "bench",
    "demo",
)


class _Commands(click.Group):
    def __init__(self, **attributes: Any) -> None:
        # Each is imported on use. These stand in, so that click can suggest one for a misspelling.
        super().__init__(commands=list(map(click.Command, _COMMANDS)), **attributes)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        return command

    # Errors are caught here, since click answers a closed pipe with status 1, which means damage.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with status.reporting_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with status.reporting_errors():
            return super().invoke(ctx)


@click.group("pylog", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pylog-store", message="%(prog)s %(version)s")
def cli() -> None:
    """Kafka's log in a directory, with no server.

    \b
    Examples:
      pylog demo
      pylog write data events /var/log/syslog
      pylog read data events --from 2h
      pylog topic show data events

    Exit status: 0 fine, 1 damage found, 2 wrong usage, 3 any other failure.
    """


def _fill_closed_streams() -> None:
    """Open /dev/null on closed streams, so that no store's file gets their descriptor numbers."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


def main() -> NoReturn:
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may know only ASCII.
    with status.reporting_errors():
        cli.main(prog_name="pylog", standalone_mode=False)
    sys.exit(status.FINE)
