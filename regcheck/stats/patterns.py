"""One test for every pattern: does a small basis explain more of the residuals than it used to?

The basis B is tested against a fit that is already factorised, so nothing is refitted.
With the fit's columns projected out of B, the score is ``u = B' W e`` and its variance is
``sigma² G`` with ``G = B' W B``.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from regcheck.stats.arrays import Matrix, Vector
from regcheck.stats.design import Design, places_in_sum
from regcheck.stats.factorise import whiten_any_order
from regcheck.stats.fit import Fit
from regcheck.stats.significance import as_chi_squared, log_p_chi_squared

_RIDGE = 1e-7  # Makes the variance huge, not infinite, where the reference had no rows.
_TINY = 1e-300
_CELLS_TOGETHER = 2**23


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a table says about one basis.

    Attributes
    ----------
    lengths : ndarray
        The diagonal of G before anything was projected out.
    rss, df : float, int
        Of the residuals without the basis.
    mass : float
        The sum of the weights.
    on_parents : ndarray
        The regression of the basis on its parents, if it has any.
    """

    gram: Matrix
    score: Vector
    lengths: Vector
    rss: float
    df: int
    mass: float
    on_parents: Matrix = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of_estimate(cls, estimate: float, mass: float, noise: float, df: int) -> Evidence:
        """For a single number whose variance is ``noise / mass``."""
        rss = noise * (df - 1) + mass * estimate**2
        return cls(np.array([[mass]]), np.array([mass * estimate]), np.array([mass]), rss, df, mass)

    @cached_property
    def whitener(self) -> Matrix:
        return whiten_any_order(self.gram, self.lengths)

    @cached_property
    def coordinates(self) -> Vector:
        return self.whitener.T @ self.score

    @property
    def df_noise(self) -> int:
        return self.df - self.whitener.shape[1]

    @property
    def noise(self) -> float:
        """The residual variance once the basis is fitted."""
        left = max(self.rss - float(self.coordinates @ self.coordinates), 1e-14 * self.rss, _TINY)
        return float(left / max(self.df_noise, 1))


@dataclass(frozen=True, eq=False)
class Norm:
    """A basis's coefficients in the reference. Their covariance is ``noise * covariance``."""

    coefficients: Vector
    covariance: Matrix
    noise: float
    df_noise: int

    @classmethod
    def of(cls, evidence: Evidence) -> Norm:
        ridge = _RIDGE * np.where(evidence.lengths > 0, evidence.lengths, evidence.mass * 1e-3)
        covariance = np.linalg.inv(evidence.gram + np.diag(ridge))
        coefficients = evidence.whitener @ evidence.coordinates
        return cls(coefficients, covariance, evidence.noise, evidence.df_noise)


@dataclass(frozen=True, eq=False)
class Outcome:
    """How far a basis's coefficients are from their norm, or from 0.

    Attributes
    ----------
    change : ndarray
        The difference in the coefficients.
    statistic : float
        Chi-squared on `df` degrees of freedom if nothing changed and the variance is known.
    cell_scores : ndarray or None
        The deviate of each column on its own, for a basis of levels.
    size : float
        The root mean square of the change over the rows, less what noise would give.
    share : float
        The part of the residual sum of squares that the change accounts for.
    """

    change: Vector
    statistic: float
    df: int
    df_noise: int
    cell_scores: Vector | None
    size: float
    share: float

    @cached_property
    def log_p(self) -> float:
        """One odd level among many is tested on its own too, as the joint test dilutes it."""
        if self.df == 0 or self.df_noise < 1:
            return 0.0
        joint = log_p_chi_squared(as_chi_squared(self.statistic, self.df, self.df_noise), self.df)
        if self.cell_scores is None or self.df == 1:
            return joint
        largest = as_chi_squared(float(np.max(self.cell_scores**2)), 1, self.df_noise)
        single = log_p_chi_squared(largest, 1) + math.log(np.count_nonzero(self.cell_scores) or 1)
        return min(0.0, min(joint, single) + math.log(2))

    def deflated(self, factor: float) -> Outcome:
        scores = None if self.cell_scores is None else self.cell_scores / math.sqrt(factor)
        return replace(self, statistic=self.statistic / factor, cell_scores=scores)


def evidence_for(fit: Fit, basis: Design, parents: Design | None = None) -> Evidence:
    """Project the fit's columns, and any `parents`, out of the basis."""
    return next(evidence_for_each(fit, [(basis, parents)]))


def evidence_for_each(
    fit: Fit, bases: Iterable[tuple[Design, Design | None]]
) -> Iterator[Evidence]:
    """Several bases share each pass over the fit's dense columns, which is most of the work."""
    waiting: list[tuple[Design, Design | None]] = []

    def together() -> Iterator[Evidence]:
        joints = [joint for joint, _ in waiting]
        on_dense = fit.on_dense(sum(joints, Design(fit.design.n_rows)))
        for (joint, parents), own in zip(waiting, places_in_sum(joints), strict=True):
            yield _evidence(fit, joint, parents, on_dense[:, own])
        waiting.clear()

    cells = 0
    for basis, parents in bases:
        joint = basis if parents is None else parents + basis
        waiting.append((joint, parents))
        cells += joint.n_rows * (2 * len(joint.cells) + len(joint.dense))
        if cells > _CELLS_TOGETHER:
            yield from together()
            cells = 0
    if waiting:
        yield from together()


