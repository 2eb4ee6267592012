"""The only importer of the extension. No pointer or cffi object leaves this package."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from typing import TYPE_CHECKING

if not TYPE_CHECKING:
    # One shared object holds both modules, so that they share one engine. This one comes
    # first and refuses a sub-interpreter, in which Python 3.12 would let cffi corrupt the heap.
    if (_spec := importlib.util.find_spec(f"{__name__}._engine")) is None:
        raise ImportError(
            f"pylog's C extension is not built for this Python in {__path__[0]}. A clone hides the "
            "installed pylog from programs inside it: run yours elsewhere, or build it with make"
        )
    _loader = importlib.machinery.ExtensionFileLoader(f"{__name__}._records", _spec.origin)
    sys.modules[_loader.name] = importlib.util.module_from_spec(
        importlib.util.spec_from_loader(_loader.name, _loader)
    )
    sys.modules[_loader.name].check_import()

from pylog._base.errors import RecordTooLarge
from pylog._base.position import Position
from pylog._base.times import Milliseconds, to_record_time
from pylog._native._records import (
    Cleaner,
    Condition,
    Cursor,
    Encoder,
    Guard,
    KeyIndex,
    Lookup,
    Mapping,
    NativeAsyncConsumer,
    NativeConsumer,
    NativeProducer,
    NativeSpan,
    NativeTopic,
    Record,
    Run,
    Section,
    Shortcut,
    Tail,
    Waiters,
    Word,
    Write,
    WriteBatch,
    Writer,
    announce_fork,
    apply_routine,
    bind,
    catch_sigterm,
    compress,
    convert_messages,
    decode_headers,
    fail_at_exit,
    fork_epoch,
    now_ms,
    partition_for_key,
    produce_batch,
    watch_forks,
)
from pylog._native.status import make_error

__all__ = [
    "KAFKA_PLUGIN",
    "Cleaner",
    "Condition",
    "Cursor",
    "Encoder",
    "Guard",
    "KeyIndex",
    "Lookup",
    "Mapping",
    "NativeAsyncConsumer",
    "NativeConsumer",
    "NativeProducer",
    "NativeSpan",
    "NativeTopic",
    "Record",
    "Run",
    "Section",
    "Shortcut",
    "Tail",
    "Waiters",
    "Word",
    "Write",
    "WriteBatch",
    "Writer",
    "announce_fork",
    "apply_routine",
    "catch_sigterm",
    "compress",
    "convert_messages",
    "decode_headers",
    "fail_at_exit",
    "fork_epoch",
    "now_ms",
    "partition_for_key",
    "produce_batch",
    "watch_forks",
]

KAFKA_PLUGIN = str(sys.modules[f"{__name__}._records"].__file__)
"""librdkafka loads the same shared object, for csrc/os/resolver.c."""

# Loading the extension turns the GIL on in a free-threaded Python, unless the user forbids it.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError("pylog needs the GIL, so it cannot run with PYTHON_GIL=0 or -X gil=0")
bind(Position, RecordTooLarge, make_error, to_record_time, Milliseconds)
