"""A job whose heap is measured: python -m benchmarks.fill_and_scan CONTENDER FOLDER BATCHES.

Every contender's process imports the same libraries, so the bare file's shows what those take.
"""

import sys
from contextlib import closing
from pathlib import Path

import pylog

from .data import BATCH_RECORDS, values
from .peers import best_of_each
from .readers import scan_peer, scan_records
from .stock import Shape, Stock


def main(name: str, parent: Path, batches: int) -> None:
    shape = Shape(values(BATCH_RECORDS), batches)
    stock = Stock(parent, shape, best_of_each(synced=False, bulk=True))
    with stock.writers()[stock.names.index(name)].open() as write:
        write()
    if name == "pylog":
        with pylog.open(parent / name) as store:
            scan_records(shape, store)
    else:
        stock.readers[name].reopen(parent / name)
        with closing(stock.readers[name]) as reader:
            scan_peer(shape, reader)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
