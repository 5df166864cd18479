"""Commands that make and change models."""

from __future__ import annotations

import getpass
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from regcheck.cli.conventions import (
    NO_MODEL_OPTIONS,
    NO_READING,
    By,
    Json,
    ModelOptions,
    Reading,
    add_in_order,
    open_store,
    print_json,
    show,
)
from regcheck.errors import ConfigurationError

if TYPE_CHECKING:
    from regcheck.pipeline.register import Registered


def add_commands(app: App) -> None:
    add_in_order(app, (register, models, backtest, rebaseline), "Models")


def register(
    name: str,
    /,
    *,
    reference: str | None = None,
    formula: str | None = None,
    period: str | None = None,
    model: ModelOptions = NO_MODEL_OPTIONS,
    channel: list[str] | None = None,
    justification: str | None = None,
    by: str | None = None,
    reason: str = "",
    reading: Reading = NO_READING,
) -> None:
    """Register a model, or a new version of it. If nothing has changed, nothing happens.

    Parameters
    ----------
    name
        The model's name; or a NAME.model.yaml file, or a folder of them, with no other settings.
    reference
        The accepted data to learn from.
    formula
        Such as "air_time ~ distance + origin".
    period
        The column that splits the reference into batches like those to come.
    channel
        Where alerts go, as env:NAME for a variable that holds an apprise URL.
    justification
        Needed for a variance that is estimated from the residuals.
    by
        Who registers it. By default the login name.
    reason
        Why.
    """
    from regcheck.pipeline.register import register as apply
    from regcheck.pipeline.registration import Registration
    from regcheck.render import text

    flags = {
        "reference": reference,
        "formula": formula,
        "period": period,
        "channels": channel,
        "justification": justification,
    }
    settings = {k: v for k, v in flags.items() if v is not None} | model.given()
    settings |= {"read": reading.given()} if reading.given() else {}
    path = Path(name)
    if path.suffix in (".yaml", ".yml") or (path.is_dir() and not settings):
        if settings:
            raise ConfigurationError(f"Put the settings in {name}, not on the command line.")
        paths = sorted(path.glob("*.model.y*ml")) if path.is_dir() else [path]
        registrations = [Registration.load(file) for file in paths]
        names = Counter(registration.name for registration in registrations)
        if not names or max(names.values()) > 1:
            raise ConfigurationError(f"{name} must hold one NAME.model.yaml file for each model.")
    elif reference is None or formula is None:
        raise ConfigurationError(
            "Give --reference and --formula, or the path of a NAME.model.yaml file."
        )
    else:
        registrations = [
            Registration.parse({"name": name, **settings}, Path.cwd(), "The registration")
        ]
    store = open_store()
    for registration in registrations:
        with text.progress(f"Learning {registration.name}"):
            registered = apply(store, registration, by or getpass.getuser(), reason)
        show_registered(registered)


def show_registered(registered: Registered) -> None:
    from regcheck.render import text, words

    version, baseline, run = registered.version, registered.baseline, registered.run
    if not registered.changed:
        show(f"{version.model} is unchanged, at version {version.number}.")
        return
    show(
        text.plain(
            f"Registered {version.model}, version {version.number}: "
            f"{version.registration['formula']}",
            "bold",
        )
    )
    if baseline is None or run is None:
        show("The baseline is the same as before.")
        return
    show(f"The reference has {words.counts_text(baseline.report.counts)}")
    if baseline.report.findings:
        show(
            text.heading(
                "Found in the reference itself. Batches alert only if they differ from it."
            )
        )
        show(*text.findings_lines(baseline.report.findings, advice=False))
    show("", *(text.hanging("Note:", advice) for advice in baseline.advice))
    if run.n_cases:
        show(f"Its own suspect records are in the queue: regcheck queue list --run {run.id}")
    if registered.schema_path:
        show(f"The inferred schema, to copy and edit: {registered.schema_path}")
    show(f"Next: regcheck check {version.model} FILE")


def models(name: str | None = None, /, *, json: Json = False) -> None:
    """List the models and where they stand, or one model's versions."""
    from regcheck.pipeline.overview import standings
    from regcheck.render import text
    from regcheck.store import registry

    store = open_store()
    if name:
        with store.reading() as connection:
            registry.get_version(connection, name)
            versions = registry.versions_of(connection, name)
        rows = [
            [
                v.number,
                f"{v.created_at:%Y-%m-%d %H:%M}",
                v.created_by,
                v.registration["formula"],
                v.reason,
            ]
            for v in versions
        ]
        if json:
            print_json([asdict(version) for version in versions])
        else:
            show(text.table(["Version", "When (UTC)", "By", "Formula", "Reason"], rows))
        return
    listed = [
        {
            "model": s.model.name,
            "version": s.model.version.number,
            "formula": s.model.registration.formula,
            "latest_verdict": s.latest and s.latest.run.verdict,
            "held_batches": len(s.held),
            "open_cases": s.n_open,
        }
        for s in standings(store)
    ]
    headers = ["Model", "Version", "Formula", "Verdict", "Held", "Open cases"]
    if json:
        print_json(listed)
    else:
        rows = [["" if cell is None else cell for cell in entry.values()] for entry in listed]
        show(
            text.table(headers, rows)
            if rows
            else "No models. Register one with `regcheck register`."
        )


def backtest(
    name: str,
    /,
    *files: str,
    period: str | None = None,
    json: Json = False,
    reading: Reading = NO_READING,
) -> None:
    """Replay history, and show what would have alerted. Nothing is stored and nobody is told.

    Parameters
    ----------
    name
        A registered model, or a NAME.model.yaml file that need not be registered yet.
    files
        The history. By default the reference, whose own periods flatter the result.
    period
        The column that splits a file into batches. By default the model's.
    """
    from regcheck.pipeline.backtest import backtest as replay
    from regcheck.render import text

    with text.progress("Replaying"):
        replayed = list(replay(open_store, name, files, period, reading.given()))
    if json:
        print_json([{"batch": r.name, "paged": r.paged, **r.result.to_dict()} for r in replayed])
        return
    rows = [
        [
            r.name,
            text.coloured(r.result.verdict),
            "yes" * r.paged,
            r.result.counts.queued,
            r.result.reason,
        ]
        for r in replayed
        if r.result.verdict != "pass"
    ]
    if rows:
        show(text.table(["Batch", "Verdict", "Paged", "Cases", "Why"], rows), "")
    verdicts = Counter(r.result.verdict for r in replayed)
    tally = ", ".join(f"{n} {verdict}" for verdict, n in verdicts.most_common())
    show(
        f"Verdicts: {tally}. People would have been paged for "
        f"{sum(r.paged for r in replayed)} of {len(replayed)}."
    )
    if not files:
        show("These are the reference's own periods. Later ones will alert somewhat more often.")


def rebaseline(name: str, /, *runs: str, by: By, reason: str) -> None:
    """Make a new version whose baseline is learnt from accepted runs.

    Parameters
    ----------
    name
        The model.
    runs
        Runs that loaded or were released. By default all of those of the newest version.
    reason
        Why these runs are the new normal.
    """
    from regcheck.pipeline.register import rebaseline as learn_again
    from regcheck.render import text

    with text.progress("Learning"):
        registered = learn_again(open_store(), name, runs, by, reason)
    show_registered(registered)
