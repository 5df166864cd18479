"""Runs, with their findings, the stewards' responses to those, and their releases."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from regcheck.checks.results import (
    Finding,
    FourPartRecord,
    Result,
    Verdict,
    finding_from_json,
    to_json,
)
from regcheck.errors import ConfigurationError
from regcheck.store import queue
from regcheck.store.content import insert_if_new
from regcheck.store.database import Connection
from regcheck.store.tables import (
    arrivals,
    cases,
    decisions,
    findings,
    now,
    releases,
    responses,
    runs,
    tallies,
)


class Purpose(StrEnum):
    BATCH = "batch"
    REFERENCE = "reference"  # The diagnosis of a version's own reference.


@dataclass(frozen=True, kw_only=True)
class Run:
    """One batch checked against one version. `options` says how its bytes were read."""

    id: str
    model: str
    version: int
    purpose: str
    batch_name: str
    batch_sha256: str
    options: dict[str, Any]
    verdict: str
    reason: str
    n_rows: int
    n_cases: int
    created_at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Listed:
    """A run, and where it stands now. It is `released` only while a release stands."""

    run: Run
    n_open: int
    released: bool


@dataclass(frozen=True, kw_only=True)
class Release:
    id: str
    run: str
    name: str
    sha256: str
    manifest: dict[str, Any]
    created_at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Response:
    action: str
    decided_by: str
    record: FourPartRecord
    created_at: datetime


@dataclass(frozen=True)
class StoredFinding:
    id: int
    finding: Finding
    responses: tuple[Response, ...]


_RUN = [runs.c[f.name] for f in fields(Run)]
_RELEASE = [releases.c[f.name] for f in fields(Release)]
_RELEASED_AT = (
    sa.select(sa.func.max(releases.c.created_at))
    .where(releases.c.run == runs.c.id)
    .correlate(runs)
    .scalar_subquery()
)
_DECIDED_SINCE = sa.exists().where(
    cases.c.run == runs.c.id,
    decisions.c.case_id == cases.c.id,
    decisions.c.created_at >= _RELEASED_AT,
)
# Whether a release stands; NULL if later decisions must be read to tell.
_RELEASED = sa.case((_RELEASED_AT.is_(None), False), (~_DECIDED_SINCE, True))
_AMENDED = sa.exists().where(
    cases.c.run == runs.c.id, cases.c.status.in_([queue.Status.CORRECTED, queue.Status.EXCLUDED])
)
_LATER = runs.alias()
# A batch without rows cannot be released; the next one of its name takes its place.
_SENT_AGAIN = (runs.c.n_rows == 0) & sa.exists().where(
    _LATER.c.model == runs.c.model,
    _LATER.c.batch_name == runs.c.batch_name,
    _LATER.c.sequence > runs.c.sequence,
)


def add_run(connection: Connection, run: Run, result: Result, *, keyed: bool) -> bool:
    """Store a run with its findings and cases, unless it is there already."""
    rest = replace(result, cases=(), findings=()).to_dict()
    if not insert_if_new(connection, runs, **asdict(run), result=rest):
        return False
    for finding in result.findings:
        connection.execute(
            findings.insert().values(
                run=run.id, kind=finding.kind, severity=finding.severity, body=to_json(finding)
            )
        )
    queue.add_cases(connection, run.id, run.model, result.cases, keyed=keyed)
    return True


def find_run(connection: Connection, run_id: str) -> Run | None:
    row = connection.execute(sa.select(*_RUN).where(runs.c.id == run_id)).mappings().first()
    return None if row is None else Run(**row)


def get_run(connection: Connection, run_id: str) -> Run:
    run = find_run(connection, run_id)
    if run is None:
        raise ConfigurationError(f"There is no run {run_id!r}. `regcheck runs` lists them.")
    return run


def run_of_content(connection: Connection, model: str, sha256: str) -> Run | None:
    """The latest check of these bytes, against any version."""
    same = (
        (runs.c.model == model)
        & (runs.c.batch_sha256 == sha256)
        & (runs.c.purpose == Purpose.BATCH)
    )
    row = (
        connection.execute(sa.select(*_RUN).where(same).order_by(runs.c.sequence.desc()))
        .mappings()
        .first()
    )
    return None if row is None else Run(**row)


def list_runs(
    connection: Connection,
    model: str | None = None,
    *,
    purpose: Purpose | None = None,
    held: bool = False,
    limit: int | None = None,
) -> list[Listed]:
    """The newest first.

    `held` keeps only the batches that wait for a release: those that were held, and those in
    which a steward has found a record wrong.
    """
    query = sa.select(*_RUN, tallies.c.n_open, _RELEASED.label("released")).join(
        tallies, tallies.c.run == runs.c.id
    )
    if model is not None:
        query = query.where(runs.c.model == model)
    if purpose is not None or held:
        query = query.where(runs.c.purpose == (purpose or Purpose.BATCH))
    if held:
        stopped = runs.c.verdict.in_([Verdict.HOLD, Verdict.UNCHECKED]) | _AMENDED
        query = query.where(stopped, _RELEASED.is_not(True), ~_SENT_AGAIN)
    query = query.order_by(runs.c.sequence.desc()).limit(None if held else limit)
    listed = []
    for row in connection.execute(query).mappings().all():
        run, released = Run(**{c.name: row[c.name] for c in _RUN}), row["released"]
        released = standing_releases(connection, run.id) if released is None else released
        if not (held and released):
            listed.append(Listed(run, row["n_open"], bool(released)))
    return listed[:limit]


def result_of(connection: Connection, run_id: str, most_cases: int | None = None) -> Result:
    """The result as it was stored; `counts.queued` tells if `most_cases` left some out."""
    stored = connection.execute(sa.select(runs.c.result).where(runs.c.id == run_id)).scalar_one()
    cases = queue.list_cases(connection, queue.Filter(run=run_id, status=None), limit=most_cases)
    return replace(
        Result.from_dict(stored),
        findings=tuple(entry.finding for entry in findings_of(connection, run_id)),
        cases=tuple(entry.case for entry in cases),
    )


def fits_of(connection: Connection, model: str, limit: int) -> list[tuple[Run, Result]]:
    """The latest batches' results without their findings and cases, the oldest first."""
    own = (runs.c.model == model) & (runs.c.purpose == Purpose.BATCH)
    query = sa.select(*_RUN, runs.c.result).where(own).order_by(runs.c.sequence.desc()).limit(limit)
    rows = connection.execute(query).mappings().all()[::-1]
    return [
        (Run(**{c.name: row[c.name] for c in _RUN}), Result.from_dict(row["result"]))
        for row in rows
    ]


