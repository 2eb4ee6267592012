"""`LogHandler` stores each log record as JSON, whatever the program or pylog is doing."""

import asyncio
import logging
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from logging.handlers import BufferingHandler

import pytest

import pylog
import pylog.aio
from tests.support.processes import wait_until


@pytest.fixture
def attach():
    attached = []

    def attach(handler, name="shop"):
        attached.append((logger := logging.getLogger(name), handler))
        logger.addHandler(handler)
        return logger

    yield attach
    for logger, handler in attached:
        logger.removeHandler(handler)


def messages(topic):
    return [record.value["message"] for record in topic.typed(dict).read()]


def test_a_log_record_becomes_json_whatever_it_holds(topic, attach, monkeypatch):
    log = attach(handler := pylog.LogHandler(topic.typed(dict), "WARNING"))
    monkeypatch.setattr(log, "propagate", False)  # xdist cannot report a lone surrogate.
    loop = []
    loop.append(loop)
    try:
        raise KeyError("sku")
    except KeyError:
        log.exception("%d\n\udc80", 7, extra={"user": {"id": 1}, "nan": float("nan"), "loop": loop})
    handler.flush()
    (record,) = topic.typed(dict).read()
    entry = record.value
    assert (entry["level"], entry["logger"], entry["message"]) == ("ERROR", "shop", "7\n?")
    assert entry["extra"] == {"user": {"id": 1}, "nan": "nan", "loop": "[[...]]"}
    assert entry["exception"].endswith("KeyError: 'sku'")
    assert abs(datetime.fromisoformat(entry["time"]).timestamp() * 1000 - record.timestamp) < 1.01


def test_it_takes_pylogs_own_log_and_outlives_being_closed(topic, attach):
    log = attach(handler := pylog.LogHandler(topic), "pylog")
    handler.close()
    log.warning("from within")
    wait_until(lambda: "from within" in messages(topic))


def test_what_cannot_be_stored_is_printed_and_not_raised(store, topic, attach, capsys):
    handler = pylog.LogHandler(topic)
    log = attach(handler, "")
    store.delete_topic(topic.name)
    log.warning("into the void")
    handler.close()
    assert "into the void" in capsys.readouterr().err


def test_asyncio_has_it_too(location, topic, attach):
    async def log():
        async with pylog.aio.open(location) as store:
            attach(pylog.aio.LogHandler(await store.topic(topic.name))).warning("hello")

    asyncio.run(log())
    assert messages(topic) == ["hello"]


PROGRAM = """
import atexit, logging, os, sys
atexit.register(logging.warning, "last of all")
import pylog

topic = pylog.open(sys.argv[1]).create_topic("logs")
logging.basicConfig(handlers=[pylog.LogHandler(topic)], format="%(message)s")
logging.warning("before the fork")
if os.fork() == 0:
    logging.warning("child")
else:
    assert os.wait()[1] == 0
    atexit.register(logging.getLogger("pylog").warning, "at exit")
"""


def test_each_record_is_stored_once_across_a_fork_and_at_exit(path):
    command = [sys.executable, "-W", "ignore:This process", "-c", PROGRAM, path]  # It has threads.
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    with pylog.open(path) as store:
        found = sorted(messages(store.topic("logs")))
    assert found == ["at exit", "before the fork", "child", "last of all", "last of all"]


def test_a_failure_to_store_the_log_does_not_feed_on_itself(path, attach, capsys):
    with pylog.open(path) as store:
        spool = store.create_topic("logs", retention_bytes=1 << 20, retain_for="nobody")
        for size_bytes in 50_000, 1000, 0:
            with suppress(pylog.TopicFull):
                while True:
                    spool.append(bytes(size_bytes))
        handlers, heard = [pylog.LogHandler(spool), pylog.LogHandler(spool)], BufferingHandler(999)
        for handler in *handlers, heard:
            log = attach(handler, "")
        log.warning("no room")
        wait_until(lambda: len(heard.buffer) > 1)
        time.sleep(0.3)
        assert len(heard.buffer) < 8
        for handler in handlers:
            handler.close()
    assert "TopicFull" in capsys.readouterr().err
