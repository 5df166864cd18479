"""Look over an installation: its store, its Prefect, its sources and its channels."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import httpx

from regcheck.alerts.channels import open_channel
from regcheck.checks.units import count
from regcheck.credentials import reveal
from regcheck.errors import RegcheckError
from regcheck.intake.files import without_secrets
from regcheck.intake.queries import run_query
from regcheck.intake.scratch import Folder
from regcheck.intake.workers import workers_that_see
from regcheck.pipeline.models import Model
from regcheck.pipeline.monitor import lateness, list_files
from regcheck.pipeline.overview import all_channels
from regcheck.settings import Settings
from regcheck.store import outbox
from regcheck.store.database import Store, revision_of


@dataclass(frozen=True)
class Symptom:
    part: str
    healthy: bool
    detail: str


def examine() -> Iterator[Symptom]:
    """It sends no message and checks no batch."""
    try:
        store = Store()
        with store.writing() as connection:
            revision, waiting = revision_of(connection), outbox.undelivered(connection)
    except RegcheckError as error:
        yield Symptom("store", False, str(error))
        return
    yield Symptom("store", True, f"{store.engine.dialect.name}, open for writing")
    yield Symptom("migrations", True, f"up to date, at {revision}")
    yield _symptom("scratch", partial(_scratch, store.settings))
    yield _symptom("Prefect", _prefect)
    for model in Model.every(store):
        yield _symptom(f"model {model.name}", partial(_model, model))
    for reference in all_channels(store):
        yield _symptom(f"channel {reference}", partial(_channel, reference))
    failing = [delivery for _, delivery in waiting if delivery.last_error]
    yield Symptom(
        "outbox",
        not failing,
        f"{len(failing)} of {len(waiting)} waiting deliveries have failed" if waiting else "empty",
    )


def _symptom(part: str, probe: Callable[[], str]) -> Symptom:
    try:
        return Symptom(part, True, probe())
    except RegcheckError as error:
        return Symptom(part, False, str(error))


def _scratch(settings: Settings) -> str:
    folder = Folder(settings.scratch_root)
    room = (
        f"{shutil.disk_usage(folder.path).free / 1e9:,.0f} GB are free in {settings.scratch_root}"
    )
    if settings.dask_address is None:
        return room
    seeing = workers_that_see(settings.dask_address, folder.path)
    return f"{room}, which Dask's {count(seeing, 'worker')} can see"


def _prefect() -> str:
    url = os.environ.get("PREFECT_API_URL")
    if not url:
        return "PREFECT_API_URL is not set, so `regcheck serve` starts its own server"
    name, _, password = os.environ.get("PREFECT_API_AUTH_STRING", "").partition(":")
    key = os.environ.get("PREFECT_API_KEY")
    try:
        httpx.post(
            f"{url.rstrip('/')}/flows/count",
            json={},
            auth=(name, password) if name else None,
            headers={"Authorization": f"Bearer {key}"} if key else None,
        ).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        refusal = (
            f"status {error.response.status_code}"
            if isinstance(error, httpx.HTTPStatusError)
            else "no answer"
        )
        raise RegcheckError(f"{without_secrets(url)} gives {refusal}") from None
    return f"{without_secrets(url)} answers"


def _model(model: Model) -> str:
    loaded = (
        f"version {model.version.number} loads, with "
        f"{count(model.baseline.fit.rank, 'coefficient')}"
    )
    source = model.registration.source
    if source is None:
        return f"{loaded}; it has no source"
    if source.glob:
        found = f"its source has {count(len(list_files(source.glob)[1]), 'file')}"
    else:
        run_query(
            reveal(str(source.database)),
            str(source.query),
            model.name,
            watermark=source.watermark,
            limit=0,
        )
        found = "its query runs"
    if late := lateness(model):
        raise RegcheckError(late)
    return f"{loaded}; {found}"


def _channel(reference: str) -> str:
    return (
        f"a valid {open_channel(reference).service_name} address; `regcheck alerts test` tries it"
    )
