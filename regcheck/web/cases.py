"""The queue, and the pages on which cases are decided."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from regcheck.checks.analysis import units_of
from regcheck.checks.units import count
from regcheck.errors import DataError, DecisionError
from regcheck.pipeline import decide
from regcheck.render.figures import Chart, image_of
from regcheck.render.scene import Scene
from regcheck.store import accounts, queue, registry
from regcheck.store.queue import Entry, Filter, Status
from regcheck.web.context import Steward, Viewer, Visit, original_of, report_of, require_steward

router = APIRouter()
PAGE = 50
_MOST_FIELDS = 60


@router.get("/queue")
def listing(
    visit: Viewer,
    model: str = "",
    run: str = "",
    status: str = "open",
    assignee: str = "",
    search: str = "",
    after: Annotated[int, Query(ge=0, lt=2**62)] = 0,
) -> Response:
    """A search looks for a whole key first, which is quick, and only then in all the text."""
    if not f"{model}{run}{assignee}".isprintable():
        raise HTTPException(400, "That is not a filter.")
    chosen = Status(status) if status in list(Status) else None
    where = Filter(model=model, run=run, status=chosen, assignee=assignee, key=search.strip())
    with visit.store.reading() as connection:
        if where.key and not queue.list_cases(connection, where, limit=1):
            where = replace(where, key=None, text=where.key)
        entries = queue.list_cases(connection, where, after=after, limit=PAGE + 1)
        values = {
            "models": registry.model_names(connection),
            "users": accounts.list_users(connection),
            "n_open": queue.count_open(connection, model, run),
            "resent": queue.resends_of(connection, [entry.id for entry in entries]),
        }
    filters = {"model": model, "run": run, "status": status, "assignee": assignee, "search": search}
    more = entries[PAGE - 1].id if len(entries) > PAGE else None
    return visit.page(
        "queue.html", 200, entries=entries[:PAGE], filters=filters, after=after, more=more, **values
    )


@router.get("/cases/{case_id}")
def case(visit: Viewer, case_id: int) -> Response:
    return _case_page(visit, _entry(visit, case_id))


@router.get("/cases/{case_id}/plot.svg")
def plot(visit: Viewer, case_id: int) -> Response:
    entry = _entry(visit, case_id)
    try:
        scene = Scene.of(report_of(visit.store, entry.run), focus=entry.case.row)
    except DataError:
        raise HTTPException(404, "There is nothing to plot.") from None
    return Response(
        image_of(Chart("order" if scene.glm else "residuals"), scene).svg,
        media_type="image/svg+xml",
    )


@router.post("/cases/{case_id}")
def decide_one(visit: Steward, case_id: int) -> Response:
    entry = _entry(visit, case_id)
    try:
        if visit.field("revision") != str(entry.revision) and entry.revision:
            with visit.store.reading() as connection:
                raise DecisionError(queue.already_decided(connection, case_id))
        done = _decide(visit, [entry])
    except DecisionError as error:
        return _case_page(visit, _entry(visit, case_id), str(error))
    if visit.field("action") in ("assign", "reopen"):
        return visit.redirect(f"/cases/{case_id}", f"Case {case_id} is {done}.")
    return _onwards(visit, entry, f"Case {case_id} is {done}.")


@router.api_route("/cases/{case_id}/group", methods=["GET", "POST"])
def group(visit: Viewer, case_id: int) -> Response:
    entry = _entry(visit, case_id)
    try:
        members = decide.group_of(visit.store, entry)
    except DecisionError as error:
        return visit.redirect(f"/cases/{case_id}", str(error))
    seen = queue.digest([(member.id, member.revision) for member in members])
    error_text = None
    if visit.request.method == "POST":
        require_steward(visit)
        try:
            if visit.field("seen") != seen:
                raise DecisionError(
                    "The group has changed since you saw it. Look again, then decide."
                )
            return _onwards(
                visit, entry, f"{count(len(members), 'case')} {_decide(visit, members)}."
            )
        except DecisionError as error:
            error_text = _for_browsers(str(error))
    suggested = all(m.case.suspect and m.case.suspect.suggestion is not None for m in members)
    values = {
        "entry": entry,
        "members": members,
        "seen": seen,
        "suggested": suggested,
        "most": PAGE,
    }
    return visit.page("group.html", 409 if error_text else 200, error=error_text, **values)


def _decide(visit: Visit, entries: Sequence[Entry]) -> str:
    """Carry out the form's action, and return the word for what was done."""
    store, by, reason = visit.store, visit.name, visit.field("reason")
    match visit.field("action"):
        case "correct":
            decide.correct(store, _corrections(visit, entries), source=visit.field("source"), by=by)
            return "corrected"
        case "keep":
            decide.keep(store, entries, reason=reason, by=by)
            return "kept"
        case "exclude":
            confirmed, lost = bool(visit.field("confirmed")), bool(visit.field("unrecoverable"))
            decide.exclude(
                store, entries, confirmed_error=confirmed, unrecoverable=lost, reason=reason, by=by
            )
            return "excluded"
        case "repeat":
            return decide.repeat(store, entries[0], by=by).action.status
        case "assign":
            decide.assign(store, entries, to=visit.field("assignee"), by=by)
            return "assigned"
        case "reopen":
            decide.reopen(store, entries[0], reason=reason, by=by)
            return "open again"
    raise HTTPException(400, "There is no such action.")


