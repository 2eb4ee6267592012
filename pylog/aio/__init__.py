"""pylog for asyncio: `open` and what it leads to, awaitable wherever they may wait.

What touches the disk or a lock runs in the store's own threads. An object opens when it is awaited
or first used, and one that has `close` also with `async with`. Records, other values and the errors
are those of `pylog`.
"""

from pylog.aio._consumer import Consumer
from pylog.aio._group import Group
from pylog.aio._producer import Producer
from pylog.aio._scan import Scan
from pylog.aio._store import Store, open
from pylog.aio._topic import Topic
from pylog.aio._transaction import Transaction

__all__ = ["Consumer", "Group", "Producer", "Scan", "Store", "Topic", "Transaction", "open"]

# As in pylog: the public names outlast the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
