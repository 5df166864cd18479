"""The textbook tests of a fit. They ask whether the model is perfect, so they set no verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from regcheck.stats.arrays import Matrix, Vector, blocks
from regcheck.stats.factorise import whiten_any_order
from regcheck.stats.fit import Fit
from regcheck.stats.glm import GlmFit
from regcheck.stats.least_squares import solve

_CONSTANT = 1e-12  # Relative variation below which a vector counts as constant.


@dataclass(frozen=True, kw_only=True)
class ClassicalTest:
    """Outcome of one test. A skipped test has not passed.

    `df` holds the degrees of freedom of the statistic's distribution, where it has any.
    """

    name: str
    term: str | None = None
    variant: str | None = None
    statistic: float = np.nan
    df: tuple[int, ...] = ()
    p_value: float = np.nan
    skipped_because: str | None = None


def classical_tests(fit: Fit, terms: Mapping[str, Vector]) -> list[ClassicalTest]:
    """Breusch-Pagan, RESET, Durbin-Watson, Tukey, and curvature for each numeric term."""
    blank = [
        ClassicalTest(name="breusch_pagan", variant="studentized (Koenker)"),
        ClassicalTest(name="reset", variant="fitted values, powers 2 and 3"),
        ClassicalTest(name="durbin_watson", variant="row order; two-sided normal approximation"),
        ClassicalTest(name="tukey"),
        *(ClassicalTest(name="curvature", term=term) for term in terms),
    ]
    if fit.solution.exact or isinstance(fit, GlmFit):
        exact = "the fit is exact, so the residuals are only rounding noise"
        reason = "it is a test for least squares" if isinstance(fit, GlmFit) else exact
        return [replace(test, skipped_because=reason) for test in blank]

    powers = _Powers(fit, [fit.fitted, *terms.values()])
    tukey = powers.t_test(blank[3], 0)
    return [
        _breusch_pagan(blank[0], fit, powers),
        powers.f_test(blank[1], [0, -1]),
        _durbin_watson(blank[2], fit.weighted_residuals),
        replace(tukey, df=(), p_value=2 * special.ndtr(-abs(tukey.statistic))),
        *(powers.t_test(test, j + 1) for j, test in enumerate(blank[4:])),
    ]


class _Powers:
    """The square of each vector, and last the cube of the first, as additions to the fit.

    The same pass regresses the squared residuals on the model, for Breusch-Pagan.
    """

    def __init__(self, fit: Fit, vectors: Sequence[Vector]) -> None:
        self.solution = solution = fit.solution
        # Centring keeps a square from being almost a multiple of the column itself.
        centres = [vector.mean() if fit.design.intercept else 0.0 for vector in vectors]
        first = vectors[0] - centres[0]
        varies = np.abs(first).max() > _CONSTANT * abs(centres[0]) + solution.rounding
        first *= 1 / np.abs(first).max() if varies else 0.0
        squares = fit.weighted_residuals**2 / (solution.rss / solution.n_used) - 1

        width = len(vectors) + 1
        self.lengths, self.score, pair = np.zeros(width + 1), np.zeros(width + 1), 0.0
        sparse = np.zeros((fit.design.n_sparse, width + 1))
        dense = np.zeros((len(solution.slopes), width + 1))
        for rows in blocks(fit.design.n_rows, 2 * width):
            part = fit.design.take(rows)
            added = np.empty((width + 1, part.n_rows))
            added[0] = first[rows]
            for j in range(1, len(vectors)):
                np.subtract(vectors[j][rows], centres[j], out=added[j])
            np.square(added[:-2], out=added[:-2])
            added[-2], added[-1] = added[0] * first[rows], squares[rows]
            weighted = added if fit.weights is None else added * fit.weights[rows]
            self.lengths += np.einsum("ij,ij->i", weighted, added)
            self.score += weighted @ fit.residuals[rows]
            pair += weighted[0] @ added[-2]
            sparse += part.sparse_totals(weighted)
            dense += solution.centred(part) @ weighted.T
        spanned = np.vstack(
            [solution.sparse_whitener.T @ sparse, solution.dense_whitener.T @ dense]
        )
        gram = np.diag(self.lengths[:-1])
        gram[0, -1] = gram[-1, 0] = pair  # The only two that are ever added together.
        self.gram: Matrix = gram - spanned[:, :-1].T @ spanned[:, :-1]
        self.squares, self.squares_explained = squares, float(spanned[:, -1] @ spanned[:, -1])
        self.lengths, self.score = self.lengths[:-1], self.score[:-1]

    def f_test(self, test: ClassicalTest, added: list[int]) -> ClassicalTest:
        whitener = whiten_any_order(self.gram[np.ix_(added, added)], self.lengths[added])
        rank = whitener.shape[1]
        df = self.solution.df_residual - rank
        if rank == 0:
            return replace(test, skipped_because="not applicable: the model already spans it")
        gain = float(np.sum((whitener.T @ self.score[added]) ** 2))
        if df < 1 or self.solution.rss - gain <= _CONSTANT * self.solution.rss:
            return replace(test, skipped_because="adding it leaves no residuals to judge it by")
        statistic = gain / rank / ((self.solution.rss - gain) / df)
        p_value = float(special.fdtrc(rank, df, statistic))
        return replace(test, statistic=statistic, df=(rank, df), p_value=p_value)

    def t_test(self, test: ClassicalTest, added: int) -> ClassicalTest:
        test = self.f_test(test, [added])
        signed = float(np.sign(self.score[added]) * np.sqrt(test.statistic))
        return replace(test, statistic=signed, df=test.df[1:])


def _breusch_pagan(test: ClassicalTest, fit: Fit, powers: _Powers) -> ClassicalTest:
    """n R² of the unweighted regression of the squared residuals on a constant and the model."""
    total = float(powers.squares @ powers.squares)
    if fit.weights is None and fit.design.intercept:
        rank, explained = fit.solution.rank, powers.squares_explained
    else:
        auxiliary = solve(replace(fit.design, intercept=True), powers.squares)
        rank, explained = auxiliary.rank, max(total - auxiliary.rss, 0.0)
    if rank < 2:
        return replace(test, skipped_because="not applicable: the model has no predictor")
    if total <= _CONSTANT * fit.design.n_rows:
        return replace(test, skipped_because="all the residuals have the same size")
    statistic = fit.design.n_rows * explained / total
    p_value = float(special.chdtrc(rank - 1, statistic))
    return replace(test, statistic=statistic, df=(rank - 1,), p_value=p_value)


def _durbin_watson(test: ClassicalTest, residuals: Vector) -> ClassicalTest:
    steps = np.diff(residuals)
    statistic = float(steps @ steps / (residuals @ residuals))
    deviate = abs(statistic - 2) * np.sqrt(len(residuals)) / 2
    return replace(test, statistic=statistic, p_value=float(2 * special.ndtr(-deviate)))


def variance_inflation(fit: Fit, terms: Mapping[str, Sequence[int]]) -> dict[str, float]:
    """Fox and Monette's generalised VIF of each term, given the positions of its columns.

    NaN where the model has aliased columns or no intercept, as it is then undefined.
    """
    solution = fit.solution
    if solution.aliased.any() or not fit.design.intercept:
        return dict.fromkeys(terms, np.nan)
    whitener = solution.whitener[1:, 1:]  # Triangular, so this drops the intercept exactly.
    whitener = whitener / np.linalg.norm(whitener, axis=1)[:, None]
    inverse = np.linalg.inv(whitener).T
    inflation = {}
    for term, positions in terms.items():
        rows = np.asarray(positions) - 1
        logs = [np.linalg.slogdet(m[rows] @ m[rows].T)[1] for m in (whitener, inverse)]
        with np.errstate(over="ignore"):
            inflation[term] = float(np.exp(sum(logs)))
    return inflation
