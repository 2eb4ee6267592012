"""The fuzzers' command line."""

from __future__ import annotations

import tempfile
from pathlib import Path

import click

from tools.fuzz.running import TARGETS, fuzz, repeat
from tools.soak.stage import Failure, Skipped


@click.command()
@click.argument("target", type=click.Choice(TARGETS))
@click.option("--seconds", type=click.IntRange(1), default=60, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option(
    "--input",
    "finding",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run just this saved finding.",
)
def main(target: str, seconds: int, seed: int, finding: Path | None) -> None:
    """Fuzz one target. A finding is saved in build/fuzz/findings."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if finding is None:
                click.echo(fuzz(target, seed, Path(scratch), seconds=seconds).counts)
            else:
                repeat(target, finding, Path(scratch))
                click.echo("The input passes.")
        except (Failure, Skipped) as error:
            raise click.ClickException(str(error)) from None


main()
