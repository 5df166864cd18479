"""Forward selection: report the best explanation, and another only if it survives the first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regcheck.checks.candidates import (
    Candidate,
    Form,
    Stage,
    basis_of,
    forms_to_remove,
    parents_of,
)
from regcheck.checks.features import FITTED, View
from regcheck.checks.shapes import Shape
from regcheck.checks.standards import FEWEST_SPARE_ROWS, Standards
from regcheck.stats.arrays import Mask, Vector, sample_of
from regcheck.stats.fit import Fit
from regcheck.stats.patterns import Evidence, Outcome, assess, evidence_for_each, fragility

_SCREEN_POWER = 80  # Expected chi-squared of the least effect in the sample that is screened.
_PROMISING = math.log(0.01)
_SHORTLIST = 6
_LEVEL_GAP = 5  # In least effects: one level this far off matters, however few its rows.
_ECHO = 0.3  # A pattern this much smaller than an earlier one may be only what was left of it.
_CLUE_ROWS = 30
_CLUE_SHARE = 0.6


@dataclass(frozen=True, eq=False, kw_only=True)
class Pattern:
    """A candidate that the residuals support.

    Attributes
    ----------
    alerts : bool
        False for a clue that is too small to matter, or rests on too few rows.
    strength : float
        Minus the log of the plain p-value: the one scale on which all explanations compete.
    shape, net_shape : ndarray
        The change in each row, as the basis gives it and after a refit of the model.
    tested : ndarray
        The values that it was found in.
    """

    candidate: Candidate
    outcome: Outcome
    alerts: bool
    effect: float
    log_p: float
    strength: float
    shape: Vector
    net_shape: Vector
    tested: Vector = field(default_factory=lambda: np.zeros(0))
    forms: tuple[Candidate, ...] = ()
    alternatives: tuple[str, ...] = ()


@dataclass(eq=False)
class Selection:
    """The patterns found in one stage, the shape `removed` for each, and the fit without them."""

    fit: Fit
    patterns: list[Pattern] = field(default_factory=list)
    removed: tuple[Vector, ...] = ()
    clue: Pattern | None = None


@dataclass(frozen=True, eq=False)
class Scales:
    """What a pattern is measured by.

    Attributes
    ----------
    unit : float
        That of effects.
    floor : float
        Weighted residuals no larger than this are rounding noise.
    clip : float
        A pattern must not rest on the few rows that lie beyond so many standard deviations.
    even : ndarray, optional
        If some rows were added to an even sample of the batch: those of the sample.
    """

    unit: float
    floor: float
    clip: float
    even: Mask | None = None


def has_noise(fit: Fit, floor: float) -> bool:
    return not fit.solution.exact and fit.solution.rss > fit.solution.n_used * floor**2


def select(
    fit: Fit, view: View, candidates: Sequence[Candidate], standards: Standards, scales: Scales
) -> Selection:
    """Find the patterns in a fit's residuals."""
    selection = Selection(fit)
    remaining = list(candidates)
    while remaining and len(selection.patterns) < standards.most_patterns:
        if not has_noise(selection.fit, scales.floor):
            break
        round_ = _Round(selection.fit, view, standards, scales)
        remaining, tested = round_.test(remaining)
        winner = round_.best(tested, selection.patterns)
        if not selection.patterns:
            selection.clue = None if winner else round_.clue(tested)
        if winner is None:
            break
        forms = forms_to_remove(winner.candidate, candidates, view)
        selection.patterns.append(replace(winner, forms=tuple(forms)))
        remaining = [c for c in remaining if c.cause != winner.candidate.cause]
        # Each pattern joins the fit as one column, so that later rounds stay as quick as this one.
        shape = Shape.of_mean([f for p in selection.patterns for f in p.forms], fit, view)
        selection.removed = tuple(shape(view, pattern.forms) for pattern in selection.patterns)
        selection.fit = fit.extended(selection.removed, max(shape.df - len(selection.removed), 0))
    reported = {name for pattern in selection.patterns for name in pattern.candidate.columns}
    selection.patterns = [
        replace(p, alternatives=tuple(name for name in p.alternatives if name not in reported))
        for p in selection.patterns
    ]
    return selection


