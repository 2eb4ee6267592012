"""JSON for any type that msgspec or pydantic can check. Importing this loads msgspec.

Neither library checks what it encodes. So each value is decoded again before it is stored, and
whatever a writer has stored, a reader of the same type can read.
"""

from __future__ import annotations

import dataclasses
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy as shallow_copy
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import cache
from typing import Any

import msgspec

_BYTES = bytes, bytearray, memoryview
_MASKED = "**********"
# A time of day that crossed midnight on its way to UTC would be another key.
_ZONES = UTC, timezone(timedelta(hours=23)), timezone(timedelta(hours=-23))


class JsonCodec:
    def __init__(self, kind: Any, field: str) -> None:
        self._refusal = f"the {field} is not a valid {name_of(kind)}"
        self._dump: Callable[[Any], bytes]
        self.decode: Callable[[bytes], Any]
        if is_pydantic(kind):
            adapter = adapter_for(kind)
            self._dump, self.decode = _dump_model_or_fields, adapter.validate_json
            return
        if not _is_supported(kind):
            raise TypeError(
                f"{field} must be bytes, str, a type that JSON can hold or a Codec, "
                f"not {name_of(kind)}"
            )
        self._dump = _encoder.encode
        self.decode = msgspec.json.Decoder(kind, dec_hook=_load_other).decode

    def encode(self, item: Any) -> bytes:
        try:
            data = self._dump(item)
        except TypeError as error:
            raise TypeError(f"{self._refusal}: {error}{_place_of_unknown(item)}") from None
        try:
            copy = self.decode(data)
        except (ValueError, msgspec.DecodeError) as error:
            cause = next(_losses(_as_builtins(item), None, "$"), error)
            raise ValueError(f"{self._refusal}: {cause}") from None
        if copy != item:
            for loss in _losses(_as_builtins(item), _as_builtins(copy), "$"):
                raise ValueError(f"{self._refusal}: {loss}")
        return data

    def encode_canonically(self, item: Any) -> bytes:
        """For keys, which are compared as bytes: as its type has it, with dicts and sets sorted."""
        copy = self.decode(data := self.encode(item))
        if type(copy) is int:
            return data
        if copy != item:  # In a plain dict or list, a time or a decimal has become text.
            copy = self.decode(_dump_canonically(item))
        return _dump_canonically(copy)


def dump_anything(item: Any) -> bytes:
    """For what has been decoded, among which may be pydantic's own kinds, such as URLs."""
    try:
        return _encoder.encode(item)
    except TypeError:
        data: bytes = adapter_for(Any).dump_json(item)
        return data


def name_of(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else repr(kind)


def is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


@cache
def adapter_for(model: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(model)


def _is_supported(kind: Any) -> bool:
    if not isinstance(kind, type) and type(kind).__module__ == "builtins":
        return False  # It is an object, such as None or a type's name, and no annotation.
    described = msgspec.inspect.type_info(kind)
    return not isinstance(described, msgspec.inspect.CustomType) or kind is object


def _dump_model_or_fields(item: Any) -> bytes:
    if not is_pydantic(type(item)):
        return _encoder.encode(item)
    model: Any = type(item)
    data: bytes = adapter_for(model).dump_json(item, by_alias=True, round_trip=True, warnings=False)
    return data


def _dump_other(item: Any) -> Any:
    """What msgspec does not know by itself: pydantic's models, and NumPy's numbers."""
    if is_pydantic(type(item)):
        return msgspec.json.decode(_dump_model_or_fields(item))
    if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.number | numpy.bool_):
        return item.item()
    raise TypeError(f"JSON cannot hold a {type(item).__name__}")


def _load_other(kind: Any, item: Any) -> Any:
    """msgspec refuses the result if it is not of that kind."""
    return adapter_for(kind).validate_json(_encoder.encode(item)) if is_pydantic(kind) else item


_encoder = msgspec.json.Encoder(enc_hook=_dump_other)


def _dump_canonically(item: Any) -> bytes:
    parts = msgspec.to_builtins(
        _canonical(item),  # msgspec would sort a set by `<`, which its members may lack.
        builtin_types=(datetime, time, Decimal),
        enc_hook=lambda other: _dump_other(_canonical(other)),
        order="deterministic",
    )
    return _encoder.encode(_canonical(parts))


def _canonical(item: Any) -> Any:
    """One spelling for what Python holds equal, such as one moment in two time zones."""
    if isinstance(item, dict):
        return {_canonical(name): _canonical(child) for name, child in item.items()}
    if type(item) in (list, tuple, deque):
        return type(item)(map(_canonical, item))
    if isinstance(item, tuple) and hasattr(item, "_make"):
        return item._make(map(_canonical, item))
    if isinstance(item, set | frozenset):
        return sorted(map(_canonical, item), key=_rank_in_set)
    if isinstance(item, msgspec.Struct):
        return _canonical_struct(item)
    if dataclasses.is_dataclass(item):
        item = shallow_copy(item)
        for field in dataclasses.fields(item):  # It may be frozen, or have fields that are unset.
            if hasattr(item, field.name):
                object.__setattr__(item, field.name, _canonical(getattr(item, field.name)))
        return item
    if hasattr(item, "model_copy"):
        return item.model_copy(update=_canonical(vars(item) | (item.model_extra or {})))
    return _canonical_scalar(item)


def _rank_in_set(member: Any) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(dump_anything(member)), order="sorted")


