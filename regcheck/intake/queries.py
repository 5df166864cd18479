"""Rows from a read-only SQL query."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from regcheck.errors import ConfigurationError, DataError
from regcheck.intake.files import Delivery, arrow_column

_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}
_ROWS_AT_ONCE = 50_000


def run_query(
    url: str,
    query: str,
    name: str,
    *,
    watermark: str | None = None,
    after: str | None = None,
    limit: int | None = None,
) -> pa.Table:
    """The query's rows; with a `watermark` column, in its order and only those `after` a value.

    The query runs as a subquery in a read-only transaction, which is always rolled back.
    """
    import sqlalchemy as sa

    inner = sa.text(re.sub(r"(?<!\\):", r"\\:", query.strip().removesuffix(";")) + "\n")
    statement: sa.Select[Any] = sa.select(sa.text("*")).select_from(
        inner.columns().subquery("batch")
    )
    if watermark is not None:
        mark: sa.ColumnClause[Any] = sa.column(watermark)
        statement = statement.order_by(mark)
        if after is not None:
            statement = statement.where(
                mark > sa.bindparam("after", _as_bound(after, url), sa.types.NullType())
            )
    try:
        engine = sa.create_engine(_driver_url(url), poolclass=sa.NullPool, hide_parameters=True)
    except (sa.exc.ArgumentError, ValueError, ImportError) as error:
        raise ConfigurationError(
            f"The database URL for {name} is wrong, or its driver is missing "
            f"({type(error).__name__})."
        ) from None
    try:
        with engine.connect() as connection:
            if engine.dialect.name in _READ_ONLY:
                connection.exec_driver_sql(_READ_ONLY[engine.dialect.name])
            result = connection.execution_options(stream_results=True).execute(
                statement.limit(limit)
            )
            names = list(result.keys())
            parts = [
                [arrow_column(c) for c in zip(*rows, strict=True)]
                for rows in result.partitions(_ROWS_AT_ONCE)
            ]
    except sa.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        # Only the database's complaints about the query's own text are sure to quote no record.
        safe = isinstance(error, sa.exc.ProgrammingError | sa.exc.OperationalError)
        reason = str(cause).splitlines()[0] if safe else type(cause).__name__
        raise DataError(f"The query for {name} failed: {reason}") from None
    return pa.table([_joined([part[j] for part in parts]) for j in range(len(names))], names)


def batches_by(
    table: pa.Table, watermark: str, name: str, *, split: bool
) -> Iterator[tuple[Delivery, str]]:
    """Rows that are in the watermark's order as deliveries, each with its last watermark."""
    if watermark not in table.column_names:
        raise DataError(f"The query for {name} returns no column {watermark!r}.")
    if table[watermark].null_count:
        raise DataError(
            f"The query for {name} returns rows with no {watermark}, which would never be checked."
        )
    marks = table[watermark].to_pylist()
    ends = [
        j
        for j in range(1, len(marks) + 1)
        if j == len(marks) or (split and marks[j] != marks[j - 1])
    ]
    for start, end in zip([0, *ends], ends, strict=False):
        yield (
            Delivery.of_arrow(table.slice(start, end - start), f"{name}-query"),
            str(marks[end - 1]),
        )


def _driver_url(url: str) -> str:
    if url.startswith("sqlite:///") and "?" not in url:  # Or a mistyped path would make a new file.
        return f"sqlite:///file:{url.removeprefix('sqlite:///')}?mode=ro&uri=true"
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)


def _as_bound(mark: str, url: str) -> object:
    """Servers read text as the column's type, but SQLite ranks any text above any number."""
    if url.startswith("sqlite") and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", mark):
        return float(mark) if "." in mark else int(mark)
    return mark


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    tables = [pa.table({"cells": part}) for part in parts] or [pa.table({"cells": pa.nulls(0)})]
    try:
        return pa.concat_tables(tables, promote_options="permissive")["cells"]
    except pa.ArrowException:
        return pa.chunked_array([part.cast(pa.string()) for part in parts])
