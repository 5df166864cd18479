"""The audit queue: cases, and the decisions that are appended to them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from regcheck.checks.results import Case, case_from_json, to_json
from regcheck.errors import DecisionError
from regcheck.store.database import Connection
from regcheck.store.tables import cases, decisions, now, resends, tallies

T = TypeVar("T")
_AT_ONCE = 5_000  # Rows or parameters in one statement.
_LARGEST_ID = 2**63


class Status(StrEnum):
    OPEN = "open"
    CORRECTED = "corrected"
    KEPT = "kept"
    EXCLUDED = "excluded"


class Action(StrEnum):
    CORRECT = "correct"
    KEEP = "keep"
    EXCLUDE = "exclude"
    ASSIGN = "assign"
    REOPEN = "reopen"

    @property
    def status(self) -> Status:
        after = {"correct": Status.CORRECTED, "keep": Status.KEPT, "exclude": Status.EXCLUDED}
        return after.get(self, Status.OPEN)


@dataclass(frozen=True, kw_only=True)
class Decision:
    """`changes` maps each corrected column to its new value; `source` says where that came from."""

    action: Action
    decided_by: str
    reason: str = ""
    source: str = ""
    changes: dict[str, str] = field(default_factory=dict)
    assignee: str | None = None
    created_at: datetime = field(default_factory=now)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A case in the queue. `revision` counts the decisions on it."""

    id: int
    run: str
    model: str
    status: Status
    assignee: str | None
    revision: int
    fingerprint: str | None
    created_at: datetime
    case: Case


@dataclass(frozen=True, kw_only=True)
class Filter:
    """`text` is sought anywhere in a case; a `key` must match whole, and is quick at any size."""

    model: str | None = None
    run: str | None = None
    status: Status | None = Status.OPEN
    assignee: str | None = None
    group: str | None = None
    key: str | None = None
    text: str | None = None

    def clauses(self) -> Iterator[sa.ColumnElement[bool]]:
        for name in ("model", "run", "status", "assignee"):
            if getattr(self, name):
                yield cases.c[name] == getattr(self, name)
        if self.group:
            yield cases.c.group_name == _storable(self.group)
        if self.key:
            yield cases.c.key_hash == digest(self.key)
        if self.text:
            yield cases.c.body.icontains(_storable(self.text), autoescape=True)


def digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()


def fingerprint(case: Case) -> str | None:
    """Stands for a record with these very values. One without a key matches nothing."""
    return None if case.key == f"row {case.row}" else digest(case.key, case.values)


def add_cases(
    connection: Connection, run: str, model: str, new: Sequence[Case], *, keyed: bool
) -> None:
    """Cases get their ids in the order given.

    Row numbers are no key, so they leave no fingerprint.
    """
    shared = {"run": run, "model": model, "status": "open", "revision": 0, "created_at": now()}
    for part in _parts(new):
        rows = [
            {
                "key": _storable(case.key),
                "key_hash": digest(case.key),
                "fingerprint": fingerprint(case) if keyed else None,
                "group_name": case.group and _storable(case.group),
                "body": to_json(case),
                **shared,
            }
            for case in part
        ]
        connection.execute(cases.insert(), rows)
    connection.execute(tallies.insert().values(run=run, model=model, n_open=len(new)))


def list_cases(
    connection: Connection, where: Filter, *, after: int = 0, limit: int | None = None
) -> list[Entry]:
    """The oldest run first, and within a run the greatest impact."""
    query = sa.select(cases).where(*where.clauses(), cases.c.id > after).order_by(cases.c.id)
    return [_entry(row) for row in connection.execute(query.limit(limit))]


def get_case(connection: Connection, case_id: int) -> Entry:
    query = sa.select(cases).where(cases.c.id == case_id)
    row = connection.execute(query).first() if 0 < case_id < _LARGEST_ID else None
    if row is None:
        raise DecisionError(f"There is no case {case_id}. `regcheck queue list` shows them.")
    return _entry(row)


def count_open(connection: Connection, model: str | None = None, run: str | None = None) -> int:
    query = sa.select(sa.func.sum(tallies.c.n_open)).where(tallies.c.n_open > 0)
    query = query.where(tallies.c.model == model) if model else query
    return int(connection.scalar(query.where(tallies.c.run == run) if run else query) or 0)


def groups_of(connection: Connection, run: str) -> list[tuple[str, int, int]]:
    """Each group among a run's open cases: its name, its size and its first case."""
    query = sa.select(cases.c.group_name, sa.func.count(), sa.func.min(cases.c.id)).where(
        cases.c.run == run, cases.c.status == Status.OPEN, cases.c.group_name.is_not(None)
    )
    rows = connection.execute(query.group_by(cases.c.group_name).order_by(sa.func.count().desc()))
    return [(name, size, first) for name, size, first in rows]


def add_decision(connection: Connection, entry: Entry, decision: Decision) -> None:
    """Append a decision, provided that nobody has decided since `entry` was read."""
    status = decision.action.status
    assignee = decision.assignee if decision.action is Action.ASSIGN else entry.assignee
    unchanged = (cases.c.id == entry.id) & (cases.c.revision == entry.revision)
    update = (
        cases.update()
        .where(unchanged)
        .values(status=status, assignee=assignee, revision=entry.revision + 1)
    )
    if not connection.execute(update).rowcount:
        raise DecisionError(already_decided(connection, entry.id))
    connection.execute(
        decisions.insert(), {"case_id": entry.id, "revision": entry.revision + 1, **vars(decision)}
    )
    if change := (status is Status.OPEN) - (entry.status is Status.OPEN):
        connection.execute(
            tallies.update()
            .where(tallies.c.run == entry.run)
            .values(n_open=tallies.c.n_open + change)
        )


