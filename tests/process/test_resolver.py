"""A child can look up addresses, though Kafka's clients were doing so as it was forked."""

import logging
import socket

from confluent_kafka.admin import AdminClient

from pylog._kafka.connection.access import Access
from pylog._kafka.connection.clients import Clients

RESTLESS = {"reconnect.backoff.ms": 0, "reconnect.backoff.max.ms": 0, "broker.address.ttl": 0}


def look_up():
    # This flag takes the lock that the clients' lookups take.
    socket.getaddrinfo("127.0.0.1", 1, flags=socket.AI_ADDRCONFIG)


def test_a_child_is_never_left_with_the_resolvers_lock_held(children, caplog):
    caplog.set_level(logging.CRITICAL, "pylog.kafka")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        clients = Clients(Access(f"kafka://127.0.0.1:{refusing.getsockname()[1]}", RESTLESS))
        try:
            for _ in range(4):
                clients.make(AdminClient, {"enable.sparse.connections": False})
            look_up()
            for _ in range(100):
                assert children.run(look_up, timeout=30) == 0
        finally:
            for closed in clients.discard_all():
                closed.result()
