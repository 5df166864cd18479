"""The text of alerts. It says what happened and what to do, and quotes no record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from regcheck.checks.results import Finding, FindingKind, Result, Severity, Verdict
from regcheck.store.outbox import Alert
from regcheck.store.runs import Run

SOURCE_PROBLEMS = ("source unreadable", "source late", "check failed")
_CONSEQUENCES = {
    Verdict.PASS: "passed",
    Verdict.WARN: "loads with a warning",
    Verdict.HOLD: "is held",
    Verdict.UNCHECKED: "could not be checked",
}


@dataclass(frozen=True)
class Changes:
    """How one run changes a model's incidents. A problem is named by its finding's title."""

    opened: dict[str, Finding]
    worsened: dict[str, Finding]
    cleared: dict[str, Severity]

    @classmethod
    def of(cls, result: Result, before: Mapping[str, Severity]) -> Changes:
        """A few records that do not move the fit are no incident: they wait for the digest."""
        problems: dict[str, Finding] = {}
        for finding in sorted(result.findings, key=lambda finding: finding.severity.rank):
            if finding.kind is not FindingKind.RECORDS and finding.alerts:
                problems[finding.title] = finding
            elif finding.severity is Severity.CRITICAL:
                problems["records"] = finding
        problems = dict(sorted(problems.items(), key=lambda item: result.findings.index(item[1])))
        gone = {p: s for p, s in before.items() if p not in problems and p not in SOURCE_PROBLEMS}
        return cls(
            {name: f for name, f in problems.items() if name not in before},
            {
                name: f
                for name, f in problems.items()
                if f.severity.rank > before.get(name, f.severity).rank
            },
            {} if result.verdict is Verdict.UNCHECKED else gone,  # Not seen is not gone.
        )

    @property
    def news(self) -> dict[str, Finding]:
        return self.opened | self.worsened

    @property
    def audience(self) -> Severity:
        """Whoever was told of a problem hears that it has cleared."""
        severities = [*(finding.severity for finding in self.news.values()), *self.cleared.values()]
        return max(severities, key=lambda severity: severity.rank)

    def __bool__(self) -> bool:
        return bool(self.opened or self.worsened or self.cleared)


def run_alert(run: Run, result: Result, changes: Changes, base_url: str, n_held: int) -> Alert:
    news = [("New", f) for f in changes.opened.values()] + [
        ("Worse", f) for f in changes.worsened.values()
    ]
    severities = [Severity.INFO, *(finding.severity for _, finding in news)]
    consequence = _CONSEQUENCES[result.verdict]
    lines = [
        f"The batch {run.batch_name} {consequence}.",
        run_link(base_url, run.id),
        "",
    ]
    for word, finding in news:
        lines += [
            f"{word} ({finding.severity}): {finding.brief}",
            f"  What to do: {finding.follow_up}",
        ]
    lines += [f"Cleared: {problem}." for problem in changes.cleared]
    if result.counts.queued:
        lines.append(f"Records to review: {result.counts.queued:,}.")
    if not result.verdict.loads:
        remedy = "a steward releases it" if run.n_rows else "it is sent again"
        lines.append(f"Nothing from it loads until {remedy}.")
    if n_held:
        lines.append(f"Earlier batches that are still held: {n_held:,}.")
    about = "; ".join([*changes.opened, *changes.worsened][:3]) or "cleared: " + "; ".join(
        [*changes.cleared][:3]
    )
    return Alert(
        id=f"run-{run.id}",
        model=run.model,
        run=run.id,
        severity=max(severities, key=lambda severity: severity.rank),
        title=f"{run.model}: a batch {consequence} ({about})",
        body="\n".join(lines),
    )


def run_link(base_url: str, run_id: str) -> str:
    return f"{base_url.rstrip('/')}/runs/{run_id}"


def model_link(base_url: str, model: str) -> str:
    return f"{base_url.rstrip('/')}/models/{quote(model)}"
