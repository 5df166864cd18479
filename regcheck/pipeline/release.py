"""Release a batch: its original rows with only the decisions applied, checked again."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from regcheck.checks.report import Report
from regcheck.checks.results import Case, Verdict
from regcheck.errors import DataError, DecisionError, StoreError
from regcheck.intake.files import Delivery, Format
from regcheck.intake.options import ReadOptions
from regcheck.intake.writing import keeps_layout, rewrite
from regcheck.pipeline.corrections import Original, decided
from regcheck.pipeline.decide import required_text
from regcheck.store import content, queue, registry, runs
from regcheck.store.database import Store
from regcheck.store.queue import Decision, Entry, Status
from regcheck.store.runs import Release
from regcheck.store.tables import now

MANIFEST_FORMAT = 1
_CASES_IN_MANIFEST = 1_000  # Of the second check. All the stewards' changes are always listed.


def release_to(
    store: Store, run_id: str, out: Path, *, by: str, reason: str | None = None
) -> Release:
    """Release a run into a new file, with its manifest beside it.

    The release is stored first and the files appear whole, so after a crash the same call
    finishes the job.
    """
    beside = manifest_path(out)
    if not out.parent.is_dir():
        raise DecisionError(f"There is no folder {out.parent}.")
    with store.reading() as connection:
        earlier = [r for r in runs.releases_of(connection, run_id) if r.name == out.name]
    for path, hashes in (
        (out, {r.sha256 for r in earlier}),
        (beside, {hashlib.sha256(manifest_bytes(r)).hexdigest() for r in earlier}),
    ):
        if os.path.lexists(path) and _hash_of(path) not in hashes:
            raise DecisionError(f"{path} exists, and a release never overwrites a file.")
    must_exist = out.exists() or beside.exists()
    release, delivery = release_run(
        store, run_id, out.name, by=by, reason=reason, only_again=must_exist
    )
    _publish(beside, Delivery(beside.name, manifest_bytes(release)))
    _publish(out, delivery)
    return release


def release_run(
    store: Store,
    run_id: str,
    name: str | None = None,
    *,
    by: str,
    reason: str | None = None,
    only_again: bool = False,
) -> tuple[Release, Delivery]:
    """Store a release, in the format that `name` asks for; by default the batch's own.

    `reason` overrides open cases or a hold that remains. With the same decisions and name as
    before, this returns the earlier release.
    """
    by = required_text(by, "the name of the person who releases (--by)")
    with store.reading() as connection:
        original = Original.of(store, runs.get_run(connection, run_id))
        history = queue.decisions_in(connection, run_id)
        entries = queue.list_cases(connection, queue.Filter(run=run_id, status=None))
        earlier = runs.releases_of(connection, run_id)
    name = name or _default_name(original.run.batch_name)
    changes, dropped = decided(entries, history)
    state = {case_id: len(decisions) for case_id, decisions in history.items()}
    release_id = queue.digest(run_id, name, state)[:16]
    for release in earlier:
        if release.id == release_id:
            return release, original.model.stored(release.name, release.sha256)
    if only_again:
        raise DecisionError(
            f"{name} holds an earlier release, and a release never overwrites a file."
        )

    try:
        wanted, edits = original.model.baseline.setup.columns, original.edits(changes, dropped)
        delivery = rewrite(original.delivery, original.cut, wanted, edits, name)
    except DataError as error:
        raise DecisionError(f"Run {run_id} cannot be released. {error}") from None
    options = _options_for(original, delivery)
    report = _recheck(original, delivery, options, entries, dropped)
    obstacles = _obstacles(entries, report)
    if obstacles and not (reason or "").strip():
        raise DecisionError(
            f"Run {run_id} is not ready: {' and '.join(obstacles)} "
            "To release it anyway, give a reason (--reason), which goes on record under your name."
        )
    manifest = _manifest(original, delivery, options, report, entries, history)
    manifest |= {
        "released_by": by,
        "released_at": f"{now():%Y-%m-%dT%H:%M:%SZ}",
        "override": {"reason": required_text(reason, "a reason"), "of": obstacles}
        if obstacles
        else None,
    }
    release = Release(
        id=release_id, run=run_id, name=name, sha256=delivery.sha256, manifest=manifest
    )
    content.keep_ahead(store, delivery)
    with store.writing() as connection:
        registry.lock_model(connection, original.run.model)
        if {k: len(v) for k, v in queue.decisions_in(connection, run_id).items()} != state:
            raise DecisionError("A case was decided while the release was being made. Try again.")
        content.keep(connection, delivery)
        runs.add_release(connection, release)
        release = next(r for r in runs.releases_of(connection, run_id) if r.id == release_id)
    same = release.sha256 == delivery.sha256  # Unless another process made the release first.
    return release, delivery if same else original.model.stored(release.name, release.sha256)


def manifest_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.manifest.json")


def manifest_bytes(release: Release) -> bytes:
    return json.dumps(release.manifest, indent=2, ensure_ascii=False).encode() + b"\n"


def _default_name(batch_name: str) -> str:
    stem, dot, endings = batch_name.partition(".")
    workbook = Delivery(batch_name, b"").format is Format.WORKBOOK
    return f"{stem}.released{'.xlsx' if workbook else dot + endings}"


def _options_for(original: Original, delivery: Delivery) -> ReadOptions:
    """Cells keep their spelling in any format, but a new container has its own separator."""
    options = ReadOptions(**original.run.options).model_copy(update={"sheet": None})
    if keeps_layout(original.delivery, original.header, delivery):
        return options
    return options.model_copy(update={"encoding": "utf-8", "separator": None})


def _recheck(
    original: Original,
    delivery: Delivery,
    options: ReadOptions,
    entries: Sequence[Entry],
    dropped: frozenset[int],
) -> Report:
    """Check the bytes that will be released, not the table that they were made from."""
    model = original.model
    due, gone = original.n_rows - len(dropped), sorted(dropped)
    rows = [entry.case.row for entry in entries if entry.status is Status.KEPT]
    kept = {row - bisect_left(gone, row - 1) for row in rows}  # As the release numbers them.

    def memory(cases: Sequence[Case]) -> list[Case]:
        known = kept | {case.row for case in model.kept_before(cases)}
        return [case for case in cases if case.row in known]

    report = model.check(delivery, options, memory)
    if report.counts.received != due:
        raise DecisionError(
            f"The release would hold {report.counts.received:,} rows where {due:,} are "
            f"due, so nothing was released. {report.reason}"
        )
    return report


def _obstacles(entries: Sequence[Entry], report: Report) -> list[str]:
    n_open = sum(entry.status is Status.OPEN for entry in entries)
    found = [f"{n_open:,} {'case is' if n_open == 1 else 'cases are'} still open."] * bool(n_open)
    if not report.verdict.loads:
        found.append(
            "with the decisions applied it is still "
            f"{'held' if report.verdict is Verdict.HOLD else 'unchecked'}. {report.reason}"
        )
    return [text.removesuffix(".") for text in found[:-1]] + found[-1:]


def _manifest(
    original: Original,
    delivery: Delivery,
    options: ReadOptions,
    report: Report,
    entries: Sequence[Entry],
    history: dict[int, list[Decision]],
) -> dict[str, Any]:
    run, statuses = original.run, [entry.status for entry in entries]
    before = original.rows(e.case.row - 1 for e in entries if e.status is Status.CORRECTED)

    def change(entry: Entry) -> dict[str, Any]:
        decision, row = history[entry.id][-1], entry.case.row
        cells = {
            column: {"from": before.spelling(row - 1, original.position(column)), "to": value}
            for column, value in decision.changes.items()
        }
        return {
            "case": entry.id,
            "key": entry.case.key,
            "row": row,
            "action": str(decision.action),
            "cells": cells,
            "source": decision.source,
            "reason": decision.reason,
            "by": decision.decided_by,
            "at": f"{decision.created_at:%Y-%m-%dT%H:%M:%SZ}",
        }

    return {
        "format": MANIFEST_FORMAT,
        "model": run.model,
        "version": run.version,
        "run": run.id,
        "received": {"name": run.batch_name, "sha256": run.batch_sha256, "verdict": run.verdict},
        "released": {
            "name": delivery.name,
            "sha256": delivery.sha256,
            "verdict": str(report.verdict),
            "read": options.model_dump(),
        },
        "counts": {
            "received": original.n_rows,
            "released": report.counts.received,
            **{str(status): statuses.count(status) for status in Status},
        },
        "decisions": [change(entry) for entry in entries if entry.status is not Status.OPEN],
        "recheck": replace(report, cases=report.cases[:_CASES_IN_MANIFEST]).to_dict(),
    }


def _hash_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _publish(path: Path, delivery: Delivery) -> None:
    """Make a file appear whole or not at all. Linking, unlike renaming, cannot overwrite."""
    prefix = f".{path.name}."
    try:
        if not os.path.lexists(path):
            with tempfile.NamedTemporaryFile(
                dir=path.parent, prefix=prefix, suffix=".part"
            ) as file:
                file.writelines(delivery.parts())
                file.flush()
                os.fsync(file.fileno())
                os.link(file.name, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise StoreError(
            f"{path} cannot be written: {error.strerror}. Run the release again."
        ) from None
    if _hash_of(path) != delivery.sha256:
        raise DecisionError(f"{path} exists, and a release never overwrites a file.")
    for leftover in path.parent.glob(f"{glob.escape(prefix)}*.part"):  # From a killed release.
        leftover.unlink(missing_ok=True)
