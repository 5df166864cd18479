"""Values that recur anywhere in a batch, found from hashes that wait on disk."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from regcheck.intake.workers import Workers
from regcheck.stats.arrays import NO_ROWS, Positions

HASHES_AT_ONCE = 2**22


def save_hashes(values: pd.DataFrame, path: Path) -> None:
    """The hashes of a block's rows in rising order, above the rows that they belong to."""
    rows = np.flatnonzero(values.notna().all(axis=1))
    hashes = np.zeros(len(rows), np.uint64)
    for _, column in values.items():
        hashes = hashes * np.uint64(1_000_003) ^ _hashes(column.take(rows))
    order = np.argsort(hashes)
    with path.open("wb") as file:
        np.save(file, np.array([hashes[order], rows[order].astype(np.uint64)]))


def _hashes(column: pd.Series) -> np.ndarray:
    """Equal values get equal hashes, whichever type their block gave them."""
    if column.dtype.kind == "f":
        column = column + 0.0  # -0.0 equals 0.0.
    elif column.dtype.kind == "M":
        column = column.dt.as_unit("us")
    elif column.dtype.kind in "iu":
        column = pd.Series(column.to_numpy())
    return pd.util.hash_pandas_object(column, index=False, categorize=False).to_numpy()


def sharing_a_hash(
    files: Sequence[tuple[Path, int]], n_rows: int, workers: Workers, most: int
) -> Positions:
    """The rows whose hash recurs, or some of them if there are more than the `most`.

    Each file comes with the position of its block. The hashes are compared a range at a time.
    """
    n_ranges = n_rows // HASHES_AT_ONCE + 1
    edges = [2**64 * j // n_ranges for j in range(n_ranges + 1)]
    found: Positions = NO_ROWS
    jobs = [partial(_in_range, files, edges[j], edges[j + 1] - 1) for j in range(n_ranges)]
    for rows in workers.run(jobs):
        found = np.append(found, rows)
        if len(found) > most:
            break
    return np.sort(found[: most + 1])


def _in_range(files: Sequence[tuple[Path, int]], low: int, high: int) -> Positions:
    hashes, positions = [], []
    for path, start in files:
        own, rows = np.load(path, mmap_mode="r")
        span = slice(own.searchsorted(np.uint64(low)), own.searchsorted(np.uint64(high), "right"))
        hashes.append(np.array(own[span]))
        positions.append(rows[span].astype(np.intp) + start)
    ordered = np.sort(np.concatenate(hashes))
    recurring = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(recurring):
        return NO_ROWS
    return np.concatenate(positions)[pd.Index(np.concatenate(hashes)).isin(recurring)]
