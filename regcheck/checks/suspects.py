"""Which records to set aside while patterns are sought, and which of them a pattern explains."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regcheck.checks.features import View
from regcheck.checks.search import Residuals, Search, deleted_scores
from regcheck.checks.standards import Standards
from regcheck.stats.arrays import Mask, Vector
from regcheck.stats.fit import Fit
from regcheck.stats.glm import GlmFit, Linearised, fit_glm
from regcheck.stats.robust import resistant_residuals, robust_scale
from regcheck.stats.tails import learn_tails

MANY = 0.25  # Of the rows. So many suspects may be a pattern rather than a set of errors.
SHARED_CAUSE = 0.6  # Of a crowd of suspects. With one slip among this many, they are errors.
_MOST_ROUNDS = 6
_SETTLED = 0.001  # A change in this share of the rows cannot alter a pattern.
_TRIMMED = 0.02
_FILLS_LEVEL = 0.8
_FEWEST_FOR_STRUCTURE = 10
_STRUCTURAL = ("group", "bands", "interaction", "omitted", "order", "shift")
_MATERIAL_PULL = 2.0  # Standard errors by which one record moves the numeric coefficients.
_FAR_OUT = 4.0  # Mahalanobis distance among the numeric predictors, beyond the usual.
_FAR_OFF = 5.0  # Standard deviations.
_FAR_BOTH = 50.0  # The product of the two.
_DOMINANT = 0.5  # A leverage at which one record outweighs all the others.

Judge = Callable[[Vector], Mask]


@dataclass(frozen=True, eq=False)
class Sorted:
    """The suspects, each row's standardised residual, and the search among the other rows.

    The scores are `frozen` if they are a baseline's own, with no pattern allowed for.
    """

    suspects: Mask
    scores: Vector
    search: Search
    frozen: bool = False


def own_limits(df: int, rate: float) -> Judge:
    """Judges scores by the tails of the scores themselves."""
    return lambda scores: learn_tails(scores, df, rate).beyond(scores, rate)


def resistant_suspects(
    refit: Fit,
    weights: Vector,
    judge: Judge,
    floor: float,
    least_scale: float = 0.0,
    among: Mask | None = None,
) -> Mask:
    """Rows far from a high-breakdown fit to all the rows, or `among` some of them."""
    design, values = refit.design, refit.response
    spare = design.n_rows - refit.solution.rank
    if spare < 3:
        return np.zeros(design.n_rows, dtype=bool)
    residuals = resistant_residuals(design, values, weights, among)
    # A trimmed fit hugs a small sample, so its residuals understate the noise.
    scale = max(
        robust_scale(residuals if among is None else residuals[among]) * (1 + 5 / spare),
        least_scale,
    )
    noise = 16 * floor * np.sqrt(weights)
    if scale > np.median(noise):
        return judge(residuals / scale)
    # Most rows fit exactly. That is a law, unless they only share a value such as 0.
    off = np.abs(residuals) > noise
    return off & (len(np.unique(values[~off])) > refit.solution.rank)


def refine(
    refit: Fit, weights: Vector, suspects: Mask, judge: Judge, floor: float
) -> tuple[Mask, Fit]:
    """Give each row a proper test against the least-squares fit to the rows that are not
    suspect.
    """
    least = floor * float(np.sqrt(weights.mean()))
    fit = counted_fit(refit, weights, suspects)
    for _ in range(_MOST_ROUNDS):
        scores = deleted_scores(fit, weights, least)
        again = _judged(scores, suspects, judge)
        if (
            np.count_nonzero(again != suspects) <= _SETTLED * len(again)
            or fit.solution.df_residual < 2
        ):
            break
        suspects, fit = again, counted_fit(refit, weights, again)
    return suspects, fit


def glm_suspects(refit: GlmFit, judge: Judge) -> tuple[Mask, Linearised, Fit]:
    """Rows that their distribution makes very unlikely, and the GLM without them.

    The first fit leaves out the rows of greatest deviance, which could otherwise hide in the
    dispersion that they inflate. Those that belong come back.
    """
    observed, design = refit.observed, replace(refit.design, intercept=True)
    sizes = np.abs(refit.deviance_residuals)
    suspects = (
        (sizes > np.quantile(sizes, 1 - _TRIMMED))
        & (sizes > 3 * np.median(sizes))
        & (sizes > 3 * observed.family.counts)
    )
    fit = refit
    for round_ in range(_MOST_ROUNDS):
        if suspects.any() or round_ or not refit.design.intercept:
            fit = fit_glm(design, replace(observed, weights=observed.weights * ~suspects))
        dispersion = max(fit.observed.dispersion(fit.means, fit.solution.df_residual), 1e-30)
        errors = fit.distance * (max(dispersion, 1.0) if observed.family.counts else dispersion)
        again = _judged(observed.scores(fit.means, dispersion, errors), suspects, judge)
        if np.array_equal(again, suspects) or round_ == _MOST_ROUNDS - 1:
            break
        suspects = again
    return suspects, Linearised(observed, fit.means, fit.fitted, errors, dispersion), fit


def bad_leverage(fit: Fit, weights: Vector, floor: float) -> Mask:
    """Rows that are far out in the predictors and far off the fit.

    A flexible pattern could always bend to reach them, so no pattern is allowed to excuse them.
    """
    distances = np.sqrt(np.maximum(fit.dense_distance * fit.mass - 2 * len(fit.design.dense), 0))
    far = distances > _FAR_OUT
    if not far.any():
        return far
    least = floor * float(np.sqrt(weights.mean()))
    sizes = np.abs(deleted_scores(fit, weights, least))
    return far & (sizes > _FAR_OFF) & (sizes * distances > _FAR_BOTH)


def counted_fit(refit: Fit, weights: Vector, suspects: Mask) -> Fit:
    """The refit without the suspects, and with an intercept."""
    if refit.design.intercept and not suspects.any():
        return refit
    return Fit.of(replace(refit.design, intercept=True), refit.response, weights * ~suspects)


def settle(
    residuals: Residuals,
    standards: Standards,
    suspects: Mask,
    judge: Judge,
    *,
    plain: Fit | None = None,
    frozen: Vector | None = None,
    doubtful: Mask | None = None,
) -> Sorted:
    """Search, score every row again with the patterns allowed for, and repeat until both agree.

    `frozen` scores, from a baseline, stand if the search finds nothing. `doubtful` rows are not
    suspect, but are far enough out to fake a pattern, so the first search does without them.
    """
    aside = suspects if doubtful is None else suspects | doubtful
    for round_ in range(_MOST_ROUNDS):
        counted = ~aside if residuals.sample is None else ~aside & residuals.sample.searched
        search = Search(residuals, counted, standards, plain if round_ == 0 else None).run()
        if frozen is not None and round_ == 0 and not search.alerting:
            return Sorted(suspects, frozen, search, frozen=True)
        scores = search.scores()
        suspects = _judged(scores, suspects, judge, residuals.share)
        if np.count_nonzero(aside != suspects) <= _SETTLED * len(suspects):
            break
        aside = suspects
    return Sorted(suspects, scores, search)


def as_structure(
    found: Sorted, judge: Judge, has_cause: Callable[[Mask], bool], least_share: float
) -> Sorted:
    """Prefer a pattern to a crowd of suspects that fill a level or a band, and share no slip."""
    search, suspects = found.search, found.suspects
    share = search.residuals.share(suspects)
    if not suspects.any() or share < least_share:
        return found
    crowd = suspects & _in_filled_levels(search.view, suspects)
    if share >= MANY and np.count_nonzero(suspects) >= _FEWEST_FOR_STRUCTURE:
        crowd = suspects
    if not crowd.any() or search.residuals.share(crowd) < least_share or has_cause(crowd):
        return found
    other = settle(search.residuals, search.standards, suspects & ~crowd, judge)
    explained = 2 * np.count_nonzero(other.suspects & crowd) < np.count_nonzero(crowd)
    kinds = [pattern.candidate.kind for pattern in other.search.alerting]
    return other if explained and kinds and kinds[0] in _STRUCTURAL else found


def influential(fit: Fit, found: Sorted) -> tuple[Mask, Vector]:
    """Rows that move the numeric coefficients materially, and by how many standard errors.

    `fit` leaves the suspects out, so they mask nothing. A small level's own coefficient does not
    count: each of its rows moves that one.
    """
    solution, n_rows = fit.solution, fit.design.n_rows
    pulls = np.zeros(n_rows)
    if solution.df_residual < 5 or solution.exact:
        return pulls > 0, pulls
    share = fit.weigh(fit.dense_distance)
    slack = np.maximum(1 - fit.leverage, 1e-12)
    sizes = np.abs(deleted_scores(fit, fit.weigh(np.ones(n_rows)), 1e-150))
    if found.search.alerting:  # A row that follows a pattern is the pattern's to report.
        sizes = np.fmin(sizes, np.abs(found.scores))
    pulls = np.nan_to_num(sizes * np.sqrt(share / slack))
    dominant = (share > _DOMINANT) & (share > 8 * solution.rank / solution.n_used)
    return (
        (pulls > _MATERIAL_PULL) | (dominant & (2 * pulls > _MATERIAL_PULL))
    ) & ~found.suspects, pulls


def _judged(
    scores: Vector, suspects: Mask, judge: Judge, share: Callable[[Mask], float] = np.mean
) -> Mask:
    """A suspect that the other rows cannot predict stays a suspect. A majority cannot be."""
    again = np.where(np.isnan(scores), suspects, judge(scores))
    return again if share(again) < 0.5 else suspects


def _in_filled_levels(view: View, suspects: Mask) -> Mask:
    filled = np.zeros(view.n_rows, dtype=bool)
    for name in view.categorical():
        cells = view.cells(name)
        counts = cells.totals(suspects.astype(np.float64))
        filled |= ((counts >= 3) & (counts >= _FILLS_LEVEL * cells.totals(None)))[cells.codes]
    return filled
