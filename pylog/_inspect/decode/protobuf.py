"""Protobuf messages, described by a .proto file or by a compiled descriptor set."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pylog._inspect.decode.documents import Undecodable
from pylog._inspect.extras import require

# A registry has these built in, so its topic lacks them. Kafka Connect's schemas import them.
_BUILT_IN = {
    "confluent/meta.proto": """package confluent; import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
            string doc = 1; map<string, string> params = 2;
            repeated string tags = 3; repeated Rule rules = 4;
        }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
    "confluent/type/decimal.proto": """package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "google/type/date.proto": """package google.type;
        message Date { int32 year = 1; int32 month = 2; int32 day = 3; }""",
    "google/type/timeofday.proto": """package google.type;
        message TimeOfDay {
            int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4;
        }""",
    "google/type/money.proto": """package google.type;
        message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }""",
}


def _library(name: str) -> Any:
    return require(f"google.protobuf.{name}", "decoding Protobuf")


def _compile(file: Path, roots: Sequence[Path]) -> bytes:
    """Run protoc in a process of its own, since it writes its errors to the descriptor."""
    require("grpc_tools", "reading a .proto file")
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch, "descriptors")
        for name, text in _BUILT_IN.items():
            (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'syntax = "proto3"; {text}', encoding="utf-8")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"]
        command += [*(f"-I{root}" for root in (*roots, scratch)), f"-o{compiled}", str(file)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = "; ".join(done.stderr.decode(errors="replace").splitlines()[:3])
            raise Undecodable(f"it does not compile: {said}")
        return compiled.read_bytes()


class Messages:
    """The types in a descriptor set, whose last file is the main one."""

    def __init__(self, descriptor_set: bytes) -> None:
        files = _library("descriptor_pb2").FileDescriptorSet()
        self._pool = _library("descriptor_pool").DescriptorPool()
        self._class_of = _library("message_factory").GetMessageClass
        self._to_dict = _library("json_format").MessageToDict
        try:
            files.ParseFromString(descriptor_set)
            for file in files.file:
                self._pool.Add(file)
            self._files, self._main = files.file, files.file[-1]
        except Exception:
            raise Undecodable("it is no .proto file, nor a descriptor set with imports") from None

    @classmethod
    def from_file(cls, path: Path) -> Messages:
        """Imports are looked for beside the file, and then in each folder above it."""
        content, path = path.read_bytes(), path.absolute()
        return cls(_compile(path, path.parents) if path.suffix == ".proto" else content)

    @classmethod
    def from_text(cls, text: str, imports: Mapping[str, str]) -> Messages:
        with tempfile.TemporaryDirectory() as scratch:
            root, main = Path(scratch).resolve(), "registered schema.proto"
            for name, content in {**imports, main: text}.items():
                try:
                    if not (path := (root / name).resolve()).is_relative_to(root):
                        raise Undecodable(f"it imports {name!r}, which is no relative path")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(content, encoding="utf-8")
                except (OSError, ValueError) as error:
                    raise Undecodable(f"{name!r} cannot be saved for protoc: {error}") from None
            return cls(_compile(root / main, [root]))

    def top_level(self) -> list[str]:
        return [_join(self._main.package, message.name) for message in self._main.message_type]

    def named(self, name: str) -> list[str]:
        """The full names of the types that this one could mean."""
        every = [each for file in self._files for each in _names(file.package, file.message_type)]
        return [name] if name in every else [each for each in every if each.endswith(f".{name}")]

    def parse(self, name: str, data: bytes) -> Any:
        message = self._class_of(self._pool.FindMessageTypeByName(name)).FromString(data)
        return self._to_dict(
            message,
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
            descriptor_pool=self._pool,
        )

    def parse_indexed(self, data: bytes) -> Any:
        """Parse a message that follows Confluent's list of indexes, which names its type."""
        indexes, payload = split_indexes(data)
        name, choices = self._main.package, self._main.message_type
        for index in indexes:
            if index >= len(choices):
                raise Undecodable(f"its schema has no message at the indexes {indexes}")
            name, choices = _join(name, choices[index].name), choices[index].nested_type
        return self.parse(name, payload)


def split_indexes(data: bytes) -> tuple[list[int], bytes]:
    """The list is a count and its items, as zigzag varints. A count of 0 stands for [0]."""
    numbers: list[int] = []
    bits = shift = 0
    for size_bytes, byte in enumerate(data[:256], 1):
        bits, shift = bits | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if bits & 1:
                break
            numbers.append(bits >> 1)
            bits = shift = 0
            if len(numbers) > numbers[0]:
                return numbers[1:] or [0], data[size_bytes:]
    raise Undecodable("its list of message indexes is malformed")


def _join(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def _names(scope: str, messages: Any) -> Iterator[str]:
    for message in messages:
        yield (name := _join(scope, message.name))
        yield from _names(name, message.nested_type)
