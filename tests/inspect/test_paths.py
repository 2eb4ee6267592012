"""A path may name a data directory, a partition or a file, in its place or copied out."""

import shutil

import pytest

import pylog
from pylog._inspect.paths import open_path
from tests.support.broker_files import in_transaction, marker, numbered, old_messages, write_segment
from tests.support.stored import fill, flip, logs_of
from tests.support.stored import numbered as values


def offsets_at(path, **options):
    with open_path(path, **options) as opened:
        bounds = opened.offsets and {"start": opened.offsets.start, "stop": opened.offsets.stop}
        scan = opened.store.topic(opened.topic).read(partition=opened.partition, **bounds or {})
        return [record.offset for record in scan]


@pytest.fixture
def filled(path):
    fill(path, values(30), segment_bytes=1024)
    with pylog.open(path) as store:
        store.topic("events").trim(2)
    return path


def test_a_part_of_a_store_is_read_within_it(filled):
    with open_path(filled) as whole, open_path(filled / "events-0") as part:
        assert (whole.kind, whole.topic, whole.partition) == ("pylog", None, None)
        assert (part.kind, part.topic, part.partition) == ("pylog", "events", 0)
    assert [n for log in logs_of(filled) for n in offsets_at(log)] == list(range(2, 30))


@pytest.mark.parametrize("name", ["events-0", "my-copy", "any name at all"])
def test_a_partition_that_was_copied_out_keeps_its_start(filled, tmp_path, name):
    assert offsets_at(shutil.copytree(filled / "events-0", tmp_path / name)) == list(range(2, 30))


def test_a_partition_stands_alone_when_the_catalog_is_damaged(filled):
    flip(filled / "pylog.catalog", 5)
    with pytest.raises(pylog.CorruptLog):
        open_path(filled)
    assert offsets_at(filled / "events-0") == list(range(2, 30))


@pytest.mark.parametrize("name", [None, "evidence.bin"])
def test_a_segment_that_was_copied_out_reads_under_any_name(filled, tmp_path, name):
    log = logs_of(filled)[1]
    assert offsets_at(shutil.copy(log, tmp_path / (name or log.name))) == offsets_at(log)


def test_a_segment_in_its_place_knows_the_markers_in_the_next(path, tmp_path):
    log = write_segment(path, 0, in_transaction(0, 1), in_transaction(1, 2), numbered(2))
    write_segment(path, 3, marker(3, 1, commits=True), marker(4, 2, commits=False))
    assert offsets_at(log) == [0, 2]
    assert offsets_at(log, uncommitted=True) == [0, 1, 2]
    assert offsets_at(shutil.copy(log, tmp_path)) == [2]


@pytest.mark.parametrize("suffix", [".log.swap", ".log.deleted", ".log.cleaned"])
def test_a_file_that_the_broker_would_drop_is_read_when_named(path, suffix):
    write_segment(path, 0, numbered(0, 9))
    assert offsets_at(write_segment(path, 0, numbered(4), suffix=suffix)) == [4]


def test_a_file_starts_at_the_first_offset_inside_an_old_wrapper(tmp_path):
    (tmp_path / "fetch.records").write_bytes(old_messages([7, 8, 9], magic=1, codec=1))
    assert offsets_at(tmp_path / "fetch.records") == [7, 8, 9]


def test_a_path_that_holds_no_log_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("Nothing but words. " * 9)
    (noise := tmp_path / f"{0:020d}.log.deleted").write_text("Nothing but words. " * 9)
    with pytest.raises(ValueError, match="not a segment"):
        open_path(tmp_path / "notes.txt")
    with pytest.raises(pylog.CorruptLog):
        offsets_at(noise)
    noise.unlink()
    with pytest.raises(pylog.StorageError, match="holds no pylog or Kafka logs"):
        open_path(tmp_path)
    with pytest.raises(pylog.StorageError, match="No such file"):
        open_path(tmp_path / "absent")
