import importlib.metadata
import os

import click
import pytest

from pylog._cli import cli
from tests.support.command_line import commands, run, start


@pytest.mark.parametrize("name", dict(commands()))
def test_help_gives_examples_that_fit_80_columns(name):
    command = dict(commands())[name]
    context = click.Context(command, info_name=name, terminal_width=78, **cli.context_settings)
    text = command.get_help(context)
    assert name in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


def test_help_imports_neither_numpy_nor_arrow():
    imports = run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "pylog._cli.input.spelling" in imports
    assert "numpy" not in imports
    assert "pyarrow" not in imports


def test_an_unknown_command_is_wrong_usage():
    assert "No such command 'output'" in run("output", status=2).err
    assert "Did you mean 'group'?" in run("groups", status=2).err


@pytest.mark.parametrize("arguments", ["--help", "topic list {}", "topic list {} --json"])
def test_a_pipe_that_is_closed_already_ends_quietly(path, topic, arguments):
    ours, theirs = os.pipe()
    os.close(ours)
    assert run(*arguments.format(path).split(), stdout=theirs).err == ""
    os.close(theirs)


def test_work_is_finished_though_nobody_reads_the_messages(path, store):
    ours, theirs = os.pipe()
    os.close(ours)
    with start("write", path, "events", stderr=theirs) as writer:
        writer.communicate(b"a\n")
    os.close(theirs)
    assert (writer.returncode, store.topic("events").get(0).value) == (0, b"a")


def test_a_closed_standard_output_is_no_failure(path, store):
    run("write", path, "events", stdin=b"a\n", preexec_fn=lambda: os.close(1))
    assert store.topic("events").get(0).value == b"a"


def test_the_version_is_the_distributions():
    assert run("--version").out.split()[-1] == importlib.metadata.version("pylog-store")