def _canonical_struct(item: msgspec.Struct) -> msgspec.Struct:
    """With `omit_defaults`, msgspec omits only the default itself, and not what equals it."""
    omitted = item.__struct_defaults__ if item.__struct_config__.omit_defaults else ()
    defaults = dict(zip(reversed(item.__struct_fields__), reversed(omitted), strict=False))
    item = shallow_copy(item)
    for name, value in msgspec.structs.asdict(item).items():
        is_default = name in defaults and value == defaults[name]
        msgspec.structs.force_setattr(
            item, name, defaults[name] if is_default else _canonical(value)
        )
    return item


def _canonical_scalar(item: Any) -> Any:
    if isinstance(item, datetime) and item.tzinfo is not None:
        return item.astimezone(UTC)
    if isinstance(item, time) and item.utcoffset() is not None:
        moment = datetime.combine(date(2000, 1, 1), item)
        spellings = (moment.astimezone(zone).timetz() for zone in _ZONES)
        return next((each for each in spellings if each == item), item)
    if isinstance(item, Decimal) and item.is_finite():
        exact = Context(len(item.as_tuple().digits), Emin=MIN_EMIN, Emax=MAX_EMAX)
        return item.normalize(exact) if item else Decimal(0)
    is_whole = isinstance(item, float) and item.is_integer() and abs(item) < 2**63
    return int(item) if is_whole else item


def _as_builtins(item: Any, other: Callable[[Any], Any] = _dump_other) -> Any:
    return msgspec.to_builtins(item, builtin_types=_BYTES, enc_hook=other)


def _children(item: Any) -> dict[str, Any]:
    """By the step that leads to each, as msgspec's own errors spell it."""
    if isinstance(item, dict):
        return {f".{name}": child for name, child in item.items()}
    if isinstance(item, list | tuple):
        return {f"[{index}]": child for index, child in enumerate(item)}
    return {}


def _losses(given: Any, copy: Any, path: str) -> Iterator[str]:
    """What a reader would not get back, though it would get a valid object."""
    if isinstance(given, float) and not math.isfinite(given):
        yield f"JSON cannot hold {given} - at `{path}`"
    elif isinstance(given, _BYTES) and isinstance(copy, str):
        yield f"bytes would be read back as str - at `{path}`"
    elif given == _MASKED and "pydantic" in sys.modules:
        yield f"a secret would be stored as stars - at `{path}`"
    elif isinstance(given, dict) and isinstance(copy, dict):
        for name in given.keys() - copy.keys():
            if str(name) in copy:
                yield f"the key {name!r} would be read back as str - at `{path}`"
    copies = _children(copy)
    for step, child in _children(given).items():
        if isinstance(copy, dict) and step not in copies:
            yield f"the type has no such field - at `{path}{step}`"
        yield from _losses(child, copies.get(step), path + step)


def _place_of_unknown(item: Any) -> str:
    """msgspec does not say where it met an object that it cannot encode."""
    unknown = "\0unknown"

    def mark(other: Any) -> Any:
        try:
            return _dump_other(other)
        except TypeError:
            return unknown

    def search(part: Any, path: str) -> Iterator[str]:
        if part == unknown:
            yield f" - at `{path}`"
        for step, child in _children(part).items():
            yield from search(child, path + step)

    try:
        return next(search(_as_builtins(item, mark), "$"), "")
    except TypeError:  # It is a dict's key.
        return ""
