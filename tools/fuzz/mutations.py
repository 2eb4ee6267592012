"""Changes to an input that libFuzzer's own would seldom make."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterator
from typing import Any

import atheris

from tools.fuzz.samples import SEPARATOR

_ODD_NUMBERS = (0, 1, -1, 1.5, 2**31, 2**63 - 1, 2**63, -(2**63), 10**400, float("inf"))
_ODD_VALUES: tuple[Any, ...] = (*_ODD_NUMBERS, None, True, "", "t", "../t", "\ud800", "\0", [], {})


def _slots(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _slots(node[key])


def _change_json(text: bytes, chance: random.Random) -> bytes | None:
    """Drop, rename or replace one value, which changing bytes seldom does to valid JSON."""
    try:
        document = json.loads(text)
        parent, key = chance.choice(slots := list(_slots(document)))
    except (ValueError, IndexError, RecursionError):
        return None
    value, (other, other_key) = parent[key], chance.choice(slots)
    borrowed = json.loads(json.dumps(other[other_key]))
    if chance.random() < 0.2:
        del parent[key]
        if isinstance(parent, dict) and chance.random() < 0.5:
            parent[str(chance.choice((other_key, *_ODD_VALUES)))] = value
    else:
        parent[key] = chance.choice((*_ODD_VALUES, [value], borrowed))
    return json.dumps(document).encode()


def _change_field(content: bytes, chance: random.Random) -> bytes:
    """Put an extreme number where one of pylog's binary files may have a field."""
    at = 8 * chance.randrange(len(content) // 8 + 1)
    number = chance.choice((0, 1, -1, 30, 2**31, 2**40, 2**63 - 1, -(2**63)))
    return content[:at] + number.to_bytes(8, "little", signed=True) + content[at + 8 :]


def structured(knobs: int) -> Callable[[bytes, int, int], bytes]:
    """Mostly change a value in one of the parts that follow the input's first `knobs` bytes."""

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        chance, parts = random.Random(seed), data[knobs:].split(SEPARATOR)
        if chance.random() < 0.3:
            return bytes(atheris.Mutate(data, most_bytes))
        part = parts[at := chance.randrange(len(parts))]
        parts[at] = _change_json(part, chance) or _change_field(part, chance)
        return (data[:knobs] + SEPARATOR.join(parts))[:most_bytes]

    return mutate
