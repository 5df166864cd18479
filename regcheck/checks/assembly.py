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
from regcheck.stats.arrays import Positions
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
    policy, validated, census = context.policy, batch.validated, batch.census
    queue = _Queue(batch, refit, analysis, context.memory)
    search = analysis.sorted.search if analysis else None
    units, notes = (
        units_of(batch.setup),
        [
            *context.notes,
            *coverage.respellings(validated),
            *coverage.sampling_note(batch),
            *[STAND_IN] * batch.setup.deployed,
        ],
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
        *gate.on_flags(queue.flags, census.received, policy),
        *gate.on_gaps(batch, context.gaps),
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
    waiting = census.statuses[Obstacle.WAITING]
    return Report(
        verdict=verdict,
        reason=reason,
        brief=brief,
        formula=batch.setup.formula_text,
        counts=Counts(
            received=census.received,
            fitted=census.fitted,
            waiting=waiting,
            unfitted=census.received - census.fitted - waiting,
            queued=len(queue.cases),
            kept=queue.n_kept,
        ),
        fit=refit.summary() if refit else FitSummary(),
        fit_without_cases=without,
        baseline_fit=context.baseline_fit,
        tests=refit.tests() if refit else (),
        findings=tuple(ruling.finding for ruling in rulings),
        cases=tuple(queue.cases),
        not_checked=tuple(coverage.not_checked(batch, refit, search)),
        notes=tuple(notes),
        sensitivity=coverage.sensitivity(search, units) if search else None,
        policy=policy,
        workings=Workings(validated.table.frame.index, validated.keys, batch, refit, analysis),
    )


def incomplete(
    validated: Validated, setup: Setup, policy: Policy, n_rows: int | None = None
) -> Report:
    """The report on a batch that lacks a column which the model needs.

    If the batch has `n_rows`, `validated` holds only some of them.
    """
    flags = list(rule_flags(validated))
    rulings = [
        *gate.on_table(validated, setup.required, policy),
        *gate.on_flags(flags, n_rows or len(validated.table), policy),
    ]
    cases = build_cases(validated, setup.model_columns, flags, {}, {})
    workings = Workings(validated.table.frame.index, validated.keys)
    if n_rows is not None:
        workings = Workings(pd.RangeIndex(n_rows), Keys(n_rows))
    return _unjudged(rulings, cases, setup.formula_text, policy, workings)


def unreadable(cause: str, formula: str, policy: Policy, index: pd.Index | None = None) -> Report:
    """The report on a batch that could not even be parsed."""
    index = pd.RangeIndex(0) if index is None else index
    ruling = gate.unchecked("schema", (), cause, "The batch could not be read.")
    advice = "The run's report gives the cause. Mend the file or the setting, and check again."
    return _refused(ruling, advice, formula, policy, index)


def overwhelming(cause: str, formula: str, policy: Policy, n_rows: int) -> Report:
    """The report on a batch with more cases than the queue takes."""
    ruling = gate.unchecked("schema", (), cause)
    advice = "So many records share a fault that it must be mended at the source."
    return _refused(ruling, advice, formula, policy, pd.RangeIndex(n_rows))


def _refused(ruling: Ruling, advice: str, formula: str, policy: Policy, index: pd.Index) -> Report:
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
        sample = batch.extract.sample if batch.extract else None
        cases_of = partial(
            build_cases,
            batch.validated,
            batch.setup.model_columns,
            suspects=suspects,
            impacts=impacts,
            even=None if sample is None else sample.even,
        )
        self.cases = cases_of(self.flags)
        kept = self._rows_of(memory(self.cases) if memory and self.cases else [])
        self.n_kept = len(kept)
        if self.n_kept:
            self.flags = [left for flag in self.flags if len((left := flag.without(kept)).rows)]
            self.cases = cases_of(self.flags)
        unusual = {row for f in self.flags if f.cause is Cause.UNUSUAL for row in f.rows.tolist()}
        pairs = zip(self.cases, self._rows_of(self.cases).tolist(), strict=True)
        self.unusual = [case for case, row in pairs if row in unusual]

    def _rows_of(self, cases: Collection[Case]) -> Positions:
        return self.batch.validated.table.rows_at(case.row - 1 for case in cases)

    def fit_without_unusual(self) -> tuple[FitSummary | None, float]:
        """The exact refit, and how far the records move the others' fitted values."""
        assert self.refit is not None
        rows = np.isin(self.batch.encoded.rows, self._rows_of(self.unusual))
        if rows.all():
            return None, math.inf
        moved = self.refit.moved_by(rows, deployed=self.batch.setup.deployed)
        return summarise(self.refit.without(rows).solution, self.batch.encoded.names), moved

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
