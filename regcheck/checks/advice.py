"""For each kind of finding: what to try next, and what not to conclude."""

from collections.abc import Sequence
from typing import Any

from regcheck.checks.results import Finding, FindingKind, Severity

_ADVICE = {
    FindingKind.SHIFT: (
        "Ask what changed for the whole batch: a unit, a price list, a definition, a season.",
        "A shift may be real. If it is here to stay, a named person should replace the baseline.",
    ),
    FindingKind.SLOPE: (
        "Ask whether the predictor is now measured differently, or its effect really changed.",
        "The change may belong to a column that moves with this one.",
    ),
    FindingKind.CURVATURE: (
        "If the subject gives a reason for a bend, add a square or a spline and diagnose again.",
        "Other shapes may fit as well, and none of them holds beyond the range seen.",
    ),
    FindingKind.GROUP: (
        "Check how this category is recorded, and whether the model should include it.",
        "The gap may come from something that goes with the category, not from the category.",
    ),
    FindingKind.BANDS: (
        "Look for a missing or wrongly encoded category: two sources, units or shifts.",
        "Neither band is known to be the wrong one.",
    ),
    FindingKind.INTERACTION: (
        "If one effect can really vary with the other column, add their product.",
        "The plot against each column alone can look flat, and a pattern is not a cause.",
    ),
    FindingKind.OMITTED: (
        "Consider adding the column, if it is known before the response and not computed from it.",
        "A trend is not a cause: the column may stand in for something else.",
    ),
    FindingKind.SPREAD: (
        "If the response is multiplicative, take its log. If some rows are known to be noisier, "
        "give them weights.",
        "Extra terms in the mean address another problem. The coefficients may still be right.",
    ),
    FindingKind.ORDER: (
        "Ask how the rows are ordered, and what changed along that order.",
        "It may only reflect how the file was sorted.",
    ),
    FindingKind.RECORDS: (
        "Compare each record with its source, then correct, keep or exclude it.",
        "A flagged record is innocent until its source says otherwise.",
    ),
    FindingKind.SCHEMA: (
        "Correct the values at the source, or change the rule if it is wrong.",
        "Rows that could not be fitted have not been checked against the model.",
    ),
    FindingKind.DESIGN: (
        "Simplify the formula, or gather more rows.",
        "Finding no pattern here is no evidence that the model is good.",
    ),
}


def finding(
    kind: str,
    columns: Sequence[str],
    severity: Severity,
    summary: str,
    brief: str | None = None,
    **measures: Any,
) -> Finding:
    """Give a `brief` whenever the summary quotes a value from the data."""
    follow_up, do_not_assume = _ADVICE[FindingKind(kind)]
    return Finding(
        kind=FindingKind(kind),
        columns=tuple(columns),
        severity=severity,
        summary=summary,
        brief=brief or summary,
        follow_up=follow_up,
        do_not_assume=do_not_assume,
        **measures,
    )
