"""Check one batch against a registered model, and store all that follows in one transaction."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from regcheck.alerts.messages import Changes, run_alert
from regcheck.checks.assembly import unreadable
from regcheck.checks.batch import check_cells
from regcheck.checks.cases import canonical
from regcheck.checks.report import Report
from regcheck.checks.results import Result, Verdict
from regcheck.credentials import reveal
from regcheck.errors import DataError
from regcheck.intake.cells import Kind
from regcheck.intake.files import Delivery, fetch, name_of
from regcheck.intake.options import ReadOptions
from regcheck.intake.queries import run_query
from regcheck.intake.table import Table
from regcheck.pipeline.models import Model
from regcheck.pipeline.registration import Query
from regcheck.store import content, outbox, queue, registry, runs
from regcheck.store.database import Connection, Store
from regcheck.store.outbox import Alert
from regcheck.store.registry import Version
from regcheck.store.runs import Arrival, Purpose, Release, Run

_DTYPES = {Kind.TEXT: "str", Kind.INTEGER: "Int64", Kind.BOOLEAN: "boolean"}
_OVERTAKEN = "This file does not have the stewards' latest decisions. Release the run."
Source: TypeAlias = str | PathLike[str] | pd.DataFrame | Query | Delivery


@dataclass(frozen=True, eq=False)
class Checked:
    """The outcome of a check.

    Attributes
    ----------
    repeat : bool
        Whether the same content had been checked before, so that nothing was added.
    release : Release, optional
        The release that was made from this batch, or that this batch is.
    """

    model: Model
    delivery: Delivery
    run: Run
    result: Result
    repeat: bool = False
    alert: Alert | None = None
    release: Release | None = None

    @property
    def is_release(self) -> bool:
        return self.release is not None and self.release.sha256 == self.delivery.sha256

    @property
    def may_load(self) -> bool:
        """Whether these very bytes may load. If a release changed them, only that release may."""
        return self.is_release or (self.release is None and self.result.verdict.loads)

    def rows(self) -> pd.DataFrame:
        """What may load, with its cells as they arrived: the release if there is one, else
        the batch.
        """
        return self._table().frame

    def typed_rows(self) -> pd.DataFrame:
        """The same, with the schema's columns under their own names, and parsed."""
        table, baseline = self._table(), self.model.baseline
        frame, positions = table.frame.copy(deep=False), table.locate(baseline.setup.columns)
        for name, column in check_cells(table, baseline.setup, baseline.levels).columns.items():
            frame.isetitem(
                positions[name],
                column.astype(_DTYPES.get(baseline.setup.schema.kinds[name], column.dtype)).array,
            )
        names = {j: name for name, j in positions.items()}
        return frame.set_axis(
            [names.get(j, header) for j, header in enumerate(frame.columns)], axis=1
        )

    def _table(self) -> Table:
        if self.release is not None:
            return self.model.released(self.release).whole()
        if not self.may_load:
            raise DataError(
                f"Run {self.run.id} is {self.result.verdict}, so it has no rows to load."
            )
        return self.model.read(self.delivery, ReadOptions(**self.run.options))


def check_batch(
    store: Store, name: str, source: Source, options: dict[str, object] | None = None
) -> Checked:
    """Check a file, a frame or a query's rows against a model's newest version.

    `options` override its `read`.
    """
    model = Model.load(store, name)
    reading = ReadOptions.model_validate(model.registration.read.model_dump() | (options or {}))
    if isinstance(source, pd.DataFrame):
        source = Delivery.of_frame(source, "frame", model.scratch)
    elif isinstance(source, Query):  # One that fails has delivered no batch, and so makes no run.
        rows = run_query(reveal(source.database), source.query, name, scratch=model.scratch)
        source = rows.delivery(f"{name}-query")
    try:
        delivery = source if isinstance(source, Delivery) else fetch(source, model.scratch)
    except DataError as error:
        report = unreadable(str(error), model.registration.formula, model.registration.policy)
        # The error stands in for the bytes, so that each missing file is a run of its own.
        notice = Delivery(name_of(source), str(error).encode())
        return _record(model, notice, reading, report, None)
    return check_delivery(model, delivery, reading)


def check_delivery(
    model: Model, delivery: Delivery, options: ReadOptions, arrival: Arrival | None = None
) -> Checked:
    """A batch that `arrived` from the model's source is checked once, whatever the version."""
    store = model.store
    with store.reading() as connection:
        known = runs.released_run(connection, model.name, delivery.sha256) or _earlier_run(
            connection, model, delivery, options, any_version=bool(arrival)
        )
    if known is not None:
        if arrival is not None:
            with store.writing() as connection:
                runs.add_arrival(connection, model.name, arrival, known.id)
        return _repeat(model, delivery, known)

    with content.keeping_ahead(store, delivery):
        report = model.check(delivery, options, model.kept_before)
    return _record(model, delivery, options, report, arrival)


def _earlier_run(
    connection: Connection,
    model: Model,
    delivery: Delivery,
    options: ReadOptions,
    *,
    any_version: bool,
) -> Run | None:
    for named in (False, True):
        run_id = _run_id(model.version, Purpose.BATCH, delivery, options, named=named)
        if run := runs.find_run(connection, run_id):
            return run
    run = runs.run_of_content(connection, model.name, delivery.sha256)
    if run is None or (run.verdict == Verdict.UNCHECKED and run.batch_name != delivery.name):
        return None
    if any_version:
        return run
    # A version that changed only owners, channels or schedule would find the same again.
    earlier = registry.get_version(connection, model.name, run.version)
    same_reading = run.id == _run_id(earlier, Purpose.BATCH, delivery, options, named=False)
    baselines = {registry.baseline_json(connection, v) for v in (earlier, model.version)}
    return run if same_reading and len(baselines) == 1 else None