def findings_of(connection: Connection, run_id: str) -> list[StoredFinding]:
    own = findings.c.run == run_id
    given = connection.execute(
        sa.select(responses).join(findings).where(own).order_by(responses.c.id)
    ).all()
    return [
        StoredFinding(
            row.id,
            finding_from_json(row.body),
            tuple(
                Response(r.action, r.decided_by, FourPartRecord(**r.record), r.created_at)
                for r in given
                if r.finding == row.id
            ),
        )
        for row in connection.execute(sa.select(findings).where(own).order_by(findings.c.id))
    ]


def add_response(
    connection: Connection, finding_id: int, action: str, by: str, record: FourPartRecord
) -> None:
    connection.execute(
        responses.insert().values(
            finding=finding_id, action=action, decided_by=by, record=asdict(record)
        )
    )


def add_release(connection: Connection, release: Release) -> None:
    insert_if_new(connection, releases, **asdict(release))


def releases_of(connection: Connection, run_id: str) -> list[Release]:
    """The newest first."""
    query = (
        sa.select(*_RELEASE).where(releases.c.run == run_id).order_by(releases.c.sequence.desc())
    )
    return [Release(**row) for row in connection.execute(query).mappings()]


def released_run(connection: Connection, model: str, sha256: str) -> Run | None:
    """The run of the latest release that was made from these bytes, or that consists of them."""
    either = (releases.c.sha256 == sha256) | (runs.c.batch_sha256 == sha256)
    query = (
        sa.select(*_RUN)
        .join(releases, runs.c.id == releases.c.run)
        .where(runs.c.model == model, runs.c.purpose == Purpose.BATCH, either)
    )
    row = connection.execute(query.order_by(releases.c.sequence.desc())).mappings().first()
    return None if row is None else Run(**row)


def _rulings(connection: Connection, run_id: str) -> dict[int, tuple[str, dict[str, str]]]:
    """The action and the new values that stand, for each decided case."""
    latest = {case: made[-1] for case, made in queue.decisions_in(connection, run_id).items()}
    return {
        case: (str(decision.action), decision.changes)
        for case, decision in latest.items()
        if decision.action.status is not queue.Status.OPEN
    }


def is_amended(connection: Connection, run_id: str) -> bool:
    """Whether a steward has found a record wrong, so that the batch must not load as it came."""
    return bool(connection.scalar(sa.select(_AMENDED).where(runs.c.id == run_id)))


def standing_releases(connection: Connection, run_id: str) -> list[Release]:
    """Those that no later decision contradicts, the newest first. A further keep does not."""
    current = _rulings(connection, run_id)
    edited = {case for case, (action, _) in current.items() if action != queue.Action.KEEP}

    def stands(release: Release) -> bool:
        applied = {
            made["case"]: (
                made["action"],
                {name: cell["to"] for name, cell in made["cells"].items()},
            )
            for made in release.manifest["decisions"]
        }
        return all(applied.get(case) == current.get(case) for case in edited | applied.keys())

    return list(filter(stands, releases_of(connection, run_id)))


@dataclass(frozen=True)
class Arrival:
    """A file at a `location` as its `stamp` found it; or a query's rows past that stamp.

    `n_tied` counts the rows that had the `watermark` itself.
    """

    location: str
    stamp: str
    watermark: str | None = None
    n_tied: int = 0


def add_arrival(connection: Connection, model: str, arrival: Arrival, run_id: str) -> None:
    insert_if_new(connection, arrivals, model=model, run=run_id, **asdict(arrival))


def has_arrived(connection: Connection, model: str, arrival: Arrival) -> bool:
    same = sa.and_(
        arrivals.c.model == model,
        arrivals.c.location == arrival.location,
        arrivals.c.stamp == arrival.stamp,
    )
    return bool(connection.scalar(sa.select(sa.exists().where(same))))


def last_arrival(connection: Connection, model: str) -> datetime | None:
    """When the source last gave content that was new."""
    query = sa.select(runs.c.created_at).join(arrivals).where(arrivals.c.model == model)
    return connection.scalar(query.order_by(runs.c.sequence.desc()).limit(1))


def arrivals_of(connection: Connection, model: str) -> list[Arrival]:
    """The oldest first."""
    columns = (arrivals.c.location, arrivals.c.stamp, arrivals.c.watermark, arrivals.c.n_tied)
    query = sa.select(*columns).where(arrivals.c.model == model).order_by(arrivals.c.id)
    return [Arrival(*row) for row in connection.execute(query)]
