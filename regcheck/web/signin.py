"""Signing in and out, and the one-time link at which an account gets its password."""

import math
import re

from fastapi import APIRouter, HTTPException, Response

from regcheck.errors import DecisionError
from regcheck.store import accounts as stored
from regcheck.web import accounts
from regcheck.web.context import Anyone, Viewer

router = APIRouter()


@router.get("/signin")
def form(visit: Anyone) -> Response:
    return visit.page("signin.html")


@router.post("/signin")
def sign_in(visit: Anyone, next: str = "/") -> Response:
    state, client = visit.request.app.state, visit.request.client
    name, address = visit.field("name").strip()[:200], client.host if client else ""
    if wait := state.tries_by_address.wait_for(address) or state.tries_by_name.wait_for(name):
        return visit.page(
            "signin.html", 429, error=f"Too many tries. Wait {math.ceil(wait)} seconds."
        )
    user = accounts.verify(visit.store, name, visit.field("password"))
    if user is None:
        return visit.page("signin.html", 401, error="That name and password do not match.")
    state.tries_by_name.forgive(name)
    state.tries_by_address.forgive(address)
    visit.start_session(user)
    return visit.redirect(next if re.fullmatch(r"/(\w[^\\\s]*)?", next) else "/")


@router.post("/signout")
def sign_out(visit: Viewer) -> Response:
    with visit.store.writing() as connection:
        stored.sign_out(connection, visit.name)
    visit.request.session.clear()
    return visit.redirect("/signin")


@router.api_route("/welcome/{token}", methods=["GET", "POST"])
def welcome(visit: Anyone, token: str) -> Response:
    invitation = accounts.find_invitation(visit.store, token)
    if invitation is None:
        raise HTTPException(404, "This link has been used, or has expired. Ask for a new one.")
    values = {"invitation": invitation, "shortest": accounts.SHORTEST_PASSWORD}
    if visit.request.method == "GET":
        return visit.page("welcome.html", 200, **values)
    try:
        visit.start_session(
            accounts.accept(visit.store, token, visit.field("name"), visit.field("password"))
        )
    except DecisionError as error:
        return visit.page("welcome.html", 400, error=str(error), **values)
    return visit.redirect("/")
