"""A fit that outliers cannot pull, even when they are many and mask each other.

Least trimmed squares by concentration steps. The starts are fixed halves of the rows, not
random ones, so the result depends neither on a seed nor on the rows' order.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from regcheck.stats.arrays import Mask, Vector, sample_of
from regcheck.stats.design import Design
from regcheck.stats.least_squares import Solution, solve

_MAD_TO_SIGMA = 1.4826
_SAMPLE = 2_000  # Rows that the search runs on. The residuals are then computed for all.
_SMALL = 500  # Up to this many rows, more starts are tried.
_COLUMNS_TO_SPLIT = 4


def robust_scale(values: Vector) -> float:
    """The median absolute value, scaled to estimate a normal standard deviation."""
    return _MAD_TO_SIGMA * float(np.median(np.abs(values)))


def resistant_residuals(
    design: Design, response: Vector, weights: Vector | None, among: Mask | None = None
) -> Vector:
    """Residuals, times the root of the weight, from the fit to the best half `among` the rows."""
    roots = np.ones(design.n_rows) if weights is None else np.sqrt(weights)
    rows = np.arange(design.n_rows) if among is None else np.flatnonzero(among)
    rows = sample_of(rows, max(_SAMPLE, 5 * design.width))
    search = _Search(design.take(rows), response[rows], roots[rows])
    trials = [search.concentrate(start, steps=2) for start in search.starts()]
    _, _, distances = min(trials, key=lambda trial: trial[0])
    _, solution, distances = search.concentrate(distances, steps=3)
    # Half of the rows give a noisy fit: take back those that are clearly in line with it.
    in_line = distances <= 2.5 * _MAD_TO_SIGMA * np.median(distances)
    if np.count_nonzero(in_line) > search.n_kept:
        solution = solve(search.design, search.response, search.weights * in_line)
    return _levelled(design, response - solution.predict(design), among) * roots


class _Search:
    def __init__(self, design: Design, response: Vector, roots: Vector) -> None:
        self.design, self.response, self.roots, self.weights = design, response, roots, roots**2
        self.n_kept = min((design.n_rows + design.width + 1) // 2, design.n_rows)

    def starts(self) -> Iterator[Vector]:
        """Scores whose lowest half might be free of outliers."""
        columns = np.array([*self.design.dense, self.response])
        centred = columns - np.median(columns, axis=1, keepdims=True)
        spread = np.quantile(np.abs(centred), 0.7, axis=1, keepdims=True)
        squares = (centred / np.where(spread > 0, spread, np.inf)) ** 2
        yield np.zeros(self.design.n_rows)
        yield squares.sum(axis=0)
        if self.design.dense:
            yield squares[:-1].sum(axis=0)
        if self.design.n_rows <= _SMALL:
            for column in [*centred[:-1][:_COLUMNS_TO_SPLIT], centred[-1]]:
                yield from (column, -column)

    def concentrate(self, distances: Vector, steps: int) -> tuple[float, Solution, Vector]:
        """Refit to the nearest half a few times; each time lowers its sum of squares."""
        for _ in range(steps):
            cut = np.partition(distances, self.n_kept - 1)[self.n_kept - 1]
            solution = solve(self.design, self.response, self.weights * (distances <= cut))
            residuals: Vector = self.response - solution.predict(self.design)
            if solution.aliased.any():
                residuals = _levelled(self.design, residuals)
            distances = np.abs(residuals) * self.roots
        nearest = np.partition(distances, self.n_kept - 1)[: self.n_kept]
        return float(nearest @ nearest), solution, distances


def _levelled(design: Design, residuals: Vector, among: Mask | None = None) -> Vector:
    """Move each level's median to 0: trimming can drop a whole small level, and so misplace it."""
    for group in design.cells:
        own = pd.Series(residuals if among is None else np.where(among, residuals, np.nan))
        residuals = residuals - own.groupby(group.codes).transform("median").fillna(0).to_numpy()
    return residuals
