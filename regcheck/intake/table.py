"""A table as it arrived, and how its headers are matched to the names that a model uses."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from regcheck.errors import DataError
from regcheck.intake.options import ReadOptions

MOST_COLUMNS = 10_000
LONGEST_CELL = 100_000
HEADER_SEARCH_ROWS = 50  # How far down a title and notes may push the header.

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
    """

    frame: pd.DataFrame
    options: ReadOptions = field(default_factory=ReadOptions)
    typed: bool = True
    totals: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Table | pd.DataFrame) -> Table:
        if isinstance(source, Table):
            return source
        if not isinstance(source, pd.DataFrame):
            raise DataError(f"Expected a pandas DataFrame, not {type(source).__name__}.")
        require_width(source.shape[1])
        return cls(source, typed=any(dtype.kind in "iuf" for dtype in source.dtypes))

    def __len__(self) -> int:
        return len(self.frame)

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
