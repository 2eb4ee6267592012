"""Fill a template such as "{offset} {value.user.id}" from a row.

It looks like `str.format`, but a dot steps into JSON or headers, and never into Python's objects.
"""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from pylog._cli.output import cells, terminal
from pylog._inspect.decode.documents import parse_json

_ESCAPES = {"\\t": "\t", "\\n": "\n", "\\\\": "\\"}


class Template:
    """Raises ValueError if the text is malformed."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"\\[tn\\]", lambda match: _ESCAPES[match[0]], text)
        try:
            self._parts = list(string.Formatter().parse(text))
        except ValueError as error:
            raise ValueError(f"{error}: write a brace that is no field twice") from None
        for _, field, spec, conversion in self._parts:
            if re.search(r"\d{7}", spec or ""):
                raise ValueError(f"the field {field!r} is too wide: the most is 999999")
            if conversion or (spec and all(_format(each, spec) is None for each in ("", 0, 0.0))):
                raise ValueError(
                    f"the field {field!r} has a form that is unknown: "
                    "use one such as {offset:>8} or {value:.40}"
                )

    def bind(self, columns: Sequence[str]) -> Callable[[Sequence[Any]], str]:
        """Return what makes a line of a row. A cell's control characters appear as escapes."""
        parts = [
            (literal, None if field is None else _getter(field, columns), spec or "")
            for literal, field, spec, _ in self._parts
        ]
        return lambda row: "".join(
            literal if get is None else literal + _show(get(row), spec)
            for literal, get, spec in parts
        )


def _getter(field: str, columns: Sequence[str]) -> Callable[[Sequence[Any]], Any]:
    name, *path = [field] if field in columns else field.split(".")
    if name not in columns:
        raise ValueError(f"the template's field {name!r} is not one of {', '.join(columns)}")
    index = columns.index(name)
    return lambda row: _follow(row[index], path) if path else row[index]


def _follow(cell: Any, path: list[str]) -> Any:
    """Return None if nothing is there."""
    if isinstance(cell, cells.Headers):
        return dict(cell).get(".".join(path))
    try:
        if isinstance(cell, bytes | str):
            cell = parse_json(cell if isinstance(cell, bytes) else cell.encode())
        for step in path:
            cell = cell[int(step)] if isinstance(cell, list) else dict.get(cell, step)
    except (msgspec.DecodeError, ValueError, TypeError, IndexError, RecursionError):
        return None
    return cell


def _show(cell: Any, spec: str) -> str:
    shown = terminal.escape(cells.text(cell))
    if not spec:
        return shown
    is_number = type(cell) in (int, float, Decimal) or (type(cell) is cells.Time and spec == "d")
    formatted = (_format(cell, spec) if is_number else None) or _format(shown, spec)
    return shown if formatted is None else formatted


def _format(item: object, spec: str) -> str | None:
    with suppress(ValueError, OverflowError):
        return format(item, spec)
    return None
