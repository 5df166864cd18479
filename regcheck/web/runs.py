"""A run's report, its release and its export."""

import io
import zipfile
from functools import lru_cache

from fastapi import APIRouter, HTTPException, Response

from regcheck.checks.results import FourPartRecord
from regcheck.errors import DecisionError
from regcheck.pipeline import decide
from regcheck.pipeline.export import export_run
from regcheck.pipeline.models import Model
from regcheck.pipeline.release import manifest_bytes, release_run
from regcheck.render.html import Pictures, pictures_of
from regcheck.store import queue, runs
from regcheck.store.database import Store
from regcheck.web.context import Steward, Viewer, Visit, download, report_of

router = APIRouter(prefix="/runs/{run_id}")
_TOP_CASES = 10


@router.get("")
def report(visit: Viewer, run_id: str) -> Response:
    return _page(visit, run_id)


@router.post("/release")
def release(visit: Steward, run_id: str) -> Response:
    try:
        release_run(visit.store, run_id, by=visit.name, reason=visit.field("reason"))
    except DecisionError as error:
        return _page(visit, run_id, 409, str(error).replace(" (--reason)", ""), override=True)
    return visit.redirect(f"/runs/{run_id}", "The batch is released.")


@router.post("/findings/{number}")
def respond(visit: Steward, run_id: str, number: int) -> Response:
    record = FourPartRecord(**{part: visit.field(part) for part in FourPartRecord.__annotations__})
    try:
        decide.respond(
            visit.store,
            run_id,
            number,
            accept=visit.field("action") == "accept",
            by=visit.name,
            record=record,
        )
    except DecisionError as error:
        return _page(visit, run_id, 400, str(error))
    return visit.redirect(f"/runs/{run_id}#finding-{number}", "Your response is on record.")


@router.get("/releases/{release_id}/{part}")
def released_file(visit: Viewer, run_id: str, release_id: str, part: str) -> Response:
    with visit.store.reading() as connection:
        found = next((r for r in runs.releases_of(connection, run_id) if r.id == release_id), None)
        if found is None or part not in ("rows", "manifest"):
            raise HTTPException(404, "There is no such release.")
        if part == "manifest":
            return download(f"{found.name}.manifest.json", [manifest_bytes(found)])
        if found not in runs.standing_releases(connection, run_id):
            raise HTTPException(410, "A later decision has withdrawn this release.")
        model = Model.of_run(visit.store, runs.get_run(connection, run_id))
    return download(found.name, model.stored(found.name, found.sha256).parts())


@router.get("/export")
def export(visit: Viewer, run_id: str) -> Response:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in export_run(visit.store, run_id).items():
            archive.writestr(name, data)
    return download(f"regcheck-{run_id}.zip", [out.getvalue()])


def _page(
    visit: Visit, run_id: str, status: int = 200, error: str | None = None, override: bool = False
) -> Response:
    with visit.store.reading() as connection:
        values = {
            "run": runs.get_run(connection, run_id),
            "result": runs.result_of(connection, run_id, most_cases=0),
            "findings": runs.findings_of(connection, run_id),
            "entries": queue.list_cases(
                connection, queue.Filter(run=run_id, status=None), limit=_TOP_CASES
            ),
            "first_open": queue.list_cases(connection, queue.Filter(run=run_id), limit=1),
            "n_open": queue.count_open(connection, run=run_id),
            "groups": queue.groups_of(connection, run_id),
            "releases": runs.releases_of(connection, run_id),
            "standing": runs.standing_releases(connection, run_id),
        }
    return visit.page(
        "run.html",
        status,
        pictures=_pictures(visit.store, run_id),
        error=error,
        override=override,
        **values,
    )


@lru_cache(maxsize=32)
def _pictures(store: Store, run_id: str) -> Pictures:
    return pictures_of(report_of(store, run_id))
