"""A store's connection to a cluster: its clients, its timeout, and its admin requests."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from pylog._base.errors import Closed, Unavailable, Unsupported
from pylog._kafka.connection import errors
from pylog._kafka.connection.access import Access
from pylog._kafka.connection.clients import Client, Clients
from pylog._kafka.connection.waiting import LONGEST_REQUEST, SLICE, Deadline, are_done, in_thread
from pylog._native import blocking
from pylog._process import forks, threads

T = TypeVar("T")

Request = Callable[[AdminClient, float], Any]
"""Starts an admin request with a timeout in seconds, and returns a future or a dict of them."""

# A request to a broker that has since died is retried, each time with a longer timeout.
_FIRST_ATTEMPT = 2.0
_FIRST_PAUSE, _LAST_PAUSE = 0.005, 0.25
_QUIET_BEFORE_SEARCH, _LONGEST_SEARCH = 0.3, 0.5
_ANY_TOPIC = "__consumer_offsets"
_CLOSING = 2.0


def rpc(method: Callable[..., Any], *arguments: Any, **options: Any) -> Request:
    """Bind a method of AdminClient to all its arguments but the timeout."""
    return lambda admin, seconds: method(admin, *arguments, **options, request_timeout=seconds)


def operation(method: Callable[..., Any], *arguments: Any, **options: Any) -> Request:
    """Like `rpc`, for a change that the broker finishes before it answers."""
    bound = partial(rpc, method, *arguments, **options)
    return lambda admin, seconds: bound(operation_timeout=seconds)(admin, seconds)


class Dependent(Protocol):
    def close_with_store(self) -> None: ...


class Connection:
    """A connection is thread-safe. A forked child creates clients of its own."""

    def __init__(self, access: Access, *, readonly: bool, timeout: float) -> None:
        self.url = access.url
        self.readonly = readonly
        self.timeout = timeout
        self.clients = Clients(access)
        self.cluster_id: str | None = None
        self.broker_settings: dict[str, str | None] | None = None
        self._dependents: weakref.WeakKeyDictionary[Dependent, None] = weakref.WeakKeyDictionary()
        self.tasks: list[Callable[[], object]] = [self.clients.discard_unused]
        """These run in the background, several times a second, and must not block."""
        self.topic_epoch = 0
        """This rises when a topic is recreated, so that no client that knew it is reused."""
        self._scrub = access.scrub
        self._closed = threads.Flag()
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self.clients.abandon_all()
        was_closed, self._closed = self._closed.is_set(), threads.Flag()
        if was_closed:
            self._closed.set()
        self._starting = threading.Lock()
        self._admin: AdminClient | None = None
        self._search: futures.Future[Any] | None = None
        self._calls: set[object] = set()

    def adopt(self, dependent: Dependent) -> None:
        self._dependents[dependent] = None

    def dependents(self) -> list[Dependent]:
        """List the producers and consumers to close first. Other threads may be adding more."""
        return [each for ref in self._dependents.keyrefs() if (each := ref()) is not None]

    def deadline(self) -> Deadline:
        return Deadline(self.timeout)

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def check_open(self) -> None:
        if self._closed.is_set():
            raise Closed("the store is closed")

    def check_writable(self) -> None:
        self.check_open()
        if self.readonly:
            raise Unsupported(f"{self.url} was opened read-only")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps close() from destroying a client under a call. Call check_open() every slice."""
        self._calls.add(call := object())
        try:
            self.check_open()
            yield
        finally:
            self._calls.discard(call)

    @contextmanager
    def borrow(
        self,
        kind: type[Client],
        settings: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
    ) -> Iterator[Client]:
        """Lend a client to this caller alone. It returns to the pool unless the block raises."""
        purpose = self.topic_epoch, kind, tuple(settings.items())
        with self.in_use():
            if (client := self.clients.take_idle(purpose)) is None:
                client = self.clients.make(kind, settings, defaults)
        try:
            yield client
        except BaseException:
            self.clients.discard(client)
            raise
        self.clients.put_back(client, purpose)

    def in_thread(self, call: Callable[[], T]) -> futures.Future[T]:
        """Start a client's call that blocks for longer than a slice. See `wait`."""

        def guarded() -> T:
            with self.in_use():
                return call()

        return in_thread(guarded)

    def translate(self, error: KafkaError, doing: str) -> Exception:
        """`doing` completes "could not ...". Raise the result `from None`."""
        return errors.translate(error, f"could not {doing}: {self._scrub(error.str())}")

    def timed_out(self, doing: str, reason: str | None = None) -> Unavailable:
        if reason is None and (last_error := self.clients.callbacks.last_error) is not None:
            reason = last_error.str()
        because = f": {self._scrub(reason)}" if reason else ""
        return Unavailable(f"could not {doing} within {self.timeout:g} s at {self.url}{because}")

    def attempts(self, deadline: Deadline) -> Iterator[None]:
        """Yield once, and then again after growing pauses until the deadline."""
        pause = _FIRST_PAUSE
        while True:
            self.check_open()
            yield
            self._closed.wait(deadline.left(pause))
            if deadline.has_passed:
                return
            pause = min(2 * pause, _LAST_PAUSE)

    def wait(self, future: futures.Future[T], doing: str, deadline: Deadline) -> T:
        """Wait for a future, and return its result or raise its exception untranslated."""
        quiet = Deadline(_QUIET_BEFORE_SEARCH)
        while not are_done([future], deadline.left(SLICE)):
            self.check_open()
            if quiet.has_passed:
                self._search_for_controller()
                quiet.renew()
            last_error = self.clients.callbacks.last_error
            if last_error is not None and _is_refusal(last_error):
                self.clients.callbacks.last_error = None
                raise self.translate(last_error, doing)
            if deadline.has_passed:
                raise self.timed_out(doing)
        self.check_open()
        return future.result()

    def _search_for_controller(self) -> None:
        """Fetch metadata to find a live controller, or the client waits for a dead one."""
        if self._search is None or are_done([self._search], 0):
            admin = self._admin_client()
            self._search = self.in_thread(
                lambda: blocking.call(admin.list_topics, _ANY_TOPIC, _LONGEST_SEARCH)
            )

    def ask(
        self,
        request: Request,
        doing: str,
        deadline: Deadline | None = None,
        *,
        changes: bool = False,
        retries: bool = True,
        of_coordinator: bool = False,
    ) -> Any:
        """Make an admin request, retry after transient errors, and return its result or results.

        A request that `changes` something is not repeated merely for being slow.
        """
        deadline, reason = deadline or self.deadline(), None
        timeout = deadline.left() if changes or not retries else _FIRST_ATTEMPT
        for _ in self.attempts(deadline):
            seconds = deadline.left(timeout)
            if of_coordinator:
                attempt = partial(self._ask_coordinator, request, doing, seconds)
            else:
                attempt = partial(self._ask_anyone, request, doing, seconds, deadline)
            try:
                # The client turns an interrupt into a SystemError.
                answer = threads.shield(attempt)
            except KafkaException as failure:
                error = failure.args[0]
            else:
                self.clients.callbacks.last_error = None
                return answer
            if errors.kind_of(error) is not Unavailable or not retries:
                raise self.translate(error, doing)
            if error.code() == KafkaError._TIMED_OUT:
                timeout *= 2
            else:
                reason = error.str()
        raise self.timed_out(doing, reason)

    def _ask_anyone(self, request: Request, doing: str, seconds: float, deadline: Deadline) -> Any:
        with self.in_use():
            pending = request(self._admin_client(), seconds)
        return self._results(pending, doing, deadline)

    def _results(self, pending: Any, doing: str, deadline: Deadline) -> Any:
        if isinstance(pending, dict):
            return {key: self.wait(one, doing, deadline) for key, one in pending.items()}
        return self.wait(pending, doing, deadline)

    def _ask_coordinator(self, request: Request, doing: str, seconds: float) -> Any:
        """Ask a coordinator. A client that fails is dropped, since it may never find one again."""
        with self.borrow(AdminClient, {}) as admin:
            with self.in_use():
                admin.poll(0)
                # librdkafka can abort the process once it has timed out a request that was still
                # waiting for a group's coordinator. So such a request gets the longest timeout
                # allowed, and is given up here.
                pending = request(admin, LONGEST_REQUEST)
                requests = pending.values() if isinstance(pending, dict) else [pending]
                self.clients.close_after(admin, requests)
            try:
                return self._results(pending, doing, Deadline(min(seconds, LONGEST_REQUEST / 2)))
            except Unavailable:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def _admin_client(self) -> AdminClient:
        with self._starting:
            if self._admin is None:
                admin = self.clients.make(AdminClient, {})
                threads.start(lambda: self._poll_in_background(admin), "pylog_kafka")
                self._admin = admin
            return self._admin

    def _poll_in_background(self, admin: AdminClient) -> None:
        with suppress(Closed):
            while not self._closed.wait(SLICE):
                with self.in_use():
                    admin.poll(0)
                    for task in self.tasks:
                        task()

    def close(self) -> None:
        """Close without waiting for the cluster. A slow client finishes in the background."""
        self._closed.set()
        deadline = Deadline(_CLOSING)
        while self._calls and not deadline.has_passed:
            time.sleep(_FIRST_PAUSE)
        are_done(self.clients.discard_all(), deadline.left())


def _is_refusal(error: KafkaError) -> bool:
    """Tell refused credentials from a broker that went away during authentication."""
    is_final = "SASL authentication error" in error.str() or "mechanism" in error.str()
    return error.code() == KafkaError._AUTHENTICATION and is_final
