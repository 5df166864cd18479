"""Generalised linear models, as a series of weighted least-squares fits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from regcheck.stats.arrays import Mask, Rows, Vector
from regcheck.stats.design import Design
from regcheck.stats.families import Family
from regcheck.stats.fit import Fit
from regcheck.stats.least_squares import Problem, Solution, solve_in_parts
from regcheck.stats.passes import Parts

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

    `n_separated` counts the rows that the model can fit perfectly by sending a coefficient to
    infinity.
    """

    observed: Observed
    deviance: float
    converged: bool = True
    n_separated: int = 0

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


def fit_glm(design: Design, observed: Observed, start: Solution | None = None) -> GlmFit:
    """Iteratively reweighted least squares."""
    return fit_glm_in_parts(Parts((design, observed)), start)


def fit_glm_in_parts(rows: Parts[tuple[Design, Observed]], start: Solution | None = None) -> GlmFit:
    family = rows.at_hand[1].family
    if start is None:
        total, mass = rows.total(
            lambda part: (part[1].weights @ part[1].response, part[1].weights.sum())
        )
        typical = np.clip(total / mass, 1e-9, 1 - 1e-9 if family.is_binomial else None)
        there = rows.through(partial(_Point.guess, typical))
    else:
        there = rows.through(partial(_Point.at, [(1.0, start)]))
    blend: list[tuple[float, Solution]] = []
    deviance = np.inf
    for _ in range(_MOST_STEPS):
        here = there
        problem = here.through(_Point.problem)
        solution = solve_in_parts(problem)
        for halvings in range(30):  # A full step can overshoot where the fit is still poor.
            share = 0.5**halvings
            trial = [
                (share, solution),
                *((own * (1 - share), old) for own, old in blend if halvings),
            ]
            there = rows.through(partial(_Point.at, trial))
            lower, n_moving, n_running = here.beside(there).total(_progress)
            if lower <= deviance * (1 + 1e-9) + 1e-12:
                break
        stalled = abs(deviance - lower) <= _STALLED * (lower + 0.1)
        blend, deviance = trial, lower
        if converged := not n_moving or (stalled and n_running > 0):
            break
    fit = partial(
        GlmFit,
        replace(solution, unit_dispersion=family.counts),
        deviance=deviance,
        converged=converged or stalled,
        n_separated=n_running * stalled,
    )
    fits = problem.beside(rows).through(lambda pair: fit(*pair[0], observed=pair[1][1]))
    return replace(fits.at_hand, blocks=fits.blocks)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class _Point:
    """Rows at one value of their linear predictor, which is without the offset."""

    design: Design
    observed: Observed
    linear: Vector

    @classmethod
    def guess(cls, typical: float, rows: tuple[Design, Observed]) -> _Point:
        observed = rows[1]
        return cls(*rows, observed.family.link((observed.response + typical) / 2) - observed.offset)

    @classmethod
    def at(cls, blend: list[tuple[float, Solution]], rows: tuple[Design, Observed]) -> _Point:
        """The `blend` gives each solution's share."""
        first, *others = (share * solution.predict(rows[0]) for share, solution in blend)
        return cls(*rows, sum(others, first))

    @cached_property
    def means(self) -> Vector:
        return self.observed.means(self.linear)

    def problem(self) -> Problem:
        residuals, weights = self.observed.working(self.means)
        return Problem(self.design, self.linear + residuals, weights)


def _progress(step: tuple[_Point, _Point]) -> tuple[float, int, int]:
    """The deviance after a step, and how many rows it moved: at all, and far."""
    before, after = step
    observed = after.observed
    moved = np.abs(after.linear - before.linear) * (observed.weights > 0)
    deviance = float(observed.weights @ observed.family.deviances(observed.response, after.means))
    return deviance, int(np.sum(moved >= _CONVERGED)), int(np.sum(moved > _RUNNING_OFF))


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
