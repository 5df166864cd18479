"""A table as it arrived, and how its headers are matched to the names that a model uses."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from regcheck.errors import DataError
from regcheck.intake.options import ReadOptions
from regcheck.models.levels import label
from regcheck.stats.arrays import Positions, found_in

MOST_COLUMNS = 10_000
LONGEST_CELL = 100_000
HEADER_SEARCH_ROWS = 50  # How far down a title and notes may push the header.
BLOCK_CELLS = 2**22

_TOTAL = re.compile(r"\s*((grand|sub)[ -]?)?(totals?|sum)\s*:?\s*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """Cells in their original order and spelling. Empty rows are not records, and are left out.

    Attributes
    ----------
    typed : bool
        Whether the source gave its columns types. If so, text is text on purpose.
    totals : dict
        The position of each row that sums up others, with its line number in the file.
    positions : ndarray, optional
        If these are only some rows of a batch, the position in it of each, in rising order.
    readings : dict, optional
        For such rows, as for `parse_columns`.
    """

    frame: pd.DataFrame
    options: ReadOptions = field(default_factory=ReadOptions)
    typed: bool = True
    totals: dict[int, int] = field(default_factory=dict)
    positions: Positions | None = None
    readings: dict[str, str] | None = None

    @classmethod
    def of(cls, source: Table | pd.DataFrame) -> Table:
        if isinstance(source, Table):
            return source
        if not isinstance(source, pd.DataFrame):
            raise DataError(f"Expected a pandas DataFrame, not {type(source).__name__}.")
        require_width(source.shape[1])
        return cls(source, typed=any(dtype.kind in "iuf" for dtype in source.dtypes))

    @classmethod
    def joined(cls, tables: Sequence[Table]) -> Table:
        """Consecutive parts of one file."""
        if len(tables) == 1:
            return tables[0]
        columns = zip(*([cells for _, cells in t.frame.items()] for t in tables), strict=True)
        starts = np.cumsum([0, *map(len, tables)]).tolist()
        totals = {
            start + row: line
            for start, table in zip(starts, tables, strict=False)
            for row, line in table.totals.items()
        }
        frame = _frame_of(list(map(concatenated, columns)), tables[0], starts[-1])
        return replace(tables[0], frame=frame, totals=totals, positions=None)

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Positions) -> Table:
        """Some of the rows, which must be in rising order."""
        totals = {
            int(place): line
            for row, line in self.totals.items()
            for place in found_in(rows, np.array([row]))
        }
        frame = _frame_of(
            [cells_at(rows, cells) for _, cells in self.frame.items()], self, len(rows)
        )
        return replace(self, frame=frame, totals=totals, positions=self.in_batch(rows))

    def in_batch(self, rows: Positions) -> Positions:
        """The positions in the batch of some of the rows."""
        return rows if self.positions is None else self.positions[rows]

    def rows_at(self, positions: Iterable[int]) -> Positions:
        """The reverse of `in_batch`."""
        wanted = np.fromiter(positions, np.intp)
        return wanted if self.positions is None else np.searchsorted(self.positions, wanted)

    def spelling(self, position: int, column: int) -> str:
        """One cell as it arrived, given its row's position in the batch."""
        cell = self.frame.iat[self.rows_at([position])[0], column]
        return "" if pd.api.types.is_scalar(cell) and pd.isna(cell) else label(cell)

    def sha256(self) -> str:
        """Of the headers and cells, for a table that came with no bytes of its own."""
        digest = hashlib.sha256(repr(self.frame.columns.tolist()).encode())
        for _, cells in self.frame.items():
            hashable = cells.astype("str") if cells.dtype == object else cells
            digest.update(pd.util.hash_pandas_object(hashable, index=False).to_numpy().tobytes())
        return digest.hexdigest()

    def locate(self, names: Collection[str]) -> dict[str, int]:
        """The position of each name among the headers; an exact match beats a near one."""
        exact: dict[str, list[int]] = {}
        near: dict[str, list[int]] = {}
        for j, header in enumerate(map(str, self.frame.columns.tolist())):
            exact.setdefault(header, []).append(j)
            if header not in names:
                near.setdefault(fold(header), []).append(j)
        found = {}
        for name in names:
            matches = exact.get(name) or near.get(fold(name), [])
            if len(matches) > 1:
                raise DataError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
            if matches:
                found[name] = matches[0]
        return found


@dataclass(frozen=True)
class Pieces:
    """A file cut up so that each piece can be read on its own, as one table or several.

    The file has at most `most_rows` records.
    """

    readers: Sequence[Callable[[BinaryIO], Iterator[Table]]]
    most_rows: int = 0
    width: int = 0


def rows_in_a_block(width: int) -> int:
    return max(BLOCK_CELLS // max(width, 16), 1)


def _frame_of(columns: list[pd.Series], like: Table, n_rows: int) -> pd.DataFrame:
    """Headers may repeat, so they are set last."""
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(n_rows), copy=False)
    return frame.set_axis(like.frame.columns, axis=1)


def cells_at(rows: Positions, column: pd.Series) -> pd.Series:
    """Without the other rows' categories, which may be as many as those rows."""
    cells = pd.Series(column.array.take(rows), dtype=column.dtype, copy=False)
    return cells.cat.remove_unused_categories() if cells.dtype == "category" else cells


def concatenated(parts: Sequence[pd.Series]) -> pd.Series:
    """pandas would turn categories into text where the parts have different ones."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if parts[0].dtype == "category" and len({part.cat.categories.dtype for part in parts}) == 1:
        same = all(part.dtype == parts[0].dtype for part in parts)
        return pd.Series(union_categoricals(parts, sort_categories=not same, ignore_order=True))
    return pd.concat(parts, ignore_index=True)


def fold(text: str) -> str:
    """What stays of a name when case and spacing are ignored.

    >>> fold("  Net   COST ")
    'net cost'
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def header_matches(row: Iterable[object], wanted: Collection[str]) -> int:
    return len({fold(str(cell)) for cell in row} & {fold(name) for name in wanted})


def require_width(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise DataError(f"The table has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}.")


def is_totals_row(cells: Sequence[object]) -> bool:
    """Whether a row says "Total" and holds no other word."""
    words = [cell for cell in cells if isinstance(cell, str) and re.search(r"[^\W\d_]{2}", cell)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))
