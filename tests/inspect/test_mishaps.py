"""Directories that were copied, renamed, removed or made unreadable by hand."""

import errno
import shutil

import pytest

import pylog
from pylog._native.directory import Directory
from tests.support.broker_files import numbered, write_segment
from tests.support.command_line import run
from tests.support.rescue import assert_sound, contents
from tests.support.stored import flip, logs_in, logs_of


def test_a_renamed_partition_is_checked_by_pylogs_rules(source, tmp_path, copy):
    renamed = shutil.copytree(source / "plain-0", tmp_path / "kept")
    first, second, third, *_ = logs_in(renamed)
    first.with_suffix(".index").write_bytes(b"\1" * 8)
    assert pylog.verify(renamed).ok
    second.unlink()
    lost = range(int(second.stem), int(third.stem))
    assert [damage.offsets for damage in pylog.salvage(renamed, copy).damage] == [lost]
    assert list(contents(copy)) == [("kept", 0, n) for n in range(240) if n not in lost]


def test_partitions_without_their_store_are_not_called_kafkas(source, tmp_path):
    shutil.copytree(source / "plain-0", tmp_path / "loose/plain-0")
    assert run("info", tmp_path / "loose", "--json").json()["kind"] == "standalone"


def test_a_missing_partition_hides_neither_the_others_nor_the_groups(source, copy):
    shutil.rmtree(source / "plain-0")
    read = run("read", source, "plain", "--skip-damage", "--from", "0:5,1:10", "--json", status=1)
    assert [record["offset"] for record in read.json_lines()] == [*range(10, 60)]
    assert "plain-0" in read.err
    (group,) = run("info", source, "--json", status=1).json()["groups"]
    assert [row["lag"] for row in group["partitions"]] == [210, None, 53]
    salvaged = run("salvage", source, copy, status=1).out
    assert "DAMAGE: plain-0\n" in salvaged
    assert "empty in the copy" in salvaged
    assert "in 4 partitions" in salvaged


@pytest.mark.parametrize("number", [1, -1])
@pytest.mark.parametrize("writer", ["pylog", "kafka"])
def test_a_directory_in_a_logs_place_costs_only_that_log(source, tmp_path, copy, writer, number):
    root, partition = source, "plain-0"
    if writer == "kafka":
        root, partition = tmp_path / "broker", "events-0"
        for base in 0, 2, 4:
            write_segment(root, base, numbered(base, 2))
    whole, log = pylog.verify(root).records, logs_of(root, partition)[number]
    with pylog.open(root, readonly=True) as store:
        end = store.topic(partition[:-2]).describe()[0].end
    held = (end if number < 0 else int(logs_of(root, partition)[2].stem)) - int(log.stem)
    log.unlink()
    log.mkdir()
    for report in pylog.verify(root), pylog.salvage(root, copy):
        (damage,) = report.damage
        assert damage.path == f"{partition}/{log.name}"
        assert "cannot be read" in damage.reason
        assert report.records == whole - held


@pytest.mark.parametrize("denied", ["packed-0", f"packed-0/{0:020d}.log"])
def test_what_may_not_be_opened_is_a_finding(source, copy, monkeypatch, denied):
    """Permissions would not stop root."""
    really_open = Directory.open

    def deny(directory, path, *flags):
        if directory.readonly and path == denied:
            raise pylog.StorageError(errno.EACCES, "open failed", path)
        return really_open(directory, path, *flags)

    monkeypatch.setattr(Directory, "open", deny)
    for report in pylog.verify(source), pylog.salvage(source, copy):
        assert [(each.path, each.reason) for each in report.damage] == [
            (denied, "it cannot be read: Permission denied")
        ]
    assert sum(topic == "plain" for topic, _, _ in contents(copy)) == 300


def test_a_stray_copy_does_not_grow_its_topic(source, pristine, copy, tmp_path):
    stray = shutil.copytree(source / "plain-0", source / "plain-2025")
    for report in pylog.verify(source), pylog.salvage(source, copy):
        assert ([damage.path for damage in report.damage], report.partitions) == ([stray.name], 4)
    assert_sound(copy)
    assert contents(copy) == contents(pristine, readonly=True)
    report = pylog.salvage(stray, tmp_path / "alone")
    assert (report.ok, report.partitions, report.records) == (True, 1, 240)


def test_with_a_damaged_catalog_each_command_says_what_is_left(source, copy):
    flip(source / "pylog.catalog", 40)
    for command in "info", "read":
        assert "directory can still be read" in run(command, source, status=1).err
    reset = [
        each.topic for each in pylog.salvage(source, copy).harmless if "settings" in each.reason
    ]
    assert reset == ["packed", "plain"]


def test_harmless_findings_of_one_kind_are_printed_once(source):
    indexes = list(source.glob("p*/*.index"))
    for index in indexes:
        index.unlink()
    printed = run("verify", source).out
    assert printed.count("harmless:") == 1
    assert f".index, and {len(indexes) - 1} more places\n" in printed


def test_dump_shows_a_page_as_bytes(source):
    entries = run("dump", source / "pylog.page", "--hex", "--json").json_lines()
    assert {entry["type"] for entry in entries} == {"file", "hex"}
