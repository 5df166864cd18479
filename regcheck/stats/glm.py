"""Generalised linear models, as a series of weighted least-squares fits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from regcheck.stats.arrays import Mask, Rows, Vector
from regcheck.stats.design import Design
from regcheck.stats.families import Family
from regcheck.stats.fit import Fit
from regcheck.stats.least_squares import Solution, solve

_MOST_STEPS = 60
_CONVERGED = 1e-8  # The largest change in a row's linear predictor.
_STALLED = 1e-11  # A relative change in deviance.
_RUNNING_OFF = 0.3  # A row that still moves this far when the deviance has stalled is separated.
_SMALLEST_CHANCE = 1e-300


@dataclass(frozen=True, eq=False)
class Observed:
    """A GLM's responses, with their prior weights and offsets."""

    family: Family
    response: Vector
    weights: Vector
    offset: Vector

    def take(self, rows: Rows) -> Observed:
        return Observed(self.family, self.response[rows], self.weights[rows], self.offset[rows])

    def means(self, linear: Vector) -> Vector:
        return self.family.mean(linear + self.offset)

    def working(self, means: Vector) -> tuple[Vector, Vector]:
        """The residuals on the scale of the link, and their weights."""
        slopes = self.family.slope(means)
        precisions = slopes if self.family.counts else slopes**2 / self.family.variance(means)
        return (self.response - means) / slopes, self.weights * precisions

    def dispersion(self, means: Vector, df: int) -> float:
        """Counts are pooled before dividing, or one claim on a tiny exposure would dominate."""
        squares, variances = (self.response - means) ** 2, self.family.variance(means)
        if not self.family.counts:
            return float(self.weights @ (squares / variances)) / max(df, 1)
        correction = np.count_nonzero(self.weights) / max(df, 1)
        return float(self.weights**2 @ squares / (self.weights @ variances)) * correction

    def scores(self, means: Vector, dispersion: float, errors: Vector) -> Vector:
        """How extreme each response is, as a normal deviate, given the benefit of every doubt.

        `errors` are the variances of the linear predictors. A count at least as likely as not
        gets 0, so a single claim is no outlier however small its exposure.
        """
        family, y = self.family, self.response
        precisions = self.weights / (max(dispersion, 1.0) if family.counts else dispersion)
        high = y > means
        doubted = family.mean(family.link(means) + np.where(high, 1, -1) * np.sqrt(errors))
        chances = np.empty(len(y))
        chances[high] = family.at_least(y[high], doubted[high], precisions[high])
        chances[~high] = family.at_most(y[~high], doubted[~high], precisions[~high])
        return np.where(high, -1, 1) * special.ndtri(np.clip(chances, _SMALLEST_CHANCE, 0.5))

    def quantile_range(self, means: Vector, dispersion: float) -> tuple[Vector, Vector]:
        """P(Y < y) and P(Y <= y).

        Any point between them is a quantile residual (Dunn and Smyth).
        """
        precisions = self.weights / (1.0 if self.family.counts else dispersion)
        below = 1 - self.family.at_least(self.response, means, precisions)
        upto = self.family.at_most(self.response, means, precisions)
        return np.clip(below, 1e-9, 1 - 2e-9), np.clip(upto, 2e-9, 1 - 1e-9)

    def sizes(self, means: Vector, dispersion: float) -> Vector:
        """The mean absolute quantile residual of each row, which needs no random draw."""
        below, upto = self.quantile_range(means, dispersion)
        low, high = special.ndtri(below), special.ndtri(upto)
        areas = [np.sign(z) * -np.expm1(-(z**2) / 2) / np.sqrt(2 * np.pi) for z in (low, high)]
        wide = upto - below > 1e-6
        return np.where(wide, (areas[1] - areas[0]) / np.where(wide, upto - below, 1), np.abs(high))


@dataclass(frozen=True, eq=False, kw_only=True)
class GlmFit(Fit):
    """The last least-squares fit of a GLM: its response and weights are the working ones.

    `separated` rows are those that the model can fit perfectly by sending a coefficient to
    infinity.
    """

    observed: Observed
    deviance: float
    converged: bool = True
    separated: Mask | None = None

    @cached_property
    def means(self) -> Vector:
        return self.observed.means(self.fitted)

    @cached_property
    def deviance_residuals(self) -> Vector:
        observed = self.observed
        deviances = observed.weights * observed.family.deviances(observed.response, self.means)
        return np.copysign(np.sqrt(np.maximum(deviances, 0)), observed.response - self.means)


def glm_at(solution: Solution, deviance: float, design: Design, observed: Observed) -> GlmFit:
    """Any rows, seen through a solution that is already there."""
    linear = solution.predict(design)
    residuals, weights = observed.working(observed.means(linear))
    return GlmFit(
        solution, design, linear + residuals, weights, observed=observed, deviance=deviance
    )


def fit_glm(design: Design, observed: Observed, start: Vector | None = None) -> GlmFit:
    """Iteratively reweighted least squares. `start` is a linear predictor, without the offset."""
    family, y, counted = observed.family, observed.response, observed.weights > 0
    if start is None:
        typical = np.clip(
            observed.weights @ y / observed.weights.sum(),
            1e-9,
            1 - 1e-9 if family.is_binomial else None,
        )
        start = family.link((y + typical) / 2) - observed.offset
    linear, deviance = start, np.inf
    means = observed.means(linear)
    for _ in range(_MOST_STEPS):
        residuals, weights = observed.working(means)
        response = linear + residuals
        solution = solve(design, response, weights)
        step = solution.predict(design) - linear
        for _ in range(30):  # A full step can overshoot where the fit is still poor.
            means = observed.means(linear + step)
            lower = float(observed.weights @ family.deviances(y, means))
            if lower <= deviance * (1 + 1e-9) + 1e-12:
                break
            step /= 2
        moved = np.abs(step) * counted
        stalled = abs(deviance - lower) <= _STALLED * (lower + 0.1)
        linear, deviance = linear + step, lower
        if converged := moved.max() < _CONVERGED or (stalled and moved.max() > _RUNNING_OFF):
            break
    separated = moved > _RUNNING_OFF
    return GlmFit(
        replace(solution, unit_dispersion=family.counts),
        design,
        response,
        weights,
        observed=observed,
        deviance=deviance,
        converged=bool(converged or stalled),
        separated=separated if stalled and separated.any() else None,
    )


@dataclass(frozen=True, eq=False)
class Linearised:
    """A GLM seen as least squares around some `means`, so that the same tests serve it.

    `origin` is the working response of a row that equals its mean. `errors` are the variances
    of the linear predictors.
    """

    observed: Observed
    means: Vector
    origin: Vector
    errors: Vector
    dispersion: float

    def take(self, rows: Rows) -> Linearised:
        parts = (self.means[rows], self.origin[rows], self.errors[rows])
        return Linearised(self.observed.take(rows), *parts, self.dispersion)

    def means_after(self, fit: Fit) -> Vector:
        """The means that a fit to the working response implies."""
        family = self.observed.family
        moved = self.means + family.slope(self.means) * (fit.fitted - self.origin)
        return np.clip(
            moved, self.means / 20, 1 - (1 - self.means) / 20 if family.is_binomial else None
        )

    def dispersion_after(self, fit: Fit, counted: Mask) -> float:
        observed = replace(self.observed, weights=self.observed.weights * counted)
        return max(observed.dispersion(self.means_after(fit), fit.solution.df_residual), 1e-30)
