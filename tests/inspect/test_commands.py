import re

from tests.support.command_line import on_terminal, run
from tests.support.rescue import assert_sound, contents
from tests.support.stored import batches_of, flip, logs_of


def damage_one_batch(source):
    log = logs_of(source, "plain-0")[1]
    span, offsets = batches_of(log)[2]
    flip(log, span[100])
    return f"plain-0/{log.name}", span.start, offsets


def test_verify_exits_with_0_for_what_is_harmless(source):
    for index in source.glob("*/*.index"):
        index.unlink()
    shown = run("verify", source).out
    assert shown.count("the index is missing") == 1
    assert shown.endswith("No damage.\n")


def test_verify_names_the_file_the_byte_the_offsets_and_what_to_do(source):
    path, byte, offsets = damage_one_batch(source)
    shown = run("verify", source, status=1).out
    for part in path, f"byte {byte}", f"{offsets[0]}-{offsets[-1]}", "pylog salvage":
        assert part in shown
    report = run("verify", source, "--json", status=1).json()
    assert "salvage" in report["damage"][0].pop("advice")
    assert (report["ok"], report["harmless"], report["records"]) == (False, [], 543 - 4)
    assert report["damage"] == [
        {
            "path": path,
            "byte": byte,
            "topic": "plain",
            "partition": 0,
            "offsets": {"start": offsets.start, "end": offsets.stop},
            "reason": "CRC mismatch",
        }
    ]


def test_salvage_lists_what_was_lost_and_fits_a_terminal(source, copy):
    damage_one_batch(source)
    (source / "pylog.catalog").unlink()
    shown = re.sub(r"\x1b\[[0-9;?]*\w", "", on_terminal("verify", source, status=1))
    assert "Verifying" in shown
    assert max(map(len, re.split("[\r\n]", shown))) <= 80
    assert "4 offsets lost" in run("salvage", source, copy, status=1).out
    assert_sound(copy)


def test_backup_copies_and_then_refuses_the_same_destination(source, copy):
    assert run("backup", source, copy, "--json").json()["partition_count"] == 4
    assert contents(copy) == contents(source)
    assert "not empty" in run("backup", source, copy, status=3).err


def test_backup_of_damage_exits_with_1(source, copy):
    damage_one_batch(source)
    assert "salvage" in run("backup", source, copy, status=1).err
    assert not copy.exists()
