"""Parquet, read and written a group of rows at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from regcheck.errors import DataError
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import Pieces, Table, require_width, rows_in_a_block


def parquet_pieces(stream: BinaryIO, options: ReadOptions) -> Pieces:
    """Small row groups share a piece."""
    with _opened(stream) as file:
        sizes = [file.metadata.row_group(j).num_rows for j in range(file.num_row_groups)]
        width = len(_frame(_with_index(file, file.schema_arrow.empty_table(), 0)).columns)
    readers, groups, first, n_rows = [], [], 0, 0
    for group, size in enumerate(sizes):
        groups.append(group)
        n_rows += size
        if 2 * (n_rows - first) >= rows_in_a_block(width):
            readers.append(partial(_tables, groups, first, options))
            groups, first = [], n_rows
    if groups or not readers:
        readers.append(partial(_tables, groups, first, options))
    return Pieces(readers, n_rows, width)


def arrow_blocks(
    stream: BinaryIO, groups: list[int] | None = None, first: int = 0
) -> Iterator[pa.Table]:
    """At least one block. `first` is the position of the first row in the row `groups`."""
    with _opened(stream) as file:
        size, start = rows_in_a_block(len(file.schema_arrow)), first
        if file.metadata.num_rows and groups != []:
            for block in file.iter_batches(size, groups):
                yield _with_index(file, pa.table(block), start)
                start += len(block)
        if start == first:
            yield _with_index(file, file.schema_arrow.empty_table(), start)


def write_parquet(sink: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """The same rows give the same bytes, however they are cut into tables."""
    schema = pa.schema(map(_roomy, schema), schema.metadata)
    size, held = rows_in_a_block(len(schema)), schema.empty_table()
    with parquet.ParquetWriter(sink, schema) as writer:
        for table in tables:
            held = pa.concat_tables([held, table.cast(schema)])
            while len(held) > size:
                writer.write_table(held.slice(0, size).combine_chunks())
                held = held.slice(size)
        writer.write_table(held.combine_chunks())


def _roomy(column: pa.Field) -> pa.Field:
    """Tables that each have a few categories can have many between them."""
    kind = column.type
    if not pa.types.is_dictionary(kind):
        return column
    return column.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))


@contextmanager
def _opened(stream: BinaryIO) -> Iterator[parquet.ParquetFile]:
    try:
        file = parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        require_width(len(file.schema_arrow))
        yield file
    except (pa.ArrowException, OSError):
        raise DataError("The Parquet file is damaged or cut short.") from None


def _tables(
    groups: list[int], first: int, options: ReadOptions, stream: BinaryIO
) -> Iterator[Table]:
    return (Table(_frame(block), options) for block in arrow_blocks(stream, groups, first))


def _with_index(file: parquet.ParquetFile, block: pa.Table, start: int) -> pa.Table:
    """pandas saves a named index of consecutive numbers as metadata only; it becomes a column."""
    for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *block.column_names):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == file.metadata.num_rows:
                own = numbers[start : start + len(block)]
                column = pa.arange(own.start, own.stop, own.step)
                block = block.add_column(0, str(index["name"]), column).replace_schema_metadata()
    return block


def _frame(block: pa.Table) -> pd.DataFrame:
    block = block.drop_columns([n for n in block.column_names if n.startswith("__index_level_")])
    return exact_frame(block)


def exact_frame(block: pa.Table) -> pd.DataFrame:
    def exact(kind: pa.DataType) -> pd.ArrowDtype | None:
        """pandas would turn integers with gaps into floats, which changes long keys."""
        return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None

    return block.to_pandas(ignore_metadata=True, types_mapper=exact, split_blocks=True)
