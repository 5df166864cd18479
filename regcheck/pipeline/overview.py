"""Where each model stands: for the pages, the command line and the stewards' digest."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from regcheck.alerts.messages import model_link
from regcheck.checks.results import Severity
from regcheck.checks.units import count
from regcheck.pipeline.models import SITE_CHANNEL, Model
from regcheck.store import outbox, queue, registry, runs
from regcheck.store.database import Store
from regcheck.store.outbox import Alert
from regcheck.store.runs import Listed, Purpose
from regcheck.store.tables import now

AGEING = timedelta(days=7)


@dataclass(frozen=True)
class Standing:
    model: Model
    latest: Listed | None
    held: list[Listed]
    n_open: int
    oldest_case: datetime | None
    incidents: dict[str, Severity]


def standings(store: Store) -> list[Standing]:
    with store.reading() as connection:
        names = registry.model_names(connection)
    return [standing_of(store, name) for name in names]


def standing_of(store: Store, name: str) -> Standing:
    with store.reading() as connection:
        oldest = queue.list_cases(connection, queue.Filter(model=name), limit=1)
        return Standing(
            Model(store, registry.get_version(connection, name)),
            next(iter(runs.list_runs(connection, name, purpose=Purpose.BATCH, limit=1)), None),
            runs.list_runs(connection, name, held=True),
            queue.count_open(connection, name),
            oldest[0].created_at if oldest else None,
            outbox.open_incidents(connection, name),
        )


def write_digests(store: Store) -> list[Alert]:
    """One message a day for each model that has anything waiting for a steward."""
    written = []
    for standing in standings(store):
        if standing.n_open or standing.held or standing.incidents:
            alert = _digest(store, standing)
            with store.writing() as connection:
                if outbox.add_alert(connection, alert, standing.model.channels(alert.severity)):
                    written.append(alert)
    return written


def _digest(store: Store, standing: Standing) -> Alert:
    model, today = standing.model, now()
    with store.reading() as connection:
        waiting = [entry for entry in runs.list_runs(connection, model.name) if entry.n_open]
    new = sum(e.n_open for e in waiting if today - e.run.created_at <= timedelta(days=1))
    old = sum(e.n_open for e in waiting if today - e.run.created_at >= AGEING)
    lines = [model_link(store.settings.base_url, model.name), ""]
    if standing.n_open:
        lines.append(f"Open cases: {standing.n_open:,}, of which {new:,} came in the last day.")
    if old and standing.oldest_case:
        days = (today - standing.oldest_case).days
        lines.append(f"Ageing: {old:,} have waited a week or more, the oldest for {days} days.")
    lines += [
        f"Held since {entry.run.created_at:%Y-%m-%d}: {entry.run.batch_name}"
        for entry in standing.held[:10]
    ]
    lines += [
        f"Still open ({severity}): {problem}" for problem, severity in standing.incidents.items()
    ]
    if model.registration.owners:
        lines.append(f"Owners: {', '.join(model.registration.owners)}")
    return Alert(
        id=f"digest-{model.name}-{today:%Y-%m-%d}",
        model=model.name,
        severity=Severity.INFO,
        title=(
            f"{model.name}: {count(standing.n_open, 'open case')}, "
            f"{count(len(standing.held), 'held batch')}"
        ),
        body="\n".join(lines),
    )


def all_channels(store: Store) -> list[str]:
    """Every channel that any model, or the site, has."""
    own = [
        reference for model in Model.every(store) for reference in model.channels(Severity.CRITICAL)
    ]
    return list(dict.fromkeys(own + [SITE_CHANNEL] * bool(store.settings.alert_url)))
