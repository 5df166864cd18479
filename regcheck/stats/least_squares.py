"""Weighted least squares, in passes over blocks of rows.

The sparse columns F (intercept and levels) are factorised from their exact cross-counts.
They are then projected out of the dense columns D, which centres those, and what is left,
``D - F B``, is factorised on its own: by Cholesky where that is accurate, else by blocked QR.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from regcheck.stats.arrays import EPSILON, Mask, Matrix, Vector, blocks
from regcheck.stats.design import Design
from regcheck.stats.factorise import triangle, whiten_in_order, whiten_triangle
from regcheck.stats.passes import Parts

# Cholesky loses eps / eigenvalue of accuracy, so above this it keeps ten digits.
_WELL_CONDITIONED = 1e-5
# A column is aliased if it adds less than this share of its length. NIST's Filip adds 5e-8.
_ALIASED = 1e-10
# Rounding of the inputs themselves, which a huge offset makes large beside their variation.
_INPUT_ROUNDING = 16 * EPSILON
_CHEAP_TO_POLISH = 1000  # Rows. Larger problems are polished only if they need it.


class Problem(NamedTuple):
    design: Design
    response: Vector
    weights: Vector | None = None

    @property
    def joint(self) -> Design:
        """The design, with the response as its last column."""
        return replace(self.design, dense=(*self.design.dense, self.response))


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """A solved least-squares problem. It holds nothing that grows with the rows.

    Attributes
    ----------
    origin : ndarray
        Subtracted from each dense column and, last, from the response.
    loadings : ndarray of shape (n_sparse, n_dense + 1)
        B: the regression of each of those on the sparse columns.
    slopes : ndarray of shape (n_dense,)
        The dense columns' coefficients; 0 where aliased.
    sparse_whitener, dense_whitener : ndarray
        Turn F and ``D - F B`` into orthonormal columns.
    rounding : float
        The size of a weighted residual that rounding alone would leave.
    unit_dispersion : bool
        Whether sigma is known to be 1, as for counts.
    spent : int
        Further degrees of freedom, used where columns were themselves fitted to these rows.
    """

    coefficients: Vector
    origin: Vector
    loadings: Matrix
    slopes: Vector
    sparse_whitener: Matrix
    dense_whitener: Matrix
    rss: float
    n_used: int
    rounding: float
    spent: int = 0
    unit_dispersion: bool = False

    def __post_init__(self) -> None:
        # JSON cannot tell the shape of an empty matrix.
        for name, shape in (("loadings", (0, len(self.origin))), ("sparse_whitener", (0, 0))):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.zeros(shape))
        if not len(self.dense_whitener):
            object.__setattr__(self, "dense_whitener", np.zeros((0, 0)))

    @property
    def rank(self) -> int:
        return self.sparse_whitener.shape[1] + self.dense_whitener.shape[1]

    @property
    def df_residual(self) -> int:
        return max(self.n_used - self.rank - self.spent, 0)

    @property
    def exact(self) -> bool:
        """Whether the residuals are nothing but rounding noise."""
        return self.df_residual == 0 or self.rss <= self.n_used * self.rounding**2

    @property
    def sigma(self) -> float:
        if self.unit_dispersion:
            return 1.0
        return float(np.sqrt(self.rss / self.df_residual)) if self.df_residual else np.nan

    @cached_property
    def aliased(self) -> Mask:
        """Columns that the others span. Their coefficients are held at 0."""
        whiteners = (self.sparse_whitener, self.dense_whitener)
        return np.concatenate([~whitener.any(axis=1) for whitener in whiteners])

    @cached_property
    def whitener(self) -> Matrix:
        """T, such that ``X T`` is orthonormal and the covariance is ``sigma² T T'``."""
        loadings = self.loadings[:, :-1].copy()
        loadings[:1] += self.origin[:-1]  # The origin is 0 unless the first column is constant.
        corner = np.zeros((len(self.slopes), self.sparse_whitener.shape[1]))
        return np.block(
            [[self.sparse_whitener, -loadings @ self.dense_whitener], [corner, self.dense_whitener]]
        )

    def standard_errors(self) -> Vector:
        """Classical standard errors; NaN where aliased."""
        return np.where(self.aliased, np.nan, self.sigma * np.linalg.norm(self.whitener, axis=1))

    def centred(self, design: Design) -> Matrix:
        """``D - F B`` for some rows."""
        return _centred(design, self.origin[:-1], self.loadings[:, :-1])

    def predict(self, design: Design) -> Vector:
        """Fitted values, computed from centred columns so that offsets do not cancel."""
        levels = design.sparse_times(self.loadings[:, -1]) + self.origin[-1]
        return levels + self.combined(self.slopes, design)

    def combined(self, slopes: Vector, design: Design) -> Vector:
        """A combination of the centred columns."""
        out = np.empty(design.n_rows)
        for rows in blocks(design.n_rows, len(slopes)):
            out[rows] = slopes @ self.centred(design.take(rows))
        return out


def solve(design: Design, response: Vector, weights: Vector | None = None) -> Solution:
    """Minimise the weighted sum of squared residuals. Rows of weight 0 play no part.

    >>> x = np.arange(4.0)
    >>> solve(Design(4, intercept=True, dense=(x,)), np.array([10.0, 20, 40, 80])).coefficients
    array([ 3., 23.])
    """
    return solve_in_parts(Parts(Problem(design, response, weights)))


