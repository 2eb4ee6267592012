import os
import subprocess
import time

import pytest
from hypothesis import HealthCheck, settings

import pylog
from pylog._maintenance.keeper import Keeper
from tests.support.processes import Children
from tools import kafka
from tools.faults import file_calls

pytest_plugins = ["tests.support.clusters"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(path):
    with pylog.open(path) as opened:
        yield opened


@pytest.fixture
def topic(store):
    return store.create_topic("events")


@pytest.fixture
def children():
    started = Children()
    yield started
    started.kill_all()


@pytest.fixture
def no_background(monkeypatch):
    """No background sync and no maintenance, at close either. List it before `store`."""
    monkeypatch.setattr(Keeper, "keep_running", lambda self: None)


class Clock:
    def __init__(self):
        self.now_ms = time.time_ns() // 1_000_000

    def advance(self, milliseconds):
        self.now_ms += milliseconds


@pytest.fixture
def clock():
    """The engine's date, standing still until it is advanced."""
    stopped = Clock()
    with file_calls.replaced("now_ms", lambda original: stopped.now_ms):
        yield stopped


@pytest.fixture
def small_disk(tmp_path):
    """A function that mounts a real ext4 filesystem of so many MiB, or else a tmpfs."""
    mounted = []

    def succeeds(*command):
        try:
            return subprocess.run(command, capture_output=True).returncode == 0
        except FileNotFoundError:
            return False

    def mount(size_mib):
        point = tmp_path / f"disk{len(mounted)}"
        point.mkdir()
        image = point.with_suffix(".img")
        image.touch()
        os.truncate(image, size_mib << 20)
        if not (
            (
                succeeds("mkfs.ext4", "-q", "-m0", "-b4096", "-i8192", image)
                and succeeds("mount", "-o", "loop", image, point)
            )
            or succeeds("mount", "-t", "tmpfs", "-o", f"size={size_mib}m", "none", point)
        ):
            pytest.skip("this user may not mount a filesystem")
        mounted.append(point)
        return point

    yield mount
    for point in mounted:
        subprocess.run(["umount", "--lazy", point], check=True)


@pytest.fixture(scope="session")
def real_kafka():
    """The `tools.kafka` package, with Apache Kafka fetched."""
    if reason := kafka.why_unavailable():
        pytest.skip(f"Apache Kafka cannot run here: {reason}")
    kafka.fetch()
    return kafka
