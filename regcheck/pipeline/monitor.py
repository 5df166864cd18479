"""Take each new batch from a model's source exactly once, and never let silence pass for health."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

import fsspec

from regcheck.alerts.messages import model_link
from regcheck.checks.results import Severity
from regcheck.credentials import reveal
from regcheck.errors import ConfigurationError, DataError
from regcheck.intake.files import Delivery, fetch
from regcheck.intake.queries import batches_by, run_query
from regcheck.pipeline.models import Model
from regcheck.pipeline.registration import Source
from regcheck.pipeline.run import AlreadyTakenError, Checked, check_delivery
from regcheck.store import outbox, queue, registry, runs
from regcheck.store.outbox import Alert
from regcheck.store.runs import Arrival
from regcheck.store.tables import now

_UNFINISHED = re.compile(
    r"^[.~_]|\.(tmp|part|partial|filepart|crdownload|manifest\.json)$", re.IGNORECASE
)
_DATE_IN_NAME = re.compile(r"(?:19|20)\d\d\D?[01]\d(?:\D?[0-3]\d)?")
_QUERY = "query"


def check_new(model: Model) -> Iterator[Checked]:
    """Check what has arrived since last time, the oldest first.

    Raises DataError or ConfigurationError if the source cannot be read.
    """
    source = model.registration.source
    if source is None:
        return
    with model.store.reading() as connection:
        taken = runs.arrivals_of(connection, model.name)
    for delivery, arrival in (
        _new_files(model, source, taken) if source.glob else _new_rows(model, source, taken)
    ):
        try:
            checked = check_delivery(model, delivery, model.registration.read, arrival)
        except AlreadyTakenError:
            return  # Another run is ahead of this one, and will take the rest in order.
        if not checked.repeat:
            yield checked


def lateness(model: Model) -> str | None:
    """What to say if the source has been silent for too long."""
    with model.store.reading() as connection:
        latest = runs.last_arrival(connection, model.name)
        watched = [
            v for v in registry.versions_of(connection, model.name) if v.registration["source"]
        ]
    since = max(filter(None, [latest, watched[-1].created_at]))
    if now() - since <= model.registration.patience():
        return None
    return (
        f"No new batch has arrived since {since:%Y-%m-%d %H:%M} UTC. Check the job that "
        "delivers them."
    )


def set_problem(model: Model, problem: str, trouble: str | None) -> Alert | None:
    """Open an incident about the source, or with no `trouble` clear it. Only a change alerts."""
    store, link = model.store, model_link(model.store.settings.base_url, model.name)
    with store.writing() as connection:
        registry.lock_model(connection, model.name)
        if (problem in outbox.open_incidents(connection, model.name)) == (trouble is not None):
            return None
        outbox.set_incident(connection, model.name, problem, Severity.CRITICAL if trouble else None)
        alert = Alert(
            id=f"source-{queue.digest(model.name, problem, now().isoformat())[:16]}",
            model=model.name,
            severity=Severity.CRITICAL if trouble else Severity.INFO,
            title=f"{model.name}: {'cleared: ' * (trouble is None)}{problem}",
            body=f"{trouble or 'The problem has cleared.'}\n{link}",
        )
        outbox.add_alert(connection, alert, model.channels(Severity.CRITICAL))
    return alert


def list_files(pattern: str) -> tuple[Any, dict[str, dict[str, Any]]]:
    """The file system, and the details of each finished file that matches."""
    try:
        filesystem, path = fsspec.url_to_fs(pattern, use_listings_cache=False)
        folder = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        # A glob finds nothing, without complaint, in a folder that is gone or unreadable.
        if "file" in filesystem.protocol:
            filesystem.ls(folder)
        found = filesystem.glob(path, detail=True)
    except ImportError as error:
        raise ConfigurationError(f"The source needs another package: {error}") from None
    except Exception as error:  # Each of fsspec's back ends has errors of its own.
        raise DataError(
            f"The source {pattern} cannot be listed ({type(error).__name__})."
        ) from None
    return filesystem, {
        path: details
        for path, details in found.items()
        if details["type"] != "directory" and not _UNFINISHED.search(PurePosixPath(path).name)
    }


def _new_files(
    model: Model, source: Source, taken: list[Arrival]
) -> Iterator[tuple[Delivery, Arrival]]:
    assert source.glob is not None
    filesystem, files = list_files(source.glob)
    known = set(taken)
    times = {path: _modified(details) for path, details in files.items()}

    def age_order(path: str) -> tuple[str, datetime, str]:
        dated = _DATE_IN_NAME.search(PurePosixPath(path).name)
        return re.sub(r"\D", "", dated[0]) if dated else "", times[path], path

    unreadable = []
    for path in sorted(files, key=age_order):
        arrival = Arrival(path, _stamp(files[path]))
        if arrival in known:
            continue
        if abs(datetime.now(UTC) - times[path]) < source.settle:
            break  # Later files wait too, to keep their order.
        try:
            delivery = fetch(filesystem.unstrip_protocol(path), model.scratch)
            if _stamp(filesystem.info(path)) != arrival.stamp:
                break
        except (DataError, OSError):
            unreadable.append(PurePosixPath(path).name)  # It must not hold up the others for ever.
            continue
        yield delivery, arrival
    if unreadable:
        raise DataError(f"These files cannot be opened: {', '.join(unreadable[:5])}.")


def _modified(details: dict[str, Any]) -> datetime:
    names = ("mtime", "LastModified", "last_modified", "updated", "created")
    stamp = next((details[name] for name in names if details.get(name)), 0)
    if isinstance(stamp, int | float):
        return datetime.fromtimestamp(stamp, UTC)
    moment = datetime.fromisoformat(stamp) if isinstance(stamp, str) else stamp
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _stamp(details: dict[str, Any]) -> str:
    return f"{details.get('size')} {_modified(details).isoformat()}"


def _new_rows(
    model: Model, source: Source, taken: list[Arrival]
) -> Iterator[tuple[Delivery, Arrival]]:
    """An arrival is stamped with the watermark that it follows, so only one run can take it."""
    assert source.database is not None
    assert source.query is not None
    assert source.watermark is not None
    location = f"{_QUERY} {source.watermark}"
    previous = next((a for a in reversed(taken) if a.location == location), None)
    last, n_tied = (previous.watermark, previous.n_tied) if previous else (source.start, 0)
    rows = run_query(
        reveal(source.database),
        source.query,
        model.name,
        watermark=source.watermark,
        since=last,
        again=previous is not None,
        scratch=model.scratch,
    )
    batches = batches_by(
        rows, source.watermark, model.name, split=source.split, taken=(last, n_tied)
    )
    for delivery, mark, count in batches:
        yield delivery, Arrival(location, f"{last} {n_tied}", mark, count)
        last, n_tied = mark, count
