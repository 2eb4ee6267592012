"""A store inside a program that forks in C, logs through it, or will not let it flush."""

import ctypes
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import pylog
from pylog._local.maintenance import maintainer, scheduler
from pylog._process import exits
from tests.support.clients import NEVER_MS, values
from tests.support.processes import wait_until
from tools.faults import file_calls

APP = """
import os, threading, time, pylog

store = pylog.open(os.environ["STORE"])
producer = store.producer()
producer.send("events", "loaded")

def hog():
    while True:
        sum(range(1000))

# Like a long compaction, this has the GIL whenever the master forks.
threading.Thread(target=hog, daemon=True).start()

def application(request, start_response):
    producer.send("events", request["PATH_INFO"])
    start_response("200 OK", [])
    names = sorted(thread.name for thread in threading.enumerate())
    return [f"{os.getpid()} {' '.join(names)}".encode()]
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 15), reason="uWSGI is not installed for this Python")
@pytest.mark.parametrize("options", [[], ["--threads=2"], ["--py-call-uwsgi-fork-hooks"]], ids=str)
def test_uwsgi_workers_store_in_the_background_and_stop_cleanly(path, topic, tmp_path, options):
    def get(url):
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{url}", None, 60
        ) as reply:
            return reply.read().decode().split()

    def ask_both_workers():
        pids = set()
        with ThreadPoolExecutor(4) as pool:
            while len(pids) < 2:
                urls = [f"/{len(sent) + n}" for n in range(4)]
                sent.extend(url.encode() for url in urls)
                for pid, *threads in pool.map(get, urls):
                    assert {"pylog_sync_loop", "pylog_maintenance_loop"} <= set(threads)
                    pids.add(int(pid))
        wait_until(lambda: len(values(topic.read())) >= len(sent))
        return pids

    sent, log = [b"loaded"], tmp_path / "uwsgi.log"
    (tmp_path / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        server = subprocess.Popen(
            [
                Path(sys.executable).with_name("uwsgi"),
                *("--master", "--processes=2", "--die-on-term", "--need-app", *options),
                *(f"--http-socket=fd://{fd}", f"--virtualenv={sys.prefix}", "--wsgi-file=app.py"),
                f"--logto={log}",
            ],
            cwd=tmp_path,
            env={**os.environ, "STORE": str(path)},
            stdin=subprocess.DEVNULL,
            pass_fds=[fd],
            start_new_session=True,
        )
    try:
        killed, kept = ask_both_workers()
        os.kill(killed, signal.SIGKILL)
        # uWSGI does not pass SIGTERM on to a worker that it is still starting.
        wait_until(lambda: "Respawned" in log.read_text())
        assert ask_both_workers() & {killed, kept} == {kept}
        server.terminate()
        assert server.wait(50) == 0
    finally:
        with suppress(ProcessLookupError):
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert sorted(values(topic.read())) == sorted(sent)


@pytest.mark.parametrize("thread", ["main", "other"])
def test_a_child_forked_in_c_has_its_own_buffer_and_background_work(path, children, thread):
    def fork(store, producer):
        time.sleep(0.2)  # The other threads reach their waits.
        if pid := ctypes.PyDLL(None).fork():
            return os.waitpid(pid, 0)[1]
        try:
            signal.alarm(100)
            producer.send("events", b"child " * 100)
            wait_until(lambda: list(store.topic("events").read()))
            synced = []
            with file_calls.intercepted(lambda call: synced.append(call.path), ["sync"]):
                store.create_topic("unsynced", fsync=False).append(b"v")
                synced.clear()
                wait_until(lambda: any("/unsynced-0/" in name for name in synced))
            os._exit(0)
        finally:
            os._exit(1)

    def parent():
        sys.setswitchinterval(100)  # Or another thread might be asking for the GIL at the fork.
        with pylog.open(path) as store:
            topic = store.create_topic("events")
            with store.producer(linger_ms=NEVER_MS, batch_bytes=500) as producer:
                producer.send(topic, b"parent")
                with ThreadPoolExecutor(1) as pool:
                    if thread == "main":
                        assert fork(store, producer) == 0
                    else:
                        assert pool.submit(fork, store, producer).result() == 0
            assert values(topic.read()) == [b"child " * 100, b"parent"]

    assert children.run(parent) == 0


class ToTopic(logging.Handler):
    def __init__(self, producer):
        super().__init__()
        self.producer = producer

    def emit(self, record):
        self.producer.send("logs", record.getMessage())
        self.producer.flush()


def test_a_log_handler_that_sends_leaves_a_failure_to_the_program(store, topic, children):
    logs = store.create_topic("logs")

    def child():
        producer = store.producer(linger_ms=0)
        logging.getLogger().addHandler(ToTopic(producer))
        with file_calls.intercepted(lambda call: 5 * ("/events-0/" in call.path), ["write"]):
            producer.send(topic, b"lost")
            (line,) = wait_until(lambda: values(logs.read()))
        assert line.startswith(b"a producer failed")
        with pytest.raises(pylog.StorageError) as caught:
            producer.send("logs", b"refused")
        assert values(caught.value.unsent) == [b"lost"]
        producer.send("logs", b"later")
        wait_until(lambda: values(logs.read()) == [line, b"later"])

    assert children.run(child) == 0


def test_a_write_that_logs_does_not_wait_for_a_handler_that_waits_for_it(store, children):
    logs = store.create_topic("logs", segment_bytes=1024)

    def child():
        writing, producer = threading.Event(), store.producer(linger_ms=0)
        maintainer.Maintainer.after_roll = lambda *_: (
            writing.set(),
            maintainer._log.error("trouble"),
        )
        logs.append(bytes(1000))
        logging.getLogger().addHandler(handler := ToTopic(producer))
        with handler.lock:
            producer.send(logs, bytes(100))
            writing.wait()
            producer.flush()
        wait_until(lambda: b"trouble" in values(logs.read()))

    assert children.run(child) == 0


def test_logging_can_flush_a_handler_as_it_shuts_down(path, topic):
    program = """if True:
        import logging, sys, pylog
        producer = pylog.open(sys.argv[1]).producer()
        class Handler(logging.Handler):
            def flush(self):
                producer.send("events", b"last")
                producer.flush()
        logging.getLogger().addHandler(Handler())
        """
    ended = subprocess.run([sys.executable, "-c", program, path], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr, values(topic.read())) == (0, b"", [b"last"])


def test_sigterm_syncs_the_appends_that_were_not(path, tmp_path, children):
    def child():
        def note(call):
            if call.path.endswith(".log"):
                (tmp_path / "synced").touch()

        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        scheduler._SYNC_INTERVAL = 3600
        topic = pylog.open(path).create_topic("events", fsync=False)
        topic.append(b"v")
        with file_calls.intercepted(note, ["sync"]):
            signal.raise_signal(signal.SIGTERM)
            time.sleep(600)

    assert children.run(child) == -signal.SIGTERM
    assert (tmp_path / "synced").exists()


@pytest.mark.parametrize("obstacle", ["a stuck disk", "the GIL"])
def test_sigterm_kills_a_process_that_cannot_flush(store, topic, children, obstacle):
    def child():
        exits._PATIENCE = 1
        store.producer(linger_ms=NEVER_MS).send(topic, b"v")
        with file_calls.intercepted(lambda call: time.sleep(600), ["write"]):
            signal.raise_signal(signal.SIGTERM)
            (ctypes.PyDLL if obstacle == "the GIL" else ctypes.CDLL)(None).sleep(600)

    assert children.run(child) == -signal.SIGTERM


def test_sigterm_kills_a_child_that_never_used_the_store(store, topic, children):
    with store.producer(linger_ms=NEVER_MS) as producer:
        producer.send(topic, b"parent")
        assert children.run(signal.raise_signal, signal.SIGTERM) == -signal.SIGTERM
    assert values(topic.read()) == [b"parent"]
