"""The pages about models and their alerts."""

from fastapi import APIRouter, Response

from regcheck.alerts.delivery import deliver_due
from regcheck.pipeline.overview import standing_of, standings
from regcheck.render.history import coefficient_images
from regcheck.store import outbox, registry, runs
from regcheck.web.context import Steward, Viewer

router = APIRouter()
_HISTORY = 60


@router.get("/")
def overview(visit: Viewer) -> Response:
    with visit.store.reading() as connection:
        failing = sum(
            delivery.last_error is not None for _, delivery in outbox.undelivered(connection)
        )
    ranked = sorted(
        standings(visit.store), key=lambda s: (not s.held, not s.incidents, not s.n_open)
    )
    return visit.page("overview.html", standings=ranked, failing=failing)


@router.get("/models/{name}")
def model(visit: Viewer, name: str) -> Response:
    standing = standing_of(visit.store, name)
    with visit.store.reading() as connection:
        listed = runs.list_runs(connection, name, limit=_HISTORY)
        fits = runs.fits_of(connection, name, _HISTORY)
        versions = registry.versions_of(connection, name)
    images = coefficient_images([(run.batch_name, result) for run, result in fits])
    return visit.page(
        "model.html", standing=standing, runs=listed, versions=versions, images=images
    )


@router.get("/alerts")
def alerts(visit: Viewer) -> Response:
    with visit.store.reading() as connection:
        latest, waiting = (
            outbox.list_alerts(connection, limit=_HISTORY),
            outbox.undelivered(connection),
        )
    return visit.page("alerts.html", alerts=latest, waiting=waiting)


@router.post("/alerts/retry")
def retry(visit: Steward) -> Response:
    delivered, waiting = deliver_due(visit.store, force=True)
    return visit.redirect("/alerts", f"Delivered {delivered}; still waiting {waiting}.")
