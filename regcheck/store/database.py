"""The connection to SQLite or PostgreSQL, and its transactions."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from regcheck.errors import ConfigurationError, StoreError
from regcheck.settings import Settings

Connection = sa.Connection
HEAD = "0001"  # The newest migration. Knowing it here spares every command Alembic's import.
_PATIENCE = 120  # Seconds that a writer waits for another.
_MIGRATION_LOCK = 7_420_001


class Store:
    """The database, brought up to date on first use."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        with _as_store_error():
            self.engine = _migrated_engine(_url(self.settings))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with _as_store_error(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction: all of it is stored, or none."""
        with _as_store_error(), self.engine.execution_options(writes=True).begin() as connection:
            yield connection


@contextmanager
def _as_store_error() -> Iterator[None]:
    """The database's own message can quote a record, so only its first line is passed on."""
    try:
        yield
    except (sa.exc.SQLAlchemyError, sqlite3.Error) as error:
        reason = str(getattr(error, "orig", None) or error).splitlines()[0]
        raise StoreError(f"The store cannot be used: {reason}") from None


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        url = sa.URL.create("sqlite", database=str(settings.home / "regcheck.db"))
    else:
        url = parse_url(settings.database_url.get_secret_value(), "REGCHECK_DATABASE_URL")
    if url.get_backend_name() == "sqlite" and url.database:
        try:
            Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not Path(url.database).exists():  # SQLite's side files copy this one's mode.
                os.close(os.open(url.database, os.O_CREAT | os.O_RDONLY, 0o600))
        except OSError as error:
            raise StoreError(
                f"The store cannot be made at {url.database}: {error.strerror}"
            ) from None
    elif url.get_backend_name() != "postgresql":
        raise ConfigurationError("REGCHECK_DATABASE_URL must name PostgreSQL or a SQLite file.")
    return url


def parse_url(text: str, source: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(f"{source} is not a database URL.") from None
    plain = url.drivername in ("postgres", "postgresql")
    return url.set(drivername="postgresql+psycopg") if plain else url


@cache
def _engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() == "sqlite":
        engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": _PATIENCE})
        sa.event.listen(engine, "connect", _prepare_sqlite)
        sa.event.listen(engine, "begin", _begin_sqlite)
        return engine
    try:
        return sa.create_engine(
            url, hide_parameters=True, pool_pre_ping=True, connect_args={"connect_timeout": 10}
        )
    except ImportError:
        raise ConfigurationError(
            "PostgreSQL needs the extra: pip install 'regcheck[postgres]'"
        ) from None


def _prepare_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # Transactions are begun in `_begin_sqlite`.
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # Changing the mode does not wait for a lock.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA recursive_triggers = ON")  # Or REPLACE would pass the guards.


def _begin_sqlite(connection: Connection) -> None:
    """A writer takes its lock at once: one that asks later fails instead of waiting."""
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _migrated_engine(url: sa.URL) -> sa.Engine:
    engine = _engine(url)
    with engine.connect() as connection:
        if revision_of(connection) == HEAD:
            return engine
    from alembic import command, config, util

    with engine.execution_options(writes=True).begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "regcheck.store:migrations")
        try:
            command.upgrade(setup, "head")
        except util.CommandError:
            raise StoreError(
                "The store was written by a newer regcheck. Upgrade this one."
            ) from None
    return engine


def revision_of(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table("regcheck_revision"):
        return None
    return connection.scalar(sa.text("SELECT version_num FROM regcheck_revision"))
