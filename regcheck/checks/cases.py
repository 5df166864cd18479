"""From flagged rows to cases: one per record, with its reasons, its lead and its group."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pandas as pd

from regcheck.checks.batch import Batch
from regcheck.checks.results import Case, Suspect
from regcheck.checks.units import count, listed
from regcheck.intake.validation import Validated
from regcheck.models.encoding import LARGEST_VALUE, Obstacle, Unfitted
from regcheck.models.levels import label
from regcheck.stats.arrays import NO_ROWS, Mask, Positions, merged

_COINCIDENCE = 1e-3  # Records must share a level less often than this by chance to be grouped.
_LONGEST_QUOTE = 60
_QUEUED = {  # Any other obstacle is only counted.
    Obstacle.UNDEFINED: "leaves {} undefined",
    Obstacle.UNSEEN_LEVEL: "is a level that the reference never had",
    Obstacle.OUT_OF_RANGE: "is outside the family's range, which is {}",
    Obstacle.NEGATIVE_WEIGHT: "is a negative weight",
}


class Cause(Enum):
    RULE = auto()  # Breaks a rule of the schema, and is not fitted.
    SOFT_RULE = auto()  # Breaks a rule that only warns.
    UNSCORED = auto()  # The model can say nothing about it.
    UNUSUAL = auto()


@dataclass(frozen=True, eq=False)
class Flag:
    """Rows of the table that are queued on one ground, with each one's reason.

    `ground` completes the phrase "N records ...", and quotes no value.
    """

    cause: Cause
    columns: tuple[str, ...]
    ground: str
    rows: Positions
    reasons: Sequence[str]
    obstacle: Obstacle | None = None

    def without(self, rows: Positions) -> Flag:
        stay = np.flatnonzero(~np.isin(self.rows, rows))
        return replace(self, rows=self.rows[stay], reasons=[self.reasons[j] for j in stay.tolist()])


def rule_flags(validated: Validated) -> Iterator[Flag]:
    for violation in validated.violations:
        cause = Cause.RULE if violation.bars else Cause.SOFT_RULE
        yield _cell_flag(validated, cause, violation.columns, violation.rule, violation.rows)


def obstacle_flags(batch: Batch) -> Iterator[Flag]:
    """Values that obey the schema, but that the model cannot take."""
    for entry, rule, rows in _queued_obstacles(batch):
        columns = tuple(name for name in entry.columns if name in batch.validated.cells)
        absurd = _absurd(batch.validated, columns, rows)
        for cause, own, text in (
            (Cause.RULE, rows[absurd], "is too large to be a real value"),
            (Cause.UNSCORED, rows[~absurd], rule),
        ):
            if len(own):
                flag = _cell_flag(batch.validated, cause, columns, text, own)
                yield replace(flag, obstacle=entry.obstacle)


def queued_rows(batch: Batch) -> dict[str, Positions]:
    """The rows that `rule_flags` and `obstacle_flags` give, by ground. It needs no cells."""
    found = [(v.columns, v.rule, v.rows) for v in batch.validated.violations]
    found += [(entry.columns, rule, rows) for entry, rule, rows in _queued_obstacles(batch)]
    grounds: dict[str, Positions] = {}
    for columns, rule, rows in found:
        ground = f"{listed(columns) or 'the row'} {rule}"
        grounds[ground] = merged([grounds.get(ground, NO_ROWS), rows])
    return grounds


def _queued_obstacles(batch: Batch) -> Iterator[tuple[Unfitted, str, Positions]]:
    """Each with its wording and its rows."""
    for entry in batch.encoded.unfitted:
        if wording := _QUEUED.get(entry.obstacle):
            yield entry, wording.format(entry.expression), np.flatnonzero(entry.rows)


def _absurd(validated: Validated, columns: Sequence[str], rows: Positions) -> Mask:
    """Such as the largest double, which stands in for a missing value. It counts as infinite."""
    values = [validated.columns[name] for name in columns]
    large = [np.abs(v.to_numpy()[rows]) > LARGEST_VALUE for v in values if v.dtype.kind == "f"]
    return np.any([np.zeros(len(rows), dtype=bool), *large], axis=0)


def _cell_flag(
    validated: Validated, cause: Cause, columns: tuple[str, ...], rule: str, rows: Positions
) -> Flag:
    if not columns:
        return Flag(cause, (), f"the row {rule}", rows, [f"The row {rule}."] * len(rows))
    subject = listed(columns)
    cells = [
        ", ".join(map(_quoted, row))
        for row in zip(*(validated.spelling(c, rows) for c in columns), strict=True)
    ]
    reasons = [
        f"{subject} {rule} ({found})." if "missing" not in rule else f"{subject} {rule}."
        for found in cells
    ]
    return Flag(cause, columns, f"{subject} {rule}", rows, reasons)


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= _LONGEST_QUOTE else cell[:_LONGEST_QUOTE] + "...")


def build_cases(
    validated: Validated,
    model_columns: Sequence[str],
    flags: Sequence[Flag],
    suspects: Mapping[int, Suspect],
    impacts: Mapping[int, float],
    even: Mask | None = None,
) -> list[Case]:
    """One case for each flagged row, the greatest impact first.

    Rows are positions in the table. If that is an extract, its `even` rows stand for the batch.
    """
    reasons: dict[int, list[str]] = defaultdict(list)
    first: dict[int, Flag] = {}
    for flag in flags:
        for row, reason in zip(flag.rows.tolist(), flag.reasons, strict=True):
            reasons[row].append(reason)
            first.setdefault(row, flag)
    if not reasons:
        return []
    rows = np.array(sorted(reasons))
    values: dict[int, dict[str, str]] = {row: {} for row in rows.tolist()}
    shown = {name: [rows] for name in model_columns if name in validated.cells}
    for flag in flags:
        for name in flag.columns:
            shown.setdefault(name, []).append(flag.rows)
    for name, parts in shown.items():
        own = merged(parts)
        for row, cell in zip(own.tolist(), canonical(validated, name, own), strict=True):
            values[row][name] = cell

    found: dict[int, Suspect | None] = {}
    for row, flag in first.items():
        found[row] = suspects.get(row)
        if flag.cause is not Cause.UNUSUAL and flag.columns:
            column = flag.columns[0]
            found[row] = Suspect(
                column=column, observed=_as_found(values[row][column], validated, column)
            )
    groups = _groups(validated, first, found, even)
    keys, positions = validated.keys.text(rows).tolist(), validated.table.in_batch(rows).tolist()
    cases = [
        Case(
            key=key,
            row=position + 1,
            reasons=tuple(reasons[row]),
            group=groups.get(row),
            suspect=found[row],
            impact=impacts.get(row, math.nan),
            values=values[row],
        )
        for key, row, position in zip(keys, rows.tolist(), positions, strict=True)
    ]
    return sorted(cases, key=lambda case: 0.0 if math.isnan(case.impact) else -case.impact)


def canonical(validated: Validated, name: str, rows: Positions) -> list[str]:
    """Each value as it was understood, so that 1.50 and 1,5 agree; else as it was spelt."""
    if name not in validated.columns:
        return validated.spelling(name, rows)
    parsed = validated.columns[name].take(rows)
    cells = [label(value) for value in parsed.tolist()]
    unread = np.flatnonzero(parsed.isna().to_numpy())
    for j, spelling in zip(unread.tolist(), validated.spelling(name, rows[unread]), strict=True):
        cells[j] = spelling
    return cells


def _as_found(text: str, validated: Validated, column: str) -> float | str | None:
    if column in validated.columns and validated.columns[column].dtype.kind == "f":
        try:
            return float(text) if math.isfinite(float(text)) else text
        except ValueError:
            pass
    return text or None


def _groups(
    validated: Validated,
    first: Mapping[int, Flag],
    suspects: Mapping[int, Suspect | None],
    even: Mask | None,
) -> dict[int, str]:
    """Name the records that seem to share a cause."""
    members: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for row, flag in first.items():
        suspect = suspects[row]
        if flag.cause is not Cause.UNUSUAL:
            level = (
                f" ({_quoted(str(suspect.observed))})"
                if suspect and flag.obstacle is Obstacle.UNSEEN_LEVEL
                else ""
            )
            members[flag.ground + level, True].append(row)
        elif suspect and suspect.hypothesis:
            link = ":" if suspect.hypothesis.startswith(("a ", "the ", "two ")) else ""
            members[f"{suspect.column}{link} {suspect.hypothesis}", True].append(row)
        elif suspect and isinstance(suspect.observed, float) and suspect.expected is not None:
            side = "high" if suspect.observed > suspect.expected else "low"
            members[f"{suspect.column} too {side}", False].append(row)
    levels = {n: c for n, c in validated.columns.items() if c.dtype == "category"}
    groups: dict[int, str] = {}
    for (cause, stands_alone), rows in members.items():
        shared = _shared_level(levels, rows, even) if len(rows) > 2 else None
        if len(rows) > 1 and (shared or stands_alone):
            shared = None if shared and shared.split()[1] in cause.split() else shared
            name = ", ".join(filter(None, [count(len(rows), "row"), shared, cause]))
            groups |= dict.fromkeys(rows, name)
    return groups


def _shared_level(
    columns: Mapping[str, pd.Series], rows: list[int], even: Mask | None
) -> str | None:
    """The rarest level that all the rows have, if that is no coincidence."""
    shares: Counter[str] = Counter()
    for name, column in columns.items():
        codes = column.array.codes
        code = codes[rows[0]]
        if code >= 0 and np.all(codes[rows] == code):
            shares[f"all {name} {column.array.categories[code]}"] = np.mean(
                (codes if even is None else codes[even]) == code
            )
    rarest = min(shares, key=shares.__getitem__, default=None)
    return rarest if rarest and shares[rarest] ** (len(rows) - 1) < _COINCIDENCE else None
