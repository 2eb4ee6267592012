"""What a server reads: a stream of frames, requests, logins, settings, and its file of users."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from pylog._serve.limits import Budget, Lease
from pylog._serve.log import configs
from pylog._serve.network.connection import Connection
from pylog._serve.protocol import consumers
from pylog._serve.protocol.decoding import Malformed
from pylog._serve.protocol.errors import Refusal
from pylog._serve.requests import dispatch
from pylog._serve.security import scram, users
from tools.fuzz import requests
from tools.fuzz.parsers.parser import Parser, saved
from tools.fuzz.samples import SEPARATOR


def _frames(data: bytes) -> None:
    """However the network cuts a stream, the server finds the requests that it holds."""
    pieces = data.split(SEPARATOR)
    rest, wanted = b"".join(pieces), []
    while len(rest) >= 4 and (end := 4 + int.from_bytes(rest[:4])) <= len(rest):
        wanted.append(rest[4:end])
        rest = rest[end:]

    def recv(most_bytes: int) -> bytes:
        while pieces and not pieces[0]:
            del pieces[0]
        if not pieces:
            return b""
        piece, pieces[0] = pieces[0][:most_bytes], pieces[0][most_bytes:]
        return piece

    def recv_into(buffer: memoryview) -> int:
        piece = recv(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    socket: Any = SimpleNamespace(recv=recv, recv_into=recv_into)
    session: Any = SimpleNamespace(is_admitted=False, lease=Lease(Budget(2**30)))
    connection, found = Connection(socket, session), list[bytes]()
    try:
        while True:
            found += map(bytes, connection._receive())
    except EOFError:
        assert found == wanted
    except Malformed:
        assert found == wanted[: len(found)] and int.from_bytes(rest[:4]) > len(data)


def _request(data: bytes) -> None:
    """The input is also tried as the subscription that a member sends when it joins."""
    consumers.subscribed_topics(data, budget := Budget(2**40))
    session: Any = SimpleNamespace(is_admitted=True, lease=Lease(budget))
    dispatch._parse(session, memoryview(data))


def _settings(data: bytes) -> None:
    lines = (line.partition("=") for line in data.decode(errors="replace").split("\n"))
    configs.translate({key: text if sign else None for key, sign, text in lines}, {}, {})


def _log_in(data: bytes) -> None:
    exchange = scram.Exchange("sha256", lambda _: users.Credential(1, b"s", bytes(32), bytes(32)))
    with suppress(scram.LoginFailed):
        nonce = b""
        for message in data.split(SEPARATOR):
            nonce = exchange.answer(message.replace(b"NONCE", nonce)).partition(b",")[0]
    assert not exchange.is_proven


_KEYS = {
    name: users._spell(users.Credential(1, b"s", *[hashlib.new(digest).digest()] * 2))
    for name, digest in users.MECHANISMS.items()
}
_USERS = json.dumps({"users": {"u": _KEYS}}).encode()

PARSERS = {
    "frames": Parser(_frames, [b"\0\0<next>\0\2ab\0\0\0\0\0\0\0\3c<next>de\0"]),
    "protocol": Parser(
        _request,
        lambda _: [each for each in requests.seeds() if SEPARATOR not in each],
        (Malformed,),
    ),
    "configs": Parser(
        _settings,
        [f"{key}=1".encode() for key in (*configs._TRANSLATED, *configs._KEPT)],
        (Refusal,),
    ),
    "logins": Parser(_log_in, [b"n,,n=u,r=x<next>c=biws,NONCE,p=" + b"A" * 43 + b"="]),
    "users": Parser(lambda data: users.read(saved(data)), [_USERS], (ValueError,), reads_json=True),
}
