"""pylog verify: check every batch, and say what to do about each finding."""

from __future__ import annotations

import click

from pylog._cli import output, rescue


@click.command("verify")
@click.argument("path", type=click.Path())
@output.json_option
def command(path: str, as_json: bool) -> None:
    """Check a store or a Kafka directory for damage.

    PATH is a data directory, a partition's directory or one segment. Nothing is changed, and
    writers may be running. Exits with 1 on damage, but not for what is harmless.

    \b
    Examples:
      pylog verify data
      pylog verify /var/lib/kafka/orders-3 --json
    """
    from pylog._inspect.verify import verify_with_progress

    with output.progress("Verifying", rescue.log_bytes(path)) as advance:
        report = verify_with_progress(path, advance)
    rescue.finish(report, as_json=as_json)
