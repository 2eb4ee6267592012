"""A child can look up addresses, though Kafka's clients were doing so as it was forked."""

import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient

import pylog
from pylog._kafka.connection.access import Access
from pylog._kafka.connection.clients import Clients

RESTLESS = {"reconnect.backoff.ms": 0, "reconnect.backoff.max.ms": 0, "broker.address.ttl": 0}


def look_up():
    # This flag takes the lock that the clients' lookups take.
    socket.getaddrinfo("127.0.0.1", 1, flags=socket.AI_ADDRCONFIG)


@pytest.fixture
def refusing_url():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        yield f"kafka://127.0.0.1:{refusing.getsockname()[1]}"


def test_a_child_is_never_left_with_the_resolvers_lock_held(refusing_url, children, caplog):
    caplog.set_level(logging.CRITICAL, "pylog.kafka")
    clients = Clients(Access(refusing_url, RESTLESS))
    try:
        for _ in range(4):
            clients.make(AdminClient, {"enable.sparse.connections": False})
        look_up()
        for _ in range(100):
            assert children.run(look_up, timeout=30) == 0
    finally:
        for closed in clients.discard_all():
            closed.result()


def test_a_users_own_plugin_is_loaded_too(refusing_url, tmp_path):
    access = Access(refusing_url, {"plugin.library.paths": str(tmp_path / "absent.so")})
    with pytest.raises(ValueError, match=r"absent\.so"):
        Clients(access).make(AdminClient, {})


@pytest.mark.parametrize("name", [b"a;b", b"caf\xe9", "zoë 1:2".encode()])
def test_a_cluster_is_reached_wherever_pylog_is_installed(tmp_path, name):
    (home := tmp_path / os.fsdecode(name)).mkdir()
    (home / "pylog").symlink_to(Path(pylog.__file__).parent)
    program = """
import os, sys, pylog
assert pylog.__file__.startswith(os.getcwd())
with pylog.open(sys.argv[1]) as store:
    assert store.groups() == []
"""
    with pylog.open(tmp_path / "store") as store, pylog.serve(store) as server:
        url = f"kafka://{server.address}"
        subprocess.run([sys.executable, "-c", program, url], cwd=home, check=True)
