"""Alerts, their deliveries, and the incidents that decide when one is due."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timedelta

import sqlalchemy as sa

from regcheck.checks.results import Severity
from regcheck.store.content import insert_if_new
from regcheck.store.database import Connection
from regcheck.store.tables import alerts, deliveries, incidents, now


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A message for people. It holds no record's values, and its `id` never changes."""

    id: str
    model: str
    run: str | None = None
    severity: str
    title: str
    body: str
    created_at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Delivery:
    """One alert on its way to one channel, which is named by its reference."""

    alert: str
    channel: str
    attempts: int
    due_at: datetime
    delivered_at: datetime | None
    last_error: str | None

    @property
    def state(self) -> str:
        if self.delivered_at:
            return "delivered"
        return f"failed {self.attempts}x: {self.last_error}" if self.last_error else "waiting"


_ALERT = [alerts.c[f.name] for f in fields(Alert)]


def add_alert(connection: Connection, alert: Alert, channels: Iterable[str]) -> bool:
    if not insert_if_new(connection, alerts, **asdict(alert)):
        return False
    for channel in dict.fromkeys(channels):
        connection.execute(
            deliveries.insert().values(alert=alert.id, channel=channel, attempts=0, due_at=now())
        )
    return True


def list_alerts(
    connection: Connection,
    *,
    model: str | None = None,
    run: str | None = None,
    limit: int | None = None,
) -> list[tuple[Alert, list[Delivery]]]:
    """The newest first."""
    query = sa.select(*_ALERT).order_by(alerts.c.sequence.desc()).limit(limit)
    query = query.where(alerts.c.model == model) if model else query
    rows = connection.execute(query.where(alerts.c.run == run) if run else query).mappings().all()
    return [
        (
            Alert(**row),
            [
                Delivery(*d)
                for d in connection.execute(
                    sa.select(deliveries).where(deliveries.c.alert == row["id"])
                )
            ],
        )
        for row in rows
    ]


def undelivered(connection: Connection) -> list[tuple[Alert, Delivery]]:
    """The oldest first."""
    query = (
        sa.select(*_ALERT, deliveries).join(deliveries).where(deliveries.c.delivered_at.is_(None))
    )
    return [
        (Alert(**{c.name: row[j] for j, c in enumerate(_ALERT)}), Delivery(*row[len(_ALERT) :]))
        for row in connection.execute(query.order_by(alerts.c.sequence))
    ]


def claim(connection: Connection, delivery: Delivery, retry_in: timedelta) -> bool:
    """Count an attempt and set the next one. If this process dies, that next one still comes."""
    untouched = _this(delivery) & (deliveries.c.attempts == delivery.attempts)
    update = deliveries.update().where(untouched, deliveries.c.delivered_at.is_(None))
    return bool(
        connection.execute(
            update.values(attempts=delivery.attempts + 1, due_at=now() + retry_in, last_error=None)
        ).rowcount
    )


def postpone(connection: Connection, channel: str, wait: timedelta) -> None:
    """Let everything that waits for a channel share its next attempt."""
    waiting = (deliveries.c.channel == channel) & deliveries.c.delivered_at.is_(None)
    connection.execute(deliveries.update().where(waiting).values(due_at=now() + wait))


def conclude(connection: Connection, delivery: Delivery, error: str | None) -> None:
    outcome = {"last_error": error} if error else {"delivered_at": now()}
    connection.execute(deliveries.update().where(_this(delivery)).values(outcome))


def open_incidents(connection: Connection, model: str) -> dict[str, Severity]:
    """Each problem that has not cleared, with the worst severity that it has had."""
    query = (
        sa.select(incidents.c.problem, incidents.c.severity)
        .where(_open(model))
        .order_by(incidents.c.id)
    )
    return {problem: Severity(severity) for problem, severity in connection.execute(query)}


def set_incident(
    connection: Connection, model: str, problem: str, severity: Severity | None
) -> None:
    """Open or worsen an incident; or with no severity, clear it."""
    change = {"cleared_at": now()} if severity is None else {"severity": severity}
    update = incidents.update().where(_open(model), incidents.c.problem == problem).values(change)
    if not connection.execute(update).rowcount and severity is not None:
        connection.execute(
            incidents.insert().values(model=model, problem=problem, severity=severity)
        )


def _this(delivery: Delivery) -> sa.ColumnElement[bool]:
    return (deliveries.c.alert == delivery.alert) & (deliveries.c.channel == delivery.channel)


def _open(model: str) -> sa.ColumnElement[bool]:
    return (incidents.c.model == model) & incidents.c.cleared_at.is_(None)
