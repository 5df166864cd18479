"""Run the demo's days through the real Prefect flow, and tell what happens."""

from __future__ import annotations

import logging
import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from regcheck.checks.units import count
from regcheck.demo import story
from regcheck.errors import ConfigurationError
from regcheck.flows.server import local_server
from regcheck.pipeline.register import register
from regcheck.pipeline.registration import Registration
from regcheck.render import text
from regcheck.render.text import plain
from regcheck.settings import Settings
from regcheck.store import outbox, queue, runs
from regcheck.store.database import Store

_MARKER = ".regcheck-demo"


def run_demo(folder: Path, out: Console) -> None:
    folder = _claim(folder)
    store = Store(Settings())
    out.print(plain("regcheck demo: real flights from New York in 2013", "bold"))
    out.print(plain(f"Everything is written under {folder}"), soft_wrap=True)
    path, days = story.write_files(folder)

    out.print(text.heading("1. Register a model on January to November"))
    registration = Registration.load(path)
    with text.progress("Learning what ordinary days look like"):
        version = register(store, registration, by="demo").version
    out.print(plain(f"   {version.model}, version {version.number}: {registration.formula}"))

    out.print(
        text.heading(f"2. Send {count(len(days), 'day')} of December through the Prefect gate")
    )
    with ExitStack() as stack:
        with text.progress("Starting Prefect, which takes about 15 seconds", always=True):
            stack.enter_context(local_server(store.settings))
            from regcheck.flows import gate

        for day in days:
            state: Any = gate(story.MODEL, day.path, return_state=True)
            _show_day(out, store, day, state.name)
    _show_aftermath(out, store, folder)


def _claim(folder: Path) -> Path:
    """Point all state at the folder, which must be new, empty or an earlier demo's."""
    folder = folder.expanduser().resolve()
    if (
        folder.exists()
        and not (folder / _MARKER).exists()
        and (folder.is_file() or any(folder.iterdir()))
    ):
        folder /= "regcheck-demo" if folder.is_dir() else ""
        if folder.exists() and not (folder / _MARKER).exists():
            raise ConfigurationError(f"{folder} is in use. Choose another folder with --dir.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    for name in ("REGCHECK_DATABASE_URL", "REGCHECK_ALERT_URL", "REGCHECK_BASE_URL"):
        os.environ.pop(name, None)  # The demo must reach neither a real store nor real people.
    os.environ.update(REGCHECK_HOME=str(folder), PREFECT_LOGGING_LEVEL="CRITICAL")
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)
    return folder


def _show_day(out: Console, store: Store, day: story.Day, state: str | None) -> None:
    with store.reading() as connection:
        run = next(
            (e.run for e in runs.list_runs(connection) if e.run.batch_name == day.path.name), None
        )
    if run is None:
        raise ConfigurationError(f"The flow ended as {state} without checking {day.path.name}.")
    planted = f"Planted: {day.planted}." if day.planted else "Nothing planted."
    label = plain(f"   {day.path.stem}  ") + text.coloured(run.verdict)
    out.print(
        text.hanging(
            label, run.reason, plain(f"{planted} Prefect state: {state}.", "dim"), width=20
        )
    )


def _show_aftermath(out: Console, store: Store, folder: Path) -> None:
    with store.reading() as connection:
        alerts = outbox.list_alerts(connection)[::-1]
        entries = queue.list_cases(connection, queue.Filter(), limit=20)
    out.print(text.heading("3. The alerts"))
    for alert, _ in alerts:
        out.print(text.hanging(plain("   ") + text.coloured(alert.severity), alert.title, width=12))
    out.print(text.heading("4. The audit queue"))
    rows = ([entry.id, *text.case_cells(entry.case)] for entry in entries)
    out.print(text.indented(text.table(["Case", *text.CASE_HEADERS], rows), 3))

    out.print(text.heading("What to type next"))
    commands = [f"export REGCHECK_HOME={shlex.quote(str(folder))}", "regcheck queue list"]
    for entry in entries:
        if (suspect := entry.case.suspect) and suspect.suggestion is not None:
            change = f"{suspect.column}={suspect.suggestion:g}"
            commands.append(
                f'regcheck queue correct {entry.id} {change} --source "flight log" --by "$USER"'
            )
            break
    commands.append("regcheck ui    # the stewards' pages: decide the cases, then release the day")
    for command in commands:
        out.print(plain(f"   {command}", "cyan"), soft_wrap=True)
