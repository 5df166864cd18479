"""A solution applied to rows: their residuals, their leverage, and projections onto the model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from regcheck.stats.arrays import Mask, Matrix, Positions, Vector, blocks
from regcheck.stats.design import Design
from regcheck.stats.least_squares import Problem, Solution, solve, solve_in_parts
from regcheck.stats.passes import Blocks, Parts

LEVERAGE_ONE = 1 - 1e-10  # Above this, rounding error dominates 1 - h.
_CELLS_TO_KEEP = 2**22  # A small design is worth keeping in orthonormal form, as one matrix.
_OUTSIDE_SPAN = 1e-6  # Relative departure from an alias that is too large to be rounding.


@dataclass(frozen=True, eq=False)
class Fit:
    """Rows seen through a solution, whether or not it was solved on them.

    With `blocks`, these rows are only some of a batch: vectors run over them, and sums over it.
    """

    solution: Solution
    design: Design
    response: Vector
    weights: Vector | None = None
    blocks: Blocks[Fit] | None = None

    @classmethod
    def of(cls, design: Design, response: Vector, weights: Vector | None = None) -> Fit:
        return cls(solve(design, response, weights), design, response, weights)

    @staticmethod
    def in_parts(problem: Parts[Problem], *, polish: bool = False) -> Fit:
        solution = solve_in_parts(problem, polish=polish)
        fits = problem.through(lambda part: Fit(solution, *part))
        return replace(fits.at_hand, blocks=fits.blocks)

    @property
    def parts(self) -> Parts[Fit]:
        return Parts(self, self.blocks)

    @property
    def residuals(self) -> Vector:
        """Response minus fitted value, unweighted."""
        return self._row_pass[0]

    @cached_property
    def fitted(self) -> Vector:
        return self.response - self.residuals

    @cached_property
    def weighted_residuals(self) -> Vector:
        """Residuals times the root of the weight, which all have the same variance."""
        return self.residuals if self.weights is None else self.residuals * np.sqrt(self.weights)

    @cached_property
    def pulls(self) -> Vector:
        """Residuals times the weight: least squares makes them orthogonal to every column."""
        return self.weigh(self.residuals)

    @cached_property
    def mass(self) -> float:
        """The sum of the weights."""
        return float(
            sum(
                self.parts.each(lambda f: len(f.response) if f.weights is None else f.weights.sum())
            )
        )

    @property
    def dense_distance(self) -> Vector:
        """The part of `distance` that comes from the dense columns, within the row's levels."""
        return self._row_pass[1]

    @cached_property
    def distance(self) -> Vector:
        """``x' (X' W X)^-1 x``: the variance of the fitted value, in units of sigma²."""
        whitener = self.solution.sparse_whitener
        return self.design.sparse_form(whitener @ whitener.T) + self.dense_distance

    @cached_property
    def leverage(self) -> Vector:
        return self.weigh(self.distance)

    def on_dense(self, other: Design) -> Matrix:
        """Another design's columns, along the orthonormal directions that the dense ones add."""
        if len(self.design.dense) * self.design.n_rows <= _CELLS_TO_KEEP:
            return _products(self._weighted_orthonormal, other)
        products = np.zeros((len(self.design.dense), other.width))
        for rows in blocks(self.design.n_rows, len(self.design.dense)):
            centred = self.solution.centred(self.design.take(rows))
            if self.weights is not None:
                centred *= self.weights[rows]
            products += _products(centred, other.take(rows))
        return self.solution.dense_whitener.T @ products

    @cached_property
    def _weighted_orthonormal(self) -> Matrix:
        return self.weigh(self.solution.dense_whitener.T @ self.solution.centred(self.design))

    @cached_property
    def _row_pass(self) -> tuple[Vector, Vector]:
        solution, n_rows = self.solution, self.design.n_rows
        residuals = self.response - solution.origin[-1]
        residuals -= self.design.sparse_times(solution.loadings[:, -1])
        distance = np.empty(n_rows)
        transform = np.vstack([solution.slopes, solution.dense_whitener.T])
        for rows in blocks(n_rows, len(solution.slopes)):
            product = transform @ solution.centred(self.design.take(rows))
            residuals[rows] -= product[0]
            np.einsum("ij,ij->j", product[1:], product[1:], out=distance[rows])
        return residuals, distance

    def weigh(self, vectors: Matrix) -> Matrix:
        return vectors if self.weights is None else vectors * self.weights

    def extended(self, columns: tuple[Vector, ...], spent: int = 0) -> Fit:
        """The fit with more columns, whose making `spent` that many more degrees of freedom."""
        design = self.design + Design(self.design.n_rows, dense=columns)
        solution = solve(design, self.response, self.weights)
        solution = replace(solution, spent=self.solution.spent + spent)
        return Fit(solution, design, self.response, self.weights)

    @property
    def deviance_residuals(self) -> Vector:
        return self.weighted_residuals

    def take(self, rows: Positions) -> Fit:
        """The same model, fitted to some of the rows."""
        weights = None if self.weights is None else self.weights[rows]
        return Fit.of(self.design.take(rows), self.response[rows], weights)

    def orthonormal_blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """``X T`` for each block of rows, unweighted, with T the solution's whitener."""
        solution = self.solution
        for rows in blocks(self.design.n_rows, solution.rank):
            part = self.design.take(rows)
            sparse = part.sparse_times(solution.sparse_whitener.T)
            sparse = np.broadcast_to(sparse, (len(sparse), part.n_rows))
            yield rows, np.vstack([sparse, solution.dense_whitener.T @ solution.centred(part)])

    def explained(self, vector: Vector) -> Vector:
        """The fitted values of another response on the same design."""
        weighted = self.weigh(vector)
        whitener = self.solution.sparse_whitener
        levels = whitener @ (whitener.T @ self.design.sparse_totals(weighted[None])[:, 0])
        along = self.on_dense(Design(len(vector), dense=(vector,)))[:, 0]
        slopes = self.solution.dense_whitener @ along
        return self.design.sparse_times(levels) + self.solution.combined(slopes, self.design)


