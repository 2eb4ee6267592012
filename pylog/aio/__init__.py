"""pylog for asyncio: the same names, awaitable wherever they may wait.

What touches the disk or a lock runs in the store's own threads. Stores, topics, scans, producers
and consumers can be awaited or entered with `async with`; otherwise they open on first use.
"""

from pylog.aio._consumer import Consumer
from pylog.aio._group import Group
from pylog.aio._producer import Producer
from pylog.aio._scan import Scan
from pylog.aio._store import Store, open
from pylog.aio._topic import Topic
from pylog.aio._transaction import Transaction

__all__ = ["Consumer", "Group", "Producer", "Scan", "Store", "Topic", "Transaction", "open"]
