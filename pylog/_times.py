"""Turn the ways of giving a moment or a duration into milliseconds and seconds."""

from __future__ import annotations

import math
import operator
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np

Timestamp: TypeAlias = "int | datetime | np.datetime64 | np.integer[Any]"

INT64_MAX = 2**63 - 1
MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_moment(value: object) -> bool:
    # Nobody holds a datetime64 without having imported NumPy.
    numpy = sys.modules.get("numpy")
    return isinstance(value, datetime) or (
        numpy is not None and isinstance(value, numpy.datetime64)
    )


def as_integer(value: Any, name: str) -> int:
    """Accept an int or a NumPy integer, but not a bool or a float."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    return operator.index(value)


def datetime64_to_milliseconds(moments: Any) -> Any:
    """Of a scalar or an array, rounded down."""
    numpy = sys.modules["numpy"]
    if numpy.isnat(moments).any():
        raise ValueError("a timestamp cannot be NaT")
    # From a coarser unit, NumPy may wrap around without a word.
    is_exact = numpy.can_cast(moments.dtype, "datetime64[ms]")
    with suppress(OverflowError):
        converted = moments.astype("datetime64[ms]")
        if not (is_exact and (converted.astype(moments.dtype) != moments).any()):
            return converted.astype("int64")
    raise ValueError("a timestamp must fit 64 bits as milliseconds")


def to_milliseconds(moment: Any) -> int:
    """Epoch milliseconds, rounded down. May be negative."""
    if not is_moment(moment):
        if isinstance(moment, bool) or not hasattr(moment, "__index__"):
            raise TypeError(
                "a timestamp must be integer epoch milliseconds, an aware datetime or a "
                f"datetime64, not {type(moment).__name__}"
            )
        if abs(milliseconds := operator.index(moment)) > INT64_MAX:
            raise ValueError("a timestamp must fit 64 bits")
        return milliseconds
    if moment != moment:
        raise ValueError("a timestamp cannot be NaT")
    if not isinstance(moment, datetime):
        return int(datetime64_to_milliseconds(moment))
    if moment.utcoffset() is None:
        raise ValueError(
            f"{moment.isoformat()} has no time zone; give it one, such as datetime.UTC"
        )
    return (moment - _EPOCH) // MILLISECOND


def to_record_time(moment: Any) -> int:
    milliseconds = to_milliseconds(moment)
    if milliseconds < 0:
        raise ValueError(f"timestamp {moment} lies before 1970, which Kafka's format cannot hold")
    return milliseconds


def to_seconds(timeout: Any) -> float:
    """A timeout, where None means for ever."""
    if timeout is None:
        return math.inf
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not timeout >= 0:
        raise ValueError("timeout cannot be negative or NaN")
    return float(timeout) if timeout < INT64_MAX else math.inf
