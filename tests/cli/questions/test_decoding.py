"""`--decode`, on bytes that each encoding's specification gives."""

import base64
import json

import pytest

ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": "sku", "type": "long"}, {"name": "note", "type": ["null", "string"]}],
}
AVRO = b"\xf2\x14\x02\x04\xc3\xa9"  # 1337, the second branch, and two bytes of text.
PROTO = """
syntax = "proto3";
package shop;
import "common/money.proto";
message Refund {}
message Order { int32 sku = 1; common.Money unit_price = 2; message Line { string name = 1; } }
"""
MONEY = 'syntax = "proto3"; package common; message Money { int32 cents = 1; }'
PROTOBUF, AS_JSON = b"\x08\x96\x01\x12\x00", {"sku": 150, "unit_price": {"cents": 0}}


def framed(number, payload):
    return b"\0" + number.to_bytes(4) + payload


def decoded(result):
    return [record["decoded"] for record in result.json_lines()]


def register(store, number, subject, schema, **more):
    key = {"keytype": "SCHEMA", "subject": subject, "version": 1, "magic": 1}
    text = schema if isinstance(schema, str) else json.dumps(schema)
    value = {"subject": subject, "version": 1, "id": number, "schema": text, "deleted": False}
    store.topic("_schemas").append(json.dumps(value | more).encode(), key=json.dumps(key))


@pytest.fixture
def registry(store):
    schemas = store.create_topic("_schemas")
    schemas.append(None, key=b'{"keytype":"NOOP","magic":0}')
    schemas.append(b'{"compatibilityLevel":"FULL"}', key=b'{"keytype":"CONFIG","magic":0}')


def test_json_keeps_its_digits_and_a_bad_record_is_named_and_shown(ask, path, topic):
    good = b'{"n": 12345678901234567890123, "x": 0.10, "s": "\\u00e9"}'
    topic.append_many([good, b'{"n": ', None, b"[" * 100_000, b"null"])
    result = ask("read", path, "--decode", "json", status=3)
    first, second, third, _, last = result.out.splitlines()
    assert first == '{"n":12345678901234567890123,"x":0.10,"s":"é"}'
    assert (second, third, last) == ('{"n": ', "", "null")
    assert "offset 1 of events-0" in result.err and "2 records did not decode" in result.err
    records = ask("read", path, "--decode", "json", "--json", status=3).json_lines()
    assert [bool(each["decode_error"]) for each in records] == [False, True, False, True, False]
    assert (records[0]["value"], records[0]["decoded"]["s"]) == (good.decode(), "é")
    assert ask("read", path, "--decode", "json", "--grep", "é").out == first + "\n"


def test_messagepack_with_what_json_lacks(ask, path, topic):
    topic.append(b"\x83\x01\xc4\x01\xff\xa1n\xca\x7f\xc0\0\0\xa1t\xd6\xff\0\0\0\x01")
    expected = [{"1": {"base64": "/w=="}, "n": "NaN", "t": "1970-01-01T00:00:01Z"}]
    for kind in "msgpack", "auto":
        assert decoded(ask("read", path, "--decode", kind, "--json")) == expected


def test_avro_from_a_file_with_or_without_a_frame(ask, path, topic, tmp_path):
    (schema := tmp_path / "order.avsc").write_text(json.dumps(ORDER))
    topic.append_many([AVRO, framed(9, AVRO), b"\0\0", AVRO + b"more", AVRO[:-1]])
    options = "--decode", "avro", "--schema", schema
    order = {"sku": 1337, "note": "é"}
    result = ask("read", path, *options, "--json", status=3)
    assert decoded(result) == [order, order, {"sku": 0, "note": None}, None, None]
    assert ask("read", path, *options, "--grep", "1337", "--format", "{offset}").out == "0\n1\n"
    query = "SELECT sum(try(value->>'sku')::int) AS n FROM events"
    assert ask("sql", path, query, *options, "--format", "jsonl", status=3).json() == {"n": 2674}
    schema.write_text('{"type": "nothing"}')
    assert "order.avsc: it is no Avro schema" in ask("read", path, *options, status=2).err


@pytest.mark.slow
def test_protobuf_from_a_file_and_its_imports(ask, path, topic, tmp_path):
    for name, text in ("shop/order.proto", PROTO), ("common/money.proto", MONEY):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    topic.append_many([PROTOBUF, framed(3, b"\x02\x02" + PROTOBUF), b"\x12\x05"])
    read = "read", path, "--json", "--decode", "protobuf", "--schema", tmp_path / "shop/order.proto"
    assert decoded(ask(*read, "--message", "Order", status=3)) == [AS_JSON, AS_JSON, None]
    assert "shop.Refund, shop.Order" in ask(*read, status=2).err
    (tmp_path / "common/money.proto").unlink()
    assert "common/money.proto" in ask(*read, status=2).err


def test_auto_uses_the_directorys_own_registry(ask, path, store, topic, registry):
    register(store, 1, "order", ORDER)
    wrapper = {"type": "record", "name": "Sale", "fields": [{"name": "order", "type": "Order"}]}
    reference = {"name": "Order", "subject": "order", "version": 1}
    register(store, 2, "events-value", wrapper, references=[reference])
    register(store, 3, "events-key", '"string"')
    register(store, 4, "other-value", {"type": "object"}, schemaType="JSON")
    topic.append(framed(2, AVRO), key=framed(3, b"\x02k"))
    topic.append(framed(4, b'{"a": 1}'), key=framed(1, b"\0\0"))
    topic.append_many([b"[1]", b"plain text", b"", framed(99, AVRO)])
    result = ask("read", path, "events", "--decode", "auto", "--json", status=3)
    sale = {"order": {"sku": 1337, "note": "é"}}
    assert decoded(result) == [sale, {"a": 1}, [1], None, None, None]
    assert [record["decoded_key"] for record in result.json_lines()[:2]] == ["k", None]
    assert "schema 99 is not in _schemas" in result.err and "1 record did not" in result.err


