"""A delivery written out again with some cells changed and some rows left out, and nothing else."""

from __future__ import annotations

import codecs
import csv
import datetime
import io
import json
import math
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from regcheck.errors import DataError
from regcheck.intake.delimited import Layout
from regcheck.intake.files import Cut, Delivery, Format, arrow_column
from regcheck.intake.options import ReadOptions
from regcheck.intake.parquet import arrow_blocks, write_parquet
from regcheck.intake.scratch import Spool
from regcheck.intake.table import Table
from regcheck.models.levels import label

_MOST_EXCEL_ROWS = 1_048_575
_LONGEST_EXCEL_CELL = 32_767


@dataclass(frozen=True)
class NewValue:
    """A cell's new value, as a text file should spell it and as a typed one should hold it."""

    text: str
    value: object


@dataclass(frozen=True)
class Edits:
    """`cells` maps a row's position, then a column's, to the new value."""

    cells: Mapping[int, Mapping[int, NewValue]] = field(default_factory=dict)
    dropped: Collection[int] = ()

    def __bool__(self) -> bool:
        return bool(self.cells or self.dropped)

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.array(sorted({*self.cells, *self.dropped}), dtype=np.intp)

    def within(self, start: int, n_rows: int) -> Edits:
        """For a table of only these rows."""
        first, last = np.searchsorted(self._rows, [start, start + n_rows])
        rows = self._rows[first:last].tolist()
        return Edits(
            {row - start: self.cells[row] for row in rows if row in self.cells},
            {row - start for row in rows if row in self.dropped},
        )


def rewrite(
    source: Delivery, cut: Cut, wanted: Collection[str], edits: Edits, name: str
) -> Delivery:
    """The edited batch, whose `cut` is already made, in the format that `name` asks for.

    In its own format, no other byte moves, and text and Parquet are never whole in memory.
    """
    target, options = Delivery(name, b""), cut.first.options
    if target.format is Format.WORKBOOK and target.suffix != ".xlsx":
        raise DataError(f"regcheck writes workbooks as .xlsx, not {target.suffix}.")
    parts: Iterable[bytes]
    if source.format is Format.WORKBOOK or not keeps_layout(source, cut.first, target):
        if source.format is Format.PARQUET:
            with cut.plain.open() as stream:
                _require_flat(next(arrow_blocks(stream)).schema)
        parts = [_convert(cut.whole(), edits, target)]
    elif not edits:
        parts = source.unpacked().parts()
    elif source.format is Format.TEXT:
        parts = _encoded(_edit_text(cut.plain, wanted, options, edits), options.encoding)
    elif source.format is Format.JSON_LINES:
        parts = [_edit_json_lines(cut.plain.content, cut.whole(), edits)]
    else:
        parts = _edit_parquet(cut.plain, cut.first, edits).parts()
    return Delivery.of_parts(name, _packed(parts) if target.gzipped else parts, source.scratch)


def _packed(parts: Iterable[bytes]) -> Iterator[bytes]:
    """As gzip, with no time in its header, so that the same rows give the same bytes."""
    packer = zlib.compressobj(6, wbits=16 + zlib.MAX_WBITS)
    yield from map(packer.compress, parts)
    yield packer.flush()


def keeps_layout(source: Delivery, table: Table, target: Delivery) -> bool:
    """Text keeps its separator, unless its name changes between .tsv and another ending."""
    if target.format is not Format.TEXT or source.format is not Format.TEXT:
        return target.format is source.format
    tabs = table.options.separator == "\t"
    return source.suffix == target.suffix or tabs == (target.suffix == ".tsv")


def _edit_text(
    plain: Delivery, wanted: Collection[str], options: ReadOptions, edits: Edits
) -> Iterator[str]:
    with plain.open() as stream:
        layout, start = Layout.of(stream, wanted, options), 0
        stream.seek(0)
        yield stream.read(layout.spans[0].start).decode()
        for span, reader in zip(layout.spans, layout.pieces().readers, strict=True):
            n_rows = sum(map(len, reader(stream)))
            text, own = span.read(stream).decode(), edits.within(start, n_rows)
            yield "".join(_edit_records(text, str(layout.options.separator), own)) if own else text
            start += n_rows


def _edit_records(text: str, separator: str, edits: Edits) -> Iterator[str]:
    position = 0
    for raw, row in _raw_records(text, separator):
        if not any(cell.strip() for cell in row):
            yield raw
            continue
        if position in edits.cells:
            raw = _edit_record(raw, row, edits.cells[position], separator)
        if position not in edits.dropped:
            yield raw
        position += 1


def _encoded(texts: Iterable[str], encoding: str) -> Iterator[bytes]:
    try:
        yield from codecs.iterencode(texts, encoding)
    except UnicodeError:
        raise DataError(f"A corrected value cannot be written in {encoding}.") from None


def _raw_records(text: str, separator: str) -> Iterator[tuple[str, list[str]]]:
    stream, start = io.StringIO(text, newline=""), 0
    for row in csv.reader(iter(stream.readline, ""), delimiter=separator):
        yield text[start : stream.tell()], row
        start = stream.tell()


def _edit_record(raw: str, row: list[str], cells: Mapping[int, NewValue], separator: str) -> str:
    """Each cell keeps its quotes, or its lack of them."""
    parts, start = [], 0
    for j, cell in enumerate(row):
        quoted = raw.startswith('"', start)
        start += len(cell) + (cell.count('"') + 2) * quoted + 1
        text = cells[j].text if j in cells else cell
        quoted = quoted or (
            j in cells and any(mark in text for mark in (separator, '"', "\n", "\r"))
        )
        parts.append('"' + text.replace('"', '""') + '"' if quoted else text)
    return separator.join(parts) + raw[start - 1 :]


