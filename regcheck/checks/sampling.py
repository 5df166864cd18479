"""The rows in which a large batch's patterns are sought."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from regcheck.stats.arrays import Mask, Positions, Vector, merged

MOST_ROWS = 1_000_000  # A batch with more, or with more cells, is checked in blocks.
MOST_CELLS = 24_000_000
SAMPLE_ROWS = 300_000  # An effect's standard error is then a fiftieth of the least that alerts.
_FEWEST_ROWS = 100_000
_RUN = 64  # Consecutive rows, so that a sample still shows how neighbours depend on each other.
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Sample:
    """The parts that the rows at hand play.

    Attributes
    ----------
    even : ndarray
        Rows that were drawn evenly from the batch. Shares and sizes are measured on them.
    searched : ndarray
        Those, and the rows that were added as evidence. Any others are only judged.
    level_counts : dict
        For each categorical feature, how many of the batch's fitted rows are in each cell.
    """

    even: Mask
    searched: Mask
    level_counts: Mapping[str, Vector] = field(default_factory=dict)

    def take(self, rows: Positions) -> Sample:
        return replace(self, even=self.even[rows], searched=self.searched[rows])


def rows_at_once(width: int) -> int:
    """The most rows of a table this wide that are searched in full."""
    return min(max(MOST_CELLS // max(width, 1), _FEWEST_ROWS), MOST_ROWS)


def even_runs(n_rows: int, share: float) -> Positions:
    """About this share of the positions: one short run, at random, in each stretch of them."""
    edges = np.linspace(0, n_rows, max(round(share * n_rows / _RUN), 1) + 1).astype(np.intp)
    lengths = np.diff(edges)[:, None]
    offsets = np.random.default_rng(0).integers(lengths)
    # A run wraps around within its stretch, so that every row has the same chance.
    return merged([np.ravel(edges[:-1, None] + (offsets + np.arange(_RUN)) % lengths)])


def lots(positions: Positions) -> Vector:
    """For each position, a number that is spread evenly from 0 to 1."""
    return (positions * _GOLDEN) % 1
