"""The process of a Python target: TARGET, the sanitized extension, and then libFuzzer's options.

Nothing of pylog may be imported before the extension is in place and atheris is watching.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path

import atheris

_ENGINE = "pylog._native._engine"


def main(name: str, extension: str, *options: str) -> None:
    spec = importlib.util.spec_from_file_location(_ENGINE, extension)
    assert spec is not None
    sys.modules[_ENGINE] = importlib.util.module_from_spec(spec)
    with atheris.instrument_imports(include=["pylog"]):
        module = importlib.import_module(f"tools.fuzz.{name}")
        samples = importlib.import_module("tools.fuzz.samples")
    structured = importlib.import_module("tools.fuzz.mutations").structured
    with samples.standing_still():
        target = module.Target(Path.cwd())
        mutator = structured(module.KNOBS) if name == "metadata" else None
        atheris.Setup([name, *options], target.run, custom_mutator=mutator)
        atheris.Fuzz()


main(*sys.argv[1:])
