"""Phrases that the terminal, the report and the pages share."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from regcheck.checks.policy import Policy
from regcheck.checks.results import Case, Counts, Suspect, Verdict
from regcheck.checks.units import count, exact, listed

if TYPE_CHECKING:
    from regcheck.store.queue import Decision

MEANINGS = {
    Verdict.PASS: "The batch may load.",
    Verdict.WARN: "The batch may load, and stewards should take a look.",
    Verdict.HOLD: "The batch must not load until a steward releases it.",
    Verdict.UNCHECKED: "The batch could not be judged, so it must not load.",
}
DIAGNOSES = {
    Verdict.PASS: "Nothing speaks against the model on this table.",
    Verdict.WARN: "The model misses something in this table.",
    Verdict.HOLD: "Do not rely on this fit as it stands.",
    Verdict.UNCHECKED: "The table could not be judged.",
}
FINDING_TITLES = {
    "shift": "The whole batch has moved",
    "slope": "A slope has changed",
    "curvature": "A bend",
    "group": "A group sits apart",
    "bands": "Separate bands",
    "interaction": "An interaction",
    "omitted": "A column outside the formula matters",
    "spread": "A change in spread",
    "order": "A pattern along the rows",
    "records": "Unusual records",
    "schema": "Problems in the cells",
    "design": "The model does not suit these rows",
}
TEST_NAMES = {
    "breusch_pagan": "Breusch-Pagan",
    "reset": "RESET",
    "durbin_watson": "Durbin-Watson",
    "tukey": "Tukey",
    "curvature": "Curvature",
}
_HOLDS = {
    "rules": "broken rules",
    "patterns": "critical patterns",
    "records": "records that move the fit",
    "unscored": "rows that cannot be scored",
}


def counts_text(counts: Counts) -> str:
    parts = [f"{counts.fitted:,} fitted"]
    for n, what in (
        (counts.waiting, "waiting for a response"),
        (counts.unfitted, "not fitted"),
        (counts.queued, "queued"),
        (counts.kept, "kept by an earlier decision"),
    ):
        parts += [f"{n:,} {what}"] * bool(n)
    return f"{count(counts.received, 'row')}: {', '.join(parts)}."


def policy_text(policy: Policy) -> str:
    holds = listed([_HOLDS[reason] for reason in policy.holds]) or "nothing"
    return (
        f"false alarms {policy.false_alarms * 100:g}% ({policy.period_false_alarms * 100:g}% with "
        "periods); "
        f"least effect {policy.least_effect:g} and critical effect {policy.critical_effect:g} "
        "standard "
        f"deviations; tolerates {policy.broken_share * 100:g}% broken and "
        f"{policy.unscored_share * 100:g}% unscored rows; holds on {holds}."
    )


def expected_text(suspect: Suspect | None) -> str:
    if suspect is None or suspect.expected is None:
        return ""
    low, high = suspect.expected_range or (None, None)
    within = f" ({exact(low)} to {exact(high)})" if low is not None and low != high else ""
    return exact(suspect.expected) + within


def lead_text(case: Case) -> str:
    """The hypothesis if there is one, else the reasons."""
    if case.suspect and case.suspect.hypothesis:
        return f"perhaps {case.suspect.hypothesis}"
    return " ".join(case.reasons)


def age_text(then: datetime | None, now: datetime) -> str:
    """
    >>> age_text(datetime(2024, 1, 1), datetime(2024, 1, 4, 6))
    '3 days'
    """
    if then is None:
        return ""
    seconds = (now - then).total_seconds()
    for length, unit in ((86_400, "day"), (3_600, "hour"), (60, "minute")):
        if seconds >= length:
            return count(int(seconds // length), unit)
    return "under a minute"


def changes_text(changes: Mapping[str, str]) -> str:
    return ", ".join(f"{column} = {value or 'empty'}" for column, value in changes.items())


def decision_text(decision: Decision) -> str:
    who = decision.decided_by
    if decision.action == "correct":
        return f"{who} corrected it to {changes_text(decision.changes)}. Source: {decision.source}"
    if decision.action == "assign":
        return f"{who} assigned it to {decision.assignee or 'nobody'}."
    verb = {"keep": "kept", "exclude": "excluded", "reopen": "reopened"}[decision.action]
    return f"{who} {verb} it: {decision.reason}"


def release_text(manifest: Mapping[str, Any]) -> str:
    counts = manifest["counts"]
    text = (
        f"{counts['released']:,} of {count(counts['received'], 'row')}, with "
        f"{counts['corrected']:,} "
        f"corrected, {counts['kept']:,} kept and {counts['excluded']:,} excluded. "
        f"Checked again: {manifest['released']['verdict']}."
    )
    override = manifest["override"]
    return text + (
        f" Overridden by {manifest['released_by']}: {override['reason']}" if override else ""
    )
