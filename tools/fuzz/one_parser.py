"""The process of a parser: its NAME, and then libFuzzer's options. It has no sanitizers."""

from __future__ import annotations

import gc
import sys
from pathlib import Path
from types import FunctionType

import atheris

import pylog
from tools.fuzz import mutations
from tools.fuzz.parsers import PARSERS
from tools.fuzz.seeds import for_target


def _instrument(name: str) -> None:
    """Only the modules that the seeds reach, since each counter slows every input down."""
    seeds, reached = for_target(name, Path.cwd()), set[str]()
    sys.setprofile(lambda frame, *_: reached.add(frame.f_code.co_filename))
    for seed in seeds:
        PARSERS[name].run(seed)
    sys.setprofile(None)
    own = {path for path in reached if path.startswith(pylog.__path__[0])}
    for each in gc.get_objects():
        if isinstance(each, FunctionType) and each.__code__.co_filename in own:
            atheris.instrument_func(each)


def main(name: str, *options: str) -> None:
    _instrument(name)
    parser = PARSERS[name]
    mutator = mutations.structured(0) if parser.reads_json else None
    atheris.Setup([name, *options], parser.run, custom_mutator=mutator)
    atheris.Fuzz()


main(*sys.argv[1:])
