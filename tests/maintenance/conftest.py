import pytest

import pylog
from pylog._maintenance import keeper


@pytest.fixture
def quiet_store(no_background, clock, path):
    """A store that is maintained only when the test says so, with the clock standing still."""
    with pylog.open(path) as opened:
        yield opened


@pytest.fixture
def hurried(monkeypatch):
    """The background threads take their turns often. List it before `store`."""
    for interval in ("_SYNC_INTERVAL", "_ROUND_INTERVAL", "_RETRY_INTERVAL"):
        monkeypatch.setattr(keeper, interval, 0.02)
