import dataclasses
import errno
import os
import pickle
import shutil
import subprocess

import pytest

import pylog
from tests.support.batches import batch
from tests.support.processes import die
from tests.support.rescue import contents
from tests.support.stored import batches_of, fingerprint, flip, logs_of
from tools.faults import file_calls


def paths_of(findings):
    return [finding.path for finding in findings]


def test_a_sound_store_has_no_findings_and_is_not_touched(source):
    before = fingerprint(source)
    report = pylog.verify(source)
    assert (report.ok, report.damage, report.harmless) == (True, [], [])
    assert (report.partitions, report.records) == (4, 240 + 60 + 240 + 3)
    assert fingerprint(source) == before


@pytest.mark.parametrize("segment", [1, -1])
def test_a_flip_in_any_byte_of_a_header_names_the_batch(source, segment):
    log = logs_of(source, "plain-0")[segment]
    span, offsets = batches_of(log)[1]
    for byte in span[:64]:
        flip(log, byte, byte % 8)
        (damage,) = pylog.verify(source / "plain-0").damage
        expected = f"plain-0/{log.name}", span.start, "plain", 0, offsets
        assert (
            damage.path,
            damage.byte,
            damage.topic,
            damage.partition,
            damage.offsets,
        ) == expected
        flip(log, byte, byte % 8)


def test_a_malformed_record_under_a_good_crc_is_damage(source):
    log = logs_of(source, "plain-0")[0]
    span, offsets = batches_of(log)[0]
    data = bytearray(log.read_bytes())
    data[61] ^= 2
    data[17:21] = pylog._native.segments.crc32c(data[21 : span.stop]).to_bytes(4)
    log.write_bytes(data)
    (damage,) = pylog.verify(source).damage
    assert (damage.reason, damage.offsets) == ("malformed record", offsets)


@pytest.mark.parametrize("number", [0, 1, -1])
def test_a_missing_segment_is_named_with_its_offsets(source, number):
    log = logs_of(source, "plain-0")[number]
    lost = range(int(log.stem), batches_of(log)[-1][1].stop)
    log.unlink()
    (damage,) = pylog.verify(source).damage
    assert (damage.path, damage.offsets) == (f"plain-0/{log.name}", lost)


def test_a_missing_segment_that_was_still_empty_is_damage(path):
    with pylog.open(path) as store:
        store.create_topic("events")
    logs_of(path)[0].unlink()
    assert "missing" in pylog.verify(path).damage[0].reason


@pytest.mark.parametrize(
    "name", ["pylog.store", "pylog.catalog", "pylog.journal", "plain-1/pylog.state", "plain-1"]
)
def test_each_missing_file_of_pylogs_own_is_damage_with_advice(source, name):
    (shutil.rmtree if name == "plain-1" else os.unlink)(source / name)
    report = pylog.verify(source)
    assert paths_of(report.damage) == [name]
    assert "salvage" in report.advice(report.damage[0])


@pytest.mark.parametrize("name", ["pylog.store", "pylog.catalog"])
def test_a_flip_in_a_document_is_damage(source, name):
    flip(source / name, 20)
    assert paths_of(pylog.verify(source).damage) == [name]


def test_one_bad_copy_of_the_state_is_harmless_and_two_are_not(source):
    state = source / "plain-0/pylog.state"
    flip(state, 4096 + 40)
    report = pylog.verify(source)
    assert (report.ok, paths_of(report.harmless)) == (True, ["plain-0/pylog.state"])
    flip(state, 40)
    assert paths_of(pylog.verify(source).damage) == ["plain-0/pylog.state"]


@pytest.mark.parametrize("suffix", [".index", ".timeindex", ".seal"])
@pytest.mark.parametrize("spoil", [os.unlink, lambda file: flip(file, 5)])
def test_what_pylog_can_rebuild_is_harmless(source, suffix, spoil):
    file = logs_of(source, "plain-0")[0].with_suffix(suffix)
    spoil(file)
    report = pylog.verify(source)
    assert (report.ok, paths_of(report.harmless)) == (True, [f"plain-0/{file.name}"])


def test_indexes_written_with_another_interval_are_no_finding(source):
    with pylog.open(source) as store:
        store.topic("plain").configure(index_interval_bytes=0)
    assert pylog.verify(source).harmless == []


def test_a_log_that_the_catalog_does_not_name_is_damage(source):
    shutil.copytree(source / "packed-0", source / "stray-0")
    assert paths_of(pylog.verify(source).damage) == ["stray-0"]


