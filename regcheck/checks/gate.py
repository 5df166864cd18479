"""The findings that are not patterns, and the verdict.

Each finding says what it does to the gate.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import mode

from scipy import special

from regcheck.checks.advice import finding
from regcheck.checks.batch import Batch
from regcheck.checks.cases import Cause, Flag
from regcheck.checks.census import Census
from regcheck.checks.coverage import WHY_UNFITTED
from regcheck.checks.policy import HoldReason, Policy
from regcheck.checks.refit import Refit
from regcheck.checks.results import Case, Finding, FitSummary, Severity, Verdict
from regcheck.checks.units import Units, count, listed
from regcheck.intake.validation import Validated
from regcheck.models.encoding import Obstacle
from regcheck.models.linear_model import trouble_with
from regcheck.stats.arrays import merged
from regcheck.stats.fit import in_aliases
from regcheck.stats.glm import GlmFit
from regcheck.stats.least_squares import Solution

# Rows beyond the model's rank, below which nothing can pass. A baseline lends its knowledge.
FEWEST_SPARE_ROWS = 5
FEWEST_WITH_BASELINE = 3
_ALL_WELL = "No pattern and no record needs attention."
_EXACT = "The fit is exact: the response is computed from the predictors, or is constant."
_ASK_ABOUT_EXACT = "Ask whether predictions or repeated rows were sent in place of observations."
_FEWEST_FOR_EXACT = 10  # Spare rows. Fewer rounded values can fit exactly by chance.
_REAL_NOISE = 1e4  # Times the rounding error.
_MOSTLY_UNFITTED = 0.5
_LEAST_JUMP = 0.05  # In the share of unfitted rows.


@dataclass(frozen=True)
class Ruling:
    """A finding, and the verdict that it calls for on its own."""

    finding: Finding
    verdict: Verdict

    @classmethod
    def of(cls, found: Finding, reason: HoldReason, policy: Policy) -> Ruling:
        if found.severity is Severity.CRITICAL and reason in policy.holds:
            return cls(found, Verdict.HOLD)
        return cls(found, Verdict.WARN if found.alerts else Verdict.PASS)


@dataclass(frozen=True)
class Gaps:
    """The largest shares of the reference's rows that lacked a response, a predictor or weight."""

    waiting: float = 0.0
    missing: float = 0.0
    weightless: float = 0.0


def verdict_of(rulings: Sequence[Ruling]) -> tuple[Verdict, str, str]:
    """The gravest verdict, and its reason: in full, and without any value from the data."""
    for verdict in (Verdict.UNCHECKED, Verdict.HOLD, Verdict.WARN):
        for ruling in rulings:
            if ruling.verdict is verdict:
                return verdict, ruling.finding.summary, ruling.finding.brief
    return Verdict.PASS, _ALL_WELL, _ALL_WELL


def severity(critical: bool) -> Severity:
    return Severity.CRITICAL if critical else Severity.WARNING


def unchecked(kind: str, columns: Sequence[str], summary: str, brief: str | None = None) -> Ruling:
    return Ruling(finding(kind, columns, Severity.CRITICAL, summary, brief), Verdict.UNCHECKED)


def on_table(validated: Validated, required: Sequence[str], policy: Policy) -> Iterator[Ruling]:
    missing = [name for name in validated.absent if name in required]
    if missing:
        yield unchecked(
            "schema",
            missing,
            f"The batch lacks the {'column' if len(missing) == 1 else 'columns'} "
            f"{listed(missing)}.",
        )
    for columns, rule in validated.table_faults:
        text = f"{'The column ' + listed(columns) if columns else 'The table'} {rule}."
        yield Ruling.of(finding("schema", columns, Severity.CRITICAL, text), "rules", policy)


