"""What every page needs: who is asking, whether they may, and how to answer."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any
from urllib.parse import quote

import jinja2
from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
from starlette.datastructures import FormData

from regcheck.checks.report import Report
from regcheck.pipeline.corrections import Original
from regcheck.pipeline.run import full_report
from regcheck.render import words
from regcheck.render.html import environment
from regcheck.store import accounts, runs
from regcheck.store.accounts import Role, User
from regcheck.store.database import Store
from regcheck.store.tables import now

_CACHED_RUNS = 3  # Each holds a whole batch.


@dataclass(frozen=True)
class Visit:
    """One request. `form` is empty unless it is a POST that carried this session's token."""

    request: Request
    store: Store
    user: User | None
    form: FormData

    @property
    def name(self) -> str:
        assert self.user is not None
        return self.user.name

    def field(self, name: str) -> str:
        value = self.form.get(name, "")
        return value if isinstance(value, str) else ""

    def page(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        session = self.request.session
        shared = {
            "user": self.user,
            "steward": self.user is not None and self.user.role == Role.STEWARD,
            "token": session.setdefault("token", secrets.token_urlsafe(24)),
            "notice": session.pop("notice", None),
            "path": self.request.url.path,
            "form": self.form,
            "error": None,
        }
        return HTMLResponse(_templates().get_template(template).render(shared | values), status)

    def redirect(self, path: str, notice: str | None = None) -> RedirectResponse:
        if notice:
            self.request.session["notice"] = notice[:300]
        return RedirectResponse(path, 303)

    def start_session(self, user: User) -> None:
        self.request.session.clear()
        self.request.session.update(user=user.name, epoch=user.epoch)


async def _form(request: Request) -> FormData:
    if request.method != "POST":
        return FormData()
    form = await request.form(max_files=0)
    sent, expected = str(form.get("token", "")), request.session.get("token")
    foreign = request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none")
    if foreign or not expected or not secrets.compare_digest(sent.encode(), expected.encode()):
        raise HTTPException(
            403, "This form is out of date, or came from another site. Reload the page."
        )
    return form


def _anyone(request: Request, form: Annotated[FormData, Depends(_form)]) -> Visit:
    store, user = request.app.state.store, None
    if name := request.session.get("user"):
        with store.reading() as connection:
            user = accounts.find_user(connection, name)
    valid = user and user.epoch == request.session.get("epoch") and user.role != Role.DISABLED
    return Visit(request, store, user if valid else None, form)


Anyone = Annotated[Visit, Depends(_anyone)]


def _signed_in(visit: Anyone) -> Visit:
    if visit.user is None:
        url = visit.request.url
        back = (
            url.path + f"?{url.query}" * bool(url.query) if visit.request.method == "GET" else "/"
        )
        raise HTTPException(303, headers={"Location": f"/signin?next={quote(back)}"})
    return visit


Viewer = Annotated[Visit, Depends(_signed_in)]


def require_steward(visit: Viewer) -> Visit:
    if visit.user is None or visit.user.role != Role.STEWARD:
        raise HTTPException(403, "Viewers can look, but only a steward can decide.")
    return visit


Steward = Annotated[Visit, Depends(require_steward)]


@lru_cache(maxsize=_CACHED_RUNS)
def report_of(store: Store, run_id: str) -> Report:
    with store.reading() as connection:
        run = runs.get_run(connection, run_id)
    return full_report(store, run)


@lru_cache(maxsize=_CACHED_RUNS)
def original_of(store: Store, run_id: str) -> Original:
    with store.reading() as connection:
        return Original.of(store, runs.get_run(connection, run_id))


def download(name: str, parts: Iterable[bytes]) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return StreamingResponse(
        parts, media_type="application/octet-stream", headers={"Content-Disposition": disposition}
    )


@cache
def _templates() -> jinja2.Environment:
    env = environment("regcheck.web")
    env.filters.update(
        age=lambda then: words.age_text(then, now()), when=lambda then: f"{then:%Y-%m-%d %H:%M} UTC"
    )
    return env