def solve_in_parts(problem: Parts[Problem], *, polish: bool = False) -> Solution:
    """With `polish`, the coefficients are refined in extended precision."""
    origin, intercept = _origin(problem.at_hand), problem.at_hand.design.intercept
    n_used, sparse_gram, gram, cross = problem.total(partial(_moments, origin))
    sparse_whitener = whiten_in_order(sparse_gram)
    loadings = sparse_whitener @ (sparse_whitener.T @ cross)
    left = gram - cross.T @ loadings

    lengths = np.sqrt(gram.diagonal())
    raw_lengths = lengths + np.abs(origin) * np.sqrt(sparse_gram[0, 0] if intercept else 0)
    noise = np.maximum(_ALIASED * lengths, _INPUT_ROUNDING * raw_lengths)
    easy = _well_conditioned(left, lengths, noise)
    if easy:
        upper = np.linalg.cholesky(left).T
        dense_whitener = whiten_in_order(left[:-1, :-1])
    else:
        _, missed = problem.total(partial(_cross_products, origin, loadings))
        loadings = loadings + sparse_whitener @ (sparse_whitener.T @ missed)
        upper = reduce(_stacked_triangle, problem.each(partial(_triangle, origin, loadings)))
        dense_whitener = whiten_triangle(upper[:, :-1], noise)
    slopes = dense_whitener @ _coordinates(upper, dense_whitener)

    levels = loadings[:, -1] - loadings[:, :-1] @ slopes
    levels[:1] += origin[-1] - origin[:-1] @ slopes
    solution = Solution(
        coefficients=np.concatenate([levels, slopes]),
        origin=origin,
        loadings=loadings,
        slopes=slopes,
        sparse_whitener=sparse_whitener,
        dense_whitener=dense_whitener,
        rss=float(np.sum((upper[:, -1] - upper[:, :-1] @ slopes) ** 2)),
        n_used=n_used,
        rounding=float(_INPUT_ROUNDING * (raw_lengths[-1] + raw_lengths[:-1] @ np.abs(slopes)))
        / np.sqrt(max(n_used, 1)),
    )
    if polish and (not easy or n_used <= _CHEAP_TO_POLISH):
        correction = solve_in_parts(problem.through(partial(_left_by, solution.coefficients)))
        return replace(solution, coefficients=solution.coefficients + correction.coefficients)
    return solution


def _origin(problem: Problem) -> Vector:
    """A point amid the rows that count. Any such point will do: B takes up the rest."""
    joint, weights = problem.joint, problem.weights
    counted = np.arange(joint.n_rows) if weights is None else np.flatnonzero(weights)
    if not joint.intercept or not len(counted):
        return np.zeros(len(joint.dense))
    some = counted[:: max(len(counted) // 64, 1)]
    return np.sort([column[some] for column in joint.dense], axis=1)[:, len(some) // 2]


def _centred(design: Design, origin: Vector, loadings: Matrix | None) -> Matrix:
    block = design.stacked(origin)
    if loadings is not None:
        block -= design.sparse_times(loadings.T)
    return block


def _moments(origin: Vector, problem: Problem) -> tuple[int, Matrix, Matrix, Matrix]:
    design, _, weights = problem
    n_used = design.n_rows if weights is None else int(np.count_nonzero(weights))
    return n_used, design.sparse_cross(design, weights), *_cross_products(origin, None, problem)


def _cross_products(
    origin: Vector, loadings: Matrix | None, problem: Problem
) -> tuple[Matrix, Matrix]:
    """``D' W D`` and ``F' W D``."""
    joint, weights = problem.joint, problem.weights
    width = len(joint.dense)
    gram, cross = np.zeros((width, width)), np.zeros((joint.n_sparse, width))
    for rows in blocks(joint.n_rows, width):
        part = joint.take(rows)
        block = _centred(part, origin, loadings)
        weighted = block if weights is None else block * weights[rows]
        gram += np.dot(weighted, block.T)  # With a small result, @ would keep other threads out.
        cross += part.sparse_totals(weighted)
    return gram, cross


def _well_conditioned(gram: Matrix, lengths: Vector, noise: Vector) -> bool:
    if np.any(gram.diagonal() * _WELL_CONDITIONED <= noise**2):
        return False
    return bool(np.linalg.eigvalsh(gram / lengths / lengths[:, None])[0] > _WELL_CONDITIONED)


def _triangle(origin: Vector, loadings: Matrix, problem: Problem) -> Matrix:
    joint, weights = problem.joint, problem.weights
    upper: Matrix = np.zeros((0, len(joint.dense)))
    for rows in blocks(joint.n_rows, len(joint.dense)):
        block = _centred(joint.take(rows), origin, loadings)
        if weights is not None:
            block *= np.sqrt(weights[rows])
        upper = _stacked_triangle(upper, block.T)
    return upper


def _stacked_triangle(above: Matrix, below: Matrix) -> Matrix:
    return triangle(np.hstack([above.T, below.T]).T)


def _coordinates(upper: Matrix, dense_whitener: Matrix) -> Vector:
    """The response along the kept columns' orthonormal directions, without squaring anything."""
    kept = np.append(dense_whitener.any(axis=1), True)
    reduced = upper if kept.all() else triangle(upper[:, kept])
    rank = dense_whitener.shape[1]
    signs = np.sign(reduced.diagonal()[:rank] * dense_whitener[kept[:-1]].diagonal())
    return signs * reduced[:rank, -1]


def _left_by(coefficients: Vector, problem: Problem) -> Problem:
    """The fit to the residuals, which are computed in extended precision."""
    residuals = problem.response - problem.design.times(coefficients.astype(np.longdouble))
    return problem._replace(response=residuals.astype(np.float64))
