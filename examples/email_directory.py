"""Users' e-mail addresses in a compacted topic, rebuilt into a dict at start-up and then followed.

    python email_directory.py DIR set ada ada@example.org
    python email_directory.py DIR remove ada
    python email_directory.py DIR follow        # until Ctrl-C

However often the addresses change, compaction keeps the topic to the last one of each user.
"""

import argparse
import signal
from datetime import timedelta

import pylog


def apply(addresses: dict[str, str], record: pylog.Record) -> None:
    user = record.key.decode()
    if record.value is None:  # A tombstone.
        addresses.pop(user, None)
    else:
        addresses[user] = record.value.decode()


def follow(store: pylog.Store, topic: pylog.Topic) -> None:
    addresses: dict[str, str] = {}
    with topic.read() as scan:
        for record in scan:
            apply(addresses, record)

    # No group: every process wants the whole directory, and builds it anew at every start.
    with store.consumer(topic, start=scan.end) as consumer:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: consumer.stop())
        print("loaded", addresses, flush=True)
        for record in consumer:
            apply(addresses, record)
            print("now", addresses, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep a directory of e-mail addresses.")
    parser.add_argument("directory")
    commands = parser.add_subparsers(dest="command", required=True)
    setting = commands.add_parser("set")
    setting.add_argument("user")
    setting.add_argument("address")
    commands.add_parser("remove").add_argument("user")
    commands.add_parser("follow")
    arguments = parser.parse_args()

    with pylog.open(arguments.directory) as store:
        topic = store.create_topic(
            "addresses",
            exist_ok=True,
            cleanup_policy="compact",
            # A replaced or removed address is due to leave the disk after this long.
            max_compaction_lag_ms=timedelta(days=1),
        )
        if arguments.command == "set":
            topic.append(arguments.address, key=arguments.user)
        elif arguments.command == "remove":
            topic.append(None, key=arguments.user)
        else:
            follow(store, topic)


if __name__ == "__main__":
    main()
