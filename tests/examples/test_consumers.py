"""The examples of producers and groups, run as their docstrings say."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from tests.support.processes import wait_until

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def run(name, *arguments, stdout=subprocess.PIPE):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, stdout=stdout, text=True, timeout=120, check=True).stdout


def test_the_cron_job_prints_each_record_in_one_run(path, topic):
    topic.append_many(["a", "b"])
    assert run("cron_job.py", path, "events") == "a\nb\n"
    assert run("cron_job.py", path, "events") == ""
    topic.append("c")
    with open("/dev/full", "w") as full, pytest.raises(subprocess.CalledProcessError):
        run("cron_job.py", path, "events", stdout=full)
    assert run("cron_job.py", path, "events") == "c\n"


def test_one_loop_loses_a_record_and_the_other_repeats_it():
    assert run("delivery_guarantees.py") == "at_most_once: a b d\nat_least_once: a b c c d\n"


@pytest.fixture
def start(path, tmp_path):
    """Starts Python beside the web service. Each has a session of its own, ended with the test."""
    started = []
    places = {"STORE": path, "PYTHONPATH": ROOT, "HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path}

    def start(*arguments, **options):
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=EXAMPLES / "web_service",
            env={**os.environ, **places},
            start_new_session=True,
            **options,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def request(port, method, url, body=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request(method, url, body, {"content-type": "application/json"})
        response = connection.getresponse()
        assert response.status in (200, 202)
        return json.load(response)


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
def test_every_accepted_order_is_shipped_while_workers_come_and_go(store, tmp_path, start, preload):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        call, fd = partial(request, listener.getsockname()[1]), listener.fileno()
        options = ["-w", "4", "-k", "uvicorn_worker.UvicornWorker", "-b", f"fd://{fd}", *preload]
        server = start("-m", "gunicorn", "app:app", "--timeout", "120", *options, pass_fds=[fd])
    output, group = tmp_path / "shipped", store.group("shipping")

    def start_worker():
        with output.open("a") as file:
            return start("worker.py", stdout=file)

    def order(number):
        call("POST", f"/views/page-{number}")
        return call("POST", f"/orders/customer-{number % 20}", json.dumps({"n": number}))

    workers = [start_worker() for _ in range(3)]
    wait_until(lambda: [len(member.assignment) for member in group.members()] == [2, 2, 2])
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(order, range(200))
        wait_until(group.offsets)
        workers.pop().kill()
        workers.append(start_worker())
        replies = list(replies)
    wait_until(lambda: call("GET", "/backlog") == 0)
    server.terminate()
    workers[0].terminate()
    assert server.wait(120) == workers[0].wait(120) == 0

    stored = {(r.partition, r.offset): json.loads(r.value) for r in store.topic("orders").read()}
    assert [stored[r["partition"], r["offset"]]["n"] for r in replies] == list(range(200))
    shipped = {json.loads(line)["order"]["n"] for line in output.read_text().splitlines()}
    assert shipped == set(range(200))
    views = [record.value for record in store.topic("views").read()]
    assert sorted(views) == sorted(b"page-%d" % number for number in range(200))
