"""CSV and its relatives, read as text so that no cell is changed on the way in."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from regcheck.errors import DataError
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import (
    HEADER_SEARCH_ROWS,
    LONGEST_CELL,
    Table,
    header_matches,
    is_totals_row,
    require_width,
)

_SEPARATORS = ",;\t|"
_HEAD = 2**22  # Characters searched for the header.
_END_OF_FILE = "\x1a"


def read_delimited(content: bytes, wanted: Collection[str], options: ReadOptions) -> Table:
    """Find the header from the `wanted` column names, then read every cell below it."""
    try:
        text = content.decode(options.encoding).removeprefix("\ufeff").removesuffix(_END_OF_FILE)
    except UnicodeError as error:
        raise DataError(
            f"The file is not {options.encoding} text (at byte {getattr(error, 'start', 0):,}). "
            "Save it as UTF-8, or set `encoding` (--encoding), for example to cp1252 or utf-16."
        ) from None
    separator, header, offset, header_line = find_header(text, wanted, options.separator)
    require_width(len(header))
    body = _Body(text, offset, separator, len(header), header_line)
    cells = _without_empty_rows(body.parse())
    frame = cells.to_pandas()
    frame.columns = header
    totals = {}
    if len(frame) and is_totals_row(frame.iloc[-1].tolist()):
        totals[len(frame) - 1] = max(line for line, _ in body.records())
    return Table(frame, options.model_copy(update={"separator": separator}), False, totals)


def find_header(
    text: str, wanted: Collection[str], separator: str | None
) -> tuple[str, list[str], int, int]:
    """The separator, the header's cells, and the character and line at which the header ends."""
    best, best_rank = None, (-1, 0)
    for candidate in separator or _SEPARATORS:
        stream = io.StringIO(text[:_HEAD], newline="")
        reader = csv.reader(iter(stream.readline, ""), delimiter=candidate)
        try:
            for row in islice(reader, HEADER_SEARCH_ROWS):
                matches = header_matches(row, wanted)
                rank = (matches, 0 if matches else sum(bool(cell.strip()) for cell in row))
                if rank > best_rank and any(row):
                    best, best_rank = (candidate, row, stream.tell(), reader.line_num), rank
                if matches == len(wanted) > 0:
                    break
        except csv.Error:
            continue  # With the wrong separator, a whole line can look like one oversized cell.
    if best is None:
        raise DataError("The file has no header row: it is empty, or is not a table.")
    if "\x00" in "".join(best[1]):
        raise DataError("The file is not a text table, or needs `encoding` (--encoding) utf-16.")
    return best


class _Body:
    """The text below the header. Arrow parses it; the slower csv module explains any trouble."""

    def __init__(self, text: str, offset: int, separator: str, width: int, line: int) -> None:
        self.text, self.offset = text, offset
        self.separator, self.width, self.header_line = separator, width, line

    def parse(self) -> pa.Table:
        names = [str(j) for j in range(self.width)]
        data = pa.py_buffer(self.text.encode()).slice(len(self.text[: self.offset].encode()))
        quotes = self.text.count('"', self.offset) if '"' in self.text else 0
        try:
            cells = arrow_csv.read_csv(
                data,
                arrow_csv.ReadOptions(column_names=names, block_size=2**22),
                arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=quotes > 0),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return self._parse_slowly(names)
        # Arrow lets an open quote swallow the following rows without a word.
        spans_lines = quotes and any(
            pc.any(pc.match_substring(column, end)).as_py()
            for column in cells.columns
            for end in "\n\r"
        )
        longest = max(pc.max(pc.binary_length(column)).as_py() or 0 for column in cells.columns)
        if quotes % 2 or spans_lines or longest > LONGEST_CELL:
            return self._parse_slowly(names)
        return cells

    def _parse_slowly(self, names: list[str]) -> pa.Table:
        rows = [row for _, row in self.records()]
        columns = zip(*rows, strict=True) if rows else [()] * self.width
        return pa.table([pa.array(column, pa.large_string()) for column in columns], names)

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its line number."""
        stream = io.StringIO(self.text[self.offset :], newline="")
        reader = csv.reader(stream, delimiter=self.separator, strict=True)
        line = self.header_line + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row):
                    self._require_whole(row, line)
                    yield line, row[: self.width]
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise DataError(
                    f"Line {line:,} has a cell of over {LONGEST_CELL:,} characters, or a quote "
                    "that is never closed."
                ) from None
            raise DataError(
                f"Line {line:,} has a quote that is never closed, or a stray one ({error})."
            ) from None

    def _require_whole(self, row: list[str], line: int) -> None:
        if len(row) < self.width or any(cell.strip() for cell in row[self.width :]):
            raise DataError(
                f"Line {line:,} has {len(row)} {'cell' if len(row) == 1 else 'cells'} where the "
                f"header has {self.width}. Look there for a note, a cut-off row, or a "
                f"{self.separator!r} inside a value that is not in quotes."
            )
        for cell in row:
            if len(cell) > LONGEST_CELL:
                raise DataError(f"Line {line:,} has a cell of over {LONGEST_CELL:,} characters.")
            inner = cell.splitlines()[1:]
            if inner and self.width > 2 and inner[-1].count(self.separator) >= 1:
                joined = sum(part.count(self.separator) for part in cell.splitlines())
                if joined == len(inner) * (self.width - 1):
                    raise DataError(f"Line {line:,} has a stray quote, which swallows other rows.")


def _without_empty_rows(cells: pa.Table) -> pa.Table:
    empty = None
    for column in cells.columns:
        blank = pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return cells
    return cells.filter(pc.invert(empty))
