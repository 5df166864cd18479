"""The search for patterns, stage by stage, so that one fault is reported once.

1. Structure that a refit cannot take up: bends, groups, interactions, omitted columns.
2. Bands, or else changes in spread, in what is left. A change in spread also stretches the
   model's known misfit, so the first stage is then run again with that allowed for.
3. Structure along the rows' order. It comes late, so that no other finding depends on the order.
4. Against a baseline: changed coefficients that those do not explain, and last a shift.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from regcheck.checks.candidates import BANDS, OVERALL_SPREAD, STEP, Candidate, Stage, basis_of
from regcheck.checks.features import FITTED, View
from regcheck.checks.sampling import Sample
from regcheck.checks.selection import Pattern, Scales, Selection, has_noise, look, select
from regcheck.checks.shapes import Shape
from regcheck.checks.sizes import spread_of
from regcheck.checks.standards import Standards
from regcheck.checks.whole_batch import WholeBatch
from regcheck.stats.arrays import Mask, Positions, Vector
from regcheck.stats.design import Design
from regcheck.stats.fit import LEVERAGE_ONE, Fit, aliases_of, estimable
from regcheck.stats.glm import Linearised
from regcheck.stats.least_squares import Solution, solve
from regcheck.stats.patterns import Evidence, assess

# A bend or an interaction brings a change of slope with it, of up to 1 / this times its own size.
_SIDE_EFFECT = 0.15
# Rare events are so noisy that a doubled rate would be a tenth of a standard deviation.
_LARGEST_LINK_UNIT = 0.5
_CLIP, _CLIP_FOR_EVENTS = 3.5, 12.0  # Standard deviations; see `fragility`.
_LEFT_BY_REMOVAL = 1e-6  # This share of an exact pattern may be left, as shapes are shrunk.


@dataclass(frozen=True, eq=False, kw_only=True)
class Residuals:
    """What patterns are sought in.

    Attributes
    ----------
    view : View
        Its design has an intercept even if the model has none.
    values : ndarray
        The response, less whatever a baseline expects of it.
    weights : ndarray
        The precision of each value.
    row_numbers : ndarray
        Each row's position in the batch.
    misfit : ndarray, optional
        The part of the expectation that the baseline's straight model misses.
    linearised : Linearised, optional
        The GLM whose working responses and weights these are.
    floor : float
        The size of a value that is only rounding noise.
    resolution : float
        The step in which the response is recorded.
    sample : Sample, optional
        If these are only some of the batch's rows.
    """

    view: View
    values: Vector
    weights: Vector
    row_numbers: Positions
    misfit: Vector | None = None
    linearised: Linearised | None = None
    floor: float = 0.0
    resolution: float = 0.0
    sample: Sample | None = None

    def share(self, rows: Mask) -> float:
        """Of the batch."""
        return float((rows if self.sample is None else rows[self.sample.even]).mean())

    def unit_of(self, fit: Fit) -> float:
        """The unit of effects: the residual standard deviation."""
        solution = fit.solution
        sigma = math.sqrt(solution.rss / fit.mass * solution.n_used / max(solution.df_residual, 1))
        return max(min(sigma, _LARGEST_LINK_UNIT) if self.linearised else sigma, self.floor)


@dataclass(frozen=True, eq=False)
class Widening:
    """A change in spread, whose log is `shape` less `level`.

    `straight` is the part of the baseline's known misfit that a refit would take up.
    """

    shape: Shape
    level: float
    straight: Solution | None

    def factors(self, view: View) -> Vector:
        return view.once((self,), lambda: np.exp(np.clip(self.shape(view) - self.level, -8, 8)))

    def precisions(self, residuals: Residuals) -> Vector:
        return residuals.weights / self.factors(residuals.view) ** 2

    def stretched(self, residuals: Residuals) -> tuple[Vector, ...]:
        """What it adds to that misfit, if there is any."""
        if self.straight is None:
            return ()
        view, misfit = residuals.view, 0.0 if residuals.misfit is None else residuals.misfit
        return ((misfit - self.straight.predict(view.design)) * (self.factors(view) - 1),)


def deleted_scores(
    fit: Fit, weights: Vector, least_sigma: float, offsets: Vector | None = None
) -> Vector:
    """Each residual in standard deviations of its prediction from the other counted rows.

    `weights` holds every row's precision, also where the fit gave it none. `offsets` are taken off
    the residuals first. NaN where the other rows cannot predict a row.
    """
    solution = fit.solution
    residuals = fit.residuals if offsets is None else fit.residuals - offsets
    counted = np.ones(len(weights), dtype=bool) if fit.weights is None else fit.weights > 0
    leverage = fit.distance * weights
    slack = np.where(counted, np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.nan), 1 + leverage)
    squares = residuals**2 * weights / slack
    rss = residuals @ fit.weigh(residuals) if fit.blocks is None else solution.rss
    df = np.maximum(solution.df_residual - counted, 1)
    variance = np.maximum(np.where(counted, rss - squares, rss) / df, least_sigma**2)
    scores = np.copysign(np.sqrt(squares / variance), residuals)
    if solution.aliased.any() and not counted.all():
        others = np.flatnonzero(~counted)
        scores[others[~estimable(fit.design.take(others), aliases_of(fit))]] = np.nan
    return scores


class Search:
    """One search among the `counted` rows. `plain` is their fit on the model, if already made."""

    def __init__(
        self, residuals: Residuals, counted: Mask, standards: Standards, plain: Fit | None = None
    ) -> None:
        self.residuals, self.counted, self.standards = residuals, counted, standards
        self.view, self.base = residuals.view, residuals.view.design
        self.precisions = residuals.weights
        self.widening: Widening | None = None
        self.band_offsets: Vector | None = None
        self.first_look: dict[Candidate, Evidence] = {}
        self.plain = plain or Fit.of(self.base, residuals.values, self.weights)
        self.unit = standards.sigma or residuals.unit_of(self.plain)
        self.patterns: list[Pattern] = []
        self.fit = self.plain

    @property
    def weights(self) -> Vector:
        return self.precisions * self.counted

    @property
    def floor(self) -> float:
        """Rounding noise in a weighted residual."""
        solution = self.plain.solution
        rounding = self.residuals.floor * math.sqrt(self.plain.mass / solution.n_used)
        return max(rounding, _LEFT_BY_REMOVAL * math.sqrt(solution.rss / solution.n_used))

    @property
    def _clip(self) -> float:
        return _CLIP_FOR_EVENTS if self.residuals.linearised else _CLIP

    @property
    def alerting(self) -> list[Pattern]:
        return [pattern for pattern in self.patterns if pattern.alerts]

    @property
    def step(self) -> int | None:
        """The position in the batch from which its level changes, if it does."""
        shapes = [p.shape for p in self.alerting if p.candidate == STEP and p.shape.any()]
        return int(self.residuals.row_numbers[np.flatnonzero(shapes[0])[0]]) if shapes else None

    def run(self) -> Search:
        structure = self._select(Stage.STRUCTURE, self.plain)
        whole = WholeBatch(self.standards, self.counted, self.unit, self.first_look)
        others: list[Pattern] = []
        stretched: tuple[Vector, ...] = ()
        if has_noise(structure.fit, self.floor):
            others = self._bands_or_spread(structure.fit, whole)
        if self.widening:
            stretched = self.widening.stretched(self.residuals)
            design = self.base + Design(self.view.n_rows, dense=stretched)
            structure = self._select(
                Stage.STRUCTURE, Fit.of(design, self.residuals.values, self.weights)
            )
        self.fit = structure.fit
        order = whole.order(self.fit) if has_noise(self.fit, self.floor) else None
        others = [p for p in others if not (order and _follows_from(p, order))]
        if not any(pattern.candidate == BANDS for pattern in others):
            self.band_offsets = None  # The step accounts for them.
        others += [order] if order else []
        steps = tuple(p.shape for p in others if p is order and p.alerts and p.shape.any())

        found = _merged(structure.patterns)
        if self.standards.norms is not None or self.standards.deployed:
            changes = self._coefficients(structure, (*stretched, *steps))
            self.fit, found = changes.fit, found + _merged(changes.patterns)
            others += whole.shift(self.fit, found + others, self.view)
        else:
            if steps:
                self.fit = self.fit.extended(steps)
            if self.standards.lacks_intercept:
                others += whole.missing_intercept(replace(self.base, intercept=False), self.plain)
        clues = [structure.clue] if structure.clue and not any(p.alerts for p in others) else []
        self.patterns = sorted(found + others + clues, key=lambda p: (not p.alerts, -p.strength))
        return self

    def scores(self) -> Vector:
        """Each row's standardised residual, with the patterns allowed for."""
        if glm := self.residuals.linearised:
            return glm.observed.scores(glm.means_after(self.fit), self.dispersion(), glm.errors)
        # A baseline's weights make the noise 1, and a quieter batch must not tighten its limits.
        least = 1.0 if self.standards.norms is not None else max(self.floor, 1e-150)
        return deleted_scores(self.fit, self.precisions, least, self.band_offsets)

    def dispersion(self) -> float:
        """A GLM's, with the patterns allowed for."""
        glm = self.residuals.linearised
        assert glm is not None
        own = glm.dispersion_after(self.fit, self.counted)
        return own if self.standards.norms is None else max(own, glm.dispersion)

    def survey(self) -> dict[Candidate, Evidence]:
        """The evidence on every candidate, with no pattern taken out."""
        whole = WholeBatch(self.standards, self.counted, self.unit, self.first_look)
        level = Fit.of(
            Design(self.view.n_rows, intercept=True), self.residuals.values, self.weights
        )
        fits = {Stage.STRUCTURE: self.plain, Stage.COEFFICIENTS: level}
        if spread := spread_of(self.plain, self.residuals.linearised, self.counted, self.floor):
            fits[Stage.SPREAD] = spread.tested
            whole.overall_spread(spread)
        for stage, fit in fits.items():
            self.first_look |= look(fit, self.view, self._candidates(stage))
        whole.order(self.plain)
        whole.shift(level, [], self.view)
        return self.first_look

    def _candidates(self, stage: Stage) -> list[Candidate]:
        return [
            candidate
            for candidate in self.standards.candidates
            if candidate.stage is stage and all(map(self.view.has, candidate.features))
        ]

    def _select(self, stage: Stage, fit: Fit, among: list[Candidate] | None = None) -> Selection:
        unit, floor = (1.0, 0.0) if stage is Stage.SPREAD else (self.unit, self.floor)
        sample = self.residuals.sample
        scales = Scales(unit, floor, self._clip, None if sample is None else sample.even)
        candidates = self._candidates(stage) if among is None else among
        return select(fit, self.view, candidates, self.standards, scales)

    def _bands_or_spread(self, fit: Fit, whole: WholeBatch) -> list[Pattern]:
        """Also sets the bands' offsets, or the widening that a change in spread implies."""
        glm = self.residuals.linearised
        if (spread := spread_of(fit, glm, self.counted, self.floor)) is None:
            return []
        sizes, overall = spread.sizes, whole.overall_spread(spread)
        bands = None if glm else whole.bands(fit, overall, self.residuals.resolution)
        if bands and bands.alerts:
            self.band_offsets = bands.shape
            return [bands]
        selection = self._select(Stage.SPREAD, spread.tested)
        found = selection.patterns + ([overall] if overall and overall.alerts else [])
        # Wider noise in one part moves the overall level too, and wider noise everywhere shows
        # a little in the parts.
        found = [p for p in found if 2 * p.effect >= max(other.effect for other in found)]
        found = [p for p in found if p is not overall or len(found) == 1]
        if not glm and (forms := [form for pattern in found for form in pattern.forms]):
            shape, misfit = Shape.of_log_spread(forms, sizes, self.view), self.residuals.misfit
            straight = None if misfit is None else solve(self.base, misfit, self.weights)
            level = float(sizes.weigh(shape(self.view)).sum() / sizes.mass)
            self.widening = Widening(shape, level, straight)
            self.precisions = self.widening.precisions(self.residuals)
        return found + [clue for clue in (bands, selection.clue) if clue and not found]

    def _coefficients(self, structure: Selection, shapes: tuple[Vector, ...]) -> Selection:
        """Changed coefficients, other than those that come with the patterns already found."""
        view, candidates = self.view, self._candidates(Stage.COEFFICIENTS)
        design = Design(view.n_rows, intercept=True, dense=shapes)
        level = Fit.of(design, self.residuals.values, self.weights)
        for pattern, removed in zip(structure.patterns, structure.removed, strict=True):
            features = set(pattern.candidate.features)
            related = [c for c in candidates if features.issuperset(c.features)]
            for candidate, evidence in look(level, view, related).items():
                if assess(evidence).size * _SIDE_EFFECT < pattern.outcome.size:
                    candidates.remove(candidate)
                    design += basis_of(candidate, view)
            # A fault may have the basis's own shape, or only the part that a refit would leave.
            absorbed = self.plain.explained(removed)
            fitted = (view.value(FITTED),) if FITTED in features else ()
            design += Design(view.n_rows, dense=(removed - absorbed, absorbed, *fitted))
        fit = Fit.of(design, level.response, level.weights) if structure.patterns else level
        return self._select(Stage.COEFFICIENTS, fit, candidates)


