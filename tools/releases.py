"""Build an earlier release from its commit, for the tests that run it beside today's code."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMITS = {"0.1.0": "9ec76fcf649c272614add6fe6fb9d3c7a101e084"}


def is_available(version: str) -> bool:
    """False in a shallow clone or an unpacked sdist."""
    command = ["git", "cat-file", "-e", COMMITS[version]]
    return bool(shutil.which("git")) and not subprocess.call(command, cwd=ROOT)


def build(version: str) -> Path:
    """The directory to put on PYTHONPATH. It is built once for each version of Python."""
    target = ROOT / "build" / "releases" / f"{version}-{sys.implementation.cache_tag}"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    # From a copy of the tree under build/, git would look for the files in that folder.
    top = subprocess.check_output(["git", "rev-parse", "--show-toplevel"], cwd=ROOT, text=True)
    parts = "csrc", "pylog", "setup.py", "pyproject.toml", "README.md"
    archive = subprocess.check_output(["git", "archive", COMMITS[version], *parts], cwd=top.strip())
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (source := Path(scratch, "source")).mkdir()
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        subprocess.run(
            [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"],
            cwd=source,
            env={**os.environ, "PYLOG_CFLAGS": "-O1"},
            check=True,
        )
        if not target.exists():  # Another test process may have built it meanwhile.
            source.rename(target)
    return target
