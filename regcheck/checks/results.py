"""What a check found, as plain values. This module loads no numerical library."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Annotated, Any

import pydantic_core
from pydantic import BeforeValidator, TypeAdapter

from regcheck.checks.policy import Policy

# Undefined numbers are NaN in Python and null in JSON.
Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


class Verdict(StrEnum):
    PASS = "pass"
    WARN = "warn"
    HOLD = "hold"
    UNCHECKED = "unchecked"

    @property
    def loads(self) -> bool:
        return self in (Verdict.PASS, Verdict.WARN)


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class FindingKind(StrEnum):
    SHIFT = "shift"
    SLOPE = "slope"
    CURVATURE = "curvature"
    GROUP = "group"
    BANDS = "bands"
    INTERACTION = "interaction"
    OMITTED = "omitted"
    SPREAD = "spread"
    ORDER = "order"
    RECORDS = "records"
    SCHEMA = "schema"
    DESIGN = "design"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One named thing about the batch.

    Attributes
    ----------
    summary : str
        What was seen, in the data's own units.
    brief : str
        The same without any value from the data, for alerts and logs.
    effect : float
        A pattern's root mean square over the rows, in residual standard deviations.
    p_value : float
        Before correction for the number of tests.
    alternatives : tuple of str
        Other columns that explain the pattern about as well.
    """

    kind: FindingKind
    columns: tuple[str, ...] = ()
    severity: Severity
    summary: str
    brief: str
    effect: Number = math.nan
    p_value: Number = math.nan
    follow_up: str
    do_not_assume: str
    alternatives: tuple[str, ...] = ()

    @property
    def alerts(self) -> bool:
        return self.severity is not Severity.INFO

    @property
    def title(self) -> str:
        return f"{self.kind}: {', '.join(self.columns)}" if self.columns else str(self.kind)


@dataclass(frozen=True, kw_only=True, slots=True)
class Suspect:
    """The field most likely at fault. It is a suggestion, and is never applied."""

    column: str
    observed: float | str | None
    expected: float | None = None
    expected_range: tuple[float | None, float | None] | None = None
    hypothesis: str | None = None
    suggestion: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Case:
    """One record for a steward.

    Attributes
    ----------
    row : int
        The record's position in the batch, from 1.
    impact : float
        How far the record alone moves the fitted values, in residual standard deviations.
    values : dict
        The record's cells that the model reads or that break a rule.
    """

    key: str
    row: int
    reasons: tuple[str, ...]
    group: str | None = None
    suspect: Suspect | None = None
    impact: Number = math.nan
    values: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """``received = fitted + waiting + unfitted``. `kept` records were cleared by a steward."""

    received: int = 0
    fitted: int = 0
    waiting: int = 0
    unfitted: int = 0
    queued: int = 0
    kept: int = 0


@dataclass(frozen=True, kw_only=True)
class FitSummary:
    """A least-squares fit.

    `rss` is weighted, and `orthogonality` holds ``sum(w x e)`` for each column x.
    """

    coefficients: dict[str, Number] = field(default_factory=dict)
    standard_errors: dict[str, Number] = field(default_factory=dict)
    rank: int = 0
    df_residual: int = 0
    sigma: Number = math.nan
    rss: Number = math.nan
    vif: dict[str, Number] = field(default_factory=dict)
    orthogonality: dict[str, Number] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TextbookTest:
    """A classical test of the refit. It informs, and never sets the verdict."""

    name: str
    term: str | None = None
    variant: str | None = None
    statistic: Number = math.nan
    df: tuple[int, ...] = ()
    p_value: Number = math.nan
    skipped_because: str | None = None


@dataclass(frozen=True, kw_only=True)
class FourPartRecord:
    """What every change leaves behind."""

    evidence: str
    change: str
    interpretation: str
    uncertainty: str


@dataclass(frozen=True)
class NotChecked:
    what: str
    because: str


@dataclass(frozen=True, kw_only=True)
class Sensitivity:
    """The smallest pattern that this batch would have shown four times in five."""

    effect: Number
    summary: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """Everything in a report that is stored.

    `reason` gives the verdict's ground, and `brief` does so without any value from the data.
    """

    verdict: Verdict
    reason: str
    brief: str
    formula: str
    counts: Counts = Counts()
    fit: FitSummary = FitSummary()
    fit_without_cases: FitSummary | None = None
    baseline_fit: FitSummary | None = None
    tests: tuple[TextbookTest, ...] = ()
    findings: tuple[Finding, ...] = ()
    cases: tuple[Case, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    notes: tuple[str, ...] = ()
    sensitivity: Sensitivity | None = None
    policy: Policy = field(default_factory=Policy)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON: undefined and infinite numbers are None."""
        return json.loads(_adapter(Result).dump_json(self))

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Result:
        return _adapter(Result).validate_python(data)


def strict_json(value: object) -> Any:
    """Plain values, with None for undefined and infinite numbers."""
    return json.loads(pydantic_core.to_json(value, inf_nan_mode="null"))


def to_json(value: Case | Finding) -> str:
    return _adapter(Case if isinstance(value, Case) else Finding).dump_json(value).decode()


def case_from_json(text: str) -> Case:
    return _adapter(Case).validate_json(text)


def finding_from_json(text: str) -> Finding:
    return _adapter(Finding).validate_json(text)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
