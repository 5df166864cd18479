"""Put a report together: cases, findings, the verdict, and what was left unchecked."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from regcheck.checks import coverage, gate
from regcheck.checks.analysis import Analysis, units_of
from regcheck.checks.batch import Batch, Setup
from regcheck.checks.cases import Cause, Flag, build_cases, obstacle_flags, rule_flags
from regcheck.checks.deployed import STAND_IN
from regcheck.checks.descriptions import describe
from regcheck.checks.gate import Gaps, Ruling
from regcheck.checks.leads import find_leads
from regcheck.checks.policy import Policy
from regcheck.checks.refit import Refit, summarise
from regcheck.checks.report import Report, Workings
from regcheck.checks.results import Case, Counts, Finding, FitSummary, NotChecked, Suspect, Verdict
from regcheck.checks.suspects import influential
from regcheck.checks.units import count, listed
from regcheck.intake.keys import Keys
from regcheck.intake.validation import Validated
from regcheck.models.encoding import Obstacle
from regcheck.stats.fit import Fit

_FEWEST_TO_BE_STUCK = 20

# Given the cases, returns those that a steward has already decided to keep.
Memory = Callable[[Sequence[Case]], Collection[Case]]


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a report depends on besides its batch. The last three come with a baseline."""

    policy: Policy
    memory: Memory | None = None
    gaps: Gaps | None = None
    baseline_fit: FitSummary | None = None
    notes: tuple[str, ...] = ()


def assemble(
    batch: Batch, refit: Refit | None, analysis: Analysis | None, context: Context
) -> Report:
    policy, validated, encoded = context.policy, batch.validated, batch.encoded
    queue = _Queue(batch, refit, analysis, context.memory)
    statuses = (
        {str(s): int(n) for s, n in encoded.statuses().value_counts().items()}
        if encoded.unfitted
        else {}
    )
    search = analysis.sorted.search if analysis else None
    units, notes = (
        units_of(batch.setup),
        [*context.notes, *coverage.respellings(validated), *[STAND_IN] * batch.setup.deployed],
    )

    patterns = []
    if analysis and search:
        found = [*analysis.findings, *(describe(p, search, units, policy) for p in search.patterns)]
        if found and context.baseline_fit:
            found[0] = _with_stuck_columns(found[0], batch)
        if (variance := batch.setup.variance) and variance.estimated:
            notes.append(
                f"The weights are a trial: the variance {variance} was estimated from residuals."
            )
        patterns = [Ruling.of(finding, "patterns", policy) for finding in found]
        for name, share in analysis.extrapolated.items():
            patterns.append(gate.on_extrapolation(name, share))
        if aside := int(np.sum(analysis.sorted.suspects & ~search.counted)):
            notes.append(f"Patterns were sought with {count(aside, 'suspect record')} set aside.")
    others = [
        *gate.on_table(validated, batch.setup.required, policy),
        *gate.on_flags(queue.flags, encoded.n_received, policy),
        *gate.on_gaps(batch, statuses, context.gaps),
    ]
    absent = [name for name in validated.absent if name in batch.setup.watch]
    others += [gate.on_absent_watch(absent)] if absent else []
    if refit and context.baseline_fit:
        others += gate.on_lost_noise(batch, refit, context.baseline_fit, policy)
    without = None
    if queue.unusual and refit and search:
        without, moved = queue.fit_without_unusual()
        others.append(
            gate.on_records(
                queue.unusual, moved / search.unit, search.unit, refit.fit.solution, units, policy
            )
        )
    held = any(ruling.verdict is Verdict.HOLD for ruling in others + patterns)
    others += gate.on_design(batch, refit, context.gaps is not None, held)

    rulings = _strongest_first(patterns, others)
    verdict, reason, brief = gate.verdict_of(rulings)
    waiting = statuses.get(Obstacle.WAITING, 0)
    return Report(
        verdict=verdict,
        reason=reason,
        brief=brief,
        formula=batch.setup.formula_text,
        counts=Counts(
            received=encoded.n_received,
            fitted=batch.n_rows,
            waiting=waiting,
            unfitted=encoded.n_received - batch.n_rows - waiting,
            queued=len(queue.cases),
            kept=queue.n_kept,
        ),
        fit=refit.summary() if refit else FitSummary(),
        fit_without_cases=without,
        baseline_fit=context.baseline_fit,
        tests=refit.tests() if refit else (),
        findings=tuple(ruling.finding for ruling in rulings),
        cases=tuple(queue.cases),
        not_checked=tuple(coverage.not_checked(batch, statuses, refit, search)),
        notes=tuple(notes),
        sensitivity=coverage.sensitivity(search, units) if search else None,
        policy=policy,
        workings=Workings(validated.table.frame.index, validated.keys, batch, refit, analysis),
    )


