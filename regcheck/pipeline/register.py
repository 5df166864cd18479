"""Make a new version of a model: from a registration, or from accepted runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from regcheck.checks import sampling
from regcheck.checks.baseline import Baseline, fit_baseline
from regcheck.checks.batch import as_names, check_cells
from regcheck.checks.deployed import load_estimator
from regcheck.checks.follow_ups import FollowUp
from regcheck.checks.results import FourPartRecord, Verdict
from regcheck.checks.variance import VarianceModel
from regcheck.credentials import reveal
from regcheck.errors import ConfigurationError, DecisionError
from regcheck.intake.files import Cut, Delivery, fetch
from regcheck.intake.queries import run_query
from regcheck.intake.schema import Schema
from regcheck.intake.stacks import every_row
from regcheck.intake.table import Table
from regcheck.intake.yaml_text import read_text
from regcheck.models.formula import parse_formula
from regcheck.pipeline.corrections import Original
from regcheck.pipeline.decide import required_text
from regcheck.pipeline.models import SITE_CHANNEL, Model
from regcheck.pipeline.registration import Query, Registration
from regcheck.pipeline.run import new_run
from regcheck.settings import write_private
from regcheck.store import content, queue, registry, runs
from regcheck.store.database import Store
from regcheck.store.registry import Version
from regcheck.store.runs import Purpose, Release, Run

_ADOPTABLE = ("formula", "weights", "variance")
_FROM_RUNS = "accepted-runs.parquet"
_RUN_COLUMN = "regcheck run"  # Tells apart the runs that make up a reference.
_SCHEMA_HEADER = """\
# The schema that regcheck inferred for {name}. It holds only what a new sample cannot break by
# chance. Add your own rules, such as `greater_than: 0` or `nullable: false`, then register again
# with this file as the schema.
"""


@dataclass(frozen=True)
class Registered:
    """`baseline` and `run` are there if the reference was diagnosed afresh."""

    version: Version
    changed: bool
    baseline: Baseline | None = None
    run: Run | None = None
    schema_path: Path | None = None


def register(store: Store, registration: Registration, by: str, reason: str = "") -> Registered:
    """Apply a registration. If nothing has changed since it was last applied, do nothing."""
    by = required_text(by, "the name of the person who registers")
    if registration.channels or store.settings.alert_url:
        from regcheck.alerts.channels import open_channel

        for channel in [c.url for c in registration.channels] or [SITE_CHANNEL]:
            open_channel(channel)
    with store.reading() as connection:
        latest = next(iter(registry.versions_of(connection, registration.name)), None)
    schema = None if registration.schema_file is None else read_text(Path(registration.schema_file))
    reference = reference_of(registration)
    stored = registration.model_dump(mode="json")
    regressor = registration.estimator and fetch(registration.estimator).sha256
    declared = {
        "whole": queue.digest(stored, schema, regressor),
        "baseline": queue.digest(registration.learnt_from(), schema, regressor),
        "model": queue.digest([stored[name] for name in _ADOPTABLE]),
        # A query's rows change with time, and a baseline must not follow them by itself.
        "reference": reference.sha256 if reference else queue.digest(stored["reference"]),
    }
    if latest and latest.declared == declared:
        return Registered(latest, changed=False)

    before = latest.declared if latest else {}
    if latest and before["model"] == declared["model"]:  # What was adopted since then stays.
        stored |= {name: latest.registration[name] for name in _ADOPTABLE}
        stored["justification"] = stored["justification"] or latest.registration["justification"]
    if latest and before["reference"] == declared["reference"]:
        reference = Model(store, latest).reference()
        if reference.name == _FROM_RUNS and registration.period:
            stored["period"] = _RUN_COLUMN
    reference = reference or queried(registration)
    version = Version(
        model=registration.name,
        number=latest.number + 1 if latest else 1,
        registration=stored,
        declared=declared,
        reference_name=reference.name,
        reference_sha256=reference.sha256,
        created_by=by,
        reason=reason or ("The registration changed." if latest else "First registration."),
    )
    if latest and all(before[part] == declared[part] for part in ("baseline", "reference")):
        settings = {**stored, **Model(store, latest).registration.learnt_from()}
        with store.writing() as connection:
            _claim(connection, version)
            registry.add_version(
                connection,
                replace(version, registration=settings),
                registry.baseline_json(connection, latest),
            )
        return Registered(version, changed=True)

    rules = (
        None
        if schema is None
        else Schema.from_yaml(schema, Path(str(registration.schema_file)).name)
    )
    registered = _add(store, version, reference, rules, estimator_of(registration))
    if rules is not None or registered.baseline is None:
        return registered
    path = store.settings.folder("schemas") / f"{version.model}.v{version.number}.schema.yaml"
    if not path.exists():
        write_private(
            path,
            _SCHEMA_HEADER.format(name=version.model) + registered.baseline.setup.schema.to_yaml(),
        )
    return replace(registered, schema_path=path)


def reference_of(registration: Registration) -> Delivery | None:
    return fetch(registration.reference) if isinstance(registration.reference, str) else None


def queried(registration: Registration) -> Delivery:
    query = registration.reference
    assert isinstance(query, Query)
    return run_query(reveal(query.database), query.query, registration.name).delivery("reference")


def read_reference(registration: Registration, delivery: Delivery) -> Table:
    others = (*registration.key, *as_names(registration.period), *as_names(registration.weights))
    return delivery.read([*parse_formula(registration.formula).columns, *others], registration.read)


def estimator_of(registration: Registration) -> Any:
    path = registration.estimator
    return None if path is None else load_estimator(fetch(path).content, registration.trusted)


def learn_baseline(
    registration: Registration, table: Table, schema: object, estimator: Any
) -> Baseline:
    settings = {
        name: getattr(registration, name) for name in registration.learnt_from() if name != "read"
    }
    return fit_baseline(table, schema=schema, estimator=estimator, **settings)


def rebaseline(store: Store, name: str, run_ids: Sequence[str], by: str, reason: str) -> Registered:
    """A new version whose reference is the accepted rows of some runs, each as one period.

    A released run gives its released rows. Without `run_ids`, every accepted run of the newest
    version is used.
    """
    by, reason = required_text(by, "your name (--by)"), required_text(reason, "a reason (--reason)")
    model = Model.load(store, name)
    frames: list[pd.DataFrame] = []
    for run, release in _accepted(model, run_ids):
        table = _to_learn_from(
            model, model.released(release) if release else Original(model, run).cut
        )
        rows = _understood(model, table)
        frames.append(rows.assign(**{_RUN_COLUMN: f"{len(frames) + 1:05} {run.id}"}))
    if not frames:
        raise DecisionError(f"{name} has no accepted run to learn from yet.")
    reference = pd.concat(frames, ignore_index=True)
    setup = model.baseline.setup
    if setup.key:  # A record that was sent again counts once, as it was last sent.
        reference = reference[~reference.duplicated(list(setup.key), keep="last")]
    periodic = model.registration.period is not None
    changes: dict[str, object] = {
        "watch": list(setup.watch),
        "period": _RUN_COLUMN if periodic else None,
    }
    delivery = Delivery.of_frame(reference, _FROM_RUNS)
    return _add(
        store,
        _successor(model, delivery, by, reason, changes),
        delivery,
        setup.schema,
        _regressor_of(model),
    )


def adopt(
    store: Store,
    name: str,
    tried_on: int,
    follow_up: FollowUp,
    by: str,
    record: FourPartRecord,
    justification: str | None = None,
) -> Registered:
    """A new version with a follow-up's formula and weights, learnt from the same reference."""
    by = required_text(by, "your name (--by)")
    for part, text in asdict(record).items():
        required_text(text, f"the {part} behind the change")
    model = Model.load(store, name)
    if Model.load(store, name, tried_on).registration.formula != model.registration.formula:
        raise DecisionError(
            f"The formula of {name} has changed since that run. Check the batch again."
        )
    changes: dict[str, object] = {"formula": follow_up.formula}
    if follow_up.variance:
        variance = VarianceModel.parse(follow_up.variance)
        text = variance.to_estimate() if follow_up.trial_weights else follow_up.variance
        changes |= {"weights": None, "variance": text, "justification": justification}
    reference = model.reference()
    version = replace(
        _successor(model, reference, by, record.change, changes), record=asdict(record)
    )
    return _add(store, version, reference, model.baseline.setup.schema, _regressor_of(model))


