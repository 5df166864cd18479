"""Excel and OpenDocument workbooks."""

import datetime
import io
import re
import zipfile
from collections.abc import Collection, Iterable, Sequence

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from regcheck.errors import DataError, did_you_mean
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import (
    HEADER_SEARCH_ROWS,
    Table,
    header_matches,
    is_totals_row,
    require_width,
)
from regcheck.models.levels import label

_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(content: bytes, wanted: Collection[str], options: ReadOptions) -> Table:
    """Read the one visible sheet that holds the `wanted` columns."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        name, header_row = _find_sheet(book, wanted, options.sheet)
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        require_width(sheet.width)
        rows = sheet.to_python(preserve_errors=True)
    except CalamineError as error:
        raise DataError(f"The workbook cannot be opened: {error}") from None

    _require_saved_values(content, name)
    first_line = (sheet.start or (0, 0))[0] + header_row + 2
    numbered: Iterable[tuple[int, Sequence[object]]] = enumerate(rows[header_row + 1 :], first_line)
    records = {line: row for line, row in numbered if any(str(cell).strip() for cell in row)}
    header = [label(cell) for cell in rows[header_row]]
    columns = zip(*records.values(), strict=True) if records else [()] * len(header)
    frame = pd.DataFrame({j: _column(cells) for j, cells in enumerate(columns)})
    frame.columns = header
    totals = {}
    if records and is_totals_row(records[max(records)]):
        totals[len(records) - 1] = max(records)
    return Table(frame, options.model_copy(update={"sheet": name}), False, totals)


def _find_sheet(
    book: CalamineWorkbook, wanted: Collection[str], only: str | None
) -> tuple[str, int]:
    if only is not None and only not in book.sheet_names:
        raise DataError(f"There is no sheet {only!r}.{did_you_mean(only, book.sheet_names)}")
    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    found = {}
    for name in visible if only is None else [only]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        head = sheet.to_python(nrows=HEADER_SEARCH_ROWS)
        if matches := [header_matches(row, wanted) for row in head]:
            found[name] = (max(matches), matches.index(max(matches)))
    if not found:
        raise DataError("The workbook has no visible sheet with data.")
    most = max(count for count, _ in found.values())
    best = [name for name, (count, _) in found.items() if count == most]
    if len(best) > 1 and most:
        raise DataError(
            f"The sheets {' and '.join(map(repr, best))} fit equally well. "
            "Choose one with `sheet` (--sheet)."
        )
    return best[0], found[best[0]][1]


def _require_saved_values(content: bytes, sheet: str) -> None:
    """A formula that no spreadsheet program has worked out would be read as an empty cell."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = (
            archive.read(n)
            for n in archive.namelist()
            if re.fullmatch(r"xl/worksheets/\w+\.xml", n)
        )
        found = [
            match[1].decode()
            for xml in parts
            if b"<f" in xml and (match := _UNSAVED_FORMULA.search(xml))
        ]
    if not found:
        return
    from openpyxl import load_workbook

    cells = load_workbook(io.BytesIO(content), read_only=True)[sheet]
    for address in found:  # It may be on another sheet, where it does no harm.
        if cells[address].data_type == "f":
            raise DataError(
                f"Cell {address} holds a formula with no saved value. Open the workbook in a "
                "spreadsheet program, and save it again."
            )


def _column(cells: tuple[object, ...]) -> pd.Series:
    """Numbers stay numbers, so that no decimal mark has to be guessed; a mixed column stays
    mixed.
    """
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds and kinds <= {float, int}:
        return pd.Series([None if cell == "" else cell for cell in cells], dtype="float64")
    if kinds <= {str}:
        return pd.Series(cells, dtype="str")
    return pd.Series([_plain(cell) for cell in cells], dtype=object)


def _plain(cell: object) -> object:
    if isinstance(cell, CellError):
        return cell.value
    return label(pd.Timestamp(cell)) if isinstance(cell, datetime.date) else cell
