"""A device that spools to a small disk while the network is down, and uploads each reading once.

sensor | python spool.py /var/spool/readings kafka://broker:9092 readings
"""

import subprocess
import sys
import time

import pylog

CAPACITY_BYTES = 1 << 20
GROUP = "uplink"

directory, cluster, name = sys.argv[1:]


def store_or_wait(spool: pylog.Topic, reading: bytes, uplink: subprocess.Popen[bytes]) -> None:
    """A sensor that cannot wait would drop the reading here. Nothing stored is ever dropped."""
    is_first_try = True
    while uplink.poll() is None:
        try:
            spool.append(reading)
            return
        except pylog.TopicFull:
            if is_first_try:
                print("The spool is full: waiting for the uplink.", file=sys.stderr)
            is_first_try = False
            time.sleep(0.1)
    sys.exit("The uplink has failed.")


with pylog.open(directory) as store:
    # What the group has committed makes room for new readings. The rest stays, however old.
    spool = store.create_topic(
        name, exist_ok=True, retention_bytes=CAPACITY_BYTES, retain_for=GROUP
    )
    # On a real device, this would be a service of its own.
    mirror = ["pylog", "mirror", directory, cluster, name, "--follow", "--group", GROUP]
    with subprocess.Popen([sys.executable, "-m", *mirror], stdin=subprocess.DEVNULL) as uplink:
        try:
            for line in sys.stdin.buffer:
                store_or_wait(spool, line.rstrip(b"\n"), uplink)
            while uplink.poll() is None and any(store.group(GROUP).lag().values()):
                time.sleep(0.1)
        finally:
            uplink.terminate()
    sys.exit(1 if any(store.group(GROUP).lag().values()) else 0)
