"""Invitations, passwords and the slowing of guesses."""

from __future__ import annotations

import hashlib
import secrets
import threading
import time
from collections import OrderedDict
from datetime import timedelta
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from regcheck.errors import DecisionError
from regcheck.store import accounts
from regcheck.store.accounts import Invitation, Role, User
from regcheck.store.database import Store
from regcheck.store.tables import now

SHORTEST_PASSWORD = 10
_INVITATION_LASTS = timedelta(days=2)
_LONGEST_NAME = 80
_HASHER = PasswordHasher()
_HASHING = threading.Semaphore(2)  # Each hash takes 64 MB.


def invite(store: Store, name: str | None, role: Role) -> str:
    """The path of a one-time link at which a password is chosen. Only its hash is stored."""
    token = secrets.token_urlsafe(32)
    invitation = Invitation(None if name is None else _plain_name(name), role)
    with store.writing() as connection:
        accounts.add_invitation(connection, _hash(token), invitation, now() + _INVITATION_LASTS)
    return f"/welcome/{token}"


def find_invitation(store: Store, token: str) -> Invitation | None:
    with store.reading() as connection:
        return accounts.find_invitation(connection, _hash(token))


def accept(store: Store, token: str, name: str, password: str) -> User:
    if len(password) < SHORTEST_PASSWORD:
        raise DecisionError(f"Choose a password of at least {SHORTEST_PASSWORD} characters.")
    with _HASHING:
        hashed = _HASHER.hash(password)
    with store.writing() as connection:
        invitation = accounts.find_invitation(connection, _hash(token), use=True)
        if invitation is None:
            raise DecisionError("This link has been used, or has expired.")
        name = invitation.name or _plain_name(name)
        if invitation.name is None and accounts.find_user(connection, name):
            raise DecisionError("That name is taken.")
        accounts.save_user(connection, name, invitation.role, hashed)
        user = accounts.find_user(connection, name)
    assert user is not None
    return user


def verify(store: Store, name: str, password: str) -> User | None:
    """An unknown name takes as long as a known one."""
    with store.reading() as connection:
        user = accounts.find_user(connection, name.strip()) if name.isprintable() else None
    try:
        with _HASHING:
            _HASHER.verify(user.password_hash if user else _decoy(), password)
    except VerificationError:
        return None
    return user if user and user.role != Role.DISABLED else None


class Throttle:
    """After some free tries, each further one has to wait twice as long as the last."""

    _FIRST_WAIT, _LONGEST_WAIT, _MOST_KEYS = 15.0, 900.0, 10_000

    def __init__(self, free: int) -> None:
        self._free, self._lock = free, threading.Lock()
        self._tries: OrderedDict[str, tuple[int, float]] = OrderedDict()

    def wait_for(self, key: str) -> float:
        """Seconds until a try is allowed. If it is 0, the try is counted, before it can finish."""
        with self._lock:
            count, last = self._tries.get(key, (0, 0.0))
            since = time.monotonic() - last
            count *= since < 4 * self._LONGEST_WAIT
            wait = min(self._FIRST_WAIT * 2 ** min(count - self._free, 10), self._LONGEST_WAIT)
            if count >= self._free and since < wait:
                return wait - since
            self._tries[key] = (count + 1, time.monotonic())
            self._tries.move_to_end(key)
            if len(self._tries) > self._MOST_KEYS:
                self._tries.popitem(last=False)
            return 0.0

    def forgive(self, key: str) -> None:
        with self._lock:
            self._tries.pop(key, None)


def _plain_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise DecisionError(f"A name has 1 to {_LONGEST_NAME} ordinary characters.")
    return name


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_urlsafe())
