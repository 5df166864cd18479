"""Commands for the stewards' pages and their users."""

from __future__ import annotations

from typing import Literal

from cyclopts import App

from regcheck.cli.conventions import add_in_order, open_store, show
from regcheck.errors import ConfigurationError


def add_commands(app: App) -> None:
    add_in_order(app, [ui], "Stewards", first=-1)
    users = App(
        name="users", help="Manage who may use the stewards' pages.", group="Operations", sort_key=3
    )
    users.command(invite)
    users.command(list_users, name="list")
    users.command(disable)
    app.command(users)


def ui(*, host: str = "127.0.0.1", port: int = 8420) -> None:
    """Serve the stewards' pages. The first start prints a one-time sign-in link.

    Parameters
    ----------
    host
        The address to listen on. For any but loopback, put TLS in front and set REGCHECK_BASE_URL.
    """
    import socket

    import uvicorn

    from regcheck.store import accounts
    from regcheck.web.accounts import invite as new_link
    from regcheck.web.app import create_app

    store = open_store()
    try:
        listener = socket.create_server((host, port))
    except (OSError, OverflowError) as error:
        raise ConfigurationError(
            f"Cannot listen on {host}:{port} ({error}). Try another --port."
        ) from None
    own = f"http://127.0.0.1:{listener.getsockname()[1]}"
    url = (
        store.settings.base_url.rstrip("/")
        if "base_url" in store.settings.model_fields_set
        else own
    )
    with store.reading() as connection:
        first_start = not accounts.list_users(connection)
    show(f"The stewards' pages are at {url}. Stop them with Ctrl-C.")
    if first_start:
        show(
            "Open this one-time link to make your account: "
            f"{url}{new_link(store, None, accounts.Role.STEWARD)}"
        )
    # An access log would hold the one-time links, and the records' keys from searches.
    config = uvicorn.Config(
        create_app(store), log_level="warning", access_log=False, server_header=False
    )
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        show("Stopped.")


def invite(name: str, /, *, role: Literal["steward", "viewer"] = "steward") -> None:
    """Print a one-time link at which someone chooses a password, or a new one."""
    from regcheck.store.accounts import Role
    from regcheck.web.accounts import invite as new_link

    store = open_store()
    link = store.settings.base_url.rstrip("/") + new_link(store, name, Role(role))
    show(f"Send this link to {name}. It works once, within two days:", link)


def list_users() -> None:
    """List the users and their roles."""
    from regcheck.render import text
    from regcheck.store import accounts

    with open_store().reading() as connection:
        rows = [
            [user.name, user.role, f"{user.created_at:%Y-%m-%d}"]
            for user in accounts.list_users(connection)
        ]
    show(
        text.table(["Name", "Role", "Since"], rows)
        if rows
        else "No users yet. `regcheck ui` makes the first."
    )


def disable(name: str, /) -> None:
    """Sign someone out for good. Their decisions stay on record."""
    from regcheck.store import accounts

    with open_store().writing() as connection:
        accounts.cancel_invitations(connection, name)
        known = accounts.find_user(connection, name) is not None
        accounts.sign_out(connection, name, role=accounts.Role.DISABLED)
    if not known:
        raise ConfigurationError(
            f"There is no user {name!r}. Any invitation for that name is cancelled."
        )
    show(f"{name} can no longer sign in.")
