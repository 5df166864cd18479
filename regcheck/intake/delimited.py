"""CSV and its relatives, read as text so that no cell is changed on the way in."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from regcheck.errors import DataError
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import (
    HEADER_SEARCH_ROWS,
    LONGEST_CELL,
    Pieces,
    Table,
    header_matches,
    is_totals_row,
    require_width,
)

_SEPARATORS = ",;\t|"
_HEAD = 2**22  # Bytes searched for the header.
_END_OF_FILE = b"\x1a"
PIECE_BYTES = 2**24


@dataclass(frozen=True)
class Span:
    """Whole records: their bytes in the file, and how many lines come before them.

    After the `last` there are only empty rows.
    """

    start: int
    stop: int
    lines_before: int
    last: bool = False

    def read(self, stream: BinaryIO) -> bytes:
        stream.seek(self.start)
        return stream.read(self.stop - self.start)


@dataclass(frozen=True)
class Layout:
    """Where the records lie in UTF-8 text. `options` holds the separator that was found."""

    header: list[str]
    options: ReadOptions
    spans: list[Span]
    most_rows: int

    @classmethod
    def of(cls, stream: BinaryIO, wanted: Collection[str], options: ReadOptions) -> Layout:
        """Find the header from the `wanted` column names, then cut up what is below it."""
        head = _decoded(stream.read(_HEAD), 0, whole=False)
        text = head.removeprefix("\ufeff")
        separator, header, offset, first = find_header(
            text.removesuffix(_END_OF_FILE.decode()), wanted, options.separator
        )
        require_width(len(header))
        start, size = (
            len(head[: len(head) - len(text) + offset].encode()),
            stream.seek(0, io.SEEK_END),
        )
        spans: list[Span] = []
        lines, last, filled = first, False, 0
        content = re.compile(rb'[^\s\x1a"%s]' % re.escape(separator.encode()))
        while not last:
            last = size - start < 1.25 * PIECE_BYTES
            stream.seek(start)
            data = stream.read(-1 if last else PIECE_BYTES)
            length = len(data) if last else _whole_records(data, separator) or len(data)
            filled = len(spans) if content.search(data, 0, length) else filled
            spans.append(Span(start, start + length, lines))
            start, lines = start + length, lines + _count_lines(data, length)
        spans[filled:] = [replace(span, last=True) for span in spans[filled:]]
        most_rows = lines - first + (not data.endswith((b"\n", b"\r")))
        return cls(header, options.model_copy(update={"separator": separator}), spans, most_rows)

    def pieces(self) -> Pieces:
        readers = [partial(_tables, self.header, self.options, span) for span in self.spans]
        return Pieces(readers, self.most_rows, len(self.header))


def not_text(encoding: str, position: int) -> DataError:
    return DataError(
        f"The file is not {encoding} text (at byte {position:,}). "
        "Save it as UTF-8, or set `encoding` (--encoding), for example to cp1252 or utf-16."
    )


def _decoded(data: bytes, start: int, *, whole: bool = True) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, whole)
    except UnicodeDecodeError as error:
        raise not_text("utf-8", start + error.start) from None


def _whole_records(data: bytes, separator: str) -> int:
    """How many bytes lead up to the last line end that is not inside quotes."""
    # A quote opens a cell only at the cell's start. Anywhere else it is a plain character.
    at_start = rb"(?:^|(?<=[\r\n])|(?<=%s))" % re.escape(separator.encode())
    closed = re.compile(
        rb'(?:[^"]*+(?:%s"[^"]*+(?:""[^"]*+)*+"|(?!%s)"))*+[^"]*+' % (at_start, at_start)
    )
    end = len(data) - data.endswith(b"\r")  # That may be the first half of a line end.
    while True:
        end = max(data.rfind(b"\n", 0, end), data.rfind(b"\r", 0, end)) + 1
        if b'"' not in data or (match := closed.match(data, 0, end)) is None or match.end() == end:
            return end
        end = match.end()


def _count_lines(data: bytes, length: int) -> int:
    lines = data.count(b"\n", 0, length)
    if b"\r" in data:
        lines += data.count(b"\r", 0, length) - data.count(b"\r\n", 0, length)
    return lines


def _tables(
    header: list[str], options: ReadOptions, span: Span, stream: BinaryIO
) -> Iterator[Table]:
    data = span.read(stream).removesuffix(_END_OF_FILE * span.last)
    if not data.isascii():
        _decoded(data, span.start)
    body = _Body(data, str(options.separator), len(header), span.lines_before)
    frame = _without_empty_rows(body.parse()).to_pandas()
    frame.columns = header
    totals = {}
    if span.last and len(frame) and is_totals_row(frame.iloc[-1].tolist()):
        totals[len(frame) - 1] = max(line for line, _ in body.records())
    yield Table(frame, options, False, totals)


def find_header(
    text: str, wanted: Collection[str], separator: str | None
) -> tuple[str, list[str], int, int]:
    """The separator, the header's cells, and the character and line at which the header ends."""
    best, best_rank = None, (-1, 0)
    for candidate in separator or _SEPARATORS:
        stream = io.StringIO(text, newline="")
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
    """Text from below the header. Arrow parses it; the slower csv module explains any trouble."""

    def __init__(self, data: bytes, separator: str, width: int, lines_before: int) -> None:
        self.data, self.separator, self.width = data, separator, width
        self.lines_before = lines_before

    def parse(self) -> pa.Table:
        names = [str(j) for j in range(self.width)]
        quotes = self.data.count(b'"') if b'"' in self.data else 0
        try:
            cells = arrow_csv.read_csv(
                pa.py_buffer(self.data),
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
        stream = io.StringIO(self.data.decode(), newline="")
        reader = csv.reader(stream, delimiter=self.separator, strict=True)
        line = self.lines_before + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row):
                    self._require_whole(row, line)
                    yield line, row[: self.width]
                line = self.lines_before + reader.line_num + 1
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
