"""Try the defensible responses to a report's findings. They are compared, and never applied."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, overload

import numpy as np

from regcheck.checks.batch import ESTIMATES, Batch
from regcheck.checks.diagnosis import diagnose_with
from regcheck.checks.held_out import Gain, HeldOut, held_out
from regcheck.checks.preparation import learn_setup
from regcheck.checks.refit import Refit
from regcheck.checks.remedies import Remedy, remedies_for
from regcheck.checks.report import Report
from regcheck.checks.results import Finding, FindingKind, FourPartRecord, strict_json
from regcheck.checks.units import count, exact, listed, number
from regcheck.errors import ConfigurationError, DataError
from regcheck.models.linear_model import LinearModel
from regcheck.stats.fit import Fit
from regcheck.stats.glm import GlmFit
from regcheck.stats.threads import one_blas_thread

NOTHING_HELPS = "No follow-up helps: review how the data were collected."
_FEWEST_SPARE_ROWS = 10
_LEAST_GAIN = 0.002
_GONE = 0.5  # Of its size. What is left of a pattern below this is no longer that pattern.
_NOT_PATTERNS = (FindingKind.RECORDS, FindingKind.SCHEMA, FindingKind.DESIGN)


class Judgement(StrEnum):
    RECOMMENDED = "recommended"
    NOT_RECOMMENDED = "not recommended"
    UNJUDGED = "unjudged"
    FOR_INFORMATION = "for information"


@dataclass(frozen=True, kw_only=True)
class FollowUp:
    """One model that was tried, fitted without the queued records.

    Attributes
    ----------
    variance : str, optional
        Its variance model. With `trial_weights` it was estimated from the residuals.
    gain : Gain, optional
        Over the current formula, on rows that neither was fitted to.
    pattern_gone, new_findings
        From diagnosing it again.
    seen_over : dict
        The range of each numeric column concerned. It says nothing beyond that.
    extrapolated : int
        Rows that lie beyond the baseline's range; `Report.rows` marks them.
    model : LinearModel
        For predictions. For a log response, `predict` takes the scale.
    """

    title: str
    finding: str | None
    formula: str
    variance: str | None = None
    trial_weights: bool = False
    judgement: Judgement
    summary: str
    gain: Gain | None = None
    pattern_gone: bool | None = None
    new_findings: tuple[str, ...] = ()
    coefficients: dict[str, float]
    multipliers: dict[str, float] | None = None
    seen_over: dict[str, tuple[float, float]]
    extrapolated: int = 0
    record: FourPartRecord
    model: LinearModel = field(repr=False, compare=False)

    @property
    def recommended(self) -> bool:
        return self.judgement is Judgement.RECOMMENDED

    def to_dict(self) -> dict[str, Any]:
        return strict_json({name: value for name, value in vars(self).items() if name != "model"})


@dataclass(frozen=True)
class FollowUps(Sequence[FollowUp]):
    """In the order of the findings, and for each the best first. `answer` sums them up."""

    tried: tuple[FollowUp, ...]
    answer: str

    @overload
    def __getitem__(self, index: int) -> FollowUp: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[FollowUp]: ...
    def __getitem__(self, index: int | slice) -> FollowUp | Sequence[FollowUp]:
        return self.tried[index]

    def __len__(self) -> int:
        return len(self.tried)

    def to_dict(self) -> dict[str, Any]:
        return {"answer": self.answer, "follow_ups": [follow_up.to_dict() for follow_up in self]}


@one_blas_thread()
def follow_ups(report: Report) -> FollowUps:
    if report.workings.analysis is None:
        return FollowUps((), f"Nothing can be tried. {report.reason}")
    trials, tried = _Trials(report), []
    for finding in report.findings:
        if finding.kind is FindingKind.RECORDS and report.fit_without_cases:
            tried += [trials.without_records(finding)] * (not math.isnan(finding.effect))
        else:
            tried += _best_first(list(trials.for_finding(finding)))
    return FollowUps(tuple(tried), _answer(report, tried))


@one_blas_thread()
def compare(report: Report, formula: str, variance: str | None = None) -> FollowUp:
    """Judge a formula of the user's own against the report's."""
    if report.workings.analysis is None:
        raise DataError(f"There is no fit to compare with. {report.reason}")
    patterns = [f for f in report.findings if f.kind not in _NOT_PATTERNS]
    return _Trials(report).judge(
        Remedy("Your formula", formula, variance), next(iter(patterns), None), own=True
    )


def _best_first(tried: list[FollowUp]) -> list[FollowUp]:
    """Among those that are recommended, the plainest that is not clearly worse than the best."""
    good = [f for f in tried if f.recommended and f.gain]
    gains = [f.gain.mean if f.gain else 0.0 for f in good]
    near = [f for f, gain in zip(good, gains, strict=True) if gain >= 0.85 * max(gains)]
    return sorted(tried, key=lambda f: (f not in near, not f.recommended, not f.pattern_gone))


def _answer(report: Report, tried: list[FollowUp]) -> str:
    patterns = [f for f in report.findings if f.kind not in _NOT_PATTERNS]
    if best := next((f for f in tried if f.recommended), None):
        return f"Recommended: {best.title[0].lower()}{best.title[1:]}. Nothing has been applied."
    if any(f.judgement is Judgement.UNJUDGED for f in tried):
        return "The rows are too few to judge any follow-up."
    if not any(finding.alerts for finding in patterns):
        return "No pattern calls for a change to the model."
    if (
        report.baseline_fit
        and patterns[0].kind in ("shift", "slope", "group")
        and not any(f.finding == patterns[0].title for f in tried)
    ):
        return (
            f"{NOTHING_HELPS} The formula still fits, but its coefficients have moved; if that "
            "is real, replace the baseline."
        )
    return NOTHING_HELPS


class _Trials:
    """Tries models on one report's rows, always without its suspects."""

    def __init__(self, report: Report) -> None:
        assert report.workings.analysis is not None
        assert report.workings.batch is not None
        batch, self.analysis = report.workings.batch, report.workings.analysis
        self.report, self.batch, refit = report, batch, report.workings.refit
        self.aside = np.zeros(batch.encoded.n_received, dtype=bool)
        self.aside[batch.encoded.rows[self.analysis.sorted.suspects]] = True
        if extract := batch.extract:
            rows = (
                np.flatnonzero(extract.sample.even)
                if extract.sample
                else np.arange(len(self.aside))
            )
            validated = extract.stack.select(batch.validated.table.in_batch(rows))
            self.batch = Batch.of(validated, batch.setup, batch.encoded.encoder)
            self.aside, refit = self.aside[rows], Refit.of(self.batch)
        self.fit = self._clean_fit(refit, report)

    def for_finding(self, finding: Finding) -> Iterator[FollowUp]:
        for remedy in remedies_for(finding, self.batch):
            try:
                yield self.judge(remedy, finding)
            except DataError:
                continue  # It does not suit these rows, as a power of a mean that is negative.

    def judge(self, remedy: Remedy, finding: Finding | None, *, own: bool = False) -> FollowUp:
        trial = self._diagnose(remedy)
        batch, fit = trial.workings.batch, self._clean_fit(trial.workings.refit, trial)
        assert batch is not None
        if batch.setup.formula.responses[0] != self.batch.setup.formula.responses[0]:
            raise ConfigurationError(
                "A formula can only be compared with one for the same response."
            )
        before = {
            (f.kind, frozenset(f.columns))
            for f in (*self._own_findings, *self.report.findings)
            if f.alerts
        }
        after = [f for f in trial.findings if f.alerts and f.kind not in _NOT_PATTERNS]
        gone = finding and not any(
            (f.kind, set(f.columns)) == (finding.kind, set(finding.columns))
            and f.effect > _GONE * finding.effect
            for f in after
        )
        new = tuple(f.title for f in after if (f.kind, frozenset(f.columns)) not in before)
        lost = self.batch.n_rows - batch.n_rows
        gain = None
        if fit.solution.exact and not isinstance(fit, GlmFit):
            judgement, summary = Judgement.UNJUDGED, "It fits exactly, which proves nothing."
        elif min(fit.solution.df_residual, self.fit.solution.df_residual) < _FEWEST_SPARE_ROWS:
            judgement, summary = (
                Judgement.UNJUDGED,
                f"{count(batch.n_rows, 'row')} are too few to judge it.",
            )
        else:
            gain = Gain.between(self._before, held_out(batch, fit, self._dispersion))
            # Rare events carry little information each, so a real gain per row is tiny.
            helps = gain.interval[0] > 0 and (gain.mean >= _LEAST_GAIN or isinstance(fit, GlmFit))
            wanted = own or bool(gone and finding and finding.alerts)
            judgement = (
                Judgement.RECOMMENDED
                if helps and wanted and lost <= 0.05 * batch.n_rows
                else Judgement.NOT_RECOMMENDED
            )
            summary = _gain_text(gain, self.batch.setup.formula.responses[0])
            if finding:
                summary += f" The pattern ({finding.title}) {'is gone' if gone else 'remains'}."
            summary += f" New: {listed(new)}." * bool(new)
        summary += f" It cannot fit {count(lost, 'row')} that the current formula can." * (lost > 0)
        return self._follow_up(
            remedy,
            finding,
            batch,
            judgement,
            summary,
            gain=gain,
            pattern_gone=gone if finding else None,
            new_findings=new,
        )

    def without_records(self, finding: Finding) -> FollowUp:
        report = self.report
        assert report.fit_without_cases is not None
        every, fewer = report.fit, report.fit_without_cases
        moves = {
            n: abs(every.coefficients[n] - b) / (fewer.standard_errors[n] or 1e-300)
            for n, b in fewer.coefficients.items()
        }
        most = max(moves, key=lambda name: np.nan_to_num(moves[name]))
        summary = (
            f"The coefficient that moves most is {most}: {number(every.coefficients[most], 4)} "
            "with them, "
            f"{number(fewer.coefficients[most], 4)} without. Only their source can say whether "
            "they are wrong."
        )
        remedy = Remedy("The fit without the queued records", report.formula)
        shown = self._follow_up(remedy, finding, self.batch, Judgement.FOR_INFORMATION, summary)
        return replace(shown, coefficients=fewer.coefficients)

    def _follow_up(
        self,
        remedy: Remedy,
        finding: Finding | None,
        batch: Batch,
        judgement: Judgement,
        summary: str,
        **more: Any,
    ) -> FollowUp:
        setup, encoded = batch.setup, batch.encoded
        model = LinearModel(remedy.formula, **setup.family_options, exposure=setup.exposure)
        model.fit_encoded(replace(encoded, weights=batch.weights * ~self.aside[encoded.rows]))
        names = finding.columns if finding and finding.columns else setup.formula.predictors
        values = {
            n: batch.columns[n][~self.aside[encoded.rows]]
            for n in names
            if isinstance(batch.columns.get(n), np.ndarray)
        }
        seen = {
            name: (float(np.nanmin(column)), float(np.nanmax(column)))
            for name, column in values.items()
        }
        ranges = [
            f"{name} from {exact(low)} to {exact(high)}" for name, (low, high) in seen.items()
        ]
        beyond = self._n_extrapolated
        trial = bool(remedy.variance and setup.variance and setup.variance.estimated)
        logged = model.smearing_ is not None and remedy.formula != self.report.formula
        doubts = [f"It was seen only for {listed(ranges)}."] * bool(ranges)
        doubts += [
            f"{count(beyond, 'row')} lie beyond the baseline's range, and are extrapolated."
        ] * bool(beyond)
        doubts += ["The weights were estimated from the residuals, so they are a trial."] * trial
        doubts += [
            "Undoing the log gives a geometric mean; an arithmetic one needs smearing, which "
            "assumes that the residuals' distribution is the same in every row."
        ] * logged
        return FollowUp(
            title=remedy.title,
            finding=finding.title if finding else None,
            formula=remedy.formula,
            variance=str(setup.variance) if remedy.variance else None,
            trial_weights=trial,
            judgement=judgement,
            summary=summary,
            coefficients=model.coefficients_.to_dict(),
            multipliers=None if model.multipliers_ is None else model.multipliers_.to_dict(),
            seen_over=seen,
            extrapolated=beyond,
            record=FourPartRecord(
                evidence=finding.summary
                if finding
                else "No pattern was found; the formula was proposed.",
                change=f"{remedy.title}: {remedy.formula}"
                + f", with variance {setup.variance}" * bool(remedy.variance),
                interpretation=summary + " Each coefficient now multiplies the response." * logged,
                uncertainty=" ".join([*doubts, *([finding.do_not_assume] if finding else [])])
                or "It was tried on one batch.",
            ),
            model=model,
            **more,
        )

    def _diagnose(self, remedy: Remedy) -> Report:
        old, validated = self.batch.setup, self.batch.validated
        table, predictions = validated.table, old.predictions
        if ESTIMATES in validated.columns:
            table = replace(
                table,
                frame=table.frame.assign(**{ESTIMATES: validated.columns[ESTIMATES].to_numpy()}),
            )
            predictions = ESTIMATES
        setup = learn_setup(
            table,
            remedy.formula,
            key=old.key,
            weights=None if remedy.variance else old.weights,
            variance=remedy.variance or (str(old.variance) if old.variance else None),
            watch=[
                name for name in (*old.watch, *old.formula.predictors) if name in validated.columns
            ],
            schema=old.schema,
            exposure=old.exposure,
            predictions=predictions,
            **old.family_options,
        )
        return diagnose_with(table, replace(setup, lenient=old.lenient), self.report.policy)

    def _clean_fit(self, refit: Refit | None, report: Report) -> Fit:
        if refit is None:
            raise DataError(report.reason)
        return refit.without(self.aside[refit.encoded.rows])

    @cached_property
    def _own_findings(self) -> tuple[Finding, ...]:
        """What the current formula misses in this batch, changed or not."""
        return (
            self._diagnose(Remedy("", self.report.formula)).findings
            if self.report.baseline_fit
            else ()
        )

    @cached_property
    def _n_extrapolated(self) -> int:
        """Among the rows that the models are tried on."""
        batch = self.analysis.batch
        if self.analysis.expected is None:
            return 0
        beyond = self.analysis.learn()[1].beyond(batch)
        return int(np.count_nonzero(beyond[batch.sample.even] if batch.sample else beyond))

    @cached_property
    def _dispersion(self) -> float:
        fit = self.fit
        return (
            fit.observed.dispersion(fit.means, fit.solution.df_residual)
            if isinstance(fit, GlmFit)
            else 1.0
        )

    @cached_property
    def _before(self) -> HeldOut:
        return held_out(self.batch, self.fit, self._dispersion)


def _gain_text(gain: Gain, response: str) -> str:
    mean, low, high = (
        f"{number(100 * -math.expm1(-max(g, -5)), 2)}%" for g in (gain.mean, *gain.interval)
    )
    text = f"On rows that it was not fitted to, its gain is {mean} (from {low} to {high})"
    if math.isnan(gain.error_before + gain.error_after):
        return f"{text}."
    before, after = number(gain.error_before), number(gain.error_after)
    return f"{text}; the typical error in {response} goes from {before} to {after}."