def test_a_partition_of_another_topic_is_damage(source):
    shutil.rmtree(source / "plain-1")
    shutil.copytree(source / "packed-0", source / "plain-1")
    assert paths_of(pylog.verify(source).damage) == ["plain-1/pylog.state"]


def test_a_torn_tail_is_harmless_and_zeros_are_no_finding(source):
    log = logs_of(source, "plain-0")[-1]
    whole = log.read_bytes()
    log.write_bytes(whole + bytes(5000))
    assert pylog.verify(source).harmless == []
    log.write_bytes(whole + batch(240, [b"x" * 100])[:90])
    report = pylog.verify(source)
    assert report.ok
    assert [(finding.byte, "torn" in finding.reason) for finding in report.harmless] == [
        (len(whole), True)
    ]


def test_damage_among_trimmed_records_is_harmless(source):
    with pylog.open(source) as store:
        store.topic("plain").trim({0: 10})
    flip(logs_of(source, "plain-0")[0], 100)
    report = pylog.verify(source / "plain-0")
    assert (report.ok, len(report.harmless), report.records) == (True, 1, 230)


def test_a_compacted_topic_has_no_findings(store, path):
    topic = store.create_topic("table", cleanup_policy="compact", segment_bytes=1024, fsync=False)
    for number in range(100):
        topic.append(b"x" * 50, key=b"%d" % (number % 3))
    topic.maintain()
    report = pylog.verify(path)
    assert (report.damage, report.harmless, report.records) == ([], [], 3)


def test_one_partition_or_segment_is_checked_alone(source, tmp_path):
    first, second, *_ = logs_of(source, "plain-0")
    flip(second, 100)
    assert pylog.verify(source / "plain-1").ok
    assert pylog.verify(first).ok
    assert not pylog.verify(second).ok
    (tmp_path / "elsewhere").mkdir()
    moved = shutil.move(source / "plain-0", tmp_path / "elsewhere")
    assert paths_of(pylog.verify(moved).damage) == [f"plain-0/{second.name}"]


def test_a_page_that_the_disk_cannot_read_loses_only_its_batches(source, copy):
    log = logs_of(source, "plain-0")[1]
    lost = [offsets for span, offsets in batches_of(log) if span.start < 4096]

    def fail(call):
        if call.path == str(log) and call.arguments[3] < 4096:
            return errno.EIO

    with file_calls.intercepted(fail, ["read"]):
        (damage,) = pylog.salvage(source, copy).damage
    assert damage.reason == "the disk cannot read it"
    assert damage.offsets == range(lost[0].start, lost[-1].stop)
    assert len(contents(copy)) == len(contents(source)) - len(damage.offsets)


def test_a_store_whose_writer_was_killed_has_no_damage(path, children):
    def write():
        store = pylog.open(path)
        store.create_topic("events", partitions=3).append_many(
            [b"x"] * 30, keys=map(str, range(30))
        )
        die()

    children.run(write)
    report = pylog.verify(path)
    assert (report.damage, report.records) == ([], 30)


def test_verify_and_salvage_work_on_a_read_only_mount(pristine, small_disk, copy):
    disk = small_disk(16)
    shutil.copytree(pristine, disk / "store")
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    assert pylog.verify(disk / "store").ok
    assert pylog.salvage(disk / "store", copy).ok
    assert contents(copy) == contents(pristine, readonly=True)


def test_a_path_that_holds_no_log_is_an_error(tmp_path):
    for path in tmp_path, tmp_path / "absent":
        with pytest.raises(pylog.StorageError) as raised:
            pylog.verify(path)
        assert raised.value.errno == errno.ENOENT


def test_a_report_is_true_unless_there_is_damage(source):
    first, second, *_ = logs_of(source, "plain-0")
    second.with_suffix(".index").unlink()
    assert (report := pylog.verify(source)) and report.harmless
    flip(first, 100)
    assert not pylog.verify(source)


def test_a_report_is_plain_data_and_keeps_its_advice_through_pickle(source):
    first, second, *_ = logs_of(source, "plain-0")
    second.with_suffix(".index").unlink()
    flip(first, 100)
    report = pylog.verify(source)
    fields = dataclasses.asdict(report)
    assert list(fields) == ["damage", "harmless", "partitions", "records", "size_bytes"]
    assert fields["damage"][0]["path"] == f"plain-0/{first.name}"
    (harmless,) = report.harmless
    assert pickle.loads(pickle.dumps(report)).advice(harmless) == report.advice(harmless)
    assert dataclasses.replace(report, damage=[]).advice(harmless) == "nothing"
