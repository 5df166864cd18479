"""Patterns with their coefficients, ready to be evaluated on any rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from regcheck.checks.candidates import Candidate, basis_of
from regcheck.checks.features import View
from regcheck.stats.arrays import Vector
from regcheck.stats.design import Design, places_in_sum
from regcheck.stats.fit import Fit
from regcheck.stats.patterns import evidence_for, shrunk_coefficients
from regcheck.stats.spread import fit_log_spread


@dataclass(frozen=True, eq=False)
class Shape:
    """A sum of candidates' bases. `df` is how many degrees of freedom went into fitting it."""

    parts: tuple[tuple[Candidate, Vector], ...] = ()
    df: int = 0

    @classmethod
    def of_mean(cls, forms: Sequence[Candidate], fit: Fit, view: View) -> Shape:
        """Fit the forms together to a fit's residuals."""
        bases = [basis_of(form, view) for form in forms]
        evidence = evidence_for(fit, sum(bases, Design(view.n_rows)))
        return cls(_split(forms, bases, shrunk_coefficients(evidence)), evidence.whitener.shape[1])

    @classmethod
    def of_log_spread(cls, forms: Sequence[Candidate], sizes: Fit, view: View) -> Shape:
        """Fit the forms together to the log of the residuals' sizes."""
        bases = [basis_of(form, view) for form in forms]
        return cls(_split(forms, bases, fit_log_spread(sum(bases, Design(view.n_rows)), sizes)))

    def __call__(self, view: View, only: Collection[Candidate] | None = None) -> Vector:
        total = np.zeros(view.n_rows)
        for form, coefficients in self.parts:
            if (only is None or form in only) and all(map(view.has, form.features)):
                total += basis_of(form, view).times(coefficients)
        return total


def _split(
    forms: Sequence[Candidate], bases: Sequence[Design], coefficients: Vector
) -> tuple[tuple[Candidate, Vector], ...]:
    places = places_in_sum(bases)
    return tuple((form, coefficients[own]) for form, own in zip(forms, places, strict=True))