def incomplete(validated: Validated, setup: Setup, policy: Policy) -> Report:
    """The report on a batch that lacks a column which the model needs."""
    flags = list(rule_flags(validated))
    rulings = [
        *gate.on_table(validated, setup.required, policy),
        *gate.on_flags(flags, len(validated.table), policy),
    ]
    cases = build_cases(validated, setup.model_columns, flags, {}, {})
    workings = Workings(validated.table.frame.index, validated.keys)
    return _unjudged(rulings, cases, setup.formula_text, policy, workings)


def unreadable(cause: str, formula: str, policy: Policy, index: pd.Index | None = None) -> Report:
    """The report on a batch that could not even be parsed."""
    index = pd.RangeIndex(0) if index is None else index
    ruling = gate.unchecked("schema", (), cause, "The batch could not be read.")
    advice = "The run's report gives the cause. Mend the file or the setting, and check again."
    ruling = replace(ruling, finding=replace(ruling.finding, follow_up=advice))
    return _unjudged([ruling], [], formula, policy, Workings(index, Keys(len(index))))


def _unjudged(
    rulings: list[Ruling], cases: list[Case], formula: str, policy: Policy, workings: Workings
) -> Report:
    verdict, reason, brief = gate.verdict_of(rulings)
    n_rows = len(workings.index)
    return Report(
        verdict=verdict,
        reason=reason,
        brief=brief,
        formula=formula,
        counts=Counts(received=n_rows, unfitted=n_rows, queued=len(cases)),
        findings=tuple(ruling.finding for ruling in rulings),
        cases=tuple(cases),
        not_checked=(NotChecked("the whole batch", rulings[0].finding.summary),),
        policy=policy,
        workings=workings,
    )


def _with_stuck_columns(found: Finding, batch: Batch) -> Finding:
    """A predictor that was filled with one value leaves a pattern that no column can explain."""
    if not found.alerts or found.columns or batch.n_rows < _FEWEST_TO_BE_STUCK:
        return found
    columns = {name: batch.columns[name] for name in batch.setup.formula.predictors}
    stuck = [name for name, values in columns.items() if (values == values[0]).all()]
    if not stuck:
        return found
    clue = f" Every row has the same {listed(stuck)}, which may be a default in place of the truth."
    return replace(found, summary=found.summary + clue, brief=found.brief + clue)


def _strongest_first(patterns: list[Ruling], others: list[Ruling]) -> list[Ruling]:
    """Patterns keep their order of strength; each other finding goes before the milder ones."""
    rulings = list(patterns)
    for other in sorted(others, key=lambda ruling: ruling.verdict is Verdict.UNCHECKED):
        rank = other.finding.severity.rank + (other.verdict is Verdict.UNCHECKED)
        graver = [j for j, ruling in enumerate(rulings) if ruling.finding.severity.rank >= rank]
        rulings.insert(max(graver, default=-1) + 1, other)
    return rulings