def new_run(
    version: Version, purpose: Purpose, delivery: Delivery, options: ReadOptions, result: Result
) -> Run:
    return Run(
        id=_run_id(version, purpose, delivery, options, named=result.verdict is Verdict.UNCHECKED),
        model=version.model,
        version=version.number,
        purpose=purpose,
        batch_name=delivery.name,
        batch_sha256=delivery.sha256,
        options=options.model_dump(),
        verdict=result.verdict,
        reason=result.reason.replace("\x00", "\ufffd"),
        n_rows=result.counts.received,
        n_cases=len(result.cases),
    )


def full_report(store: Store, run: Run, result: Result | None = None) -> Report:
    """A run's report with the rows behind it, for plots and follow-ups.

    For a stored run, what it says is what was stored; only the rows are worked out again.
    """
    about = {
        "model": run.model,
        "version": str(run.version),
        "batch": run.batch_name,
        "run": run.id,
        "sha256": run.batch_sha256,
    }
    if isinstance(result, Report):
        return replace(result, about=about)
    model, options = Model.of_run(store, run), ReadOptions(**run.options)
    delivery = model.stored(run.batch_name, run.batch_sha256)
    if run.purpose == Purpose.REFERENCE:
        report = model.baseline.diagnose(model.read(delivery, options))
    else:
        report = model.check(delivery, options)
    with store.reading() as connection:
        return replace(report, **vars(runs.result_of(connection, run.id)), about=about)


def _run_id(
    version: Version, purpose: Purpose, delivery: Delivery, options: ReadOptions, *, named: bool
) -> str:
    """What cannot be checked is `named`, since each day's empty file is a failure of its own."""
    reading = (delivery.format, delivery.gzipped, options.model_dump(exclude_defaults=True))
    parts = (version.model, version.number, purpose, delivery.sha256, reading)
    return queue.digest(*parts, delivery.name * named)[:16]


def _repeat(model: Model, delivery: Delivery, run: Run) -> Checked:
    """The stored outcome, as the stewards' decisions and releases have left it."""
    with model.store.reading() as connection:
        result, standing = (
            runs.result_of(connection, run.id),
            runs.standing_releases(connection, run.id),
        )
        amended = runs.is_amended(connection, run.id)
    own = [release for release in standing if release.sha256 == delivery.sha256]
    if own:
        result = Result.from_dict(own[0].manifest["recheck"])
    elif not standing and (amended or delivery.sha256 != run.batch_sha256):
        result = replace(result, verdict=Verdict.HOLD, reason=_OVERTAKEN, brief=_OVERTAKEN)
    release = next(iter(own or standing), None)
    return Checked(model, delivery, run, result, repeat=True, release=release)


def _record(
    model: Model, delivery: Delivery, options: ReadOptions, report: Report, arrival: Arrival | None
) -> Checked:
    run, alert = new_run(model.version, Purpose.BATCH, delivery, options, report), None
    resent = _resent(model, report)
    with model.store.writing() as connection:
        registry.lock_model(connection, model.name)
        if arrival is not None and runs.has_arrived(connection, model.name, arrival):
            raise AlreadyTakenError
        added = runs.add_run(connection, run, report, keyed=bool(model.registration.key))
        if arrival is not None:
            runs.add_arrival(connection, model.name, arrival, run.id)
        if added:
            content.keep(connection, delivery)
            queue.add_resends(connection, run.id, resent)
            alert = _raise_alert(connection, model, run, report)
    return (
        Checked(model, delivery, run, report, alert=alert)
        if added
        else _repeat(model, delivery, run)
    )


class AlreadyTakenError(Exception):
    """An overlapping run took the same arrival first."""


def _raise_alert(connection: Connection, model: Model, run: Run, result: Result) -> Alert | None:
    changes = Changes.of(result, outbox.open_incidents(connection, model.name))
    if not changes:
        return None
    for problem, finding in changes.news.items():
        outbox.set_incident(connection, model.name, problem, finding.severity)
    for problem in changes.cleared:
        outbox.set_incident(connection, model.name, problem, None)
    held = [
        entry
        for entry in runs.list_runs(connection, model.name, held=True)
        if entry.run.id != run.id
    ]
    alert = run_alert(run, result, changes, model.store.settings.base_url, len(held))
    outbox.add_alert(connection, alert, model.channels(changes.audience))
    return alert


def _resent(model: Model, report: Report) -> dict[int, dict[str, str]]:
    """The new values for each open case whose record has come again, and raised no case."""
    batch = report.workings.batch
    if batch is None or not model.registration.key or report.verdict is Verdict.UNCHECKED:
        return {}
    with model.store.reading() as connection:
        waiting = queue.open_keys(connection, model.name)
    for case in report.cases:
        waiting.pop(case.key, None)
    if not waiting:
        return {}
    validated, rows = batch.fitted_with_keys(pa.array(list(waiting), pa.large_string()))
    cells = {name: canonical(validated, name, rows) for name in validated.cells}
    keys = validated.keys.text(rows).tolist()
    places = {case: j for j, key in enumerate(keys) for case in waiting[key]}
    with model.store.reading() as connection:
        before = queue.values_of(connection, places)
    resent = {}
    for case_id, old in before.items():
        new = {name: cells[name][places[case_id]] for name in old if name in cells}
        if changed := {name: value for name, value in new.items() if value != old[name]}:
            resent[case_id] = changed
    return resent
