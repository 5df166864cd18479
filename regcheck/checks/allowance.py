"""What a search made of its rows, as a function that scores any other rows of the batch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regcheck.checks.candidates import Candidate, Stage, basis_of
from regcheck.checks.search import Residuals, Search, Widening
from regcheck.stats.arrays import Vector
from regcheck.stats.design import Design
from regcheck.stats.fit import Fit
from regcheck.stats.least_squares import Solution, solve


@dataclass(frozen=True, eq=False)
class _Columns:
    """Those that span a search's fitted values. `step` is the position where one begins."""

    forms: tuple[Candidate, ...]
    step: int | None
    widening: Widening | None

    def design(self, residuals: Residuals) -> Design:
        view = residuals.view
        dense = self.widening.stretched(residuals) if self.widening else ()
        if self.step is not None:
            dense += ((residuals.row_numbers >= self.step).astype(np.float64),)
        bases = (basis_of(form, view) for form in self.forms)
        return sum(bases, view.design) + Design(view.n_rows, dense=dense)


@dataclass(frozen=True, eq=False)
class Allowance:
    """`bands` holds each band's offset. `noise` is the variance, or a GLM's dispersion."""

    columns: _Columns
    solution: Solution
    bands: Vector
    noise: float

    @classmethod
    def of(cls, search: Search) -> Allowance:
        residuals, fit = search.residuals, search.fit
        forms = [f for p in search.patterns for f in p.forms if f.stage is not Stage.SPREAD]
        columns = _Columns(tuple(dict.fromkeys(forms)), search.step, search.widening)
        offsets = np.zeros(1) if search.band_offsets is None else search.band_offsets
        left = fit.residuals - offsets
        noise = max(float(left @ fit.weigh(left)) / max(fit.solution.df_residual, 1), 1.0)
        return cls(
            columns,
            solve(columns.design(residuals), fit.fitted, fit.weights),
            np.unique(offsets),
            search.dispersion() if residuals.linearised else noise,
        )

    def left(self, residuals: Residuals) -> tuple[Vector, Vector, Vector]:
        """The rows' residuals, precisions and scores, with the patterns allowed for."""
        fit = Fit(self.solution, self.columns.design(residuals), residuals.values)
        if glm := residuals.linearised:
            scores = glm.observed.scores(glm.means_after(fit), self.noise, glm.errors)
            return fit.residuals, residuals.weights, scores
        gaps = fit.residuals - self.bands[:, None]
        left = np.take_along_axis(gaps, np.abs(gaps).argmin(axis=0)[None], axis=0)[0]
        widening = self.columns.widening
        precisions = widening.precisions(residuals) if widening else residuals.weights
        return left, precisions / self.noise, left * np.sqrt(precisions / self.noise)
