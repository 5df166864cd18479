"""What each row does to a fit, in closed form. The definitions are R's."""

from dataclasses import dataclass, replace

import numpy as np

from regcheck.stats.arrays import Mask, Matrix, Vector, blocks
from regcheck.stats.fit import LEVERAGE_ONE, Fit
from regcheck.stats.glm import GlmFit
from regcheck.stats.least_squares import Solution, solve

# Where one row holds all but this share of the sum of squares, subtracting it loses the rest.
_CANCELLATION = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class RowMeasures:
    """One value per row. All but leverage are NaN at leverage 1 and in an exact fit."""

    leverage: Vector
    studentized: Vector
    cooks_distance: Vector
    dffits: Vector
    covratio: Vector


def row_measures(fit: Fit, seen: Mask | None = None, *, own_rows: bool = True) -> RowMeasures:
    """Score each row against the fit without it.

    Rows that are not `seen` played no part in the solution. They get the values that they
    would have if they alone were added to it. `own_rows` says that `fit` holds exactly the
    rows that were solved for.

    >>> from regcheck.stats.design import Design
    >>> fit = Fit.of(Design(4, intercept=True), np.array([-2.0, -1, 0, 3]))
    >>> row_measures(fit).studentized.round(2)
    array([-1.11, -0.46,  0.  ,  3.46])
    """
    if isinstance(fit, GlmFit):
        return _glm_measures(fit, seen)
    return _measures(fit, fit.solution, seen, own_rows and fit.blocks is None)


def _measures(fit: Fit, solution: Solution, seen: Mask | None, own_rows: bool) -> RowMeasures:
    leverage, residuals = fit.leverage, fit.deviance_residuals
    slack = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.nan)
    rss_without = _rss_without(fit, solution, slack, own_rows)
    df_without: Vector | int = solution.df_residual - 1
    if seen is not None and not seen.all():
        slack = np.where(seen, slack, 1 / (1 + leverage))
        residuals = np.where(seen, residuals, residuals * slack)
        leverage = np.where(seen, leverage, leverage * slack)
        rss_without = np.where(seen, rss_without, 0.0 if solution.exact else solution.rss)
        df_without = df_without + (~seen).astype(np.float64)
    if solution.exact:
        noise = np.abs(residuals) <= solution.rounding * np.sqrt(solution.n_used) * slack
        residuals = np.where(noise if seen is None else noise | seen, np.nan, residuals)

    out = RowMeasures(
        leverage=np.minimum(leverage, 1),
        **{
            name: np.empty(len(leverage))
            for name in ("studentized", "cooks_distance", "dffits", "covratio")
        },
    )
    degrees = np.broadcast_to(df_without, leverage.shape)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for rows in blocks(len(leverage), 8):
            own = residuals[rows] ** 2 / slack[rows]
            odds = leverage[rows] / slack[rows]
            variance = (rss_without[rows] + own) / (degrees[rows] + 1)
            variance_without = np.where(
                degrees[rows] > 0, rss_without[rows] / degrees[rows], np.nan
            )
            out.studentized[rows] = residuals[rows] / np.sqrt(variance_without * slack[rows])
            out.cooks_distance[rows] = own * odds / (variance * solution.rank)
            out.dffits[rows] = out.studentized[rows] * np.sqrt(odds)
            out.covratio[rows] = (variance_without / variance) ** solution.rank / slack[rows]
    return out


def _glm_measures(fit: GlmFit, seen: Mask | None) -> RowMeasures:
    """R builds DFFITS and COVRATIO on deviance residuals, and Cook's distance on Pearson's."""
    solution, base = fit.solution, _deviance_measures(fit, seen)
    leverage, deviance, pearson = base.leverage, fit.deviance_residuals, fit.weighted_residuals
    slack = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.nan)
    if seen is not None:
        deviance, pearson = (np.where(seen, r, r * slack) for r in (deviance, pearson))
    studentized = np.copysign(np.sqrt(deviance**2 + leverage * pearson**2 / slack), deviance)
    with np.errstate(divide="ignore", invalid="ignore"):
        if not solution.unit_dispersion:  # Divide by the sigma that was estimated without the row.
            studentized *= np.abs(base.studentized * np.sqrt(slack) / deviance)
        cooks = (pearson / slack) ** 2 * leverage / (solution.sigma**2 * solution.rank)
    return replace(base, studentized=studentized, cooks_distance=cooks)


def _deviance_measures(fit: Fit, seen: Mask | None) -> RowMeasures:
    if not isinstance(fit, GlmFit):
        return _measures(fit, fit.solution, seen, own_rows=True)
    return _measures(
        fit, replace(fit.solution, rss=fit.deviance, rounding=0.0), seen, own_rows=False
    )


def _rss_without(fit: Fit, solution: Solution, slack: Vector, own_rows: bool) -> Vector:
    """Leaving out row i lowers the residual sum of squares by ``e_i² / (1 - h_i)``."""
    without = np.maximum(solution.rss - fit.deviance_residuals**2 / slack, 0)
    if own_rows and solution.df_residual > 1 and not solution.exact:
        for row in np.flatnonzero(without < _CANCELLATION * solution.rss):
            weights = np.ones(len(without)) if fit.weights is None else fit.weights.copy()
            weights[row] = 0
            refit = solve(fit.design, fit.response, weights)
            without[row] = 0.0 if refit.exact else refit.rss
    return without


def dfbetas(fit: Fit) -> Matrix:
    """How far each row moves each coefficient, in standard errors estimated without the row."""
    solution, measures = fit.solution, _deviance_measures(fit, None)
    lengths = np.linalg.norm(solution.whitener, axis=1)
    directions = solution.whitener / np.where(solution.aliased, np.nan, lengths)[:, None]
    out = np.empty((fit.design.n_rows, fit.design.width))
    with np.errstate(divide="ignore", invalid="ignore"):
        push = measures.studentized * np.sqrt(fit.weigh(1 / (1 - measures.leverage)))
        for rows, orthonormal in fit.orthonormal_blocks():
            out[rows] = (directions @ orthonormal * push[rows]).T
    return out


def hc3_standard_errors(fit: Fit) -> Vector:
    """Standard errors that hold under unequal spread. NaN if any row has leverage 1."""
    solution = fit.solution
    if np.any(fit.leverage >= LEVERAGE_ONE):
        return np.full(fit.design.width, np.nan)
    deleted = fit.pulls / (1 - fit.leverage)
    variances = np.zeros(fit.design.width)
    for rows, orthonormal in fit.orthonormal_blocks():
        variances += ((solution.whitener @ orthonormal * deleted[rows]) ** 2).sum(axis=1)
    return np.where(solution.aliased, np.nan, np.sqrt(variances))