def _follows_from(pattern: Pattern, order: Pattern) -> bool:
    """A step along the rows also widens the residuals, or splits them into bands."""
    if order.candidate != STEP or pattern.candidate not in (BANDS, OVERALL_SPREAD):
        return False
    if pattern.candidate == BANDS:
        return order.effect > 0.7 * pattern.effect
    return 0 < pattern.outcome.change[0] < 0.1 - math.log1p(-min(order.outcome.share, 0.999)) / 2


def _merged(patterns: list[Pattern]) -> list[Pattern]:
    """Fold into an interaction the trends of its own columns, where they are no larger than it."""

    def is_part(part: Pattern, whole: Pattern) -> bool:
        within = set(part.candidate.features) < set(whole.candidate.features)
        return within and part.effect < whole.effect * (
            1 if part.candidate.kind == "curvature" else 2
        )

    kept = []
    for pattern in patterns:
        if not any(is_part(pattern, other) for other in patterns):
            parts = [other for other in patterns if is_part(other, pattern)]
            forms = tuple(form for p in (*parts, pattern) for form in p.forms)
            effect = math.hypot(pattern.effect, *(p.effect for p in parts))
            strength = pattern.strength + sum(p.strength for p in parts)
            kept.append(replace(pattern, forms=forms, effect=effect, strength=strength))
    return kept
