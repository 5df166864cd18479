"""What a row's response should be, and how far off it may be: the model with its known defects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regcheck.checks.candidates import Candidate, Stage, basis_of, joint_basis
from regcheck.checks.features import View
from regcheck.checks.search import Residuals
from regcheck.checks.selection import Pattern
from regcheck.checks.whole_batch import residual_sizes
from regcheck.stats.arrays import Mask, Matrix, Vector
from regcheck.stats.fit import Fit, aliases_of, estimable
from regcheck.stats.least_squares import Solution
from regcheck.stats.patterns import evidence_for, shrunk_coefficients
from regcheck.stats.spread import fit_log_spread


@dataclass(frozen=True, eq=False)
class Shape:
    """A sum of candidates' bases, each with its coefficients."""

    parts: tuple[tuple[Candidate, Vector], ...] = ()

    @classmethod
    def of(cls, forms: Sequence[Candidate], coefficients: Vector, view: View) -> Shape:
        """Split the coefficients of the joint basis, which holds all its cells first."""
        bases = [basis_of(form, view.take(np.arange(1))) for form in forms]
        sparse, dense = 0, sum(basis.n_sparse for basis in bases)
        parts = []
        for form, basis in zip(forms, bases, strict=True):
            own = [*range(sparse, sparse + basis.n_sparse), *range(dense, dense + len(basis.dense))]
            sparse, dense = sparse + basis.n_sparse, dense + len(basis.dense)
            parts.append((form, coefficients[own]))
        return cls(tuple(parts))

    def __call__(self, view: View) -> Vector:
        total = np.zeros(view.n_rows)
        for form, coefficients in self.parts:
            if all(map(view.has, form.features)):
                total += basis_of(form, view).times(coefficients)
        return total


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows against an expectation.

    `variances` are those of the noise alone, and `errors` those of the expected values.
    A row is not `known` if the reference had nothing like its combination of values.
    """

    residuals: Vector
    variances: Vector
    errors: Vector
    known: Mask
    bends: Vector

    @cached_property
    def deviations(self) -> Vector:
        return np.sqrt(self.variances + self.errors)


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

    def score(self, view: View, response: Vector, weights: Vector | None) -> Scored:
        bends = self.bends(view)
        fit = Fit(self.solution, view.design, response - bends)
        logs = np.clip(self.log_spread(view), *self.log_spread_range)
        variances = self.scale**2 * np.exp(2 * logs) / (1.0 if weights is None else weights)
        return Scored(
            fit.residuals, variances, fit.distance, estimable(view.design, self.aliases), bends
        )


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
    sigma = math.sqrt(
        fit.solution.rss / fit.mass * fit.solution.n_used / max(fit.solution.df_residual, 1)
    )

    bends, log_spread, logs = Shape(), Shape(), np.zeros(view.n_rows)
    for last in (False, True) if spread_forms else (True,):
        weights = given * np.exp(-2 * logs)
        if bend_forms:
            evidence = evidence_for(
                Fit.of(design, response, weights), joint_basis(bend_forms, view)
            )
            bends = Shape.of(bend_forms, shrunk_coefficients(evidence), view)
        if bend_forms or spread_forms:
            fit = Fit.of(design, response - bends(view), weights)
        if not last:
            sizes, _ = residual_sizes(fit, 0.0)
            assert sizes.weights is not None
            coefficients = fit_log_spread(
                joint_basis(spread_forms, view), sizes.response, sizes.weights
            )
            log_spread = Shape.of(spread_forms, coefficients, view)
            logs = log_spread(view)
            logs = np.clip(logs, *np.quantile(logs[counted], [0.002, 1]))

    solution = fit.solution
    spent = sum(len(coefficients) for _, coefficients in bends.parts)
    df = max(solution.df_residual - spent, solution.df_residual / 2, 1)
    floor = residuals.floor * math.sqrt(fit.mass / solution.n_used)
    scale = max(math.sqrt(solution.rss / df), floor)
    return Expectation(
        solution=replace(
            solution,
            sparse_whitener=solution.sparse_whitener * scale,
            dense_whitener=solution.dense_whitener * scale,
        ),
        aliases=aliases_of(solution, design, fit.weights),
        bends=bends,
        log_spread=log_spread,
        log_spread_range=(float(logs.min()), float(logs.max())),
        scale=scale,
        sigma=max(sigma, residuals.floor),
    )


def is_lasting(candidate: Candidate, view: View) -> bool:
    features = view.features
    return not any(features.is_outside(n) and features.is_numeric(n) for n in candidate.features)
