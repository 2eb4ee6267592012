"""A snapshot of a topic's records, to be read in any form and any number of times."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from pylog._closing import Closing
from pylog._errors import Closed
from pylog._native import Cursor, Record
from pylog._settings import check_choice
from pylog._storage.log import TopicLog
from pylog._storage.reader import OnDamage
from pylog._storage.snapshot import Portion
from pylog._topics.batch import Batch, batches_of
from pylog._values import Offsets

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Scan(Closing):
    """The records that `Topic.read` selected, partition by partition.

    Appends, retention and compaction do not change it. Until it is closed or collected, it keeps
    deleted segments from giving their space back.
    """

    def __init__(
        self, log: TopicLog, portions: list[Portion], on_damage: OnDamage, store: object
    ) -> None:
        self._log = log
        self._portions: list[Portion] | None = portions
        self._on_damage = on_damage
        self._store = store
        self._end = {(log.name, part.partition.index): part.selection.stop for part in portions}

    @property
    def end(self) -> Offsets:
        """For each partition, the offset at which a consumer would carry on."""
        return dict(self._end)

    def _open_portions(self) -> list[Portion]:
        if self._portions is None:
            raise Closed("the scan is closed")
        self._log.storage.directory.check_open()
        return self._portions

    def _cursors(self, portions: list[Portion]) -> Iterator[tuple[int, Cursor]]:
        for portion in portions:
            for cursor in portion.cursors(self._on_damage):
                self._open_portions()
                yield portion.partition.index, cursor

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(cursor for _, cursor in self._cursors(self._open_portions()))

    def batches(self) -> Iterator[Batch]:
        """The same records as NumPy columns, with no Python object for each."""
        cursors = self._cursors(self._open_portions())
        return chain.from_iterable(batches_of(cursor, index) for index, cursor in cursors)

    def to_numpy(self, dtype: DTypeLike) -> NDArray[Any]:
        """The values, one a row. Raises ValueError on a null, or one of another size."""
        from pylog._topics import arrays

        return arrays.to_numpy(self.batches(), dtype)

    def to_arrow(
        self,
        *,
        key: Literal["binary", "string"] = "binary",
        value: Literal["binary", "string"] = "binary",
    ) -> Any:
        """A pyarrow.Table with Record's fields as its columns."""
        return self._arrow_reader(key, value).read_all()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream to polars, DuckDB or any other reader of Arrow, with binary keys and values."""
        return self._arrow_reader("binary", "binary").__arrow_c_stream__(requested_schema)

    def _arrow_reader(self, key: str, value: str) -> Any:
        from pylog._topics import arrays

        check_choice("key", key, arrays.ARROW_KINDS)
        check_choice("value", value, arrays.ARROW_KINDS)
        return arrays.arrow_reader(self.batches(), self._log.name, key, value)

    def close(self) -> None:
        """Let go of the segments. Records, batches and arrays already taken stay valid."""
        self._portions = None

    def __repr__(self) -> str:
        return f"<pylog.Scan of {self._log.name!r}>"
