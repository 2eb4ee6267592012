"""Keep a cluster running after the command that started it has ended.

A detached process owns the cluster, and holds a lock on a file with its process id. So a stale
file is never taken for a running cluster, and no stranger is ever signalled.
"""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO

from .cluster import Cluster
from .release import KafkaError


def start(directory: Path, nodes: int, settings: list[str]) -> str:
    """Start a cluster with `name=value` settings, and return its URL once it serves clients."""
    directory.mkdir(parents=True, exist_ok=True)
    errors = directory / "owner.out"
    with errors.open("w") as stderr:
        owner = subprocess.Popen(
            [sys.executable, "-m", __name__, directory.absolute(), str(nodes), *settings],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )
    assert owner.stdout
    with owner.stdout:
        url: str = owner.stdout.readline().strip()
    if not url:
        owner.wait()
        raise KafkaError(errors.read_text().strip())
    return url


def stop(directory: Path) -> bool:
    """Stop the cluster and wait for it. Return False if none was running."""
    try:
        pid_file = (directory / "owner.pid").open()
    except FileNotFoundError:
        return False
    with pid_file:
        if _try_lock(pid_file):
            return False
        os.kill(int(pid_file.read()), signal.SIGTERM)
        fcntl.flock(pid_file, fcntl.LOCK_EX)
    return True


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _own(directory: Path, nodes: int, settings: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (directory / "owner.pid").open("a") as pid_file:
        if not _try_lock(pid_file):
            raise KafkaError(f"a cluster already runs in {directory}; stop it first")
        pid_file.truncate(0)
        print(os.getpid(), file=pid_file, flush=True)
        pairs = dict(setting.split("=", 1) for setting in settings)
        with Cluster(directory, nodes, settings=pairs) as cluster:
            print(cluster.url, flush=True)
            signal.pause()


if __name__ == "__main__":
    try:
        _own(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    except (KafkaError, ValueError) as error:
        sys.exit(str(error))
