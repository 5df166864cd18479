"""Learn from a diagnosed reference what later batches are held to."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from regcheck.checks.analysis import Analysis
from regcheck.checks.batch import Batch
from regcheck.checks.candidates import STEP, Candidate, list_candidates
from regcheck.checks.expectation import is_lasting, learn_expectation
from regcheck.checks.features import View, learn_features
from regcheck.checks.gate import Gaps
from regcheck.checks.monitoring import Knowledge, Scoring
from regcheck.checks.policy import Policy
from regcheck.checks.ranges import Ranges
from regcheck.checks.search import Residuals, Search
from regcheck.checks.standards import Standards
from regcheck.checks.units import count
from regcheck.checks.whole_batch import banded_share
from regcheck.errors import DataError
from regcheck.intake.cells import Kind, infer_kind, parse_columns
from regcheck.intake.table import Table
from regcheck.models.encoding import Obstacle
from regcheck.stats.arrays import Mask, Positions, sample_of
from regcheck.stats.patterns import Norm, Outcome, assess
from regcheck.stats.periods import Drift
from regcheck.stats.tails import Tails, fit_tails

FEWEST_PERIODS = 4
_ENOUGH_PERIODS = 20
_MOST_PERIODS = 400  # More are sampled.
_LEAST_KNOWN_EFFECT = 0.04  # Defects of the reference are learnt well below the size that alerts.
_MOST_KNOWN_DEFECTS = 12
_SPARE_ROWS = 10


@dataclass(frozen=True, eq=False)
class Learnt:
    knowledge: Knowledge
    standards: Standards
    gaps: Gaps
    advice: tuple[str, ...]


def periods_of(table: Table, column: str | None) -> dict[str, Positions] | None:
    """The rows of each period, in the order of time. Rows with no period belong to none."""
    if column is None:
        return None
    cells = table.frame.iloc[:, table.locate([column])[column]]
    kind = Kind.DATE if infer_kind(cells, typed=table.typed) is Kind.DATE else Kind.TEXT
    values = parse_columns({column: cells}, {column: kind}, table.options, {})[column].values
    if kind is Kind.DATE:
        # Moments of arrival are meant as their days; a few stamps, each on many rows, are not.
        values = values.dt.normalize() if values.nunique() > len(values) / 20 else values
        values = values.astype("str")
    groups = values.groupby(values, observed=True, sort=True).indices
    order = values.cat.categories if kind is Kind.TEXT else sorted(groups)
    return {str(name): groups[name] for name in order if name in groups}


def learn(analysis: Analysis, periods: dict[str, Positions] | None, policy: Policy) -> Learnt:
    batch, counted = analysis.batch, ~analysis.sorted.suspects
    knowledge, candidates, scoring = _knowledge(analysis, counted, policy)
    # The reference's rows are in the fit, so its error does not add to their variance.
    residuals = replace(scoring.residuals, weights=1 / scoring.scored.variances)
    standards = Standards(
        candidates=candidates,
        budget=policy.false_alarms,
        least_effect=policy.least_effect,
        norms={},
        sigma=knowledge.expectation.sigma,
        known_bands=banded_share(residuals.values, counted, residuals.resolution),
    )
    evidence = Search(residuals, counted, standards).survey()
    norms = {c.name: Norm.of(seen) for c, seen in evidence.items() if c != STEP}
    standards = replace(standards, norms=norms)
    if periods is None:
        return Learnt(knowledge, standards, _gaps(batch, None), (_cost_of_no_period(batch),))
    standards, n_periods = _with_drifts(standards, residuals, counted, periods, policy)
    advice = (
        f"The reference has only {count(n_periods, 'usable period')}, so the limits are wide. "
        f"{_ENOUGH_PERIODS} or more would make them tighter.",
    )
    return Learnt(
        knowledge, standards, _gaps(batch, periods), advice * (n_periods < _ENOUGH_PERIODS)
    )


def _knowledge(
    analysis: Analysis, counted: Mask, policy: Policy
) -> tuple[Knowledge, tuple[Candidate, ...], Scoring]:
    """The suspects play no part in any of it, so gross errors cannot widen a limit."""
    batch, diagnosed = analysis.batch, analysis.sorted.search
    design, rows = diagnosed.view.design, np.flatnonzero(counted)
    features = learn_features(
        batch.setup.formula, batch.explanatory, design, diagnosed.plain.solution, rows
    )
    view = View(features, batch.explanatory, design)
    candidates = list_candidates(features, batch.encoded, len(rows))
    residuals = replace(diagnosed.residuals, view=view)
    thorough = Standards(
        candidates=tuple(c for c in candidates if is_lasting(c, view)),
        budget=policy.false_alarms,
        least_effect=_LEAST_KNOWN_EFFECT,
        most_patterns=_MOST_KNOWN_DEFECTS,
        thorough=True,
    )
    expectation = learn_expectation(
        residuals, counted, Search(residuals, counted, thorough).run().patterns
    )
    df = max(diagnosed.plain.solution.df_residual, 1)
    knowledge = Knowledge(
        features=features,
        expectation=expectation,
        ranges=Ranges.of(batch, counted),
        tails=Tails(df),
        floor=residuals.floor,
    )
    scoring = Scoring(batch, knowledge)
    tails = fit_tails(scoring.scores[counted], df, doubtful=scoring.scores[~counted])
    return replace(knowledge, tails=tails), candidates, scoring


def _with_drifts(
    standards: Standards,
    residuals: Residuals,
    counted: Mask,
    periods: dict[str, Positions],
    policy: Policy,
) -> tuple[Standards, int]:
    """Check each of the reference's own periods as a batch, to see how the statistics vary."""
    period_of = np.full(residuals.row_numbers.max() + 1, -1)
    for j, rows in enumerate(periods.values()):
        period_of[rows[rows < len(period_of)]] = j
    labels = pd.Series(np.where(counted, period_of[residuals.row_numbers], -1))
    groups = [rows for j, rows in labels.groupby(labels).indices.items() if j >= 0]
    seen: dict[Candidate, list[tuple[int, int, Outcome]]] = defaultdict(list)
    n_periods = 0
    for j in sample_of(np.arange(len(groups)), _MOST_PERIODS):
        rows = groups[j]
        if len(rows) < _SPARE_ROWS:
            continue
        own = replace(
            residuals,
            view=residuals.view.take(rows),
            values=residuals.values[rows],
            weights=residuals.weights[rows],
        )
        own = replace(own, linearised=own.linearised and own.linearised.take(rows))
        search = Search(own, np.ones(len(rows), dtype=bool), standards)
        if search.plain.solution.df_residual < _SPARE_ROWS // 2:
            continue
        for candidate, evidence in search.survey().items():
            outcome = assess(evidence, standards.norm(candidate))
            if outcome.df:
                seen[candidate].append((n_periods, len(rows), outcome))
        n_periods += 1
    if n_periods < FEWEST_PERIODS:
        raise DataError(
            f"The period column splits the reference into {count(n_periods, 'period')} with enough "
            f"rows, and at least {FEWEST_PERIODS} are needed to see how they vary. Give a longer "
            "reference, or a column whose values each stand for one batch."
        )

    drifts, lowest = {}, np.zeros(n_periods)
    for candidate, entries in seen.items():
        if len(entries) >= FEWEST_PERIODS:
            ratios = np.array([outcome.statistic / outcome.df for *_, outcome in entries])
            sizes = np.array([size for _, size, _ in entries])
            df = float(np.mean([outcome.df for *_, outcome in entries]))
            drifts[candidate.name] = drift = Drift.of(ratios, sizes, df)
            for (period, size, outcome), ratio in zip(entries, ratios, strict=True):
                if standards.is_significant(candidate, outcome.log_p, -math.inf):
                    level = drift.log_p(ratio, size) - standards.log_share(candidate)
                    lowest[period] = min(lowest[period], level)
    # Real periods have heavier tails than theory: tighten the budget until history keeps to it.
    allowed = math.ceil(policy.period_false_alarms * n_periods)
    kept = math.exp(np.sort(lowest)[min(allowed, n_periods - 1)])
    return replace(
        standards, drifts=drifts, period_budget=min(policy.period_false_alarms, kept)
    ), n_periods


def _gaps(batch: Batch, periods: dict[str, Positions] | None) -> Gaps:
    statuses = batch.encoded.statuses()
    shares = []
    for obstacle in (Obstacle.WAITING, Obstacle.MISSING, Obstacle.ZERO_WEIGHT):
        rows = np.asarray(statuses == obstacle)
        each = [rows[own].mean() for own in (periods or {}).values()]
        shares.append(float(max(rows.mean(), np.quantile(each, 0.98) if each else 0.0)))
    return Gaps(*shares)


def _cost_of_no_period(batch: Batch) -> str:
    table = batch.validated.table
    dates = [
        str(n)
        for n, cells in table.frame.items()
        if infer_kind(cells, typed=table.typed) is Kind.DATE
    ]
    return (
        "No period was given, so each batch is taken to be a random sample of the reference. Real "
        "days or months differ more than that, and most of them will then raise an alert. "
    ) + (
        f"The column {dates[0]!r} holds dates: try it as the period."
        if dates
        else "If the reference spans several batches, name the column that tells them apart."
    )
