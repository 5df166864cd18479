"""The reported refit, through the public estimators."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace

import numpy as np

from regcheck.checks.batch import Batch
from regcheck.checks.results import FitSummary, TextbookTest
from regcheck.models.encoding import Encoded
from regcheck.models.row_diagnostics import RowDiagnostics
from regcheck.stats.arrays import Mask
from regcheck.stats.classical import classical_tests, variance_inflation
from regcheck.stats.fit import Fit
from regcheck.stats.least_squares import Problem, Solution

_RUNAWAY = 1.0  # A typical row's linear predictor is this uncertain through one coefficient.


@dataclass(frozen=True, eq=False)
class Refit:
    """The fit to every row that can be fitted, suspects included."""

    encoded: Encoded
    diagnostics: RowDiagnostics
    fit: Fit
    _others: dict[bytes, Fit] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch) -> Refit:
        encoded = replace(batch.encoded, blocks=batch.extract.blocks if batch.extract else None)
        diagnostics = RowDiagnostics(batch.setup.formula_text, **batch.setup.family_options)
        return cls(encoded, diagnostics, diagnostics.fit_encoded(encoded, remember=False))

    def without(self, rows: Mask) -> Fit:
        """The exact refit with these rows left out."""
        if not rows.any() or rows.all():
            return self.fit
        name = np.packbits(rows).tobytes()
        if name not in self._others:
            self._others[name] = self.encoded.fit(rows)
        return self._others[name]

    def moved_by(self, rows: Mask, *, deployed: bool) -> float:
        """How far some rows together move the fitted values of the others, typically."""
        every, fewer = self.fit, self.without(rows)
        moved = _distance(every, fewer)
        if deployed and self.encoded.family is None:
            # A sound record that only the deployed model misses, as trees do beyond their range,
            # moves the stand-in but not a fit to the response itself.
            moved = min(moved, _distance(self._to_response(every), self._to_response(fewer)))
        return moved

    def _to_response(self, fit: Fit) -> Fit:
        def problem(pair: tuple[Encoded, Fit]) -> Problem:
            return Problem(pair[0].design, pair[0].observed_response, pair[1].weights)

        return Fit.in_parts(self.encoded.parts.beside(fit.parts).through(problem))

    def separating_columns(self) -> list[str]:
        """Those of the terms whose coefficients run off to infinity."""
        errors = np.nan_to_num(self.fit.solution.standard_errors() * self.fit.design.lengths())
        wild = errors > _RUNAWAY * np.sqrt(self.fit.design.n_rows)
        return self.encoded.columns_behind(wild)

    def summary(self) -> FitSummary:
        fit, encoded = self.fit, self.encoded
        (sums,) = fit.parts.total(lambda part: (part.design.totals(part.pulls),))
        terms = {term.name: term.positions for term in encoded.terms if term.positions}
        return summarise(
            fit.solution,
            encoded.names,
            vif=variance_inflation(fit, terms),
            orthogonality={name: float(sums[j]) for name, j in encoded.names.items()},
        )

    def tests(self) -> tuple[TextbookTest, ...]:
        """Curvature is tested for each term that is one numeric column."""
        design, encoder = self.encoded.design, self.encoded.encoder
        assert encoder is not None
        numeric = {
            term.name: term.positions[0] - design.n_sparse
            for term in self.encoded.terms
            if len(term.positions) == 1
            and term.positions[0] >= design.n_sparse
            and term.name in encoder.formula.factors
        }
        return tuple(
            TextbookTest(**{f.name: getattr(test, f.name) for f in fields(test)})
            for test in classical_tests(self.fit, numeric)
        )


def _distance(every: Fit, fewer: Fit) -> float:
    """The typical gap between two fits, over the rows that the second counts."""

    def squares(pair: tuple[Fit, Fit]) -> float:
        moves = pair[0].fitted - pair[1].fitted
        return float(moves @ pair[1].weigh(moves))

    return math.sqrt(sum(every.parts.beside(fewer.parts).each(squares)) / fewer.mass)


def summarise(solution: Solution, names: dict[str, int], **extras: dict[str, float]) -> FitSummary:
    estimates = np.where(solution.aliased, np.nan, solution.coefficients).tolist()
    errors = solution.standard_errors().tolist()
    return FitSummary(
        coefficients={name: estimates[j] for name, j in names.items()},
        standard_errors={name: errors[j] for name, j in names.items()},
        rank=solution.rank,
        df_residual=solution.df_residual,
        sigma=solution.sigma,
        rss=solution.rss,
        **extras,
    )
