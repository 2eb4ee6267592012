"""`read --format`."""

import csv
import io
import sys

import pyarrow
import pyarrow.parquet
import pytest

from tests.support.command_line import on_terminal, run

TIME = "1970-01-01T00:00:01.000Z"


def parsed(result):
    return list(csv.DictReader(io.StringIO(result.data.decode("utf-8-sig"), newline="")))


def test_a_table_lines_up_and_keeps_a_record_on_one_line(ask, path, topic):
    topic.append(b"a\nb\x1b[2J", key="日本", timestamp=1000)
    topic.append(None, key="abcde", headers={"h": b"1"}, timestamp=1000)
    assert ask("read", path, "--format", "table").out.splitlines() == [
        "partition  offset  timestamp                 key    headers      value",
        f"        0       0  {TIME}  日本                a\\nb\\x1b[2J",
        f'        0       1  {TIME}  abcde  [["h","1"]]  -',
    ]


def test_jsonl_is_what_json_prints(ask, path, topic):
    topic.append(b"\xff", key="é", headers={"h": None})
    assert ask("read", path, "--format", "jsonl").data == ask("read", path, "--json").data != b""


def test_csv_gives_back_each_text_and_tells_null_from_empty(ask, path, topic):
    texts = ['say "a,b"', "two\r\nlines", "é日本", "-5", "a=b", ""]
    topic.append_many([text.encode() for text in texts], timestamps=[1000] * len(texts))
    topic.append(b"\xff\x00", key=b"", timestamp=1000)
    result = ask("read", path, "--format", "csv")
    assert [row["value"] for row in parsed(result)] == [*texts, "\\xff\\x00"]
    assert result.out.startswith('\ufeff"topic","partition","offset","timestamp","key",')
    assert f'"events",0,5,{TIME},,"",""\n"events",0,6,{TIME},"",' in result.out


def test_no_text_in_csv_is_a_formula(ask, path, topic):
    texts = ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "'quoted", "\uff1d1"]
    topic.append_many([text.encode() for text in texts], keys=texts)
    for command in ("read", path), ("sql", path, "FROM events"):
        rows = parsed(ask(*command, "--format", "csv"))
        assert [(row["key"], row["value"]) for row in rows] == [(f"'{t}", f"'{t}") for t in texts]


@pytest.mark.slow
def test_csv_that_is_exported_in_parts_has_one_heading(path, topic, tmp_path):
    for value in b"a", b"b":
        topic.append(value)
        with (tmp_path / "out.csv").open("ab") as out:
            run("read", path, "--group", "g", "--commit", "--format", "csv", stdout=out)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as out:
        assert [row["value"] for row in csv.DictReader(out)] == ["a", "b"]
    assert run("read", path, "--format", "csv").out.startswith('"topic"')


def test_a_template_steps_into_json_and_headers(ask, path, topic):
    value = b'{"user": {"id": 7, "tags": ["a", true]}, "total": 1.10}'
    topic.append(value, key="k", headers={"trace.id": b"t"}, timestamp=1000)
    topic.append(b"not json", timestamp=1000)
    template = r"{offset:03}\t{{{key:>2}}} {value.user.id} {value.user.tags.1} {value.total}"
    template += " {headers.trace.id} {timestamp} {timestamp:d}|{value.user}|{value:.3}"
    assert ask("read", path, "--format", template).out.splitlines() == [
        f'000\t{{ k}} 7 true 1.10 t {TIME} 1000|{{"id":7,"tags":["a",true]}}|{{"u',
        f"001\t{{  }}     {TIME} 1000||not",
    ]


@pytest.mark.parametrize("form", ["8888888888888888884", ">2000000000", ".2000000000f"])
def test_a_field_too_wide_for_any_terminal_is_refused(ask, path, topic, form):
    assert "too wide" in ask("read", path, "--format", f"{{offset:{form}}}", status=2).err


def test_a_records_text_is_no_part_of_the_template(ask, path, topic):
    topic.append(b"{key} %s \\t\n\x1b", key="secret")
    assert ask("read", path, "--format", "{value}{value.__class__}").out == "{key} %s \\t\\n\\x1b\n"


@pytest.mark.slow
def test_no_format_sends_a_records_controls_to_a_terminal(path, topic):
    topic.append('"\\u001b]0;x\\u0007 \x9b \u202e"'.encode(), key=b"\x1b]0;x\x07")
    for form in "table", "csv", "jsonl", "{key}{value}":
        shown = on_terminal("read", path, "--format", form, "--decode", "json")
        assert "]0;x" in shown and not set(shown) & set("\x1b\x07\x9b\u202e")
    assert "file" in on_terminal("read", path, "--format", "parquet", status=2)


def test_parquet_holds_what_the_scan_does(ask, path, topic):
    def table(*options):
        data = ask("read", path, "--format", "parquet", *options).data
        return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read()

    assert table().num_rows == 0
    topic.append_many([b"[ 1 ]", None] * 2500, keys=[b"\xff", None] * 2500)
    topic.append(b"2", headers=[("h", b"\xfe"), ("h", None)])
    assert table().to_pylist() == topic.read().to_arrow().to_pylist()
    first = table("--decode", "json", "-n", 1).to_pylist()[0]
    assert (first["key"], first["value"]) == ("\\xff", "[1]")


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("pyarrow", ("read", "--format", "parquet")),
        ("duckdb", ("sql", "SELECT 1")),
        ("fastavro", ("read", "--decode", "avro", "--schema", __file__)),
    ],
)
def test_a_missing_library_is_named_with_its_extra(
    ask, path, topic, monkeypatch, module, arguments
):
    monkeypatch.setitem(sys.modules, module, None)
    said = ask(arguments[0], path, *arguments[1:], status=3).err
    assert module in said and "'inspect'" in said
