"""The spooling device, with its cluster stopped and started."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pylog
from tests.support.clusters import heal
from tests.support.mirrors import values

ROOT = Path(__file__).parents[2]


def test_readings_outlast_an_outage_on_a_disk_smaller_than_they_are(
    cluster, cluster_url, small_disk, unique
):
    name, readings = unique("readings"), [b"%016000d" % number for number in range(600)]
    command = [sys.executable, ROOT / "examples/spool.py", small_disk(8) / "spool", cluster_url]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}

    def sense():
        with device.stdin:
            device.stdin.writelines(reading + b"\n" for reading in readings)

    cluster.kill()
    with subprocess.Popen([*command, name], **pipes) as device, ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(sense)
            assert any(b"The spool is full" in line for line in device.stderr)
            heal(cluster)
            assert b"Copied 600 records." in device.stderr.read()
            assert device.wait() == 0
        finally:
            device.kill()
    with pylog.open(cluster_url) as store:
        assert values(store, name) == readings
