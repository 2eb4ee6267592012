"""`pylog serve`: let Kafka's clients use a store."""

from __future__ import annotations

import gc
import logging
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import pylog
from pylog._base.locations import expand_path, is_cluster
from pylog._cli.output import terminal
from pylog._cli.output.notes import Notes
from pylog._serve.server import check_extra

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def _prepare_process() -> None:
    # No thread gets these, so that the main one can wait for them and then close in order.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    with suppress(OSError, ValueError):
        most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    # kio imports this test library wherever it is installed, which would double the time to start.
    sys.modules.setdefault("hypothesis", None)  # type: ignore[arg-type]
    logging.getLogger("pylog").addHandler(Notes())


@click.command("serve", short_help="Let Kafka's clients use a store.")
@click.argument("path", metavar="DIR")
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="Listen here.")
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=9092,
    show_default=True,
    help="With 0, any free one.",
)
@click.option("--advertise", metavar="H:P", help="Tell clients to use this address.")
@click.option("--readonly", is_flag=True, help="Change no file. DIR may be a broker's.")
@click.option("--users", metavar="FILE", help="Require a login: see pylog user.")
@click.option("--tls-cert", metavar="FILE", help="The certificate, as PEM.")
@click.option("--tls-key", metavar="FILE", help="Its private key, as PEM.")
@click.option("--allow-anyone", is_flag=True, help="Listen anywhere without --users or TLS.")
def command(path: str, readonly: bool, **options: Any) -> None:
    """Speak Kafka's protocol for the store in DIR, which is created if need be.

    Programs can go on using the store directly meanwhile. It prints its address once it is ready,
    and runs until Ctrl-C or SIGTERM.

    By default it takes only the local users who could open the store's files themselves. Any other
    host than loopback needs --users and TLS, or else --allow-anyone.

    \b
    Examples:
      pylog serve data
      pylog serve /var/lib/kafka --readonly
      pylog serve data --host 0.0.0.0 --users users.json \\
        --tls-cert cert.pem --tls-key key.pem
    """
    if is_cluster(path):
        raise click.UsageError("a cluster already speaks Kafka's protocol: give a directory")
    _prepare_process()
    gc.disable()  # Starting makes many objects that last, and no garbage.
    check_extra()  # Before a store is created.
    directory = expand_path(path)
    is_new = not any(Path(directory).glob("*"))
    how = " read-only" if readonly else ", a new and empty store" if is_new else ""
    with (
        pylog.open(directory, readonly=readonly, mmap=False) as store,
        pylog.serve(store, **options) as server,
    ):
        gc.freeze()
        gc.enable()
        print(server.address, flush=True)
        terminal.note(f"Serving {path}{how}. Ctrl-C stops it.")
        signal.sigwait(_STOP_SIGNALS)
