"""Plant each bug in turn, and report whether its test catches it."""

from __future__ import annotations

import signal
import tempfile
from pathlib import Path

import click

from tools.mutants.bugs import BUGS, Bug
from tools.mutants.tree import BuildError, Result, Tree

_VERDICTS = {"failed": "caught", "passed": "SURVIVED", "inconclusive": "NOT SHOWN"}


def _try(tree: Tree, bug: Bug) -> Result:
    try:
        with tree.planted(bug):
            return tree.test(bug.test)
    except (BuildError, ValueError) as error:
        return Result("inconclusive", f"it cannot be planted: {error}")


@click.command()
@click.argument("names", nargs=-1, metavar="[BUG]...", type=click.Choice([b.name for b in BUGS]))
@click.option("--timeout", default=1800.0, help="Seconds for one build or one run of pytest.")
def main(names: tuple[str, ...], timeout: float) -> None:
    """Plant these bugs, or all, in a scratch copy. CC="ccache cc" makes it much quicker."""
    bugs = [bug for bug in BUGS if not names or bug.name in names]
    caught = 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pylog-mutants-") as scratch:
        tree = Tree(Path(scratch), timeout)
        tree.copy_project()
        try:
            tree.build()
        except BuildError as error:
            raise click.ClickException(f"the build fails with no bug planted: {error}") from None
        clean = tree.test(*dict.fromkeys(bug.test for bug in bugs))
        if clean.outcome != "passed":
            raise click.ClickException(f"the tests do not pass with no bug planted: {clean.detail}")
        for bug in bugs:
            outcome, detail = _try(tree, bug)
            caught += outcome == "failed"
            click.echo(f"{_VERDICTS[outcome]:9} {bug.name}\n{'':9} {bug.test}\n{'':9} {detail}")
    click.echo(f"{caught} of {len(bugs)} bugs were caught.")
    raise SystemExit(caught < len(bugs))


if __name__ == "__main__":
    main()
