"""The patterns that belong to no column: a shift, the overall spread, bands and order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from regcheck.checks.candidates import (
    BANDS,
    NEIGHBOURS,
    OVERALL_SPREAD,
    SHIFT,
    STEP,
    Candidate,
    Form,
)
from regcheck.checks.features import View
from regcheck.checks.selection import Pattern
from regcheck.checks.sizes import Spread
from regcheck.checks.standards import FEWEST_SPARE_ROWS, Standards
from regcheck.stats.arrays import Mask, Vector
from regcheck.stats.bands import deepest_valley, widest_gap
from regcheck.stats.design import Design
from regcheck.stats.fit import Fit
from regcheck.stats.patterns import Evidence, assess, evidence_for
from regcheck.stats.sequence import autocorrelation, best_cut, cuts_searched
from regcheck.stats.significance import log_p_chi_squared

_VALLEY_DEPTH = 4.0  # Standard errors, for a valley as the only evidence.
_VALLEY_DEPTH_IF_WIDER = 2.5  # Where it only has to tell bands from a plain rise in spread.
_CLEARER_BANDS = 1.15  # Than the reference's own, which a plain rise in spread would only stretch.
_FEWEST_FOR_ORDER = 20
_FEWEST_FOR_VALLEY = 30
_NO_SHAPE = np.zeros(0)


def banded_share(residuals: Vector, counted: Mask, resolution: float) -> float:
    """The share of the variance that lies between bands, if there is any sign of them."""
    valley = deepest_valley(residuals[counted], resolution)
    if valley.depth < _VALLEY_DEPTH_IF_WIDER:
        return 0.0
    return float(
        _band_offsets(residuals, counted, valley.cut)[counted].var() / residuals[counted].var()
    )


def _band_offsets(residuals: Vector, counted: Mask, cut: float) -> Vector:
    lower = residuals < cut
    return np.where(lower, residuals[counted & lower].mean(), residuals[counted & ~lower].mean())


@dataclass(frozen=True, eq=False)
class WholeBatch:
    """Runs each test on the `counted` rows, and notes its evidence in `looked_at`."""

    standards: Standards
    counted: Mask
    unit: float
    looked_at: dict[Candidate, Evidence]

    def overall_spread(self, spread: Spread) -> Pattern | None:
        """Without a baseline, only counts have a spread to be held to, and only an excess
        matters.
        """
        if self.standards.norms is None and not spread.absolute:
            return None
        pattern = self._judge(OVERALL_SPREAD, spread.overall, unit=1.0)
        return None if self.standards.norms is None and spread.overall.score[0] < 0 else pattern

    def bands(self, fit: Fit, overall: Pattern | None, resolution: float) -> Pattern | None:
        """Against a baseline, new bands must have widened the residuals."""
        wider = overall is not None and overall.alerts and overall.outcome.change[0] > 0
        if overall is not None and not wider:
            return None
        values = fit.residuals[self.counted]
        valley = deepest_valley(values, resolution)
        proven = valley.depth >= (_VALLEY_DEPTH_IF_WIDER if wider else _VALLEY_DEPTH)
        few = len(values) < _FEWEST_FOR_VALLEY
        cut = valley.cut if proven else widest_gap(values) if few else math.nan
        if math.isnan(cut):
            return None
        shape = _band_offsets(fit.residuals, self.counted, cut)
        size = float(shape[self.counted].std())
        if size**2 < _CLEARER_BANDS * self.standards.known_bands * values.var():
            return None
        evidence = Evidence.of_estimate(size, len(values), float(values.var()), len(values))
        outcome = assess(evidence)
        return Pattern(
            candidate=BANDS,
            outcome=outcome,
            alerts=proven or wider,
            effect=size / self.unit,
            log_p=overall.log_p if overall else log_p_chi_squared(valley.depth**2, 1),
            strength=max(-outcome.log_p, overall.strength if overall else 0),
            shape=shape,
            net_shape=shape,
        )

    def order(self, fit: Fit) -> Pattern | None:
        """A step if there is one, else residuals that follow their neighbours more than before."""
        solution, rows = fit.solution, np.flatnonzero(self.counted)
        if solution.df_residual < _FEWEST_FOR_ORDER or solution.exact:
            return None
        values = np.clip(fit.weighted_residuals[rows] / solution.sigma, -4, 4)
        correlation, noise = autocorrelation(values)
        neighbours = self._judge(
            NEIGHBOURS, Evidence.of_estimate(correlation, len(rows), noise, len(rows)), unit=1.0
        )
        cut = best_cut(values)
        values[:cut] -= values[:cut].mean()
        values[cut:] -= values[cut:].mean()
        # Dependent residuals wander, which would pass for a step.
        left = min(max(autocorrelation(values)[0], 0), 0.95)
        after = (np.arange(len(self.counted)) >= rows[cut]).astype(np.float64)
        evidence = evidence_for(fit, Design(len(after), dense=(after,)))
        step = self._judge(STEP, evidence, self.unit, inflation=(1 + left) / (1 - left))
        if step.alerts:
            shape = after * step.outcome.change[0]
            return replace(step, shape=shape, net_shape=shape)
        grown = abs(correlation) > abs(correlation - neighbours.outcome.change[0])
        return neighbours if neighbours.alerts and grown else None

    def shift(self, fit: Fit, others: list[Pattern], view: View) -> list[Pattern]:
        """Whether the batch has moved as a whole, and not just as its other patterns imply.

        A fault in part of the batch moves the mean too. So a shift counts only if every natural
        anchor has moved: the middle, either end of the change, each band, and a slope's origin.
        """
        assert fit.weights is not None
        anchors = [float(fit.fitted @ fit.weights / fit.mass)]
        moved = [p for p in others if p.alerts and p.candidate.kind != "spread" and p.shape.any()]
        if moved:
            change = fit.fitted[self.counted]
            anchors += [change.mean(), *np.quantile(change, [0.05, 0.25, 0.5, 0.75, 0.95])]
        if len(moved) > 1:  # Each fault may rest on an anchor of its own.
            shapes = [pattern.shape[self.counted] for pattern in moved[:3]]
            offsets = [
                [0, *np.quantile(shape - shape.mean(), [0.05, 0.5, 0.95])] for shape in shapes
            ]
            anchors += [anchors[1] + sum(chosen) for chosen in product(*offsets)]
        for pattern in moved:
            if pattern.candidate.form is Form.VALLEY:
                anchors += [anchors[0] + pattern.shape.min(), anchors[0] + pattern.shape.max()]
            elif pattern.candidate.kind == "slope" and pattern.candidate.form is Form.LINE:
                feature = view.features.numeric(pattern.candidate.features[0])
                origin = -feature.centre / feature.spread * pattern.outcome.change[0]
                distance = origin - pattern.shape @ fit.weights / fit.mass
                error = 3 * abs(distance) / math.sqrt(pattern.outcome.statistic)
                anchors.append(max(abs(anchors[0] + distance) - error, 0) * np.sign(anchors[0]))
        nearest = min(anchors, key=abs)
        df = max(fit.solution.df_residual, 0)
        # The larger of the classical variance of a weighted mean and its sandwich form.
        noise = max(
            fit.solution.rss, float(fit.pulls @ fit.pulls) * fit.solution.n_used / fit.mass
        ) / max(df, 1)
        evidence = Evidence.of_estimate(float(nearest), fit.mass, noise, df + 1)
        pattern = self._judge(SHIFT, evidence, self.unit, inflation=4.0 if moved else 1.0)
        large = pattern.effect >= self.standards.least_effect * (2 if moved else 1)
        if not (pattern.alerts and large):
            return []
        if moved:  # It exists; its size is still that of the mean.
            whole = assess(
                replace(evidence, score=evidence.gram[0] * anchors[0]), self.standards.norm(SHIFT)
            )
            pattern = replace(pattern, outcome=whole, effect=abs(anchors[0]) / self.unit)
        return [pattern]

    def missing_intercept(self, design: Design, with_intercept: Fit) -> list[Pattern]:
        fit = Fit.of(design, with_intercept.response, with_intercept.weights)
        evidence = evidence_for(fit, Design(design.n_rows, dense=(np.ones(design.n_rows),)))
        pattern = self._judge(SHIFT, evidence, self.unit)
        return [pattern] if pattern.alerts and not fit.solution.exact else []

    def _judge(
        self, candidate: Candidate, evidence: Evidence, unit: float, inflation: float = 1.0
    ) -> Pattern:
        standards = self.standards
        self.looked_at[candidate] = evidence
        outcome = assess(evidence, standards.norm(candidate))
        log_p = outcome.deflated(inflation).log_p
        if candidate == STEP:
            log_p += math.log(cuts_searched(outcome.statistic / inflation))
        periods = standards.log_p_of_periods(candidate, outcome, int(self.counted.sum()))
        return Pattern(
            candidate=candidate,
            outcome=outcome,
            alerts=outcome.df_noise >= FEWEST_SPARE_ROWS
            and outcome.size >= standards.least_effect * unit
            and standards.is_significant(candidate, log_p, periods),
            effect=outcome.size / unit,
            log_p=max(log_p, periods),
            strength=-outcome.log_p,
            shape=_NO_SHAPE,
            net_shape=_NO_SHAPE,
        )