def on_flags(flags: Sequence[Flag], n_received: int, policy: Policy) -> Iterator[Ruling]:
    """One finding for the broken rules, and one for the rows that the model cannot score."""
    grounds: tuple[tuple[Cause, HoldReason, float, str], ...] = (
        (Cause.RULE, "rules", policy.broken_share, "broke the schema"),
        (Cause.UNSCORED, "unscored", policy.unscored_share, "could not be scored"),
        (Cause.SOFT_RULE, "rules", 1.0, "broke a rule that only warns"),
    )
    for cause, reason, tolerated, phrase in grounds:
        own = sorted((f for f in flags if f.cause is cause), key=lambda flag: -len(flag.rows))
        if own:
            n_rows = len(merged(flag.rows for flag in own))
            parts = [f.ground + f" ({len(f.rows):,})" * (len(own) > 1) for f in own]
            text = f"{count(n_rows, 'record')} {phrase}: {listed(parts, 4)}."
            columns = dict.fromkeys(name for flag in own for name in flag.columns)
            # A record that only lacks neighbours has done nothing wrong.
            counted = sum(
                len(flag.rows) for flag in own if flag.columns or cause is not Cause.UNSCORED
            )
            grave = min(counted, n_rows) > tolerated * n_received
            yield Ruling.of(
                finding(
                    "schema" if columns or counted else "records",
                    list(columns),
                    severity(grave),
                    text,
                ),
                reason,
                policy,
            )


def on_records(
    cases: Sequence[Case], effect: float, sigma: float, fit: Solution, units: Units, policy: Policy
) -> Ruling:
    """`effect` is how far the cases together move the other rows' fitted values, in `sigma`.

    That is material if it exceeds both the least effect and the fit's own sampling error.
    """
    material = effect >= max(policy.least_effect, math.sqrt(fit.rank / fit.n_used))
    columns = dict.fromkeys(case.suspect.column for case in cases if case.suspect)
    causes = [
        f"{c.suspect.column}, {c.suspect.hypothesis}"
        for c in cases
        if c.suspect and c.suspect.hypothesis
    ]
    one = len(cases) == 1
    text = f"{count(len(cases), 'record')} {'stands' if one else 'stand'} out"
    if causes and 2 * causes.count(cause := mode(sorted(causes))) > len(cases):
        text += f" ({'mostly ' * (causes.count(cause) < len(cases))}{cause})"
    if material:
        text += (
            f", and {'moves' if one else 'together they move'} {units.fitted} by "
            f"typically {units.amount(effect * sigma)}."
        )
    else:
        text += f", but {'does' if one else 'do'} not move the fit materially."
    found = finding("records", list(columns), severity(material), text, effect=effect)
    return Ruling.of(found, "records", policy)


def on_gaps(batch: Batch, usual: Gaps | None) -> Iterator[Ruling]:
    """Rows that are unfitted but not queued: are there more of them than usual?"""
    received = batch.census.received
    for obstacle, phrase, before in (
        (Obstacle.WAITING, "have no response yet", usual and usual.waiting),
        (Obstacle.MISSING, "lack a value that the model needs", usual and usual.missing),
        (Obstacle.ZERO_WEIGHT, "count for nothing, as they have a 0", usual and usual.weightless),
    ):
        n_rows = batch.census.statuses[obstacle]
        if not n_rows:
            continue
        share, before = n_rows / received, before or 0.0
        surprising = special.bdtrc(n_rows - 1, received, before) < 1e-4
        jump = usual is not None and surprising and share > before + max(_LEAST_JUMP, before / 4)
        if jump or (obstacle is Obstacle.MISSING and before == 0):
            names = batch.census.columns_with(obstacle)
            columns = [
                n for n in dict.fromkeys([*batch.setup.model_columns, *sorted(names)]) if n in names
            ]
            text = f"{n_rows:,} of {count(received, 'row')} {phrase} ({listed(columns)})"
            text += f"; in the reference at most {before:.1%} did." if usual else "."
            yield Ruling(finding("schema", columns, Severity.WARNING, text), Verdict.WARN)


