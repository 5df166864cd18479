"""A run's whole record, for an auditor."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from regcheck.checks.results import to_json
from regcheck.store import outbox, queue, registry, runs
from regcheck.store.database import Connection, Store
from regcheck.store.queue import Entry

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")


def export_run(store: Store, run_id: str) -> dict[str, bytes]:
    """Files by name: everything as JSON, and the cases and decisions for a spreadsheet."""
    with store.reading() as connection:
        run = runs.get_run(connection, run_id)
        history = queue.decisions_in(connection, run_id)
        cases = cases_as_json(
            connection, queue.list_cases(connection, queue.Filter(run=run_id, status=None))
        )
        for case in cases:
            case["decisions"] = [asdict(decision) for decision in history.get(case["id"], [])]
        result = runs.result_of(connection, run_id, most_cases=0).to_dict()
        record = {
            "run": asdict(run),
            "version": asdict(registry.get_version(connection, run.model, run.version)),
            **result,
            "findings": [
                found | {"responses": [asdict(response) for response in stored.responses]}
                for found, stored in zip(
                    result["findings"], runs.findings_of(connection, run_id), strict=True
                )
            ],
            "cases": cases,
            "alerts": [
                asdict(alert) | {"deliveries": [asdict(delivery) for delivery in deliveries]}
                for alert, deliveries in outbox.list_alerts(connection, run=run_id)
            ],
            "releases": [release.manifest for release in runs.releases_of(connection, run_id)],
        }
    suspect = ("column", "observed", "expected", "hypothesis")
    decided = ("action", "decided_by", "created_at", "reason", "source", "changes", "assignee")
    return {
        "run.json": as_json(record).encode(),
        "cases.csv": _spreadsheet(
            ["case", "key", "row", "status", "group", "reasons", *suspect],
            (
                [c["id"], c["key"], c["row"], c["status"], c["group"], " ".join(c["reasons"])]
                + [(c["suspect"] or {}).get(name) for name in suspect]
                for c in cases
            ),
        ),
        "decisions.csv": _spreadsheet(
            ["case", "key", *decided],
            (
                [c["id"], c["key"], *(d[name] for name in decided)]
                for c in cases
                for d in c["decisions"]
            ),
        ),
    }


def cases_as_json(connection: Connection, entries: Sequence[Entry]) -> list[dict[str, Any]]:
    resent = queue.resends_of(connection, [entry.id for entry in entries])
    return [
        {
            "id": entry.id,
            "key": entry.case.key,
            "run": entry.run,
            "status": entry.status,
            "model": entry.model,
            "assignee": entry.assignee,
            "created_at": entry.created_at,
            **json.loads(to_json(entry.case)),
            "resent": dict(zip(("run", "values"), resent[entry.id], strict=True))
            if entry.id in resent
            else None,
        }
        for entry in entries
    ]


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False, default=_timestamp) + "\n"


def _timestamp(value: datetime) -> str:
    return f"{value:%Y-%m-%dT%H:%M:%SZ}"


def _spreadsheet(header: list[str], rows: Iterable[list[Any]]) -> bytes:
    out = io.StringIO(newline="")
    csv.writer(out).writerows([header, *([_as_text(cell) for cell in row] for row in rows)])
    return out.getvalue().encode("utf-8-sig")


def _as_text(cell: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.

    >>> _as_text("=1+1"), _as_text(-2.5)
    ("'=1+1", '-2.5')
    """
    if isinstance(cell, dict):
        cell = "; ".join(f"{column}={value}" for column, value in cell.items())
    text = "" if cell is None else _timestamp(cell) if isinstance(cell, datetime) else str(cell)
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text
