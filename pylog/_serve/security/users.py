"""The file of users. It is JSON, and holds SCRAM's salted keys in place of any password."""

from __future__ import annotations

import fcntl
import hashlib
import hmac
import json
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pylog._base.checks import check_label, check_number

MECHANISMS = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
"""Each mechanism's hash."""
ITERATIONS = 16_384  # The most that Kafka's Java client is sure to take.
SALT_BYTES = 24


class Credential(NamedTuple):
    iterations: int
    salt: bytes
    stored_key: bytes
    server_key: bytes


Users = dict[str, dict[str, Credential]]
"""By name, and then by mechanism."""


def _derive(password: str, digest: str) -> Credential:
    salt = secrets.token_bytes(SALT_BYTES)
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), salt, ITERATIONS)
    stored_key = hashlib.new(digest, hmac.digest(salted, b"Client Key", digest)).digest()
    return Credential(ITERATIONS, salt, stored_key, hmac.digest(salted, b"Server Key", digest))


def _parse(stored: dict[str, Any], digest: str) -> Credential:
    salt, *keys = (bytes.fromhex(stored[name]) for name in Credential._fields[1:])
    if {len(key) for key in keys} != {hashlib.new(digest).digest_size}:
        raise ValueError("a key has the wrong size")
    return Credential(check_number("iterations", stored["iterations"], 1, 2**31 - 1), salt, *keys)


def _spell(credential: Credential) -> dict[str, Any]:
    fields = credential._asdict().items()
    return {name: value.hex() if isinstance(value, bytes) else value for name, value in fields}


def read(path: str | os.PathLike[str]) -> Users:
    content = Path(path).read_bytes()
    try:
        return {
            name: {each: _parse(stored[each], digest) for each, digest in MECHANISMS.items()}
            for name, stored in json.loads(content)["users"].items()
        }
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise ValueError(
            f"{path} is not a file of users, or is damaged: restore it, or move it away and "
            "make a new one with pylog user add"
        ) from None


def _edit(given: str | os.PathLike[str], change: Callable[[Users], object]) -> None:
    """Replace the file in one step. A new one is for its owner alone."""
    path = Path(given).resolve()
    directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        users = read(path) if path.exists() else {}
        change(users)
        spelt = {name: {x: _spell(each[x]) for x in each} for name, each in sorted(users.items())}
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with open(descriptor, "w") as file:
                if path.exists():
                    os.fchown(descriptor, path.stat().st_uid, path.stat().st_gid)
                    os.fchmod(descriptor, path.stat().st_mode)
                print(json.dumps({"users": spelt}, indent=1), file=file, flush=True)
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        os.fsync(directory)
    finally:
        os.close(directory)


def add(path: str | os.PathLike[str], name: str, password: str) -> None:
    """Add a user, or give one a new password."""
    check_label("a user's name", name)
    if not password:
        raise ValueError("a password cannot be empty")
    keys = {mechanism: _derive(password, digest) for mechanism, digest in MECHANISMS.items()}
    _edit(path, lambda users: users.update({name: keys}))


def remove(path: str | os.PathLike[str], name: str) -> None:
    def drop(users: Users) -> None:
        if users.pop(name, None) is None:
            raise ValueError(f"there is no user {name!r} in {path}")

    _edit(path, drop)
