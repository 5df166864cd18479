"""What the statistics found in a batch's fitted rows, before it is worded and judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from regcheck.checks.batch import Batch, Setup
from regcheck.checks.cases import Cause, Flag
from regcheck.checks.expectation import Expectation
from regcheck.checks.fields import Records
from regcheck.checks.ranges import Ranges
from regcheck.checks.results import Finding
from regcheck.checks.suspects import Sorted
from regcheck.checks.units import RELATIVE, Units, number
from regcheck.stats.arrays import Mask, Positions, Vector

_ALSO_OFF = 4.0  # Standard deviations, from which a far-out row's residual is mentioned too.


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """Masks and vectors run over the fitted rows.

    Attributes
    ----------
    batch : Batch
        The rows as analysed: with a column's unit put right, if the whole column has the wrong one.
    learn : callable
        Gives what good records look like. It is called only if there are cases.
    uncheckable : ndarray
        Rows that nothing can predict.
    far : dict
        Suspects whose predictors are far out, under the reason to give for them.
    extrapolated : dict
        For predictors where much of the batch does so, that share.
    expected : ndarray, optional
        What a baseline expects of each response.
    """

    batch: Batch
    sorted: Sorted
    learn: Callable[[], tuple[Expectation, Ranges]]
    uncheckable: Mask
    far: dict[str, Mask] = field(default_factory=dict)
    extrapolated: dict[str, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    rescaled: tuple[str, float] | None = None
    expected: Vector | None = None

    @cached_property
    def _learnt(self) -> tuple[Expectation, Ranges]:
        return self.learn()

    def records(self, rows: Positions) -> Records:
        return Records.of(self.batch, self.sorted.search.view.features, *self._learnt, rows)

    def flags(self, influential: Mask, pulls: Vector) -> Iterator[Flag]:
        positions, scores = self.batch.encoded.rows, self.sorted.scores
        y = self.batch.setup.formula.responses[0]
        standard = "the model" if self.expected is None else "the baseline"
        far = np.any([np.zeros(len(scores), dtype=bool), *self.far.values()], axis=0)

        rows = np.flatnonzero(self.sorted.suspects & (~far | (np.abs(scores) > _ALSO_OFF)))
        reasons = [_distance_text(y, score, standard) for score in scores[rows].tolist()]
        yield Flag(Cause.UNUSUAL, (), f"far from {standard}", positions[rows], reasons)
        for reason, mask in self.far.items():
            yield Flag(
                Cause.UNUSUAL, (), "far out", positions[mask], [reason] * np.count_nonzero(mask)
            )
        reasons = [
            f"On its own it moves the coefficients by {number(pull, 2)} standard errors."
            for pull in pulls[influential].tolist()
        ]
        yield Flag(Cause.UNUSUAL, (), "influential", positions[influential], reasons)
        ground = "no other record is like it, so the model cannot check it"
        reasons = [f"Uncheckable: {ground} (leverage 1)."] * np.count_nonzero(self.uncheckable)
        yield Flag(Cause.UNSCORED, (), ground, positions[self.uncheckable], reasons)


def units_of(setup: Setup) -> Units:
    response = setup.formula.response
    assert response is not None
    if family := setup.family:
        return (
            Units(f"the log-odds of {response.text}")
            if family.is_binomial
            else Units(response.text, RELATIVE)
        )
    if (response.function_of_column or "").startswith("log"):
        return Units(response.columns[0], response.function_of_column)
    return Units(response.text)


def _distance_text(response: str, score: float, standard: str) -> str:
    if np.isnan(score):
        return f"{response} disagrees with the few records that are like it."
    side = "above" if score > 0 else "below"
    if abs(score) > 1e9:
        return f"{response} is {side} {standard}, which the other records follow exactly."
    return f"{response} is {number(abs(score), 2)} standard deviations {side} {standard}."
