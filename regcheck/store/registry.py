"""Models and their versions."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from regcheck.errors import ConfigurationError, did_you_mean
from regcheck.store.content import insert_if_new
from regcheck.store.database import Connection
from regcheck.store.tables import models, now, versions


@dataclass(frozen=True, kw_only=True)
class Version:
    """One state of a model.

    Attributes
    ----------
    declared : dict
        The hashes of the registration and of its files when it was last applied. A version made
        in another way inherits them, so that applying the same files again undoes nothing.
    record : dict, optional
        The evidence, change, interpretation and remaining uncertainty behind it.
    """

    model: str
    number: int
    registration: dict[str, Any]
    declared: dict[str, str]
    reference_name: str
    reference_sha256: str
    created_by: str
    reason: str
    record: dict[str, str] | None = None
    created_at: datetime = field(default_factory=now)


_COLUMNS = [versions.c[f.name] for f in fields(Version)]


def lock_model(connection: Connection, name: str) -> None:
    """Make this model's other writers wait until the transaction ends. Creates it if need be."""
    insert_if_new(connection, models, name=name)
    connection.execute(
        sa.select(models).where(models.c.name == name).with_for_update(key_share=True)
    )


def model_names(connection: Connection) -> list[str]:
    return list(
        connection.scalars(sa.select(versions.c.model).distinct().order_by(versions.c.model))
    )


def versions_of(connection: Connection, name: str) -> list[Version]:
    """The newest first."""
    query = sa.select(*_COLUMNS).where(versions.c.model == name).order_by(versions.c.number.desc())
    return [Version(**row) for row in connection.execute(query).mappings()]


def get_version(connection: Connection, name: str, number: int | None = None) -> Version:
    """By default the newest."""
    for version in versions_of(connection, name):
        if number in (None, version.number):
            return version
    known = model_names(connection)
    hint = did_you_mean(name, known) or " Register it with `regcheck register`."
    raise ConfigurationError(f"There is no model {name!r}.{hint}")


def baseline_json(connection: Connection, version: Version) -> str:
    here = (versions.c.model == version.model) & (versions.c.number == version.number)
    return connection.execute(sa.select(versions.c.baseline).where(here)).scalar_one()


def add_version(connection: Connection, version: Version, baseline: str) -> None:
    connection.execute(versions.insert().values(**asdict(version), baseline=baseline))
