"""Each parser that is written in Python, called by itself and so many times faster than in use."""

from __future__ import annotations

from tools.fuzz.parsers import broker, loaded, server, store, typed, values
from tools.fuzz.parsers.parser import Parser

PARSERS: dict[str, Parser] = {
    name: parser
    for module in (store, broker, server, values, loaded, typed)
    for name, parser in module.PARSERS.items()
}
