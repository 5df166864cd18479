"""What a row's response should be, and how far off it may be: the model with its known defects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regcheck.checks.candidates import Candidate, Stage
from regcheck.checks.features import View
from regcheck.checks.search import Residuals
from regcheck.checks.selection import Pattern
from regcheck.checks.shapes import Shape
from regcheck.checks.sizes import residual_sizes
from regcheck.models.encoding import Encoded
from regcheck.stats.arrays import Mask, Matrix, Vector
from regcheck.stats.fit import Fit, aliases_of, estimable
from regcheck.stats.glm import Linearised, Observed, fit_glm
from regcheck.stats.least_squares import Solution

_CLUELESS = 4.0  # A variance of a GLM's linear predictor beyond which it says nothing.


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows against an expectation.

    `variances` are those of the noise alone, and `errors` those of the expected values.
    A row is not `known` if the reference had nothing like its combination of values.
    For a GLM, all are on the scale of the link.
    """

    residuals: Vector
    variances: Vector
    errors: Vector
    known: Mask
    bends: Vector
    linearised: Linearised | None = None

    @cached_property
    def deviations(self) -> Vector:
        return np.sqrt(self.variances + self.errors)

    @cached_property
    def scores(self) -> Vector:
        """Normal deviates; NaN for rows that are not known."""
        if (glm := self.linearised) is None:
            return np.where(self.known, self.residuals / self.deviations, np.nan)
        return np.where(
            self.known, glm.observed.scores(glm.means, glm.dispersion, glm.errors), np.nan
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Expectation:
    """The mean is ``solution + bends``; the standard deviation is ``exp(log_spread)``.

    `solution` was weighted so that its noise has variance 1. `sigma` is the residual standard
    deviation of the straight model, which is the unit of effects.
    """

    solution: Solution
    aliases: Matrix
    bends: Shape
    log_spread: Shape
    log_spread_range: tuple[float, float]
    scale: float
    sigma: float

    def score(self, view: View, encoded: Encoded) -> Scored:
        bends, known = self.bends(view), estimable(view.design, self.aliases)
        if encoded.observed is None:
            fit = Fit(self.solution, view.design, encoded.response - bends)
            logs = np.clip(self.log_spread(view), *self.log_spread_range)
            variances = (
                self.scale**2
                * np.exp(2 * logs)
                / (1.0 if encoded.weights is None else encoded.weights)
            )
            return Scored(fit.residuals, variances, fit.distance, known, bends)
        fit = Fit(self.solution, view.design, np.zeros(view.n_rows))
        means, errors = encoded.observed.means(fit.fitted + bends), fit.distance
        residuals, weights = encoded.observed.working(means)
        # Where the reference had no events, any event would count as endless evidence.
        residuals[errors > _CLUELESS] = 0
        linearised = Linearised(
            encoded.observed, means, np.zeros(view.n_rows), errors, self.scale**2
        )
        return Scored(residuals, self.scale**2 / weights, errors, known, bends, linearised)


def learn_expectation(
    residuals: Residuals, counted: Mask, patterns: Sequence[Pattern]
) -> Expectation:
    """Fit the model together with the patterns found in it.

    Trends in numeric columns outside the formula are left out: such a column may be computed
    from the response, and would then explain any error away.
    """
    view, response = residuals.view, residuals.values
    forms = list(
        dict.fromkeys(f for p in patterns if p.alerts for f in p.forms if is_lasting(f, view))
    )
    bend_forms = [form for form in forms if form.stage is Stage.STRUCTURE]
    spread_forms = [form for form in forms if form.stage is Stage.SPREAD]
    design, given = view.design, residuals.weights * counted
    fit = Fit.of(design, response, given)
    sigma = residuals.unit_of(fit)

    bends, log_spread = Shape(), Shape()
    logs: Vector = np.zeros(view.n_rows)
    if residuals.linearised is not None:
        bends, fit, scale = _glm_with_bends(
            residuals.linearised.observed, counted, bend_forms, view
        )
    else:
        for last in (False, True) if spread_forms else (True,):
            weights = given * np.exp(-2 * logs)
            if bend_forms:
                bends = Shape.of_mean(bend_forms, Fit.of(design, response, weights), view)
            if bend_forms or spread_forms:
                fit = Fit.of(design, response - bends(view), weights)
            if not last:
                log_spread = Shape.of_log_spread(spread_forms, residual_sizes(fit, 0.0)[0], view)
                logs = log_spread(view)
                logs = np.clip(logs, *np.quantile(logs[counted], [0.002, 1]))
        df = max(fit.solution.df_residual - bends.df, fit.solution.df_residual / 2, 1)
        floor = residuals.floor * math.sqrt(fit.mass / fit.solution.n_used)
        scale = max(math.sqrt(fit.solution.rss / df), floor)

    solution = fit.solution
    return Expectation(
        solution=replace(
            solution,
            sparse_whitener=solution.sparse_whitener * scale,
            dense_whitener=solution.dense_whitener * scale,
        ),
        aliases=aliases_of(fit),
        bends=bends,
        log_spread=log_spread,
        log_spread_range=(float(logs.min()), float(logs.max())),
        scale=scale,
        sigma=sigma,
    )


def _glm_with_bends(
    observed: Observed, counted: Mask, forms: Sequence[Candidate], view: View
) -> tuple[Shape, Fit, float]:
    """The bends join the offset.

    Returns them, the fit beside them, and the root of the dispersion.
    """
    observed = replace(observed, weights=observed.weights * counted)
    fit, bends = fit_glm(view.design, observed), Shape()
    bent: Vector = np.zeros(view.n_rows)
    for _ in range(3 * bool(forms)):
        bends = Shape.of_mean(forms, Fit.of(view.design, fit.response + bent, fit.weights), view)
        bent = bends(view)
        fit = fit_glm(view.design, replace(observed, offset=observed.offset + bent), fit.solution)
    dispersion = observed.dispersion(fit.means, fit.solution.df_residual - bends.df)
    return bends, fit, math.sqrt(max(dispersion, 1.0 if observed.family.counts else 1e-30))


def is_lasting(candidate: Candidate, view: View) -> bool:
    features = view.features
    return not any(features.is_outside(n) and features.is_numeric(n) for n in candidate.features)