@pytest.mark.slow
def test_auto_finds_a_protobuf_type_by_its_indexes(ask, path, store, topic, registry, tmp_path):
    register(store, 1, "money", MONEY, schemaType="PROTOBUF")
    for number, name in (2, "common/money.proto"), (3, str(tmp_path / "escaped.proto")):
        references = [{"name": name, "subject": "money", "version": 1}]
        register(store, number, f"s{number}", PROTO, schemaType="PROTOBUF", references=references)
    payloads = b"\0", b"\x02\x02" + PROTOBUF, b"\x04\x02\x00\x0a\x01x", b"\x02\x0a"
    topic.append_many([*(framed(2, each) for each in payloads), framed(3, b"\0")])
    result = ask("read", path, "events", "--decode", "auto", "--json", status=3)
    assert decoded(result) == [{}, AS_JSON, {"name": "x"}, None, None]
    assert "no relative path" in result.err and not (tmp_path / "escaped.proto").exists()


@pytest.mark.parametrize("name", ["", "a\0", "n" * 300])
def test_an_import_that_cannot_be_a_file_is_named(ask, path, store, topic, registry, name):
    register(store, 1, "money", MONEY, schemaType="PROTOBUF")
    references = [{"name": name, "subject": "money", "version": 1}]
    register(store, 2, "sale", PROTO, schemaType="PROTOBUF", references=references)
    topic.append(framed(2, b"\0"))
    result = ask("read", path, "events", "--decode", "auto", "--json", status=3)
    assert "schema 2 is unusable" in result.err and "cannot be saved" in result.err


def record_of(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def test_contexts_that_share_an_id_are_not_confused(ask, path, store, topic, registry):
    register(store, 1, "events-value", record_of("Sale", price="long"))
    register(store, 1, ":.hr:staff-value", record_of("Person", age="long"))
    register(store, 2, "part", record_of("Part", ours="long"))
    register(store, 2, ":.hr:part", record_of("Part", theirs="long"))
    references = [{"name": "Part", "subject": "part", "version": 1}]
    register(store, 3, ":.hr:whole", record_of("Whole", part="Part"), references=references)
    topic.append_many([framed(number, b"\x02") for number in (1, 2, 3)])
    result = ask("read", path, "events", "--decode", "auto", "--json", status=3)
    assert decoded(result) == [{"price": 1}, None, {"part": {"theirs": 1}}]
    assert "schema 2 differs between the contexts ., .hr" in result.err


def test_a_union_of_references_and_what_java_lets_through(ask, path, store, topic, registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 2}
    sale = record_of("Sale", price=price, until={"type": "long", "logicalType": "timestamp-millis"})
    sale["fields"][0]["default"] = None
    register(store, 1, "sale", sale)
    references = [{"name": "Sale", "subject": "sale", "version": 1}]
    register(store, 2, "events-value", ["null", "Sale"], references=references)
    for time in b"\0", b"\xfe" + b"\xff" * 8 + b"\x01":
        topic.append(framed(2, b"\x02\x04" + (12345).to_bytes(2) + time))
    assert decoded(ask("read", path, "events", "--decode", "auto", "--json")) == [
        {"price": 123.45, "until": "1970-01-01T00:00:00Z"},
        {"price": 123.45, "until": 2**63 - 1},
    ]


def test_a_header_may_name_the_schema(ask, path, store, topic, registry):
    guid = bytes(range(16))
    register(store, 1, "events-value", ORDER, md5=base64.b64encode(guid).decode())
    register(store, 2, "key", '"long"', guid="ffffffff-ffff-ffff-ffff-ffffffffffff")
    headers = {"__value_schema_id": b"\1" + guid, "__key_schema_id": b"\1" + b"\xff" * 16}
    topic.append(AVRO, key=b"2", headers=headers)
    topic.append(AVRO, headers={"__value_schema_id": framed(1, b"")})
    for value in b'{"a": 1}', b"2":
        topic.append(value, headers={"__value_schema_id": b"\1" + bytes(16)})
    result = ask("read", path, "events", "--decode", "auto", "--json", status=3)
    order = {"sku": 1337, "note": "é"}
    assert decoded(result) == [order, order, {"a": 1}, None]
    assert result.json_lines()[0]["decoded_key"] == 25


@pytest.mark.slow
def test_protobuf_may_import_what_a_registry_has_built_in(ask, path, store, topic, registry):
    schema = """syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "google/type/date.proto"; import "google/type/timeofday.proto";
        import "google/type/money.proto"; import "google/protobuf/timestamp.proto";
        message Row {
            google.type.Date day = 1;
            confluent.type.Decimal price = 2 [(confluent.field_meta) = {
                params: [{key: "scale", value: "2"}]
            }];
        }"""
    register(store, 1, "events-value", schema, schemaType="PROTOBUF")
    topic.append(framed(1, b"\0\x0a\x02\x18\x1f"))
    topic.append(b"\x0a\x02\x18\x1f", headers={"__value_schema_id": framed(1, b"\0")})
    row = {"day": {"year": 0, "month": 0, "day": 31}}
    assert decoded(ask("read", path, "events", "--decode", "auto", "--json")) == [row, row]


def test_auto_says_when_there_is_no_registry(ask, path, topic):
    topic.append(framed(1, AVRO))
    assert "no topic '_schemas'" in ask("read", path, "--decode", "auto", status=3).err