def on_design(batch: Batch, refit: Refit | None, monitoring: bool, held: bool) -> Iterator[Ruling]:
    """Whether there is enough to judge by. A batch that is `held` anyway needs less."""
    fitted, received = batch.census.fitted, batch.census.received
    weightless = sum(
        n for (own, *_), n in batch.census.obstacles.items() if own is Obstacle.ZERO_WEIGHT
    )
    spare = refit.fit.solution.df_residual if refit else 0
    usable = f"{fitted:,} of {count(received, 'row')} can be fitted"
    fewest = FEWEST_WITH_BASELINE if monitoring else FEWEST_SPARE_ROWS
    if spare < (1 if held else fewest):
        needed = batch.encoded.design.width + fewest
        text = f"Not enough data: {usable}, and the model needs {needed}."
        yield unchecked("design", (), text + _main_obstacle(batch.census))
    elif fitted < _MOSTLY_UNFITTED * (received - weightless) and not held:
        yield unchecked(
            "design", (), f"Not enough data: only {usable}.{_main_obstacle(batch.census)}"
        )
    if refit is None or spare < 1:
        return
    solution = refit.fit.solution
    if isinstance(refit.fit, GlmFit) and (trouble := trouble_with(refit.fit)):
        if not refit.fit.converged and not held:
            yield unchecked("design", (), trouble)
        elif (
            not monitoring
        ):  # A batch often has a small level without events, and is none the worse.
            yield Ruling(
                finding("design", refit.separating_columns(), Severity.WARNING, trouble),
                Verdict.WARN,
            )
    elif solution.exact and not monitoring:
        found = finding("design", batch.setup.formula.responses, Severity.WARNING, _EXACT)
        yield Ruling(replace(found, follow_up=_ASK_ABOUT_EXACT), Verdict.WARN)
    aliases = refit.diagnostics.model_.aliases_
    if len(aliases) and not monitoring:
        names = [name for name, j in batch.encoded.names.items() if solution.aliased[j]]
        involved = solution.aliased | in_aliases(refit.fit.design, aliases)
        columns = batch.encoded.columns_behind(involved)
        brief = (
            f"The terms in {listed(columns)} are aliased: the rows cannot tell their effects apart."
        )
        text = f"{brief} {listed(names)} got no coefficient."
        yield Ruling(finding("design", columns, Severity.WARNING, text, brief), Verdict.WARN)


def _main_obstacle(census: Census) -> str:
    if not census.obstacles:
        return ""
    (obstacle, columns, _), n_rows = census.obstacles.most_common(1)[0]
    where = f" ({listed(columns)})" if columns else ""
    return f" In {count(n_rows, 'row')}, {WHY_UNFITTED[obstacle]}{where}."


def on_lost_noise(
    batch: Batch, refit: Refit, before: FitSummary, policy: Policy
) -> Iterator[Ruling]:
    """An exact fit leaves no residuals to test, and is a change unless the baseline's was too."""
    solution = refit.fit.solution
    noisy_before = before.sigma > _REAL_NOISE * solution.rounding
    enough = solution.df_residual >= _FEWEST_FOR_EXACT and batch.setup.family is None
    if solution.exact and noisy_before and enough:
        text = f"{_EXACT} The reference had noise."
        found = finding("design", batch.setup.formula.responses, Severity.CRITICAL, text)
        yield Ruling.of(replace(found, follow_up=_ASK_ABOUT_EXACT), "patterns", policy)


def on_absent_watch(columns: Sequence[str]) -> Ruling:
    text = (
        f"The batch lacks the watched {'column' if len(columns) == 1 else 'columns'} "
        f"{listed(columns)}."
    )
    return Ruling(finding("schema", columns, Severity.WARNING, text), Verdict.WARN)


def on_extrapolation(column: str, share: float) -> Ruling:
    text = (
        f"In {share:.0%} of the rows, {column} is far outside the reference's range, where the "
        "model is untried."
    )
    return Ruling(finding("design", [column], Severity.WARNING, text), Verdict.WARN)
