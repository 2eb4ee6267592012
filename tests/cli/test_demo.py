import itertools

import pylog
from tests.support.command_line import run


def test_the_demo_finds_its_own_text_and_leaves_nothing_behind(tmp_path):
    shown = run("demo", env={"TMPDIR": str(tmp_path)}).out
    for step in ("SIGKILL", "acknowledged records are there", "Read by offset", "Read by time"):
        assert step in shown
    assert list(tmp_path.iterdir()) == []


def test_the_demo_stores_a_named_file_beside_what_the_store_holds(path, store, tmp_path):
    store.create_topic("demo").append("mine")
    (tmp_path / "app.log").write_bytes(b"one\r\n\x1b[31mtwo\r\n")
    shown = run("demo", path, "--file", tmp_path / "app.log").out
    assert r"\x1b[31mtwo" in shown
    assert [record.value for record in store.topic("demo").read()] == [b"mine"]
    stored = [record.value for record in pylog.open(path).topic("demo-2").read()]
    assert len(stored) >= 1000
    assert stored == list(itertools.islice(itertools.cycle([b"one", b"\x1b[31mtwo"]), len(stored)))
