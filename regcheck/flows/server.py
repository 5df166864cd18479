"""A Prefect server of regcheck's own, for a single machine.

Prefect's defaults are open to any local user and any web page, so this one needs a generated
secret, allows no other origin, and listens on loopback only. It must be started before Prefect is
imported, which is when Prefect reads the settings that point to it.
"""

from __future__ import annotations

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from regcheck.errors import RegcheckError
from regcheck.settings import Settings

_STARTUP_SECONDS = 180
_SETTINGS_TO_KEEP = ("LOGGING", "ANALYTICS", "TELEMETRY")


@contextmanager
def local_server(settings: Settings, port: int | None = None) -> Iterator[str]:
    """Run the server, with its state under regcheck's home, and yield its API's URL."""
    folder = settings.folder("prefect")
    secret = settings.secret("prefect-secret", f"regcheck:{secrets.token_urlsafe(24)}")
    port = _free_port(port or 0)
    url = f"http://127.0.0.1:{port}/api"
    for name in list(os.environ):
        if name.startswith("PREFECT_") and not any(word in name for word in _SETTINGS_TO_KEEP):
            del os.environ[
                name
            ]  # It describes some other Prefect, whose database must be left alone.
    os.environ.update(PREFECT_HOME=str(folder), PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=secret)
    own = {
        "PREFECT_SERVER_API_AUTH_STRING": secret,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port}",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--no-ui"],
            env=os.environ | own,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            umask=0o077,
            process_group=0,  # So that Ctrl-C lets the flows wind down before the server goes.
        )
    try:
        _await_health(process, url, folder / "server.log")
        yield url
    finally:
        _drain_client()
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def _drain_client() -> None:
    """Prefect sends events and logs in the background, and complains if its server goes first."""
    if "prefect.flow_engine" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        EventsWorker.drain_all(timeout=10)
        APILogWorker.drain_all(timeout=10)


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError:
        raise RegcheckError(f"Port {wanted} is in use, so Prefect cannot start on it.") from None


def _await_health(process: subprocess.Popen[bytes], url: str, log: object) -> None:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    raise RegcheckError(f"The Prefect server did not start. Its log is {log}.")
