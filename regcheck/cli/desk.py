"""The steward's commands: decide cases, release batches, and hand the record to an auditor."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from regcheck.cli.conventions import (
    NO_RECORD,
    By,
    Json,
    RecordOptions,
    add_in_order,
    open_store,
    print_json,
    show,
)
from regcheck.errors import ConfigurationError, DecisionError

if TYPE_CHECKING:
    from regcheck.store.database import Store
    from regcheck.store.queue import Entry

_PREVIEW_ROWS = 15
_LISTED_ROWS = 50


@Parameter(name="*", group="A whole group at once")
@dataclass(frozen=True, kw_only=True)
class Scope:
    group: bool = False
    "Decide every open case that shares this one's cause. On its own, this only shows a preview."
    yes: bool = False
    "Go ahead with the group."


_ONE_CASE = Scope()


def add_commands(app: App) -> None:
    queue = App(
        name="queue",
        help="List and decide the records that need a person.",
        group="Stewards",
        sort_key=0,
    )
    queue.command(list_cases, name="list", sort_key=0)
    queue.command(show_case, name="show", sort_key=1)
    add_in_order(queue, (correct, keep, exclude, repeat, assign, reopen), first=2)
    app.command(queue)
    add_in_order(app, (finding, release, export), "Stewards", first=1)


def list_cases(
    *, model: str | None = None, run: str | None = None, all: bool = False, json: Json = False
) -> None:
    """List the open cases: the oldest run first, and within it the greatest impact.

    Parameters
    ----------
    model
        Only this model's.
    run
        Only this run's.
    all
        Decided cases too.
    """
    from regcheck.pipeline.export import cases_as_json
    from regcheck.render import text
    from regcheck.store import queue, registry, runs

    where = queue.Filter(model=model, run=run, status=None if all else queue.Status.OPEN)
    with open_store().reading() as connection:
        if model:
            registry.get_version(connection, model)
        if run:
            runs.get_run(connection, run)
        entries = queue.list_cases(connection, where, limit=None if json else _LISTED_ROWS + 1)
        if json:
            print_json(cases_as_json(connection, entries))
            return
        resent = queue.resends_of(connection, [entry.id for entry in entries])
        for run_id in dict.fromkeys(entry.run for entry in entries[:_LISTED_ROWS]):
            stored = runs.get_run(connection, run_id)
            rows = [
                [
                    e.id,
                    *text.case_cells(e.case),
                    "open, since resent" if e.id in resent and e.status == "open" else e.status,
                ]
                for e in entries[:_LISTED_ROWS]
                if e.run == run_id
            ]
            title = text.plain(f"{stored.model}, {stored.batch_name}", "bold") + f" (run {run_id}, "
            show(
                title + text.coloured(stored.verdict) + ")",
                text.table(["Case", *text.CASE_HEADERS, "Status"], rows),
                "",
            )
    if len(entries) > _LISTED_ROWS:
        show(
            f"These are the first {_LISTED_ROWS}. Use --json for all, or --run to narrow them down."
        )
    show(
        "Next: regcheck queue show CASE"
        if entries
        else f"There are no{'' if all else ' open'} cases."
    )


def show_case(id: int, /) -> None:
    """Show one case, with every decision on it."""
    from regcheck.render import text, words
    from regcheck.store import queue

    with open_store().reading() as connection:
        entry = queue.get_case(connection, id)
        decisions, earlier = queue.decisions_on(connection, id), queue.precedent(connection, entry)
        resent = queue.resends_of(connection, [id]).get(id)
    case, suspect = entry.case, entry.case.suspect
    lines = {
        "Status": entry.status + f", assigned to {entry.assignee}" * bool(entry.assignee),
        "Why": " ".join(case.reasons),
        "Record": ", ".join(f"{name} = {value}" for name, value in case.values.items()),
        "Expected": suspect
        and suspect.expected is not None
        and f"{suspect.column} = {words.expected_text(suspect)}",
        "Perhaps": suspect and suspect.hypothesis,
        "Group": case.group,
        "Resent": resent
        and f"The source has since sent {words.changes_text(resent[1])}, in run {resent[0]}.",
        "Before": earlier
        and (
            f"{words.decision_text(earlier[1])} To do the same: regcheck queue repeat {id} "
            "--by NAME"
        ),
        "Decisions": "\n".join(
            f"{d.created_at:%Y-%m-%d %H:%M} {words.decision_text(d)}" for d in decisions
        ),
    }
    show(
        text.plain(
            f"Case {id}: record {case.key}, row {case.row} of run {entry.run} ({entry.model})",
            "bold",
        )
    )
    show(*(text.hanging(f"{label}:", line, width=10) for label, line in lines.items() if line))


def correct(
    id: int,
    /,
    *changes: Annotated[str, Parameter(name="COLUMN=VALUE")],
    source: str,
    by: By,
    suggested: bool = False,
    scope: Scope = _ONE_CASE,
) -> None:
    """Give a record the right value, which must pass the schema.

    Parameters
    ----------
    source
        Where the right value came from.
    suggested
        Take the value that the case's hypothesis implies, once the source has confirmed it.
    """
    from regcheck.pipeline import decide
    from regcheck.render import words

    if bool(changes) == suggested or not all("=" in change for change in changes):
        raise ConfigurationError("Give the new values as COLUMN=VALUE, or use --suggested.")
    store, entries = _cases(id, scope)
    values = {column: value for column, _, value in (change.partition("=") for change in changes)}
    corrections = decide.suggested(entries) if suggested else [(entry, values) for entry in entries]
    if _confirmed(entries, scope, [words.changes_text(new) for _, new in corrections]):
        decide.correct(store, corrections, source=source, by=by)
        _done(store, entries, "Corrected")


def keep(id: int, /, *, reason: str, by: By, scope: Scope = _ONE_CASE) -> None:
    """Keep a record as it is. It is not queued again until its values change.

    Parameters
    ----------
    reason
        Why it is true, however odd.
    """
    from regcheck.pipeline import decide

    store, entries = _cases(id, scope)
    if _confirmed(entries, scope, ["keep"] * len(entries)):
        decide.keep(store, entries, reason=reason, by=by)
        _done(store, entries, "Kept")


def exclude(
    id: int,
    /,
    *,
    confirmed_error: bool = False,
    unrecoverable: bool = False,
    reason: str,
    by: By,
    scope: Scope = _ONE_CASE,
) -> None:
    """Leave a record out of the release. It stays in the store.

    Parameters
    ----------
    confirmed_error
        The record is known to be wrong.
    unrecoverable
        Its right value cannot be found.
    reason
        How both are known.
    """
    from regcheck.pipeline import decide

    store, entries = _cases(id, scope)
    if _confirmed(entries, scope, ["exclude"] * len(entries)):
        decide.exclude(
            store,
            entries,
            confirmed_error=confirmed_error,
            unrecoverable=unrecoverable,
            reason=reason,
            by=by,
        )
        _done(store, entries, "Excluded")


def repeat(id: int, /, *, by: By) -> None:
    """Decide as was decided when the same record last came with the same values."""
    from regcheck.pipeline import decide

    store, entries = _cases(id, _ONE_CASE)
    _done(store, entries, decide.repeat(store, entries[0], by=by).action.status.capitalize())


def assign(id: int, /, *, to: str, by: By, scope: Scope = _ONE_CASE) -> None:
    """Give a case to someone, or with --to "" to nobody."""
    from regcheck.pipeline import decide

    store, entries = _cases(id, scope)
    if _confirmed(entries, scope, [f"assign to {to}"] * len(entries)):
        decide.assign(store, entries, to=to, by=by)
        _done(store, entries, "Assigned")


def reopen(id: int, /, *, reason: str, by: By) -> None:
    """Open a decided case again. The earlier decision stays on record."""
    from regcheck.pipeline import decide

    store, entries = _cases(id, _ONE_CASE)
    decide.reopen(store, entries[0], reason=reason, by=by)
    _done(store, entries, "Reopened")


def finding(
    action: Literal["acknowledge", "accept"],
    run: str,
    number: int,
    /,
    *,
    by: By,
    record: RecordOptions = NO_RECORD,
) -> None:
    """Acknowledge or accept one of a run's findings, with the four-part record.

    Parameters
    ----------
    action
        Acknowledge says that it has been seen; accept, that it is real and understood.
    number
        The finding's number in the run's report.
    """
    from regcheck.pipeline import decide

    decide.respond(
        open_store(), run, number, accept=action == "accept", by=by, record=record.record()
    )
    show(f"Finding {number} of run {run} is {action.removesuffix('e')}ed.")


def release(run: str, /, *, out: Path, by: By, reason: str | None = None) -> None:
    """Write a batch's original rows with the decisions applied, and a manifest beside them.

    Parameters
    ----------
    out
        A new file. Its ending sets the format: .csv, .tsv, .parquet, .xlsx or .jsonl.
    reason
        Overrides open cases, or a hold that remains.
    """
    from regcheck.pipeline.release import manifest_path, release_to
    from regcheck.render import text, words

    with text.progress("Releasing"):
        manifest = release_to(open_store(), run, out, by=by, reason=reason).manifest
    show(f"Released {out}: {words.release_text(manifest)}", f"Manifest: {manifest_path(out)}")


def export(run: str, /, *, out: Path | None = None) -> None:
    """Write a run's whole record for an auditor, as JSON and CSV.

    Parameters
    ----------
    out
        A new or empty folder. By default regcheck-RUN.
    """
    from regcheck.pipeline.export import export_run

    files, out = export_run(open_store(), run), out or Path(f"regcheck-{run}")
    if out.is_file() or any((out / name).exists() for name in files):
        raise DecisionError(f"{out} is in use, and an export never overwrites a file.")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        (out / name).write_bytes(content)
    show(f"Wrote {', '.join(files)} to {out}")


def _cases(case_id: int, scope: Scope) -> tuple[Store, list[Entry]]:
    from regcheck.pipeline import decide
    from regcheck.store import queue

    store = open_store()
    with store.reading() as connection:
        entry = queue.get_case(connection, case_id)
    return store, decide.group_of(store, entry) if scope.group else [entry]


def _confirmed(entries: list[Entry], scope: Scope, outcomes: list[str]) -> bool:
    from regcheck.render import text

    if scope.yes or not scope.group:
        return True
    pairs = zip(entries[:_PREVIEW_ROWS], outcomes, strict=False)
    rows = [[entry.id, *text.case_cells(entry.case)[:-1], outcome] for entry, outcome in pairs]
    show(
        text.plain(entries[0].case.group, "bold"),
        text.table(["Case", *text.CASE_HEADERS[:-1], "Decision"], rows),
    )
    show(
        "This is a preview, and nothing was decided. Add --yes to decide all "
        f"{len(entries):,} cases."
    )
    return False


def _done(store: Store, entries: list[Entry], verb: str) -> None:
    from regcheck.checks.units import count
    from regcheck.store import queue

    run = entries[0].run
    with store.reading() as connection:
        left = queue.count_open(connection, run=run)
    subject = f"case {entries[0].id}" if len(entries) == 1 else count(len(entries), "case")
    show(f"{verb} {subject}. Run {run} has {count(left, 'open case')}.")
    if not left:
        show(f"Next: regcheck release {run} --out FILE --by NAME")