def _to_learn_from(model: Model, cut: Cut) -> Table:
    """A large batch gives an even sample, as it does to the search for patterns."""
    if (stack := model.stack(cut)) is None:
        return cut.whole()
    most = sampling.rows_at_once(cut.pieces.width)
    if stack.n_rows <= most:
        return every_row(stack).table
    share = min(sampling.SAMPLE_ROWS, most) / stack.n_rows
    return stack.select(sampling.even_runs(stack.n_rows, share)).table


def _regressor_of(model: Model) -> Any:
    return model.baseline.regressor and model.baseline.regressor.estimator


def _successor(
    model: Model, reference: Delivery, by: str, reason: str, changes: dict[str, object]
) -> Version:
    changed = Registration.parse(
        model.version.registration | changes, Path.cwd(), "The new version"
    )
    return Version(
        model=model.name,
        number=model.version.number + 1,
        registration=changed.model_dump(mode="json"),
        declared=model.version.declared,
        reference_name=reference.name,
        reference_sha256=reference.sha256,
        created_by=by,
        reason=reason,
    )


def _add(
    store: Store, version: Version, reference: Delivery, schema: Schema | None, estimator: Any
) -> Registered:
    """Learn the baseline, then store it with its reference and that reference's own cases."""
    registration = Registration.model_validate(version.registration)
    baseline = learn_baseline(
        registration, read_reference(registration, reference), schema, estimator
    )
    text, report = baseline.to_json(), baseline.report
    run = new_run(version, Purpose.REFERENCE, reference, registration.read, report)
    with store.writing() as connection:
        _claim(connection, version)
        registry.add_version(connection, version, text)
        content.keep(connection, reference)
        # Records that are in the queue already, or were decided, are not put there again.
        known = {case.row for case in queue.known_among(connection, version.model, report.cases)}
        report = replace(
            report, cases=tuple(case for case in report.cases if case.row not in known)
        )
        run = replace(run, n_cases=len(report.cases))
        runs.add_run(connection, run, report, keyed=bool(registration.key))
    return Registered(version, True, baseline, run)


