"""The pylog commands in each page run, in order, in a directory that has what they name."""

import gzip
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pylog
from tests.docs import pages
from tests.support import broker_files

_FOLLOWS = re.compile(r" -[fF]\b")
_FOLLOW_SECONDS = 3


def furnish(page):
    with pylog.open("data") as store:
        store.create_topic("events").append(b"event")
        orders = store.create_topic("orders", partitions=4)
        orders.append_many([b"order"] * 4200, partition=3)
        store.group("billing").seek("earliest", topic="orders")
    for directory in ("var/log", "mnt/ssd", "bin"):
        Path(directory).mkdir(parents=True)
    for name in ("var/log/syslog.1", "app.log"):
        Path(name).write_text("a line\n")
    Path("var/log/syslog.2.gz").write_bytes(gzip.compress(b"an older line\n"))
    Path("orders.jsonl").write_text('{"user": {"id": 7}, "at": "2025-01-31T08:00Z"}\n')
    Path("client.properties").write_text(
        pages.at_home("".join(pages.blocks(page, "properties")), None)
    )
    broker_files.write_segment(
        Path("var/lib/kafka"), 0, broker_files.numbered(0), partition="orders-0"
    )
    Path("bin/pylog").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pylog "$@"\n')
    Path("bin/pylog").chmod(0o755)


def run(line):
    """One that follows must still be doing so after a while."""
    settings = {"PATH": f"bin:{os.environ['PATH']}", "PYTHONPATH": str(pages.ROOT)}
    follows = _FOLLOWS.search(line)
    with subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", line],
        env=os.environ | settings,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        try:
            _, said = shell.communicate(timeout=_FOLLOW_SECONDS if follows else None)
            assert (shell.returncode, follows) == (0, None), (line, said)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            assert b"Error" not in shell.communicate()[1], line


def lines_of(page):
    return [line for code in pages.blocks(page, "sh") for line in code.splitlines()]


@pytest.mark.parametrize(
    "page", [page for page in pages.PAGES if any("pylog " in line for line in lines_of(page))]
)
def test_every_pylog_command_works(page, url):
    furnish(page)
    for line in lines_of(page):
        if "pylog " in line:
            run(pages.at_home(line, url))


@pytest.mark.parametrize("page", pages.PAGES)
def test_every_make_target_exists(page):
    targets = re.findall(r"^([\w-]+):", (pages.ROOT / "Makefile").read_text(), re.MULTILINE)
    named = re.findall(r"(?:^|`)make ([\w-]+)", pages.PAGES[page].read_text(), re.MULTILINE)
    assert set(named) <= set(targets)
