"""Create and pool librdkafka's clients, and close each in the process that created it."""

from __future__ import annotations

import ctypes
import logging
import os
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, ShareConsumer
from confluent_kafka.admin import AdminClient

from pylog._kafka.connection.access import Access
from pylog._kafka.connection.waiting import in_thread
from pylog._native import KAFKA_PLUGIN, blocking
from pylog._process import threads

Client = TypeVar("Client", AdminClient, Consumer, Producer, ShareConsumer)

# Without a handler of its own, Python would print every failed attempt to connect.
_log = logging.getLogger("pylog.kafka")
_log.addHandler(logging.NullHandler())

_IDLE_LIFE = 60.0
# Each idle client holds threads and descriptors, and reading a group's commits leaves two.
_MOST_IDLE = 16
# A client's requests get this many seconds to end before it is closed.
_DRAIN = 1.0

# The client takes paths in UTF-8, split at semicolons. One that it cannot take is left out.
_SPELLED = os.fsencode(KAFKA_PLUGIN).decode(errors="replace")
_PLUGIN = None if {";", "\N{REPLACEMENT CHARACTER}"} & set(_SPELLED) else _SPELLED

SOCKET_TIMEOUT = {"socket.timeout.ms": 10_000}
"""By default, a broker that falls silent holds a request for a minute, long after its successor is
ready."""

# kafka_config may override these.
_DEFAULTS: dict[type, dict[str, Any]] = {
    AdminClient: SOCKET_TIMEOUT,
    Consumer: {
        **SOCKET_TIMEOUT,
        "check.crcs": True,
        # By default, a full queue stops fetching for a second, long after it has been emptied.
        "fetch.queue.backoff.ms": 10,
        "receive.message.max.bytes": 2**31 - 1,
    },
    Producer: {},
    ShareConsumer: {"check.crcs": True, "max.poll.records": 1},
}
_COMMON_DEFAULTS = {
    "client.id": "pylog",
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
}


class Callbacks:
    """Receives the clients' logs and errors, which arrive while they are polled."""

    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self.last_error: KafkaError | None = None
        """The latest reason why a broker could not be reached."""

    def log(self, level: int, template: str, *arguments: object) -> None:
        if _log.isEnabledFor(level):
            _log.log(level, "%s", self._scrub(template % arguments))

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # That summary would hide the cause.
            self.last_error = error


class Clients:
    """The pool of clients. It is thread-safe, since each step is one dict operation."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self.given = access.settings
        """The caller's `kafka_config`."""
        self.callbacks = Callbacks(access.scrub)
        self._all: dict[int, Any] = {}
        self._known_topics: dict[int, set[Hashable]] = {}
        self._idle: dict[int, tuple[object, float]] = {}
        self._requests: dict[int, Collection[Future[Any]]] = {}

    def make(
        self,
        kind: type[Client],
        settings: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
    ) -> Client:
        """Create a client, to be discarded later. kafka_config overrides only `defaults`."""
        plugins = filter(None, [_PLUGIN, self.given.get("plugin.library.paths")])
        config = {
            **_COMMON_DEFAULTS,
            **_DEFAULTS[kind],
            **(defaults or {}),
            **self._access.settings,
            "bootstrap.servers": self._access.servers,
            "allow.auto.create.topics": False,
            "plugin.library.paths": ";".join(map(str, plugins)),
            "logger": self.callbacks,
            "error_cb": self.callbacks.note,
            **settings,
        }
        if kind is ShareConsumer:  # It never creates one, and refuses the setting.
            del config["allow.auto.create.topics"]
        try:
            # The client would turn an interrupt into a TypeError.
            client = threads.shield(lambda: kind(config))
        except KafkaException as error:
            reason = error.args[0].str()
        else:
            self._all[id(client)], self._known_topics[id(client)] = client, set()
            return client
        # Raising outside the except block keeps the unscrubbed original out of the traceback.
        raise ValueError(f"kafka_config is not valid: {self._access.scrub(reason)}")

    def known_topics(self, client: object) -> set[Hashable]:
        """Return the set in which a client's users note the topics that it has fetched."""
        return self._known_topics.setdefault(id(client), set())

    def close_after(self, client: AdminClient, requests: Collection[Future[Any]]) -> None:
        """Give these requests a moment to end before the client is closed.

        librdkafka can abort the process, or hang, if a coordinator answers while it closes.
        """
        self._requests[id(client)] = requests

    def take_idle(self, purpose: object) -> Any:
        """Take the client that was last put back for this purpose, or return None."""
        for key, (its_purpose, _) in reversed(self._idle.copy().items()):
            if its_purpose == purpose and self._idle.pop(key, None) is not None:
                return self._all.get(key)
        return None

    def put_back(self, client: Client, purpose: object) -> None:
        if id(client) in self._all:
            self._idle[id(client)] = purpose, time.monotonic() + _IDLE_LIFE
        for key in list(self._idle.copy())[:-_MOST_IDLE]:
            if self._idle.pop(key, None) is not None:
                self.discard(self._all.get(key))

    def discard_unused(self) -> None:
        for key, (_, expiry) in self._idle.copy().items():
            if expiry < time.monotonic() and self._idle.pop(key, None) is not None:
                self.discard(self._all.get(key))

    def discard(self, client: Any) -> Future[None]:
        """Close a client in the background, dropping what it has not sent. This is idempotent."""
        self._known_topics.pop(id(client), None)
        mine = self._all.pop(id(client), None)
        requests = () if mine is None else self._requests.pop(id(client), ())

        def close() -> None:
            wait(requests, _DRAIN)
            blocking.call(_close, mine)

        return in_thread(close)

    def discard_all(self) -> list[Future[None]]:
        self._idle.clear()
        return [self.discard(client) for client in self._all.copy().values()]

    def abandon_all(self) -> None:
        """Leak the clients in a forked child, where freeing one would hang or crash."""
        for client in self._all.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
        self._all.clear()
        self._requests.clear()
        self._idle.clear()


def _close(client: Any) -> None:
    if isinstance(client, Producer):
        client.purge(blocking=False)
    if isinstance(client, AdminClient):
        client.__exit__(None, None, None)
    elif client is not None:
        client.close()
