"""The text that identifies each record."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from regcheck.models.levels import label
from regcheck.stats.arrays import Mask, Positions


@dataclass(frozen=True, eq=False)
class Keys:
    """The cells of the key's columns, or with none, the rows' numbers from 1.

    Several parts are joined by ``|``. A record with an empty part is called ``row N``.
    `positions` are as in `Table`.
    """

    n_rows: int
    parts: tuple[pd.Series, ...] = ()
    positions: Positions | None = None

    @classmethod
    def of(cls, n_rows: int, columns: list[pd.Series], positions: Positions | None = None) -> Keys:
        return cls(n_rows, tuple(_comparable(column) for column in columns), positions)

    def missing(self) -> Mask:
        absent = np.zeros(self.n_rows, dtype=bool)
        for part in self.parts:
            absent |= part.isna().to_numpy()
        return absent

    def text(self, rows: Positions | None = None) -> pd.Series:
        rows = np.arange(self.n_rows) if rows is None else rows
        parts = [_as_text(pd.Series(part.array.take(rows))) for part in self.parts]
        if len(parts) > 1:  # So that ("a|b", "c") and ("a", "b|c") stay apart.
            parts = [p.str.replace("\\", "\\\\").str.replace("|", "\\|") for p in parts]
        joined = reduce(lambda left, right: left + "|" + right, parts) if parts else None
        if joined is not None and not joined.hasnans:
            return joined
        positions = rows if self.positions is None else self.positions[rows]
        numbers = _as_text(pd.Series(positions + 1))
        return numbers if joined is None else joined.fillna("row " + numbers)

    def rows_with(self, keys: pa.Array) -> Positions:
        return np.flatnonzero(pc.is_in(pa.array(self.text(), keys.type), keys))


def _as_text(part: pd.Series) -> pd.Series:
    """Arrow spells integers ten times as fast as pandas."""
    return pd.Series(pa.array(part).cast(pa.large_string()), dtype="str")


def _comparable(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    if column.dtype.kind in "iu":
        return column
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(label, na_action="ignore").astype("str")
    column = column.str.strip()
    return column.mask(column == "")
