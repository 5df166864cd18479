"""Commands that check a table, and that show what earlier checks found."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from cyclopts import App

from regcheck.cli.conventions import (
    EXIT_STATUSES,
    NO_MODEL_OPTIONS,
    NO_READING,
    Html,
    Json,
    ModelOptions,
    Reading,
    add_in_order,
    open_store,
    print_json,
    print_result,
    require_writable,
    show,
)
from regcheck.errors import ConfigurationError


def add_commands(app: App) -> None:
    add_in_order(app, (demo, diagnose, check, runs, report), "Check")


def demo(*, dir: Path = Path("regcheck-demo")) -> None:
    """Take real flights through the whole path, with planted faults.

    Parameters
    ----------
    dir
        The only folder that the demo writes in.
    """
    from regcheck.demo.tour import run_demo
    from regcheck.render import text

    run_demo(dir, text.console())


def diagnose(
    file: str,
    /,
    *,
    formula: str,
    model: ModelOptions = NO_MODEL_OPTIONS,
    json: Json = False,
    html: Html = None,
    reading: Reading = NO_READING,
) -> int:
    """Say what is wrong with a model on one table. Nothing is stored.

    Parameters
    ----------
    file
        CSV, Parquet, Excel or JSON Lines.
    formula
        Such as "log(price) ~ log(carat) + cut".
    """
    from regcheck.render import text

    require_writable(html, file)
    with text.progress("Diagnosing"):
        from regcheck.intake.options import ReadOptions
        from regcheck.pipeline.standalone import diagnose_file

        result = diagnose_file(file, formula, ReadOptions(**reading.given()), **model.given())
        if html:
            result.to_html(html)
    if json:
        print_result(result)
    else:
        show(*text.report_lines(result, gating=False))
    return EXIT_STATUSES[result.verdict]


def check(
    name: str,
    file: str,
    /,
    *,
    query: str | None = None,
    json: Json = False,
    html: Html = None,
    reading: Reading = NO_READING,
) -> int:
    """Check a batch against a registered model, and store the run.

    The exit status is 0 if the batch may load, 3 if it is held and 4 if it could not be checked.

    Parameters
    ----------
    name
        The model.
    file
        The batch; or with --query, the database's URL as env:NAME or block:name.
    query
        SQL whose rows are the batch. It runs read-only.
    """
    from regcheck.alerts.delivery import deliver_due
    from regcheck.credentials import is_reference
    from regcheck.render import text

    if is_reference(file) != (query is not None):
        raise ConfigurationError(
            "To check a query's rows, give --query, and name the database as env:NAME or "
            "block:name. A URL can hold a password, so it is never typed here."
        )
    require_writable(html, file)
    store = open_store()
    with text.progress("Checking"):
        from regcheck.pipeline.registration import Query
        from regcheck.pipeline.run import check_batch, full_report

        source = file if query is None else Query(database=file, query=query)
        checked = check_batch(store, name, source, reading.given())
        _, waiting = deliver_due(store)
        if html:
            full_report(store, checked.run, checked.result).to_html(html)
    run, result, release = checked.run, checked.result, checked.release
    status = 0 if checked.may_load else EXIT_STATUSES[result.verdict] or EXIT_STATUSES["hold"]
    if json:
        print_result(
            result,
            run=run.id,
            model=run.model,
            version=run.version,
            repeat=checked.repeat,
            release=release and release.name,
            may_load=checked.may_load,
        )
        return status

    show(*text.report_lines(result), "")
    repeat = " This content was checked before, so nothing was added." * checked.repeat
    show(f"Run {run.id}: {run.model}, version {run.version}.{repeat}")
    if checked.alert:
        show(f"Alert: {checked.alert.title}")
    if waiting:
        show(f"Alert deliveries that are still waiting: {waiting}. See `regcheck alerts list`.")
    if release:
        load = "It may load." if checked.is_release else f"Load {release.name}, not this file."
        show(f"{release.manifest['released_by']} has released this batch. {load}")
    elif result.cases or not result.verdict.loads:
        show(
            f"Next: regcheck queue list --run {run.id}"
            if result.cases
            else f"Next: regcheck follow-up {run.id}" * (result.verdict == "hold")
        )
    return status


def runs(
    *, model: str | None = None, held: bool = False, limit: int = 20, json: Json = False
) -> None:
    """List the latest runs.

    Parameters
    ----------
    model
        Only this model's.
    held
        Only batches that wait for a release.
    limit
        How many.
    """
    from regcheck.render import text
    from regcheck.store import registry
    from regcheck.store.runs import list_runs

    with open_store().reading() as connection:
        if model:
            registry.get_version(connection, model)
        listed = list_runs(connection, model, held=held, limit=max(limit, 0))
    if json:
        print_json(
            [asdict(e.run) | {"open_cases": e.n_open, "released": e.released} for e in listed]
        )
        return
    rows = [
        [
            e.run.id,
            f"{e.run.model} v{e.run.version}",
            e.run.batch_name + " (reference)" * (e.run.purpose == "reference"),
            f"{e.run.created_at:%Y-%m-%d %H:%M}",
            text.coloured(e.run.verdict) + ", released" * e.released,
            e.n_open,
        ]
        for e in listed
    ]
    show(
        text.table(["Run", "Model", "Batch", "When (UTC)", "Verdict", "Open cases"], rows)
        if rows
        else "No runs."
    )


def report(run: str, /, *, json: Json = False, html: Html = None) -> None:
    """Show a stored run's report again."""
    from regcheck.render import text
    from regcheck.store.runs import get_run, result_of

    require_writable(html)
    store = open_store()
    with store.reading() as connection:
        stored = get_run(connection, run)
        result = result_of(connection, run)
    if html:
        from regcheck.pipeline.run import full_report

        full_report(store, stored, result).to_html(html)
    if json:
        print_result(result, run=run, model=stored.model, version=stored.version)
    else:
        show(*text.report_lines(result, gating=stored.purpose == "batch"))
