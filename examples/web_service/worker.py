"""One member of the group that ships app.py's orders. Start, stop or kill them at any time."""

import json
import os
import signal
import sys

import pylog


def ship(customer, order):
    """After a crash it may be called again for the same order."""
    sys.stdout.write(json.dumps({"customer": customer, "order": order}) + "\n")
    sys.stdout.flush()


with pylog.open(os.environ.get("STORE", "data")) as store:
    orders = store.create_topic("orders", partitions=6, exist_ok=True)
    with store.consumer(
        orders,
        group="shipping",
        auto_commit=True,
        key_deserializer=bytes.decode,
        value_deserializer=json.loads,
    ) as consumer:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: consumer.stop())
        for record in consumer:
            ship(record.key, record.value)
