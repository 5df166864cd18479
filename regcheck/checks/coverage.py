"""What a check did not look at, and how large a defect it could have missed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import optimize, special

from regcheck.checks.batch import Batch
from regcheck.checks.candidates import MOST_PAIRS, SHIFT, Candidate, Form, Stage, pairs_of
from regcheck.checks.features import Levels
from regcheck.checks.refit import Refit
from regcheck.checks.results import NotChecked, Sensitivity
from regcheck.checks.search import Search
from regcheck.checks.units import Units, count, listed, number
from regcheck.intake.cells import RESPELLINGS_KEPT
from regcheck.intake.validation import Validated
from regcheck.models.encoding import Obstacle
from regcheck.models.linear_model import trouble_with

_POWER = 0.8
WHY_UNFITTED = {
    Obstacle.WAITING: "the response has not arrived yet",
    Obstacle.MISSING: "a value that the model needs is missing",
    Obstacle.ZERO_WEIGHT: "the weight or exposure is 0",
    Obstacle.BROKEN_RULE: "a rule of the schema is broken",
    Obstacle.UNDEFINED: "the formula cannot be computed",
    Obstacle.OUT_OF_RANGE: "the response is outside the family's range",
    Obstacle.UNSEEN_LEVEL: "a level is new since the reference",
    Obstacle.NEGATIVE_WEIGHT: "the weight is negative",
}


def not_checked(batch: Batch, refit: Refit | None, search: Search | None) -> Iterator[NotChecked]:
    for obstacle, because in WHY_UNFITTED.items():
        if n_rows := batch.census.statuses[obstacle]:
            yield NotChecked(count(n_rows, "row"), because)
    for name in batch.validated.absent:
        yield NotChecked(f"the column {name}", "the batch does not have it")
    if search is None or refit is None:
        yield NotChecked("patterns and unusual records", "too few rows can be fitted")
        return
    features, solution = search.view.features, refit.fit.solution
    if search.standards.norms is not None and solution.aliased.any():
        names = [name for name, j in batch.encoded.names.items() if solution.aliased[j]]
        yield NotChecked(
            f"the refit's {'coefficient' if len(names) == 1 else 'coefficients'} of "
            f"{listed(names)}",
            "this batch cannot estimate it; if a base level is absent, the other levels' "
            "coefficients are measured from it instead",
        )
    if search.standards.norms is not None and (trouble := trouble_with(refit.fit)):
        yield NotChecked("some of the refit's coefficients", trouble[0].lower() + trouble[1:-1])
    if solution.exact:
        yield NotChecked("patterns in the residuals", "the fit is exact")
    elif solution.df_residual < 20:
        yield NotChecked("the order of the rows", "there are too few of them")
    pairs = sum(1 for _ in pairs_of(features))
    if pairs > MOST_PAIRS:
        yield NotChecked(
            f"{pairs - MOST_PAIRS:,} of {pairs:,} possible interactions",
            f"only the first {MOST_PAIRS} pairs of columns are searched",
        )
    for name, feature in features.columns.items():
        if isinstance(feature, Levels) and feature.pooled:
            yield NotChecked(
                f"the {feature.pooled:,} rarest levels of {name}, singly", "they are pooled"
            )
    if any(pattern.candidate.form is Form.VALLEY for pattern in search.alerting):
        yield NotChecked("changes in spread", "the bands hide them")
    if len(search.alerting) >= search.standards.most_patterns:
        yield NotChecked("further patterns", "only the strongest are reported")


def sampling_note(batch: Batch) -> Iterator[str]:
    if batch.sample:
        yield (
            f"All {batch.census.fitted:,} fitted rows were scored and refitted. Patterns, "
            "plots and "
            f"follow-ups rest on an even sample of {np.count_nonzero(batch.sample.even):,}, with "
            "any rows and levels that stand out."
        )


def respellings(validated: Validated) -> Iterator[str]:
    for name, spellings in sorted(validated.respelt.items()):
        pairs = [f"{text!r} as {level!r}" for text, level in spellings.items()]
        if len(pairs) == RESPELLINGS_KEPT:
            pairs[-2:] = ["others"]
        yield f"In {name}, regcheck read {listed(pairs)}."


def sensitivity(search: Search, units: Units) -> Sensitivity | None:
    """For a bend, and against a baseline for a shift too."""
    standards, solution = search.standards, search.plain.solution
    if solution.exact or solution.df_residual < 5:
        return None
    bends = [
        c for c in standards.candidates if c.stage is Stage.STRUCTURE and c.form is Form.SQUARE
    ]
    any_pattern = bends or [c for c in standards.candidates if c.stage is Stage.STRUCTURE]
    effect = max(
        (_detectable(search, candidate, 2) for candidate in any_pattern[:8]), default=math.nan
    )
    parts = []
    if any_pattern:
        parts.append(
            f"a pattern that moves {units.name} by typically less than "
            f"{units.amount(effect * search.unit)}"
        )
    if standards.norms is not None:
        shift = _detectable(search, SHIFT, 1)
        parts.append(f"a shift of less than {units.amount(shift * search.unit)}")
        effect = shift if math.isnan(effect) else effect
    if not parts:
        return None
    summary = f"These rows could have hidden {' or '.join(parts)}"
    return Sensitivity(
        effect=effect, summary=f"{summary} ({number(effect, 2)} standard deviations)."
    )


def _detectable(search: Search, candidate: Candidate, df: int) -> float:
    """The effect whose expected statistic clears the limit by the margin that the power needs."""
    standards, solution = search.standards, search.plain.solution
    share, drift = standards.log_share(candidate), standards.drifts.get(candidate.name)
    limit = df * special.fdtri(df, solution.df_residual, 1 - standards.budget * math.exp(share))
    noise, inflation = solution.rss / solution.df_residual, 1.0
    if standards.norms is not None:
        inflation += search.plain.mass * standards.norms[SHIFT.name].covariance[0, 0]
    spread = 1.0
    if drift is not None:
        allowed = math.log(standards.period_budget) + share
        ratio = optimize.brentq(lambda r: drift.log_p(r, solution.n_used) - allowed, 0, 1e12)
        limit, spread = max(limit, df * ratio), math.sqrt(1 + drift.per_row * solution.n_used)
    deviate = math.sqrt(limit) + special.ndtri(_POWER) * spread
    size = deviate * math.sqrt(noise * inflation / search.plain.mass)
    return max(size / search.unit, standards.least_effect)
