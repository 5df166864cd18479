"""The textbook tests of a fit. They ask whether the model is perfect, so they set no verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
from scipy import special

from regcheck.stats.arrays import Matrix, Vector, blocks
from regcheck.stats.factorise import whiten_any_order
from regcheck.stats.fit import Fit
from regcheck.stats.glm import GlmFit
from regcheck.stats.least_squares import Problem, solve_in_parts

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


def classical_tests(fit: Fit, terms: Mapping[str, int]) -> list[ClassicalTest]:
    """Breusch-Pagan, RESET, Durbin-Watson, Tukey, and curvature for each numeric term.

    `terms` gives each term's position among the dense columns.
    """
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

    powers = _Powers(fit, list(terms.values()))
    tukey = powers.t_test(blank[3], 0)
    return [
        _breusch_pagan(blank[0], fit, powers),
        powers.f_test(blank[1], [0, -1]),
        _durbin_watson(blank[2], powers.sums),
        replace(tukey, df=(), p_value=2 * special.ndtr(-abs(tukey.statistic))),
        *(powers.t_test(test, j + 1) for j, test in enumerate(blank[4:])),
    ]


@dataclass(frozen=True, eq=False)
class _Sums:
    """What one pass gathers from consecutive rows.

    Its vectors are the squares of the fitted values and of some columns, the fitted values' cube,
    and last the squared residuals.

    Attributes
    ----------
    lengths, score, sparse, dense : ndarray
        Each vector's weighted products with itself, with the residuals and with the model.
    pair : float
        The product of the first square and the cube, the only two that are added together.
    squares : float
        The last vector's product with itself, without weights.
    steps, ends
        The sum of squared differences of neighbouring residuals, and the first and last of them.
    """

    n_rows: int
    rss: float
    lengths: Vector
    score: Vector
    sparse: Matrix
    dense: Matrix
    pair: float
    squares: float
    steps: float
    ends: tuple[float, float]

    @classmethod
    def of(cls, columns: list[int], centres: list[float], scale: float, fit: Fit) -> _Sums:
        first, squares = (fit.fitted - centres[0]) * scale, _relative_squares(fit)
        width = len(columns) + 3
        lengths, score, pair = np.zeros(width), np.zeros(width), 0.0
        sparse = np.zeros((fit.design.n_sparse, width))
        dense = np.zeros((len(fit.design.dense), width))
        for rows in blocks(fit.design.n_rows, 2 * width):
            part = fit.design.take(rows)
            added = np.empty((width, part.n_rows))
            added[0] = first[rows]
            for j, column in enumerate(columns, 1):
                np.subtract(part.dense[column], centres[j], out=added[j])
            np.square(added[:-2], out=added[:-2])
            added[-2], added[-1] = added[0] * first[rows], squares[rows]
            weighted = added if fit.weights is None else added * fit.weights[rows]
            lengths += np.einsum("ij,ij->i", weighted, added)
            score += np.dot(weighted, fit.residuals[rows])
            pair += weighted[0] @ added[-2]
            sparse += part.sparse_totals(weighted)
            dense += np.dot(fit.solution.centred(part), weighted.T)
        residuals = fit.weighted_residuals
        steps = np.diff(residuals)
        return cls(
            n_rows=len(residuals),
            rss=float(residuals @ residuals),
            lengths=lengths,
            score=score,
            sparse=sparse,
            dense=dense,
            pair=pair,
            squares=float(squares @ squares),
            steps=float(steps @ steps),
            ends=(residuals[0], residuals[-1]),
        )

    def __add__(self, later: _Sums) -> _Sums:
        sums = {name: value + getattr(later, name) for name, value in vars(self).items()}
        sums["steps"] += (later.ends[0] - self.ends[1]) ** 2
        sums["ends"] = (self.ends[0], later.ends[1])
        return _Sums(**sums)


def _relative_squares(fit: Fit) -> Vector:
    return fit.weighted_residuals**2 / (fit.solution.rss / fit.solution.n_used) - 1


class _Powers:
    """The squares and the cube of `_Sums`, as additions to the fit."""

    def __init__(self, fit: Fit, columns: list[int]) -> None:
        self.solution = solution = fit.solution
        # Centring keeps a square from being almost a multiple of the column itself.
        vectors = [fit.fitted, *(fit.design.dense[j] for j in columns)]
        centres = [float(vector.mean()) * fit.design.intercept for vector in vectors]
        largest = float(np.abs(fit.fitted - centres[0]).max())
        scale = 1 / largest if largest > _CONSTANT * abs(centres[0]) + solution.rounding else 0.0
        self.sums = sums = reduce(add, fit.parts.each(partial(_Sums.of, columns, centres, scale)))
        spanned = np.vstack(
            [solution.sparse_whitener.T @ sums.sparse, solution.dense_whitener.T @ sums.dense]
        )
        self.lengths, self.score = sums.lengths[:-1], sums.score[:-1]
        gram = np.diag(self.lengths)
        gram[0, -1] = gram[-1, 0] = sums.pair
        self.gram: Matrix = gram - spanned[:, :-1].T @ spanned[:, :-1]
        self.squares_explained = float(spanned[:, -1] @ spanned[:, -1])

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
    total, n_rows = float(powers.sums.squares), powers.sums.n_rows
    if fit.weights is None and fit.design.intercept:
        rank, explained = fit.solution.rank, powers.squares_explained
    else:
        auxiliary = solve_in_parts(
            fit.parts.through(
                lambda f: Problem(replace(f.design, intercept=True), _relative_squares(f))
            )
        )
        rank, explained = auxiliary.rank, max(total - auxiliary.rss, 0.0)
    if rank < 2:
        return replace(test, skipped_because="not applicable: the model has no predictor")
    if total <= _CONSTANT * n_rows:
        return replace(test, skipped_because="all the residuals have the same size")
    statistic = n_rows * explained / total
    p_value = float(special.chdtrc(rank - 1, statistic))
    return replace(test, statistic=statistic, df=(rank - 1,), p_value=p_value)


def _durbin_watson(test: ClassicalTest, sums: _Sums) -> ClassicalTest:
    statistic = float(sums.steps / sums.rss)
    deviate = abs(statistic - 2) * np.sqrt(sums.n_rows) / 2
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
