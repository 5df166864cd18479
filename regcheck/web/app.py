"""The web application, and the guards around all its pages."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from regcheck.alerts.delivery import deliver_due
from regcheck.errors import ConfigurationError, RegcheckError, StoreError
from regcheck.store.database import Store, revision_of
from regcheck.web import cases, overview, runs, signin
from regcheck.web.accounts import Throttle
from regcheck.web.context import Visit

_SESSION_SECONDS = 12 * 3600
_LARGEST_FORM = 2**20
_DELIVER_EVERY = 30
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "script-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(store: Store) -> FastAPI:
    """It answers only for loopback and the host of the site's `base_url`."""

    @asynccontextmanager
    async def delivering(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(_keep_delivering(store))
        yield
        task.cancel()

    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None, lifespan=delivering)
    app.state.store = store
    app.state.tries_by_name, app.state.tries_by_address = Throttle(free=5), Throttle(free=20)
    for module in (signin, overview, runs, cases):
        app.include_router(module.router)
    _add_plain_routes(app, store)
    for kind in (HTTPException, RequestValidationError, RegcheckError):
        app.add_exception_handler(kind, _error_page)

    public = urlsplit(store.settings.base_url)
    app.add_middleware(
        SessionMiddleware,
        secret_key=store.settings.secret("session-key", secrets.token_urlsafe(48)),
        session_cookie="regcheck",
        max_age=_SESSION_SECONDS,
        same_site="lax",  # So that the link in an alert opens signed in.
        https_only=public.scheme == "https",
    )
    app.middleware("http")(_guard)
    allowed = ["127.0.0.1", "localhost", public.hostname or "localhost"]
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed, www_redirect=False)
    return app


def _add_plain_routes(app: FastAPI, store: Store) -> None:
    """These need no sign-in, and tell nothing about the data."""
    static = files("regcheck.web") / "static"
    styles = (files("regcheck.render") / "templates/report.css").read_text() + (
        static / "pages.css"
    ).read_text()

    @app.get("/static/pages.css")
    def stylesheet() -> Response:
        return Response(styles, media_type="text/css")

    @app.get("/static/keys.js")
    def script() -> Response:
        return Response((static / "keys.js").read_text(), media_type="text/javascript")

    @app.get("/health")
    def health() -> Response:
        try:
            with store.reading() as connection:
                revision_of(connection)
        except StoreError:
            return JSONResponse({"status": "the store cannot be reached"}, 503)
        return JSONResponse({"status": "ok"})


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    length = request.headers.get("content-length", "")
    if request.method == "POST" and not (length.isdigit() and int(length) <= _LARGEST_FORM):
        return PlainTextResponse("The form is too large, or does not state its length.", 413)
    if "\x00" in request.scope["path"]:
        return PlainTextResponse("There is no such page.", 404)
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        if error.status_code == 303:
            return Response(status_code=303, headers=error.headers)
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 404, "There is no such page."
    else:
        status, message = (
            404 if isinstance(error, ConfigurationError) else 503,
            str(error).split(". `")[0],
        )
    return Visit(request, request.app.state.store, None, FormData()).page(
        "error.html", status, message=message
    )


async def _keep_delivering(store: Store) -> None:
    while True:
        await asyncio.sleep(_DELIVER_EVERY)
        with suppress(StoreError):  # The outbox keeps what could not be sent.
            await asyncio.to_thread(deliver_due, store)