def _claim(connection: registry.Connection, version: Version) -> None:
    registry.lock_model(connection, version.model)
    if len(registry.versions_of(connection, version.model)) >= version.number:
        raise ConfigurationError(f"Someone else has just changed {version.model}. Try again.")


def _accepted(model: Model, run_ids: Sequence[str]) -> list[tuple[Run, Release | None]]:
    """Each with its standing release, if it has one."""
    with model.store.reading() as connection:
        listed = runs.list_runs(connection, model.name, purpose=Purpose.BATCH)[::-1]
        for run_id in set(run_ids) - {entry.run.id for entry in listed}:
            raise ConfigurationError(f"{model.name} has no run {run_id!r}.")
        accepted = []
        for entry in listed:
            run = entry.run
            if run.id not in run_ids and (run_ids or run.version != model.version.number):
                continue
            release = next(iter(runs.standing_releases(connection, run.id)), None)
            if release or (Verdict(run.verdict).loads and not runs.is_amended(connection, run.id)):
                accepted.append((run, release))
            elif run_ids:
                raise DecisionError(
                    f"Run {run.id} is held, or has corrections that are not released. Release "
                    "it first."
                )
    return accepted


def _understood(model: Model, table: Table) -> pd.DataFrame:
    """A batch's columns as they were parsed, so that differently spelt files can be joined."""
    validated = check_cells(table, model.baseline.setup, model.baseline.levels)
    keys = dict(
        zip(
            model.baseline.setup.key,
            (part.astype("str") for part in validated.keys.parts),
            strict=False,
        )
    )
    columns = {
        n: c.astype("str") if c.dtype == "category" else c for n, c in validated.columns.items()
    }
    return pd.DataFrame(keys | columns)[~validated.barred]