def already_decided(connection: Connection, case_id: int) -> str:
    last = decisions_on(connection, case_id)[-1]
    return (
        f"{last.decided_by} got to case {case_id} first, and chose to {last.action} it "
        f"({last.created_at:%Y-%m-%d %H:%M} UTC). Nothing was changed; reopen it to decide again."
    )


def decisions_on(connection: Connection, case_id: int) -> list[Decision]:
    query = (
        sa.select(decisions).where(decisions.c.case_id == case_id).order_by(decisions.c.revision)
    )
    return [_decision(row) for row in connection.execute(query)]


def decisions_in(connection: Connection, run: str) -> dict[int, list[Decision]]:
    """For each of a run's cases that has any, the oldest first."""
    query = sa.select(decisions).join(cases).where(cases.c.run == run).order_by(decisions.c.id)
    found: dict[int, list[Decision]] = {}
    for row in connection.execute(query):
        found.setdefault(row.case_id, []).append(_decision(row))
    return found


def kept_among(connection: Connection, model: str, candidates: Sequence[Case]) -> list[Case]:
    """Those whose record, with the same values, was kept by the latest decision on it."""
    decided = (cases.c.model == model) & cases.c.status.in_(
        [s for s in Status if s is not Status.OPEN]
    )
    if not connection.scalar(
        sa.select(sa.exists().where(cases.c.model == model, cases.c.status == Status.KEPT))
    ):
        return []
    prints = [fingerprint(case) for case in candidates]
    latest: dict[str | None, str] = {}
    for part in _parts([mark for mark in prints if mark]):
        query = sa.select(cases.c.fingerprint, cases.c.status).join(decisions)
        rows = connection.execute(
            query.where(decided, cases.c.fingerprint.in_(part)).order_by(decisions.c.id)
        )
        latest.update((row.fingerprint, row.status) for row in rows)
    return [
        case
        for case, mark in zip(candidates, prints, strict=True)
        if latest.get(mark) == Status.KEPT
    ]


def known_among(connection: Connection, model: str, candidates: Sequence[Case]) -> list[Case]:
    """Those whose record, with the same values, has had a case before."""
    prints = {fingerprint(case): case for case in candidates}
    query = sa.select(cases.c.fingerprint).where(cases.c.model == model).distinct()
    parts = (query.where(cases.c.fingerprint.in_(part)) for part in _parts(prints))
    return [prints[mark] for part in parts for mark in connection.scalars(part)]


def precedent(connection: Connection, entry: Entry) -> tuple[Entry, Decision] | None:
    """The latest decision on the same record with the same values, in another case."""
    if entry.fingerprint is None:
        return None
    same = sa.select(cases).where(cases.c.fingerprint == entry.fingerprint, cases.c.id != entry.id)
    others = [_entry(row) for row in connection.execute(same.order_by(cases.c.id.desc()))]
    earlier = next(
        (e for e in others if e.model == entry.model and e.status is not Status.OPEN), None
    )
    return None if earlier is None else (earlier, decisions_on(connection, earlier.id)[-1])


def open_keys(connection: Connection, model: str) -> dict[str, list[int]]:
    """The open cases of keyed records that have not been resent yet, by key."""
    query = sa.select(cases.c.key, cases.c.id).where(
        cases.c.model == model,
        cases.c.status == Status.OPEN,
        cases.c.fingerprint.is_not(None),
        ~sa.exists().where(resends.c.case_id == cases.c.id),
    )
    found: dict[str, list[int]] = {}
    for key, case_id in connection.execute(query):
        found.setdefault(key, []).append(case_id)
    return found


def values_of(connection: Connection, case_ids: Collection[int]) -> dict[int, dict[str, str]]:
    """Each case's record, as it was sent."""
    query = sa.select(cases.c.id, cases.c.body)
    return {
        case_id: json.loads(body)["values"]
        for part in _parts(case_ids)
        for case_id, body in connection.execute(query.where(cases.c.id.in_(part)))
    }


def add_resends(connection: Connection, run: str, changed: dict[int, dict[str, str]]) -> None:
    """The new values, by case. The caller holds the model's lock."""
    for part in _parts(changed):
        rows = [{"case_id": id_, "run": run, "new_values": changed[id_]} for id_ in part]
        connection.execute(resends.insert(), rows)


def resends_of(
    connection: Connection, case_ids: Collection[int]
) -> dict[int, tuple[str, dict[str, str]]]:
    """For each case whose source has sent it corrected: the run, and the changed values."""
    queries = (sa.select(resends).where(resends.c.case_id.in_(part)) for part in _parts(case_ids))
    return {
        r.case_id: (r.run, r.new_values) for query in queries for r in connection.execute(query)
    }


def _entry(row: sa.Row[Any]) -> Entry:
    return Entry(
        id=row.id,
        run=row.run,
        model=row.model,
        status=Status(row.status),
        assignee=row.assignee,
        revision=row.revision,
        fingerprint=row.fingerprint,
        created_at=row.created_at,
        case=case_from_json(row.body),
    )


def _decision(row: sa.Row[Any]) -> Decision:
    return Decision(
        action=Action(row.action),
        decided_by=row.decided_by,
        reason=row.reason,
        source=row.source,
        changes=row.changes,
        assignee=row.assignee,
        created_at=row.created_at,
    )


def _storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. The case's JSON keeps the true value."""
    return text.replace("\x00", "\ufffd")


def _parts(items: Collection[T]) -> Iterator[list[T]]:
    stream = iter(items)
    while part := list(islice(stream, _AT_ONCE)):
        yield part
