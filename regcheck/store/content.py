"""Original bytes, kept once under their hash, in chunks that are each a Zstandard frame."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from regcheck.errors import StoreError
from regcheck.progress import advance
from regcheck.store.database import Connection, Store
from regcheck.store.tables import chunks

if TYPE_CHECKING:
    from regcheck.intake.files import Delivery

_CHUNK = 2**23
_CHUNKS_AT_ONCE = 8


def insert_if_new(connection: Connection, table: sa.Table, **values: object) -> bool:
    """Insert a row unless it would repeat a unique one; say whether it was inserted."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    statement = insert(table).values(**values).on_conflict_do_nothing()
    return connection.execute(statement.returning(*table.primary_key)).first() is not None


def keep(connection: Connection, delivery: Delivery) -> None:
    """Store whichever chunks are not there yet."""
    for positions in _missing(connection, delivery):
        _add(connection, delivery, _compressed(delivery, positions))


def keep_ahead(store: Store, delivery: Delivery, stop: Event | None = None) -> None:
    """Store most of a large delivery in short transactions, so that `keep` holds no one up."""
    with store.reading() as connection:
        groups = _missing(connection, delivery)[:-1]
    for done, positions in enumerate(groups, 1):
        if stop and stop.is_set():
            return
        frames = _compressed(delivery, positions)
        with store.writing() as connection:
            _add(connection, delivery, frames)
        advance(done, len(groups))


@contextmanager
def keeping_ahead(store: Store, delivery: Delivery) -> Iterator[None]:
    """The same, while other work goes on. It mostly waits for the disk."""
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        keeping = pool.submit(keep_ahead, store, delivery, stop)
        try:
            yield
            keeping.result()
        finally:
            stop.set()


def recall(connection: Connection, name: str, sha256: str, scratch: Path | None = None) -> Delivery:
    import pyarrow as pa  # Here, so that listing the queue loads no numerical library.

    from regcheck.intake.files import Delivery

    def parts() -> Iterator[bytes]:
        query = sa.select(chunks.c.content).where(chunks.c.sha256 == sha256)
        for position in _positions(connection, sha256):
            frame = connection.scalar(query.where(chunks.c.position == position))
            try:
                yield pa.CompressedInputStream(pa.BufferReader(frame), "zstd").read()
            except OSError:  # A damaged frame, which the hash then shows.
                return

    delivery = Delivery.of_parts(name, parts(), scratch)
    if delivery.sha256 != sha256:
        raise StoreError(f"The stored copy of {sha256[:12]} is damaged. Restore it from a backup.")
    return delivery


def _positions(connection: Connection, sha256: str) -> list[int]:
    return sorted(connection.scalars(sa.select(chunks.c.position).where(chunks.c.sha256 == sha256)))


def _missing(connection: Connection, delivery: Delivery) -> list[list[int]]:
    """In groups that are few enough to hold in memory."""
    every = range(max(delivery.size - 1, 0) // _CHUNK + 1)
    missing = sorted(set(every) - set(_positions(connection, delivery.sha256)))
    return [missing[j : j + _CHUNKS_AT_ONCE] for j in range(0, len(missing), _CHUNKS_AT_ONCE)]


def _compressed(delivery: Delivery, positions: list[int]) -> dict[int, bytes]:
    import pyarrow as pa

    def frame(position: int) -> bytes:
        with delivery.open() as stream:
            stream.seek(position * _CHUNK)
            return pa.compress(stream.read(_CHUNK), "zstd", asbytes=True)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return dict(zip(positions, pool.map(frame, positions), strict=True))


def _add(connection: Connection, delivery: Delivery, frames: dict[int, bytes]) -> None:
    for position, frame in frames.items():
        insert_if_new(connection, chunks, sha256=delivery.sha256, position=position, content=frame)