class _Queue:
    """The batch's cases, less those that stewards have kept before."""

    def __init__(
        self, batch: Batch, refit: Refit | None, analysis: Analysis | None, memory: Memory | None
    ) -> None:
        self.batch, self.refit = batch, refit
        flags: list[Flag] = [*rule_flags(batch.validated), *obstacle_flags(batch)]
        suspects: dict[int, Suspect] = {}
        impacts: dict[int, float] = {}
        if analysis and refit:
            clean = refit.without(analysis.sorted.suspects)
            movers, pulls = influential(clean, analysis.sorted)
            movers &= analysis.rescaled is None
            flags += analysis.flags(movers, pulls)
            rows = np.flatnonzero(analysis.sorted.suspects | movers)
            positions = batch.encoded.rows[rows].tolist()
            if positions:
                suspects = dict(zip(positions, _leads(analysis, rows), strict=True))
                impacts = dict(zip(positions, self._impacts(clean, rows, analysis), strict=True))

        self.flags = [flag for flag in flags if len(flag.rows)]
        columns = batch.setup.model_columns
        self.cases = build_cases(batch.validated, columns, self.flags, suspects, impacts)
        kept = np.array(
            [case.row - 1 for case in memory(self.cases)] if memory and self.cases else []
        )
        self.n_kept = len(kept)
        if self.n_kept:
            self.flags = [left for flag in self.flags if len((left := flag.without(kept)).rows)]
            self.cases = build_cases(batch.validated, columns, self.flags, suspects, impacts)
        unusual = {row for f in self.flags if f.cause is Cause.UNUSUAL for row in f.rows.tolist()}
        self.unusual = [case for case in self.cases if case.row - 1 in unusual]

    def fit_without_unusual(self) -> tuple[FitSummary | None, float]:
        """The exact refit, and how far the records move the others' fitted values."""
        assert self.refit is not None
        rows = np.isin(self.batch.encoded.rows, [case.row - 1 for case in self.unusual])
        if rows.all():
            return None, math.inf
        fit = self.refit.without(rows)
        moved = _distance(self.refit.fit, fit)
        if self.batch.setup.deployed and self.batch.setup.family is None:
            # A sound record that only the deployed model misses, as trees do beyond their range,
            # moves the stand-in but not a fit to the response itself.
            plain = partial(Fit.of, fit.design, self.batch.encoded.observed_response)
            moved = min(moved, _distance(plain(self.refit.fit.weights), plain(fit.weights)))
        return summarise(fit.solution, self.batch.encoded.names), moved

    def _impacts(self, clean: Fit, rows: np.ndarray, analysis: Analysis) -> list[float]:
        """How far each row moves the clean fit, by joining it or by leaving it."""
        weights = (
            analysis.sorted.search.residuals.weights[rows]
            if self.batch.setup.family
            else self.batch.weights[rows]
        )
        leverage = clean.distance[rows] * weights
        slack = np.where(
            analysis.sorted.suspects[rows], 1 + leverage, np.maximum(1 - leverage, 1e-12)
        )
        moves = np.abs(clean.residuals[rows]) * np.sqrt(weights * leverage / clean.mass) / slack
        return (moves / analysis.sorted.search.unit).tolist()


def _distance(every: Fit, fewer: Fit) -> float:
    """The typical gap between two fits, over the rows that the second counts."""
    moves = every.fitted - fewer.fitted
    return math.sqrt(moves @ fewer.weigh(moves) / fewer.mass)


def _leads(analysis: Analysis, rows: np.ndarray) -> list[Suspect]:
    suspects = [lead.suspect for lead in find_leads(analysis.records(rows))]
    if analysis.rescaled is None:
        return suspects
    name, factor = analysis.rescaled  # Speak of that column in the unit in which it arrived.

    def as_sent(value: float | str | None) -> float | None:
        return float(f"{value * factor:.12g}") if isinstance(value, float) else None

    return [
        replace(
            suspect,
            observed=as_sent(suspect.observed),
            expected=as_sent(suspect.expected),
            expected_range=None,
            suggestion=as_sent(suspect.suggestion),
        )
        if suspect.column == name
        else suspect
        for suspect in suspects
    ]
