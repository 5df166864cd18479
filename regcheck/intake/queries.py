"""Rows from a read-only SQL query."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from regcheck.errors import ConfigurationError, DataError
from regcheck.intake.files import Delivery, arrow_column

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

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
    since: str | None = None,
    again: bool = False,
    limit: int | None = None,
) -> pa.Table:
    """The query's rows; with a `watermark` column, in its order and only those `since` a value.

    With `again`, rows that have that very value count too.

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
        if since is not None:  # Rows with no watermark are fetched in order to be refused.
            bound = _as_bound(since, mark, url)
            statement = statement.where((mark >= bound if again else mark > bound) | mark.is_(None))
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
    table: pa.Table, watermark: str, name: str, *, split: bool, taken: tuple[str | None, int]
) -> Iterator[tuple[Delivery, str, int]]:
    """Ordered rows as deliveries, each with its last watermark and how many rows have that.

    `taken` is the same pair from last time. If that watermark has gained rows since, as when
    a load was half done, all its rows are delivered again.
    """
    if watermark not in table.column_names:
        raise DataError(f"The query for {name} returns no column {watermark!r}.")
    if table[watermark].null_count:
        raise DataError(
            f"The query for {name} returns rows with no {watermark}, which would never be checked."
        )
    marks = [str(mark) for mark in table[watermark].to_pylist()]
    counts, (last, n_taken) = Counter(marks), taken
    if last is not None and counts[last] <= n_taken:
        table, marks = table.slice(counts[last]), marks[counts[last] :]
    ends = [
        j
        for j in range(1, len(marks) + 1)
        if j == len(marks) or (split and marks[j] != marks[j - 1])
    ]
    for start, end in zip([0, *ends], ends, strict=False):
        yield (
            Delivery.of_arrow(table.slice(start, end - start), f"{name}-query"),
            marks[end - 1],
            counts[marks[end - 1]],
        )


def _driver_url(url: str) -> str:
    if url.startswith("sqlite:///") and "?" not in url:  # Or a mistyped path would make a new file.
        return f"sqlite:///file:{url.removeprefix('sqlite:///')}?mode=ro&uri=true"
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)


def _as_bound(value: str, mark: ColumnElement[Any], url: str) -> ColumnElement[Any]:
    """Servers read text as the column's type, but SQLite ranks any text above any number."""
    import sqlalchemy as sa

    text = sa.bindparam("since", value, sa.types.NullType())
    if url.startswith("sqlite") and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value):
        number = float(value) if "." in value else int(value)
        return sa.case((sa.func.typeof(mark) == "text", text), else_=number)
    return text


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    tables = [pa.table({"cells": part}) for part in parts] or [pa.table({"cells": pa.nulls(0)})]
    try:
        return pa.concat_tables(tables, promote_options="permissive")["cells"]
    except pa.ArrowException:
        return pa.chunked_array([part.cast(pa.string()) for part in parts])