def _evidence(fit: Fit, joint: Design, parents: Design | None, on_dense: Matrix) -> Evidence:
    dense = np.array(joint.dense).reshape(len(joint.dense), joint.n_rows)
    weighted = fit.weigh(dense)
    n_sparse = joint.n_sparse

    gram = np.empty((joint.width, joint.width))
    on_sparse = np.empty((fit.design.n_sparse, joint.width))
    gram[n_sparse:, n_sparse:] = weighted @ dense.T
    on_sparse[:, n_sparse:] = fit.design.sparse_totals(weighted)
    if n_sparse:
        gram[:n_sparse, :n_sparse] = joint.sparse_cross(joint, fit.weights)
        gram[:n_sparse, n_sparse:] = joint.sparse_totals(weighted)
        gram[n_sparse:, :n_sparse] = gram[:n_sparse, n_sparse:].T
        on_sparse[:, :n_sparse] = fit.design.sparse_cross(joint, fit.weights)
    lengths = gram.diagonal().copy()
    on_sparse = fit.solution.sparse_whitener.T @ on_sparse
    gram -= on_sparse.T @ on_sparse + on_dense.T @ on_dense
    score = joint.totals(fit.pulls)
    rss, df = fit.solution.rss, fit.solution.df_residual
    if parents is None:
        return Evidence(gram, score, lengths, rss, df, fit.mass)

    own = np.zeros(joint.width, dtype=bool)
    own[parents.n_sparse : n_sparse] = own[n_sparse + len(parents.dense) :] = True
    whitener = whiten_any_order(gram[~own][:, ~own], lengths[~own])
    overlap, taken = whitener.T @ gram[~own][:, own], whitener.T @ score[~own]
    return Evidence(
        gram[own][:, own] - overlap.T @ overlap,
        score[own] - overlap.T @ taken,
        lengths[own],
        max(rss - float(taken @ taken), 0.0),
        df - len(taken),
        fit.mass,
        whitener @ overlap,
    )


def assess(evidence: Evidence, norm: Norm | None = None, *, by_cell: bool = False) -> Outcome:
    """Test the change from the norm, allowing for the sampling error of both tables."""
    loadings = evidence.whitener.T @ evidence.gram
    df = len(loadings)
    change, variance = evidence.coordinates, np.eye(df)
    noise, df_noise = evidence.noise, evidence.df_noise
    if norm is not None:
        change = change - loadings @ norm.coefficients
        variance += loadings @ norm.covariance @ loadings.T
        # A batch that is quiet by chance, or too small to tell, borrows the reference's noise.
        noise = max(noise, norm.noise) if df_noise > 0 else norm.noise
        df_noise = max(df_noise, min(norm.df_noise, 10 * max(df_noise, 1)))
    statistic = float(change @ np.linalg.solve(variance, change)) / noise if df else 0.0
    scores = None
    if by_cell:
        spread = np.einsum("ij,ij->j", loadings, variance @ loadings) * noise
        usable = evidence.gram.diagonal() > 1e-6 * evidence.lengths
        scores = (change @ loadings) / np.sqrt(np.where(usable & (spread > 0), spread, np.inf))
    gain = float(change @ change)
    size = math.sqrt(gain * max(1 - df / statistic, 0) / evidence.mass) if statistic else 0.0
    share = gain / max(evidence.rss, _TINY)
    return Outcome(evidence.whitener @ change, statistic, df, df_noise, scores, size, share)


def fragility(direction: Vector, residuals: Vector, df: int, clip: float) -> float:
    """How much a statistic overstates its case, given the shape that it found. At least 1.

    Two things inflate it: noise that is wider where the shape is large (as in a sandwich
    variance), and a shape that rests on a few residuals beyond `clip` standard deviations.
    Both vectors carry the root of the weights.
    """
    energy, along = direction @ direction, direction @ residuals
    if not energy > 0:
        return 1.0
    left = residuals - direction * (along / energy)
    total = left @ left
    sandwich = (direction * left) @ (direction * left) / energy * df / total if total else 1.0
    bound = clip * math.sqrt(residuals @ residuals / df)
    lost = direction @ (residuals - np.clip(residuals, -bound, bound))
    sturdy = min(max(float(1 - lost / energy), 0.05), 1.0)
    return float(max(sandwich, 1.0) / sturdy**2)


def shrunk_coefficients(evidence: Evidence) -> Vector:
    """Ridge coefficients, so that a cell with a few rows learns little from their noise."""
    signal = max(float(evidence.coordinates @ evidence.coordinates), _TINY) / evidence.mass
    ridge = max(evidence.noise / signal, _RIDGE * 1e-3 * evidence.mass)
    return np.linalg.solve(evidence.gram + ridge * np.eye(len(evidence.score)), evidence.score)