def _products(vectors: Matrix, design: Design) -> Matrix:
    """Of each vector (rows) with each of the design's columns."""
    dense = np.reshape(design.dense, (len(design.dense), design.n_rows))
    return np.hstack([design.sparse_totals(vectors).T, np.dot(vectors, dense.T)])


def estimable(design: Design, aliases: Matrix) -> Mask:
    """Which rows obey the `aliases` of the fitted rows, so that their prediction is unique."""
    obeys = np.ones(design.n_rows, dtype=bool)
    if not len(aliases):
        return obeys
    magnitudes = Design(
        design.n_rows, design.intercept, design.cells, tuple(np.abs(x) for x in design.dense)
    )
    for alias in aliases if design.n_rows else ():
        size = magnitudes.times(np.abs(alias))
        obeys &= np.abs(design.times(alias)) <= _OUTSIDE_SPAN * (size + np.median(size))
    return obeys


def aliases_of(fit: Fit) -> Matrix:
    """For each aliased column, the combination of columns that is 0 in every fitted row."""
    solution, aliased = fit.solution, np.flatnonzero(fit.solution.aliased)
    aliases = np.zeros((len(aliased), fit.design.width))
    if len(aliased):
        aliases[np.arange(len(aliased)), aliased] = 1
        (products,) = fit.parts.total(partial(_products_with, aliased))
        aliases -= products @ solution.whitener @ solution.whitener.T
    return aliases


def _products_with(columns: Positions, fit: Fit) -> tuple[Matrix]:
    """Some rows of ``X' W X``. Levels that do not occur, which may be many, need no work."""
    design = fit.design
    counts = design.sparse_totals(fit.weigh(np.ones((1, design.n_rows))))[:, 0]
    out = np.zeros((len(columns), design.width))
    for products, j in zip(out, columns.tolist(), strict=True):
        if j >= design.n_sparse or counts[j]:
            products[:] = design.totals(fit.weigh(design.times(np.eye(1, design.width, j)[0])))
    return (out,)


def in_aliases(design: Design, aliases: Matrix) -> Mask:
    """Which columns play a real part in any of the aliases."""
    parts = np.abs(aliases) * design.lengths()
    return np.any(parts > _OUTSIDE_SPAN * parts.max(axis=1, keepdims=True), axis=0)
