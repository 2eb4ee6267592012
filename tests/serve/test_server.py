"""Starting and stopping a server, from Python, the command line and pytest."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest

import pylog
import pylog.aio
from tests.support.command_line import run
from tests.support.wire import MINUTE, ServerProcess, Wire, batch, fetch_fields, join_fields


def port_of(server):
    return int(server.address.rpartition(":")[2])


def test_closing_ends_waits_and_threads_and_frees_the_port(store, topic, connect):
    server = pylog.serve(store)
    fetching, joining = connect(server), connect(server)
    fetching.join("g", "events", fetching.join("g", "events").member_id)
    fetching.send("fetch", **fetch_fields("events", 0, max_wait=MINUTE))
    joining.send("join_group", 3, **join_fields("g", "events", ""))
    connect(server).call("api_versions")
    server.close()
    server.close()
    assert fetching.is_closed() and joining.is_closed()
    assert not {"pylog_listener", "pylog_connection"} & {x.name for x in threading.enumerate()}
    assert store.group("g").members() == []
    pylog.serve(store, port=port_of(server)).close()


def test_closing_the_store_closes_its_server(store, server):
    store.close()
    with pytest.raises(ConnectionRefusedError):
        Wire(server.address)
    with pytest.raises(pylog.Closed):
        pylog.serve(store)


def test_a_store_has_one_server_that_writes_and_any_that_read(topic, server, wire, path, connect):
    with pylog.open(path) as again, pytest.raises(pylog.Unavailable, match="already being served"):
        pylog.serve(again)
    with pylog.open(path, readonly=True) as again:
        with pytest.raises(pylog.Unavailable, match="cannot listen"):
            pylog.serve(again, port=port_of(server))
        with pylog.serve(again) as readonly:
            (reader := connect(readonly)).send(
                "fetch", **fetch_fields("events", 0, max_wait=MINUTE)
            )
            wire.produce("events", batch(b"a"))
            assert reader.receive("fetch").responses[0].partitions[0].records


def test_a_forked_child_neither_stops_the_server_nor_keeps_its_port(store, server, wire, children):
    ready, tell = os.pipe()

    def child():
        server.close()
        store.close()
        os.write(tell, b"x")
        signal.pause()

    wire.call("api_versions")
    children.start(child)
    os.read(ready, 1)
    assert wire.call("api_versions").api_keys
    server.close()
    pylog.serve(store, port=port_of(server)).close()
    os.close(ready)
    os.close(tell)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"port": 70_000}, ValueError),
        ({"port": "9092"}, TypeError),
        ({"host": None}, TypeError),
        ({"advertise": "nowhere"}, ValueError),
        ({"allow_anyone": "no"}, TypeError),
        ({"users": "missing"}, ValueError),
        ({"users": __file__}, ValueError),
        ({"tls_cert": __file__}, ValueError),
        ({"tls_cert": __file__, "tls_key": __file__}, ValueError),
    ],
)
def test_a_bad_argument_is_refused_and_leaves_the_store_free_to_serve(store, arguments, error):
    with pytest.raises(error):
        pylog.serve(store, **arguments)
    pylog.serve(store).close()


def test_clients_are_told_the_advertised_address(store, connect):
    with pylog.serve(store, advertise="proxy.invalid:19092") as server:
        (node,) = connect(server).call("metadata", topics=[]).brokers
    assert (node.host, node.port) == ("proxy.invalid", 19092)


@pytest.mark.slow
def test_a_program_that_never_closes_its_server_still_ends(path):
    code = "import pylog, socket, sys; server = pylog.serve(pylog.open(sys.argv[1]))"
    code += "\nclient = socket.create_connection(tuple(server.address.split(':')))"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_asyncio_serves_too(path):
    async def main():
        async with pylog.aio.open(path) as store, pylog.aio.serve(store) as server:
            with Wire(server.address) as wire:
                wire.create("events")
            return await store.topics()

    assert asyncio.run(main()) == ["events"]


@pytest.mark.slow
def test_the_command_says_when_it_has_created_the_store(tmp_path):
    (tmp_path / "empty").mkdir()
    for name, is_new in ("missing", True), ("empty", True), ("empty", False):
        with (
            ServerProcess(tmp_path / name, stderr=subprocess.PIPE) as server,
            server.process.stderr as said,
        ):
            assert (b"a new and empty store" in said.readline()) == is_new


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_stops_cleanly_at_a_signal(path, stop):
    with ServerProcess(path) as server, Wire(server.address) as wire:
        wire.create("events", configs={"flush.messages": "1000"})
        wire.produce("events", batch(b"a"))
        server.process.send_signal(stop)
        assert server.process.wait(30) == 0
    assert pylog.verify(path).ok


@pytest.mark.slow
def test_the_user_command_stores_hashes_that_only_their_owner_can_read(tmp_path):
    file = tmp_path / "users.json"
    for name in "bob", "ann":
        run("user", "add", file, name, stdin=b"a secret\n")
    assert "secret" not in file.read_text() and file.stat().st_mode & 0o777 == 0o600
    run("user", "remove", file, "bob")
    assert "no user" in run("user", "remove", file, "bob", status=2).err
    assert run("user", "list", file).out == "ann\n"


@pytest.mark.slow
def test_pytest_gives_each_test_an_empty_store_and_its_server(tmp_path):
    (tmp_path / "test_mine.py").write_text("""
import pytest
from confluent_kafka import Producer

@pytest.mark.parametrize("name", ["a", "b"])
def test_it(pylog_store, pylog_server, name):
    producer = Producer({"bootstrap.servers": pylog_server.address})
    producer.produce(name, b"x")
    producer.flush(30)
    assert pylog_store.topics() == [name]
""")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "pylog._fixtures"]
    assert "2 passed" in subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
