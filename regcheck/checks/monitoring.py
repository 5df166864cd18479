"""A batch against a baseline: records first, then patterns in the rest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regcheck.checks.advice import finding
from regcheck.checks.analysis import Analysis
from regcheck.checks.batch import Batch
from regcheck.checks.expectation import Expectation
from regcheck.checks.features import Features, View
from regcheck.checks.fields import Records
from regcheck.checks.leads import commonest_cause
from regcheck.checks.ranges import Ranges
from regcheck.checks.results import Severity
from regcheck.checks.search import Residuals
from regcheck.checks.standards import Standards
from regcheck.checks.suspects import MANY, SHARED_CAUSE, as_structure, resistant_suspects, settle
from regcheck.stats.arrays import Mask, Vector
from regcheck.stats.fit import Fit
from regcheck.stats.tails import Tails

_OFF = 3.0  # Standard deviations. If most rows are this far off, a whole column may be wrong.
_DOUBTFUL = 7.0  # Standard deviations.
_FEW = 0.01
_CROWD = 1_000  # Records. So many that fill a level are better told as one finding,
_SMALLEST_CROWD = 0.005  # if they are also this share of the batch.
_NEARLY_ALL = 0.9
_MISMATCH = 0.6  # An effect this large after the unit is put right shows that it was not the unit.


@dataclass(frozen=True, eq=False, kw_only=True)
class Knowledge:
    """What the reference showed about single rows. `floor` is its rounding noise."""

    features: Features
    expectation: Expectation
    ranges: Ranges
    tails: Tails
    floor: float


class Scoring:
    """A batch's rows against the frozen baseline, which bad rows cannot mask."""

    def __init__(self, batch: Batch, knowledge: Knowledge) -> None:
        self.batch, self.knowledge, encoded = batch, knowledge, batch.encoded
        self.view = View(
            knowledge.features, batch.explanatory, replace(encoded.design, intercept=True)
        )
        self.scored = knowledge.expectation.score(self.view, encoded)
        self.far = knowledge.ranges.far(batch)

    @property
    def scores(self) -> Vector:
        return self.scored.scores

    @property
    def even(self) -> Mask:
        sample = self.batch.sample
        return np.ones(self.batch.n_rows, dtype=bool) if sample is None else sample.even

    @cached_property
    def residuals(self) -> Residuals:
        bends = self.scored.bends
        return Residuals(
            view=self.view,
            values=self.scored.residuals,
            weights=self.scored.deviations**-2,
            row_numbers=self.batch.encoded.places,
            misfit=bends if bends.any() else None,
            linearised=self.scored.linearised,
            floor=self.knowledge.floor,
            resolution=self.batch.resolution,
            sample=self.batch.sample,
        )

    @property
    def expected(self) -> Vector:
        glm = self.scored.linearised
        return glm.means if glm else self.batch.encoded.observed_response - self.scored.residuals

    def records(self, rows: Mask) -> Records:
        known = self.knowledge
        return Records.of(
            self.batch, known.features, known.expectation, known.ranges, np.flatnonzero(rows)
        )

    def share_off(self) -> float:
        off = np.abs(self.scores) > _OFF
        return self.residuals.share(np.any([off, *self.far.values()], axis=0))


def analyse(
    batch: Batch, knowledge: Knowledge, standards: Standards, false_cases: float
) -> Analysis:
    scoring = Scoring(batch, knowledge)
    if scoring.share_off() > 0.5 and (
        repaired := _in_the_right_unit(scoring, standards, false_cases)
    ):
        return repaired
    return _analyse(scoring, standards, false_cases)


def _analyse(scoring: Scoring, standards: Standards, false_cases: float) -> Analysis:
    batch, knowledge, residuals = scoring.batch, scoring.knowledge, scoring.residuals
    share, n_fitted = residuals.share, batch.census.fitted
    # Where much of the batch is outside the range, the range has moved: no record is at fault.
    far = {name: rows for name, rows in scoring.far.items() if share(rows) < MANY}
    unknown = ~scoring.scored.known
    aside = np.any([unknown, *far.values()], axis=0)

    def judge(scores: Vector) -> Mask:
        return knowledge.tails.beyond(scores, false_cases / n_fitted, n_fitted) | aside

    def has_cause(rows: Mask) -> bool:
        return commonest_cause(scoring.records(rows & scoring.even))[1] >= SHARED_CAUSE

    suspects = judge(scoring.scores)
    frozen: Vector | None = scoring.scores
    enough = batch.n_rows >= residuals.view.design.width + 10
    crowd = share(suspects)
    if crowd == 1 or (
        enough and crowd >= MANY and (crowd > _NEARLY_ALL or not has_cause(suspects))
    ):
        # The batch has moved as a whole, so its odd records are those far from its own fit.
        own = Fit.of(residuals.view.design, residuals.values, residuals.weights)
        suspects = resistant_suspects(
            own, residuals.weights, judge, residuals.floor, least_scale=1.0, among=scoring.even
        )
        suspects, frozen = suspects & (not suspects.all() and not batch.setup.family), None
    doubtful = None
    if frozen is not None and share(far_out := np.abs(frozen) > _DOUBTFUL) <= _FEW:
        doubtful = far_out
    found = settle(residuals, standards, suspects, judge, frozen=frozen, doubtful=doubtful)
    least_share = min(max(_CROWD / n_fitted, _SMALLEST_CROWD), MANY)
    found = as_structure(found, judge, has_cause, least_share)
    return Analysis(
        batch=batch,
        sorted=replace(found, suspects=(found.suspects | aside) & ~unknown),
        learn=lambda: (knowledge.expectation, knowledge.ranges),
        uncheckable=unknown,
        far={f"{name} is far outside the reference's range.": rows for name, rows in far.items()},
        extrapolated={name: share(rows) for name, rows in scoring.far.items() if name not in far},
        expected=np.where(unknown, np.nan, scoring.expected),
    )


def _in_the_right_unit(
    scoring: Scoring, standards: Standards, false_cases: float
) -> Analysis | None:
    """If one factor on one column mends nearly every row, report that and check the rest."""
    batch = scoring.batch
    lead, _ = commonest_cause(scoring.records(scoring.even))
    if not lead.recognised or np.isnan(lead.factor):
        return None
    name = lead.suspect.column
    mended = batch.rescaled(name, lead.factor)
    if not np.array_equal(mended.encoded.rows, batch.encoded.rows):
        return None
    again = Scoring(mended, scoring.knowledge)
    if again.share_off() > 1 - _NEARLY_ALL:
        return None
    analysis = _analyse(again, standards, false_cases)
    if any(pattern.effect > _MISMATCH for pattern in analysis.sorted.search.alerting):
        return None  # Shrinking a column hides any error, but then it no longer follows the model.
    change = "has the wrong sign" if lead.factor < 0 else f"looks {lead.suspect.hypothesis}"
    text = (
        f"Throughout the batch, {name} {change}: its unit or definition may have changed. "
        "The other checks allow for that."
    )
    size = float(np.sqrt(np.mean(scoring.scored.residuals[scoring.even] ** 2)))
    effect = size / scoring.knowledge.expectation.sigma
    shift = finding("shift", (), Severity.CRITICAL, text, effect=effect, p_value=0.0)
    return replace(analysis, findings=(shift,), rescaled=(name, lead.factor))
