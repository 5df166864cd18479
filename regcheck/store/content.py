"""Original bytes, kept once under their hash, in chunks that are each a Zstandard frame."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from regcheck.errors import StoreError
from regcheck.store.database import Connection
from regcheck.store.tables import chunks

_CHUNK = 2**23


def insert_if_new(connection: Connection, table: sa.Table, **values: object) -> bool:
    """Insert a row unless it would repeat a unique one; say whether it was inserted."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    statement = insert(table).values(**values).on_conflict_do_nothing()
    return connection.execute(statement.returning(*table.primary_key)).first() is not None


def keep(connection: Connection, sha256: str, content: bytes) -> None:
    import pyarrow as pa  # Here, so that listing the queue loads no numerical library.

    def compressed(start: int) -> bytes:
        return pa.compress(memoryview(content)[start : start + _CHUNK], "zstd", asbytes=True)

    if connection.scalar(sa.select(chunks.c.position).where(chunks.c.sha256 == sha256)) is not None:
        return
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = pool.map(compressed, range(0, max(len(content), 1), _CHUNK))
        for position, part in enumerate(parts):
            insert_if_new(connection, chunks, sha256=sha256, position=position, content=part)


def recall(connection: Connection, sha256: str) -> bytes:
    import pyarrow as pa

    query = sa.select(chunks.c.content).where(chunks.c.sha256 == sha256).order_by(chunks.c.position)
    frames, content = pa.BufferReader(b"".join(connection.scalars(query))), b""
    with suppress(OSError):  # A damaged frame, which the hash then shows.
        content = pa.CompressedInputStream(frames, "zstd").read()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise StoreError(f"The stored copy of {sha256[:12]} is damaged. Restore it from a backup.")
    return content