def look(fit: Fit, view: View, candidates: Sequence[Candidate]) -> dict[Candidate, Evidence]:
    bases = ((basis_of(c, view), parents_of(c, view)) for c in candidates)
    return dict(zip(candidates, evidence_for_each(fit, bases), strict=True))


class _Round:
    """One look at the candidates, against one fit."""

    def __init__(self, fit: Fit, view: View, standards: Standards, scales: Scales) -> None:
        self.fit, self.view, self.standards, self.unit = fit, view, standards, scales.unit
        self.clip, self.even = scales.clip, scales.even
        self.evidence: dict[Candidate, Evidence] = {}

    def test(self, candidates: list[Candidate]) -> tuple[list[Candidate], dict[Candidate, Outcome]]:
        """The candidates worth another look in later rounds, and the outcomes on all the rows.

        In a large table a sample is enough to rule most candidates out, because a pattern of the
        least size is unmistakable in it. Levels are always tested in full, as they can be rare.
        """
        # Where events are rare, a row's noise is many units, and the sample must be larger.
        noise = max(self.fit.solution.rss / self.fit.mass / self.unit**2, 1.0)
        size = round(_SCREEN_POWER * noise / self.standards.least_effect**2)
        size = max(size, 20 * self.fit.design.width)
        outcomes: dict[Candidate, Outcome] = {}
        shortlist = candidates
        if self.fit.solution.n_used > 2 * size:
            weights = self.fit.weights
            used = np.arange(self.view.n_rows) if weights is None else np.flatnonzero(weights)
            rows = sample_of(used, size)
            fit, view = self.fit.take(rows), self.view.take(rows)
            in_full = [c for c in candidates if c.form is Form.LEVELS]
            screened = look(fit, view, [c for c in candidates if c.form is not Form.LEVELS])
            outcomes = {c: self._assess(c, evidence) for c, evidence in screened.items()}
            least = self.standards.least_effect * self.unit / 2
            promising = [c for c, o in outcomes.items() if o.log_p < _PROMISING and o.size > least]
            promising.sort(key=lambda c: -_merit(c, outcomes[c]))
            shortlist = in_full + promising[:_SHORTLIST]
        self.evidence = look(self.fit, self.view, shortlist)
        tested = {c: self._assess(c, evidence) for c, evidence in self.evidence.items()}
        # A strong pattern can hide a weak one, so only a weak winner lets the rest be dropped.
        outcomes |= tested
        if any(outcome.share > 0.2 for outcome in tested.values()):
            return candidates, tested
        return [c for c in candidates if outcomes[c].log_p < _PROMISING], tested

    def best(self, tested: dict[Candidate, Outcome], earlier: list[Pattern]) -> Pattern | None:
        passing = [c for c, outcome in tested.items() if self._is_significant(c, outcome, outcome)]
        passing.sort(key=lambda c: -_merit(c, tested[c]))
        for candidate in passing:
            outcome = tested[candidate]
            if not self._matters(candidate, outcome) or (
                not self.standards.thorough and _is_echo(candidate, outcome, earlier)
            ):
                continue
            pattern = self._pattern(candidate, outcome)
            if pattern.alerts:
                margin = max(3.0, 0.15 * pattern.strength)
                close = [c for c, o in tested.items() if -o.log_p > pattern.strength - margin]
                close.sort(key=lambda c: tested[c].log_p)
                others = dict.fromkeys(
                    name
                    for rival in close
                    if len(rival.features) <= len(candidate.features)
                    for name in rival.columns
                )
                return replace(pattern, alternatives=tuple(others))
        return None

    def clue(self, tested: dict[Candidate, Outcome]) -> Pattern | None:
        """A pattern that is real but small; or in a handful of rows, striking but unproven."""
        few = self.fit.solution.n_used <= _CLUE_ROWS and self.standards.norms is None
        clues = [
            candidate
            for candidate, outcome in tested.items()
            if (few and outcome.df <= 2 and outcome.share > _CLUE_SHARE)
            or (
                self._is_significant(candidate, outcome, outcome)
                and not self._matters(candidate, outcome)
            )
        ]
        if not clues:
            return None
        best = max(clues, key=lambda c: (bool(c.columns), round(tested[c].share, 6) / tested[c].df))
        return replace(self._pattern(best, tested[best]), alerts=False)

    def _assess(self, candidate: Candidate, evidence: Evidence) -> Outcome:
        return assess(evidence, self.standards.norm(candidate), by_cell=candidate.by_cell)

    def _is_significant(self, candidate: Candidate, plain: Outcome, guarded: Outcome) -> bool:
        periods = self.standards.log_p_of_periods(candidate, plain, self.fit.solution.n_used)
        return plain.df_noise >= FEWEST_SPARE_ROWS and self.standards.is_significant(
            candidate, guarded.log_p, periods
        )

    def _matters(self, candidate: Candidate, outcome: Outcome) -> bool:
        least = self.standards.least_effect * self.unit
        if outcome.size >= least or candidate.form is not Form.LEVELS:
            return outcome.size >= least
        assert outcome.cell_scores is not None
        evidence, cell = self.evidence[candidate], int(np.argmax(np.abs(outcome.cell_scores)))
        gap = abs(evidence.gram[cell] @ outcome.change) / evidence.gram[cell, cell]
        return gap * (1 - 2 / abs(outcome.cell_scores[cell])) >= _LEVEL_GAP * least

    def _pattern(self, candidate: Candidate, outcome: Outcome) -> Pattern:
        """Work out the shape, and test it again with a variance that trusts the model less."""
        fit = self.fit
        shape = net = basis_of(candidate, self.view).times(outcome.change)
        if (parents := parents_of(candidate, self.view)) is not None:
            net = shape - parents.times(self.evidence[candidate].on_parents @ outcome.change)
        net = net - fit.explained(net)
        direction = net if fit.weights is None else net * np.sqrt(fit.weights)
        df = max(fit.solution.df_residual, 1)
        guarded = outcome.deflated(fragility(direction, fit.weighted_residuals, df, self.clip))
        plain = outcome
        if (excess := self._excess(net)) > 1:
            outcome = replace(outcome, size=outcome.size / math.sqrt(excess))
            plain = outcome.deflated(excess)
        periods = self.standards.log_p_of_periods(candidate, plain, fit.solution.n_used)
        return Pattern(
            candidate=candidate,
            outcome=outcome,
            alerts=self._is_significant(candidate, plain, guarded)
            and self._matters(candidate, outcome),
            effect=outcome.size / self.unit,
            log_p=max(guarded.log_p, periods)
            if outcome.df_noise >= FEWEST_SPARE_ROWS
            else math.nan,
            strength=-outcome.log_p,
            shape=shape,
            net_shape=net,
            tested=fit.response,
        )

    def _excess(self, net: Vector) -> float:
        """How many times a shape's mean square is overstated by the rows added to a sample."""
        if self.even is None:
            return 1.0
        squares, weights = self.fit.weigh(net**2), self.fit.weigh(np.ones(len(net)))
        everywhere, evenly = (
            squares.sum() / weights.sum(),
            squares @ self.even / (weights @ self.even),
        )
        return float(everywhere / evenly) if evenly > 0 else 1.0


def _merit(candidate: Candidate, outcome: Outcome) -> float:
    """Strength, with a preference for a plain cause that names one column."""
    strength = -outcome.log_p
    if FITTED in candidate.features:
        return 0.9 * strength - 3
    if len(candidate.features) > 1 and candidate.stage is Stage.STRUCTURE:
        return strength - 1
    return strength


def _is_echo(candidate: Candidate, outcome: Outcome, earlier: list[Pattern]) -> bool:
    return any(
        outcome.size < _ECHO * pattern.outcome.size
        and (
            FITTED in candidate.features + pattern.candidate.features
            or set(candidate.features) & {*pattern.candidate.features, *pattern.alternatives}
        )
        for pattern in earlier
    )
