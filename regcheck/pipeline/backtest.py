"""Replay history through a registration, to see what would have alerted. Nothing is stored."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from regcheck.alerts.messages import Changes
from regcheck.checks.baseline import Baseline
from regcheck.checks.learning import periods_of
from regcheck.checks.results import Result, Severity
from regcheck.errors import ConfigurationError, DataError
from regcheck.intake.files import Delivery, fetch
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import Table
from regcheck.pipeline.models import Model
from regcheck.pipeline.register import (
    estimator_of,
    learn_baseline,
    queried,
    read_reference,
    reference_of,
)
from regcheck.pipeline.registration import Registration
from regcheck.store.database import Store


@dataclass(frozen=True)
class Replayed:
    """`paged` says whether an incident would have opened or worsened."""

    name: str
    result: Result
    paged: bool


def backtest(
    open_store: Callable[[], Store],
    name: str,
    locations: Sequence[str],
    period: str | None,
    options: dict[str, object],
) -> Iterator[Replayed]:
    """`name` is a registered model or a registration's file. Each period of each file is one batch.

    A file without the period column is one batch as a whole. With no files, the reference
    is replayed.
    """
    if Path(name).suffix in (".yaml", ".yml"):
        registration = Registration.load(Path(name))
        reference = reference_of(registration) or queried(registration)
        baseline = learn_baseline(
            registration,
            read_reference(registration, reference),
            registration.schema_file,
            estimator_of(registration),
        )
    else:
        model = Model.load(open_store(), name)
        registration, baseline = model.registration, model.baseline
        reference = model.reference()
    if not (locations or period or baseline.period):
        raise ConfigurationError(
            "Name the files to replay, or a --period to split the reference by."
        )
    reading = ReadOptions.model_validate(registration.read.model_dump() | options)
    deliveries = map(fetch, locations) if locations else [reference]

    incidents: dict[str, Severity] = {}
    for batch, table in _batches(baseline, deliveries, period, reading):
        report = baseline.check(table)
        changes = Changes.of(report, incidents)
        incidents = {p: s for p, s in incidents.items() if p not in changes.cleared}
        incidents |= {problem: finding.severity for problem, finding in changes.news.items()}
        yield Replayed(batch, Result.from_dict(report.to_dict()), bool(changes.news))


def _batches(
    baseline: Baseline, deliveries: Iterable[Delivery], period: str | None, options: ReadOptions
) -> Iterator[tuple[str, Table]]:
    for delivery in deliveries:
        try:
            table = delivery.read(baseline.setup.columns, options)
        except DataError as error:
            raise DataError(f"{delivery.name}: {error}") from None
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
