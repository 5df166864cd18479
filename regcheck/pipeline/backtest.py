"""Replay history through a registration, to see what would have alerted. Nothing is stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from regcheck.alerts.messages import Changes
from regcheck.checks.baseline import Baseline
from regcheck.checks.learning import periods_of
from regcheck.checks.results import Result, Severity
from regcheck.errors import ConfigurationError
from regcheck.intake.files import fetch
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import Table


@dataclass(frozen=True)
class Replayed:
    """`paged` says whether an incident would have opened or worsened."""

    name: str
    result: Result
    paged: bool


def backtest(
    baseline: Baseline, locations: Sequence[str], period: str | None, options: ReadOptions
) -> Iterator[Replayed]:
    """Each period of each file is one batch. A file without the `period` column is one as a whole."""
    incidents: dict[str, Severity] = {}
    for name, table in _batches(baseline, locations, period, options):
        report = baseline.check(table)
        changes = Changes.of(report, incidents)
        news = changes.opened | changes.worsened
        incidents = {p: s for p, s in incidents.items() if p not in changes.cleared}
        incidents |= {problem: finding.severity for problem, finding in news.items()}
        yield Replayed(name, Result.from_dict(report.to_dict()), bool(news))


def _batches(
    baseline: Baseline, locations: Sequence[str], period: str | None, options: ReadOptions
) -> Iterator[tuple[str, Table]]:
    for location in locations:
        delivery = fetch(location)
        table = delivery.read(baseline.setup.columns, options)
        column = period or baseline.period
        if column is None or not table.locate([column]):
            if period is not None:
                raise ConfigurationError(f"{delivery.name} has no column {period!r}.")
            yield delivery.name, table
            continue
        periods = periods_of(table, column) or {}
        undated = sorted(
            set(range(len(table))).difference(*(rows.tolist() for rows in periods.values()))
        )
        for name, rows in [*periods.items(), *([("no period", undated)] if undated else [])]:
            yield name, replace(table, frame=table.frame.take(rows), totals={})
