"""What people type: options, templates, patterns, URLs and a client's properties."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress

import click

from pylog._cli.input import properties, spelling, topic_settings
from pylog._cli.output.templates import Template
from pylog._inspect.query.literals import required_literals
from pylog._kafka.connection.access import Access
from pylog._serve.network import listener
from tools.fuzz.parsers.parser import Parser, saved, text
from tools.fuzz.samples import SEPARATOR


def _option(data: bytes) -> None:
    """Read the input as each kind of option."""
    for parse in spelling.place, spelling.duration_ms, spelling.size_bytes, spelling.zone:
        with suppress(click.BadParameter):
            spelling.Parsed(parse, "option").convert(text(data), None, None)
    with suppress(ValueError):
        listener.parse_address(text(data))
    with suppress(click.UsageError):
        topic_settings.parse(text(data).split("\n"), replicated=False)


def _search(data: bytes) -> None:
    """Whatever a pattern matches holds one of its literals. Short ones cannot take long."""
    source, _, subject = data.partition(SEPARATOR)
    with suppress(re.error, OverflowError), warnings.catch_warnings(action="ignore"):
        pattern, line = re.compile(text(source[:16])), text(subject[:8])
        if re.search(r"\d{3}", pattern.pattern) or not pattern.search(line):
            return
        literals = required_literals(pattern)
        assert not literals or any(each.lower() in line.lower() for each in literals), literals


_OPTIONS = [
    *(b"p0:1,1:2", b"2h ago", b"@17.5", b"2025-01-31T08:00Z", b"1h 30min", b"1.5d", b"1.5 KiB"),
    *(b"+02:00", b"Europe/Paris", b"retention.ms=2d\nsegment_bytes=1MiB", b"retain_for=a,b"),
]
_PROPERTIES = b"a.b = c\\\n d\n#e\nsasl.jaas.config=m username=\"u\" password='p';"

PARSERS = {
    "options": Parser(_option, _OPTIONS),
    "templates": Parser(
        lambda data: Template(text(data[:60])), [b"{offset:>8}\\t{value.a:.40}"], (ValueError,)
    ),
    "patterns": Parser(_search, [b"ab?c|[d]+(e)<next>ac", b"(?i)a{1,2}\\.<next>A."]),
    "urls": Parser(
        lambda data: Access(text(data), None), [b"kafka://a:1,[::1]:2,b/"], (ValueError,)
    ),
    "properties": Parser(
        lambda data: properties.read(str(saved(data))), [_PROPERTIES], (ValueError,)
    ),
}