def _edit_json_lines(content: bytes, table: Table, edits: Edits) -> bytes:
    out, position = [], 0
    for line in io.StringIO(
        content.decode(table.options.encoding).removeprefix("\ufeff"), newline=""
    ):
        if line.strip() and position in edits.cells:
            changes = {
                table.frame.columns[j]: new.value for j, new in edits.cells[position].items()
            }
            record = json.dumps(json.loads(line) | changes, ensure_ascii=False, default=label)
            line = record + line[len(line.rstrip("\r\n")) :]
        if not line.strip() or position not in edits.dropped:
            out.append(line)
        position += bool(line.strip())
    return "".join(out).encode(table.options.encoding)


def _edit_parquet(plain: Delivery, table: Table, edits: Edits) -> Delivery:
    def edited(blocks: Iterable[pa.Table]) -> Iterator[pa.Table]:
        start = 0
        for block in blocks:
            yield _edit_arrow(block, table, edits.within(start, len(block)))
            start += len(block)

    spool = Spool(plain.scratch)
    with plain.open() as stream:
        blocks = arrow_blocks(stream)
        first = next(blocks)
        write_parquet(spool, first.schema, edited(chain([first], blocks)))
    return Delivery(plain.name, spool)


def _edit_arrow(arrow: pa.Table, table: Table, edits: Edits) -> pa.Table:
    for j in sorted({j for cells in edits.cells.values() for j in cells}):
        name = table.frame.columns[j]
        position, kind = arrow.column_names.index(name), arrow.schema.field(name).type
        values = arrow[name].to_pylist()
        try:
            for row, cells in edits.cells.items():
                if j in cells:
                    values[row] = _as_arrow(cells[j], kind)
            arrow = arrow.set_column(position, arrow.schema.field(name), pa.array(values, kind))
        except pa.ArrowException:
            raise DataError(
                f"A corrected value does not fit the type of {name} ({kind}). Release as CSV "
                "instead."
            ) from None
    stays = np.ones(len(arrow), dtype=bool)
    stays[list(edits.dropped)] = False
    return arrow.filter(stays)


def _as_arrow(new: NewValue, kind: pa.DataType) -> object:
    """Cast from text, as that refuses what would be rounded."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if new.value is None:
        return None
    text = (
        new.text if pa.types.is_string(kind) or pa.types.is_large_string(kind) else label(new.value)
    )
    return pa.scalar(text).cast(kind).as_py()


def _require_flat(schema: pa.Schema) -> None:
    for column in schema:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if (
            pa.types.is_nested(kind)
            or "binary" in str(kind)
            or isinstance(kind, pa.BaseExtensionType)
        ):
            raise DataError(
                f"Only Parquet can hold the column {column.name!r} ({kind}) exactly. Release as "
                "Parquet instead."
            )


def _convert(table: Table, edits: Edits, target: Delivery) -> bytes:
    header = [str(name) for name in table.frame.columns]
    columns = [
        [_plain(cell) for cell in column.astype(object).where(column.notna(), None)]
        for _, column in table.frame.items()
    ]
    for row, cells in edits.cells.items():
        for j, new in cells.items():
            textual = isinstance(table.frame.dtypes.iloc[j], pd.StringDtype)
            columns[j][row] = new.text if textual else _plain(new.value)
    columns = [
        [cell for row, cell in enumerate(cells) if row not in edits.dropped] for cells in columns
    ]
    rows = zip(*columns, strict=True)

    if target.format is Format.PARQUET:
        arrow = pa.table([arrow_column(cells) for cells in columns], header)
        return Delivery.of_arrow(arrow.schema, [arrow], "").content
    if target.format is Format.WORKBOOK:
        return _workbook(table.options.sheet, header, list(rows))
    out = io.StringIO(newline="")
    if target.format is Format.JSON_LINES:
        for record in rows:
            print(
                json.dumps(
                    dict(zip(header, record, strict=True)), ensure_ascii=False, default=label
                ),
                file=out,
            )
    else:
        writer = csv.writer(
            out, delimiter="\t" if target.suffix == ".tsv" else ",", lineterminator="\n"
        )
        writer.writerows(
            [header, *(["" if c is None else label(c) for c in cells] for cells in rows)]
        )
    return out.getvalue().encode()


def _plain(cell: object) -> object:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, float) and math.isinf(cell):
        return str(cell)  # Neither JSON nor Excel has such a number.
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _workbook(title: str | None, header: list[str], rows: list[tuple[object, ...]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(rows) > _MOST_EXCEL_ROWS:
        raise DataError(f"A sheet holds at most {_MOST_EXCEL_ROWS:,} rows. Release as CSV instead.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet(title and title[:31])

    def cell_of(value: object) -> object:
        long = isinstance(value, int) and abs(value) >= 1e15  # Excel would round it.
        if value is None or (isinstance(value, int | float | Decimal) and not long):
            return value
        if isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None:
            return value
        if len(label(value)) > _LONGEST_EXCEL_CELL:
            raise DataError(
                f"A cell of Excel holds at most {_LONGEST_EXCEL_CELL:,} characters. Release as "
                "CSV instead."
            )
        cell = WriteOnlyCell(sheet, label(value))
        cell.data_type = "s"  # Text that starts with = is still text.
        return cell

    try:
        with closing(sheet):
            for row in (header, *rows):
                sheet.append([cell_of(value) for value in row])
    except IllegalCharacterError:
        raise DataError(
            "A cell has a character that Excel cannot hold. Release as CSV instead."
        ) from None
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()
