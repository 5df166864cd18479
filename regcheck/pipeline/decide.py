"""A steward's decisions. Each is refused unless it carries what an auditor will ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from regcheck.checks.results import FourPartRecord
from regcheck.errors import DecisionError
from regcheck.store import queue, registry, runs
from regcheck.store.database import Store
from regcheck.store.queue import Action, Decision, Entry, Status

LONGEST_TEXT = 10_000


def required_text(text: str | None, what: str) -> str:
    text = (text or "").replace("\x00", "").strip()
    if not text:
        raise DecisionError(f"This needs {what}.")
    if len(text) > LONGEST_TEXT:
        raise DecisionError(f"Keep {what} under {LONGEST_TEXT:,} characters.")
    return text


def keep(store: Store, entries: Sequence[Entry], *, reason: str, by: str) -> None:
    """The records are true, however odd."""
    decision = Decision(action=Action.KEEP, decided_by=by, reason=required_text(reason, "a reason"))
    _apply(store, [(entry, decision) for entry in entries])


def exclude(
    store: Store,
    entries: Sequence[Entry],
    *,
    confirmed_error: bool,
    unrecoverable: bool,
    reason: str,
    by: str,
) -> None:
    """Leave the records out of the release. They stay in the store."""
    if not confirmed_error:
        raise DecisionError(
            "A record is excluded only if it is confirmed to be an error (--confirmed-error). "
            "If it is odd but true, keep it."
        )
    if not unrecoverable:
        raise DecisionError(
            "A record is excluded only if its right value cannot be recovered (--unrecoverable). "
            "If the source has the value, correct it."
        )
    decision = Decision(
        action=Action.EXCLUDE, decided_by=by, reason=required_text(reason, "a reason")
    )
    _apply(store, [(entry, decision) for entry in entries])


def correct(
    store: Store, corrections: Sequence[tuple[Entry, Mapping[str, str]]], *, source: str, by: str
) -> None:
    """Give each record new values, which must pass the schema."""
    from regcheck.pipeline.corrections import vetted

    source = required_text(source, "the source of the new value")
    decision = Decision(action=Action.CORRECT, decided_by=by, source=source)
    pairs = zip(corrections, vetted(store, corrections), strict=True)
    _apply(store, [(entry, replace(decision, changes=changes)) for (entry, _), changes in pairs])


def suggested(entries: Sequence[Entry]) -> list[tuple[Entry, dict[str, str]]]:
    """Each case with the correction that its hypothesis implies, for a steward to confirm."""
    corrections = []
    for entry in entries:
        suspect = entry.case.suspect
        if suspect is None or suspect.suggestion is None:
            raise DecisionError(f"Case {entry.id} has no suggested value. Correct it on its own.")
        changes = {suspect.column: f"{suspect.suggestion:.15g}"}
        if (other := (suspect.hypothesis or "").removeprefix("swapped with ")) in entry.case.values:
            changes[other] = entry.case.values[suspect.column]
        corrections.append((entry, changes))
    return corrections


def repeat(store: Store, entry: Entry, *, by: str) -> Decision:
    """Decide as was decided when the same record last came with the same values."""
    with store.reading() as connection:
        found = queue.precedent(connection, entry)
    if found is None:
        raise DecisionError(
            f"The record of case {entry.id} has not been decided with these values before."
        )
    earlier, decision = found
    note = f" (as {decision.decided_by} decided in case {earlier.id})"
    if decision.action is Action.CORRECT:
        correct(store, [(entry, decision.changes)], source=decision.source + note, by=by)
    else:
        _apply(
            store,
            [
                (
                    entry,
                    Decision(action=decision.action, decided_by=by, reason=decision.reason + note),
                )
            ],
        )
    return decision


def assign(store: Store, entries: Sequence[Entry], *, to: str | None, by: str) -> None:
    assignee = required_text(to, "a name to assign to") if to else None
    decision = Decision(action=Action.ASSIGN, decided_by=by, assignee=assignee)
    _apply(store, [(entry, decision) for entry in entries])


def reopen(store: Store, entry: Entry, *, reason: str, by: str) -> None:
    """The earlier decision stays on record, and no longer applies."""
    if entry.status is Status.OPEN:
        raise DecisionError(f"Case {entry.id} is open already.")
    _apply(
        store,
        [
            (
                entry,
                Decision(
                    action=Action.REOPEN, decided_by=by, reason=required_text(reason, "a reason")
                ),
            )
        ],
    )


def group_of(store: Store, entry: Entry) -> list[Entry]:
    """The open cases of the same run that share this one's cause."""
    if entry.case.group is None:
        raise DecisionError(f"Case {entry.id} belongs to no group.")
    with store.reading() as connection:
        members = queue.list_cases(connection, queue.Filter(run=entry.run, group=entry.case.group))
    if not members:
        raise DecisionError(f"Every case in the group of case {entry.id} has been decided.")
    return members


def respond(
    store: Store, run_id: str, number: int, *, accept: bool, by: str, record: FourPartRecord
) -> None:
    """Acknowledge a run's finding (it has been seen), or accept it (it is real and understood)."""
    by = required_text(by, "your name")
    parts = {part: required_text(text, f"the {part}") for part, text in asdict(record).items()}
    with store.writing() as connection:
        findings = runs.findings_of(connection, runs.get_run(connection, run_id).id)
        if not 1 <= number <= len(findings):
            raise DecisionError(f"Run {run_id} has no finding {number}; it has {len(findings)}.")
        action = "accept" if accept else "acknowledge"
        runs.add_response(connection, findings[number - 1].id, action, by, FourPartRecord(**parts))


def _apply(store: Store, decisions: Sequence[tuple[Entry, Decision]]) -> None:
    """All of them, or if anyone else got to a case first, none."""
    with store.writing() as connection:
        for model in sorted({entry.model for entry, _ in decisions}):
            registry.lock_model(connection, model)  # So that no release misses a decision.
        for entry, decision in decisions:
            if entry.status is not Status.OPEN and decision.action is not Action.REOPEN:
                raise DecisionError(queue.already_decided(connection, entry.id))
            signed = replace(decision, decided_by=required_text(decision.decided_by, "your name"))
            queue.add_decision(connection, entry, signed)
