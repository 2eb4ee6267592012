"""The command line: python -m tools.kafka fetch|start|stop|dump."""

import argparse
import sys
from pathlib import Path

from . import KafkaError, background, dump, fetch, version


def _setting(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.kafka", description="Run Apache Kafka.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fetch", help="download the newest Kafka 4.x, unless one is cached")
    start = commands.add_parser("start", help="start a cluster on loopback and print its URL")
    start.add_argument("--nodes", type=int, default=1)
    start.add_argument("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE")
    stop = commands.add_parser("stop", help="stop that cluster, keeping its files")
    for command in (start, stop):
        command.add_argument("--dir", type=Path, default=Path("build/kafka"))
    show = commands.add_parser("dump", help="run DumpLogSegments; exit 1 if it finds fault")
    show.add_argument("paths", nargs="+", type=Path, help="files or partition directories")
    show.add_argument("--records", action="store_true", help="print keys and values too")
    return parser


def _dump(paths: list[Path], records: bool) -> int:
    result = dump(*paths, data=records)
    for path, file in result.files.items():
        print(path)
        for batch in file.batches:
            print(" ", *(f"{name}={value}" for name, value in batch.fields.items()))
            for record in batch.records if records else ():
                print("   ", record)
        for entry in (*file.offset_index, *file.time_index, *file.entries):
            print(" ", entry)
    for complaint in result.complaints:
        print(complaint, file=sys.stderr)
    return 1 if result.complaints else 0


def main() -> int:
    """Run one command and return its exit status."""
    args = _parser().parse_args()
    try:
        if args.command == "fetch":
            print(f"Kafka {version()} in {fetch()}")
        elif args.command == "start":
            print(background.start(args.dir, args.nodes, args.set))
        elif args.command == "stop":
            if not background.stop(args.dir):
                print(f"no cluster runs in {args.dir}", file=sys.stderr)
        else:
            return _dump(args.paths, args.records)
    except (KafkaError, ValueError) as error:
        print(error, file=sys.stderr)
        return 3
    return 0


if __name__ == "__main__":
    sys.exit(main())