def _corrections(visit: Visit, entries: Sequence[Entry]) -> Sequence[tuple[Entry, dict[str, str]]]:
    if visit.field("suggested"):
        return decide.suggested(entries)
    columns = list(entries[0].case.values)
    changes = {
        c: visit.field(f"value{j}")
        for j, c in enumerate(columns)
        if visit.field(f"value{j}").strip()
    }
    return [(entry, changes) for entry in entries]


def _onwards(visit: Visit, entry: Entry, notice: str) -> Response:
    """To the run's next open case, or when none is left, to its release."""
    following = _next_open(visit, entry)
    if following is None:
        return visit.redirect(
            f"/runs/{entry.run}", f"{notice} That was the batch's last open case."
        )
    return visit.redirect(f"/cases/{following.id}", notice)


def _next_open(visit: Visit, entry: Entry) -> Entry | None:
    where = Filter(run=entry.run)
    with visit.store.reading() as connection:
        later = queue.list_cases(connection, where, after=entry.id, limit=1) or queue.list_cases(
            connection, where, limit=1
        )
    return later[0] if later and later[0].id != entry.id else None


def _entry(visit: Visit, case_id: int) -> Entry:
    try:
        with visit.store.reading() as connection:
            return queue.get_case(connection, case_id)
    except DecisionError:
        raise HTTPException(404, f"There is no case {case_id}.") from None


def _for_browsers(message: str) -> str:
    return message.replace(" (--confirmed-error)", "").replace(" (--unrecoverable)", "")


def _case_page(visit: Visit, entry: Entry, error: str | None = None) -> Response:
    original, case = original_of(visit.store, entry.run), entry.case
    baseline, table = original.model.baseline, original.rows([case.row - 1])
    frame = table.frame
    names = {j: name for name, j in table.locate(baseline.setup.columns).items()}
    shown = [j for j in range(frame.shape[1]) if j < _MOST_FIELDS or names.get(j) in case.values]
    record = [(names.get(j, str(frame.columns[j])), table.spelling(case.row - 1, j)) for j in shown]
    units, sigma = units_of(baseline.setup), baseline.knowledge.expectation.sigma
    with visit.store.reading() as connection:
        values = {
            "decisions": queue.decisions_on(connection, entry.id),
            "precedent": queue.precedent(connection, entry),
            "resent": queue.resends_of(connection, [entry.id]).get(entry.id),
            "users": accounts.list_users(connection),
            "n_open": queue.count_open(connection, run=entry.run),
        }
    return visit.page(
        "case.html",
        409 if error else 200,
        error=error and _for_browsers(error),
        entry=entry,
        run=original.run,
        record=record,
        moves=f"{units.fitted} by typically {units.amount(case.impact * sigma)}"
        if case.impact >= 0
        else None,
        material=case.impact >= baseline.policy.least_effect,
        following=_next_open(visit, entry),
        **values,
    )
