"""Rows from a read-only SQL query."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from regcheck.errors import ConfigurationError, DataError, SourceError
from regcheck.intake.files import Delivery, arrow_column, as_text
from regcheck.intake.scratch import Spool

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}
_CELLS_AT_ONCE = 2**19


class Fetched:
    """A query's rows, in parts that wait on disk if they are many.

    Each part's types come from its own values. `schema` has types that can hold them all.
    """

    def __init__(self, names: list[str], scratch: Path | None) -> None:
        self.schema = pa.schema([(name, pa.null()) for name in names])
        self.n_rows, self._spool = 0, Spool(scratch)
        self._parts: list[tuple[range, int, int]] = []  # Its rows, and where its bytes lie.

    def add(self, columns: list[pa.Array]) -> None:
        part, start = pa.table(columns, self.schema.names), self._spool.size
        with pa.ipc.new_stream(self._spool, part.schema) as stream:
            stream.write_table(part)
        self._parts.append((range(self.n_rows, self.n_rows + len(part)), start, self._spool.size))
        self.n_rows += len(part)
        self.schema = pa.schema(map(_holding_both, self.schema, part.schema))

    def tables(self, start: int, stop: int) -> Iterator[pa.Table]:
        with self._spool.open() as file:
            for rows, first, last in self._parts:
                if rows.start < stop and start < rows.stop:
                    file.seek(first)
                    part = pa.ipc.open_stream(file.read(last - first)).read_all()
                    own = part[max(start - rows.start, 0) : stop - rows.start]
                    yield pa.table(
                        list(map(_cast, own.columns, self.schema.types)), self.schema.names
                    )

    def delivery(self, name: str, start: int = 0, stop: int | None = None) -> Delivery:
        tables = self.tables(start, self.n_rows if stop is None else stop)
        return Delivery.of_arrow(self.schema, tables, name, self._spool.scratch)


def run_query(
    url: str,
    query: str,
    name: str,
    *,
    watermark: str | None = None,
    since: str | None = None,
    again: bool = False,
    limit: int | None = None,
    scratch: Path | None = None,
) -> Fetched:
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
            fetched = Fetched(list(result.keys()), scratch)
            for rows in result.partitions(_CELLS_AT_ONCE // len(fetched.schema) + 1):
                fetched.add([arrow_column(cells) for cells in zip(*rows, strict=True)])
    except sa.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        # Only the database's complaints about the query's own text are sure to quote no record.
        safe = isinstance(error, sa.exc.ProgrammingError | sa.exc.OperationalError)
        reason = str(cause).splitlines()[0] if safe else type(cause).__name__
        # SQLite calls a mistake in the query operational too, but gives it the code 1.
        passing = (
            isinstance(error, sa.exc.OperationalError)
            and getattr(cause, "sqlite_errorcode", 0) != 1
        )
        kind = SourceError if passing else DataError
        raise kind(f"The query for {name} failed: {reason}") from None
    return fetched


def batches_by(
    fetched: Fetched, watermark: str, name: str, *, split: bool, taken: tuple[str | None, int]
) -> Iterator[tuple[Delivery, str, int]]:
    """Ordered rows as deliveries, each with its last watermark and how many rows have that.

    `taken` is the same pair from last time. If that watermark has gained rows since, as when
    a load was half done, all its rows are delivered again.
    """
    if watermark not in fetched.schema.names:
        raise DataError(f"The query for {name} returns no column {watermark!r}.")
    marks = (
        mark for part in fetched.tables(0, fetched.n_rows) for mark in part[watermark].to_pylist()
    )
    batches: list[tuple[int, int, str, int]] = []
    start = stop = 0
    for mark, rows in groupby(marks):
        if mark is None:
            raise DataError(
                f"The query for {name} returns rows with no {watermark}, which would never be "
                "checked."
            )
        count = sum(1 for _ in rows)
        stop += count
        if stop == count and str(mark) == taken[0] and count <= taken[1]:
            start = stop
        elif split or stop == fetched.n_rows:
            batches.append((start, stop, str(mark), count))
            start = stop
    for start, stop, mark, count in batches:
        yield fetched.delivery(f"{name}-query", start, stop), mark, count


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


def _holding_both(first: pa.Field, second: pa.Field) -> pa.Field:
    try:
        both = [pa.schema([first]), pa.schema([second])]
        return pa.unify_schemas(both, promote_options="permissive")[0]
    except pa.ArrowException:
        return first.with_type(pa.string())


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if kind == pa.string() != cells.type:
        return pa.chunked_array([as_text(cells.to_pylist())])
    try:
        return cells.cast(kind)
    except pa.ArrowException:
        raise DataError(
            f"The query returns a column that mixes {cells.type} with {kind}, which cannot hold "
            "all its values. Cast the column to one type."
        ) from None
