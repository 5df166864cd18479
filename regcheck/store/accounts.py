"""The people who may use the stewards' pages, and their one-time invitations."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa

from regcheck.store.content import insert_if_new
from regcheck.store.database import Connection
from regcheck.store.tables import invitations, now, users


class Role(StrEnum):
    STEWARD = "steward"
    VIEWER = "viewer"
    DISABLED = "disabled"


@dataclass(frozen=True)
class User:
    """Raising `epoch` signs the user out everywhere."""

    name: str
    role: str
    password_hash: str
    epoch: int
    created_at: datetime


@dataclass(frozen=True)
class Invitation:
    """Without a `name`, it is the first one, and its holder chooses the name."""

    name: str | None
    role: str


def list_users(connection: Connection) -> list[User]:
    return [User(*row) for row in connection.execute(sa.select(users).order_by(users.c.name))]


def find_user(connection: Connection, name: str) -> User | None:
    query = sa.select(users).where(users.c.name == name)
    row = connection.execute(query).first()
    return None if row is None else User(*row)


def save_user(connection: Connection, name: str, role: str, password_hash: str) -> None:
    fresh = {"role": role, "password_hash": password_hash}
    if not insert_if_new(connection, users, name=name, epoch=0, **fresh):
        sign_out(connection, name, **fresh)


def sign_out(connection: Connection, name: str, **changes: object) -> None:
    """End all of a user's sessions, and make any `changes` to the account."""
    connection.execute(
        users.update().where(users.c.name == name).values(epoch=users.c.epoch + 1, **changes)
    )


def add_invitation(
    connection: Connection, token_hash: str, invitation: Invitation, expires_at: datetime
) -> None:
    """Earlier invitations for the same name lapse."""
    cancel_invitations(connection, invitation.name)
    connection.execute(
        invitations.insert().values(
            token_hash=token_hash, expires_at=expires_at, **vars(invitation)
        )
    )


def cancel_invitations(connection: Connection, name: str | None) -> None:
    connection.execute(
        invitations.update().where(invitations.c.name == name).values(expires_at=now())
    )


def find_invitation(
    connection: Connection, token_hash: str, *, use: bool = False
) -> Invitation | None:
    valid = sa.and_(
        invitations.c.token_hash == token_hash,
        invitations.c.used_at.is_(None),
        invitations.c.expires_at > now(),
    )
    columns = (invitations.c.name, invitations.c.role)
    using = invitations.update().where(valid).values(used_at=now()).returning(*columns)
    row = connection.execute(using if use else sa.select(*columns).where(valid)).first()
    return None if row is None else Invitation(*row)
