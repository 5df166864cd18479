"""What was learnt from an accepted reference, and the check of a batch against it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter

from regcheck.checks.analysis import Analysis
from regcheck.checks.assembly import Context, Memory, assemble, incomplete, overwhelming, unreadable
from regcheck.checks.batch import Batch, Names, Setup, check_cells
from regcheck.checks.deployed import Regressor, fit_clone, predict, refit_note
from regcheck.checks.diagnosis import diagnose_with
from regcheck.checks.extraction import Batches, Extraction, TooManyCasesError, rows_breaking_rules
from regcheck.checks.gate import FEWEST_WITH_BASELINE, Gaps
from regcheck.checks.learning import learn, periods_of
from regcheck.checks.monitoring import Knowledge, analyse
from regcheck.checks.policy import Policy
from regcheck.checks.preparation import learn_setup
from regcheck.checks.refit import Refit
from regcheck.checks.report import Report, Workings
from regcheck.checks.results import FitSummary
from regcheck.checks.sampling import rows_at_once
from regcheck.checks.standards import Standards
from regcheck.errors import ConfigurationError, DataError
from regcheck.intake.stacks import MemoryStack, Stack, every_row
from regcheck.intake.table import Table
from regcheck.intake.validation import Validated
from regcheck.models.encoding import Encoder
from regcheck.stats.threads import one_blas_thread

FORMAT = 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Baseline:
    """An accepted model: its fit, its known defects, its tails, and how much its batches vary.

    It is plain data, and never changes by itself.

    Attributes
    ----------
    fit : FitSummary
        The fit to the reference without its suspect records.
    advice : tuple of str
        What to know before relying on it, such as the cost of having no `period`.
    report : Report or None
        The diagnosis of the reference itself. It is not part of the stored form.
    """

    setup: Setup
    encoder: Encoder
    knowledge: Knowledge
    standards: Standards
    gaps: Gaps
    fit: FitSummary
    policy: Policy
    regressor: Regressor | None = None
    period: str | None = None
    advice: tuple[str, ...] = ()
    report: Annotated[Any, Field(exclude=True)] = field(default=None)

    @one_blas_thread()
    def check(self, batch: pd.DataFrame | Table, *, memory: Memory | None = None) -> Report:
        """Say whether a batch may load, what has changed, and which records need a person.

        `memory` picks, from the cases, those that a steward has already decided to keep.
        """
        table = Table.of(batch)
        try:
            validated = self.validate(table)
        except DataError as error:
            return unreadable(str(error), self.setup.formula_text, self.policy, table.frame.index)
        if len(table) > rows_at_once(table.frame.shape[1]):
            return self.check_stack(MemoryStack(validated), memory=memory)
        return self._check_at_once(validated, memory)

    @one_blas_thread()
    def check_stack(self, stack: Stack, *, memory: Memory | None = None) -> Report:
        """The same for a batch in blocks, in memory that does not grow with its rows."""
        if self.setup.lacks(stack.head):
            report = incomplete(
                stack.select(rows_breaking_rules(stack)), self.setup, self.policy, stack.n_rows
            )
        else:
            batches = Batches(stack, self.setup, self.encoder)
            extraction = Extraction(
                batches, self.knowledge, self.standards, self.policy.false_cases
            )
            try:
                report = self._report(*extraction.run(), memory)
            except TooManyCasesError as error:
                report = overwhelming(
                    str(error), self.setup.formula_text, self.policy, stack.n_rows
                )

        @one_blas_thread()
        def in_full() -> Workings:
            return self._check_at_once(every_row(stack), None).workings

        return replace(report, workings=replace(report.workings, in_full=in_full))

    @cached_property
    def validate(self) -> Callable[[Table], Validated]:
        """Parses a table and applies the rules. It is small enough to send to another machine."""
        return partial(_validated, self.setup, self.encoder, self.levels, self.regressor)

    def _check_at_once(self, validated: Validated, memory: Memory | None) -> Report:
        if self.setup.lacks(validated):
            return incomplete(validated, self.setup, self.policy)
        batch, analysis = Batch.of(validated, self.setup, self.encoder), None
        if batch.n_rows:
            analysis = analyse(batch, self.knowledge, self.standards, self.policy.false_cases)
        return self._report(batch, analysis, memory)

    def _report(self, batch: Batch, analysis: Analysis | None, memory: Memory | None) -> Report:
        note = None
        if analysis and self.regressor:
            counted = np.flatnonzero(~analysis.sorted.suspects)
            note = refit_note(self.regressor.estimator, batch, counted)
        notes = (note,) if note else ()
        context = Context(
            policy=self.policy, memory=memory, gaps=self.gaps, baseline_fit=self.fit, notes=notes
        )
        return assemble(batch, Refit.of(batch) if batch.n_rows else None, analysis, context)

    def diagnose(self, table: Table) -> Report:
        """A table on its own, with this baseline's model and rules."""
        return diagnose_with(
            table, self.setup, self.policy, self.regressor and self.regressor.estimator
        )

    def to_json(self) -> str:
        self.setup.schema.to_yaml()  # So that a refusal is not wrapped in a serialiser's error.
        return json.dumps({"format": FORMAT, "baseline": _adapter().dump_python(self)})

    @staticmethod
    def from_json(text: str) -> Baseline:
        stored = json.loads(text)
        if stored.get("format") != FORMAT:
            raise ConfigurationError("This baseline was written by a newer regcheck. Upgrade.")
        return _adapter().validate_python(stored["baseline"])

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The known levels of each categorical column."""
        features, factors = self.knowledge.features, self.setup.formula.factors
        watched = {n: features.levels(n) for n in features.columns if not features.is_numeric(n)}
        modelled = {
            factors[text].bare_column or "": known for text, known in self.encoder.levels.items()
        }
        return watched | modelled

    def __repr__(self) -> str:
        return f"Baseline({self.setup.formula_text!r}, period={self.period!r})"


@one_blas_thread()
def fit_baseline(
    reference: pd.DataFrame | Table,
    formula: str,
    *,
    key: Names = None,
    weights: str | None = None,
    variance: str | None = None,
    watch: Names = None,
    schema: object = None,
    period: str | None = None,
    family: str = "gaussian",
    exposure: str | None = None,
    power: float | None = None,
    predictions: str | None = None,
    estimator: Any = None,
    trusted: Sequence[str] = (),
    policy: Policy | None = None,
) -> Baseline:
    """Learn what is normal from an accepted reference. The keywords are those of `diagnose`, and:

    Parameters
    ----------
    period : str, optional
        The column that splits the reference into batches like those to come. Limits then come
        from how much these vary. Without it, batches are taken to be random samples.
    trusted : list of str
        Types beyond scikit-learn's own that the stored `estimator` may hold.
    """
    table, policy = Table.of(reference), policy or Policy()
    setup = learn_setup(
        table,
        formula,
        key=key,
        weights=weights,
        variance=variance,
        watch=watch,
        schema=schema,
        period=period,
        family=family,
        exposure=exposure,
        power=power,
        predictions=predictions,
        estimated=estimator is not None,
    )
    periods = periods_of(table, period)
    report = diagnose_with(table, setup, policy, estimator, list((periods or {}).values()))
    analysis = report.workings.analysis
    if analysis is None or report.fit.df_residual < FEWEST_WITH_BASELINE:
        raise DataError(f"The reference cannot be a baseline. {report.findings[0].summary}")
    regressor = None
    if estimator is not None:
        counted = np.flatnonzero(~analysis.sorted.suspects)
        regressor = Regressor.of(fit_clone(estimator, analysis.batch, counted), trusted)
    learnt = learn(analysis, periods, policy)
    assert analysis.batch.encoded.encoder is not None
    return Baseline(
        setup=setup,
        encoder=analysis.batch.encoded.encoder,
        knowledge=learnt.knowledge,
        standards=learnt.standards,
        gaps=learnt.gaps,
        fit=report.fit_without_cases or replace(report.fit, orthogonality={}),
        policy=policy,
        regressor=regressor,
        period=period,
        advice=learnt.advice,
        report=report,
    )


def _validated(
    setup: Setup,
    encoder: Encoder,
    levels: dict[str, tuple[str, ...]],
    regressor: Regressor | None,
    table: Table,
) -> Validated:
    """A regressor's predictions join the columns."""
    validated = check_cells(table, setup, levels)
    if regressor is None or setup.lacks(validated):
        return validated
    batch = Batch.of(validated, setup, encoder)
    rows = np.arange(batch.n_rows)
    estimates = predict(regressor.estimator, batch, rows) if batch.n_rows else np.zeros(0)
    return batch.with_estimates(estimates).validated


@cache
def _adapter() -> TypeAdapter[Baseline]:
    return TypeAdapter(Baseline)
