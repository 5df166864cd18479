"""Apply every rule to every cell, so that one bad cell hides no other.

pandera's own lazy validation skips a column's checks once a cell fails to parse, and lists
only some failures. So the cells are parsed first, and each pandera check then gives its mask.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regcheck.errors import ConfigurationError
from regcheck.intake.cells import Kind, Parsed, parse_columns
from regcheck.intake.keys import Keys
from regcheck.intake.schema import Schema
from regcheck.intake.table import Table
from regcheck.models.levels import label
from regcheck.stats.arrays import Mask, Positions

_UNREADABLE = {
    Kind.NUMBER: "is not a number",
    Kind.INTEGER: "is not an integer",
    Kind.BOOLEAN: "is not true or false",
    Kind.DATE: "is not a date",
    Kind.TEXT: "is not text",
}
_WORDING = {
    "greater_than": "must be above {min_value}",
    "greater_than_or_equal_to": "must be at least {min_value}",
    "less_than": "must be below {max_value}",
    "less_than_or_equal_to": "must be at most {max_value}",
    "in_range": "must be between {min_value} and {max_value}",
    "isin": "is not one of the allowed values",
    "notin": "is one of the forbidden values",
    "str_matches": "must match {pattern}",
    "compare_columns": "must obey {left} {op} {right}",
}


@dataclass(frozen=True, eq=False)
class Violation:
    """One rule and the rows that break it. A rule that only warns does not bar them."""

    columns: tuple[str, ...]
    rule: str
    rows: Positions
    bars: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Validated:
    """A table's typed columns, under the schema's names, and every rule that it breaks.

    `table_faults` holds the rules that the table breaks as a whole, with their columns.
    """

    table: Table
    cells: dict[str, pd.Series]
    columns: dict[str, pd.Series]
    keys: Keys
    violations: tuple[Violation, ...]
    table_faults: tuple[tuple[tuple[str, ...], str], ...]
    absent: tuple[str, ...]
    respelt: dict[str, dict[str, str]]

    @cached_property
    def barred(self) -> Mask:
        rows = np.zeros(len(self.table), dtype=bool)
        for violation in self.violations:
            rows[violation.rows] |= violation.bars
        return rows

    def spelling(self, column: str, rows: Positions) -> list[str]:
        """Cells as they arrived."""
        cells = self.cells[column].take(rows)
        pairs = zip(cells.tolist(), cells.isna().tolist(), strict=True)
        return ["" if absent else label(cell) for cell, absent in pairs]


def validate(
    table: Table,
    schema: Schema,
    key: Sequence[str] = (),
    known_levels: Mapping[str, Collection[str]] | None = None,
) -> Validated:
    """Check a table against a schema in which every column has a type."""
    positions = table.locate({*schema.columns, *key})
    series = [column for _, column in table.frame.items()]
    cells = {name: series[positions[name]] for name in (*key, *schema.columns) if name in positions}
    typed = {name: cells[name] for name in schema.columns if name in cells}
    parsed = parse_columns(typed, schema.kinds, table.options, known_levels or {})
    absent = tuple(name for name in dict.fromkeys((*key, *schema.columns)) if name not in cells)
    key_columns = [
        parsed[name].values if schema.kinds.get(name) is Kind.DATE else cells[name]
        for name in key
        if name in cells
    ]
    keys = Keys.of(len(table), key_columns if len(key_columns) == len(key) else [])

    outcomes = [
        *_key_rules(keys, tuple(key)),
        *(
            outcome
            for name, column in parsed.items()
            for outcome in _column_rules(name, column, schema, tuple(key))
        ),
        *_table_rules(parsed, schema, tuple(key)),
    ]
    violations = [
        Violation((), f"is a totals row (line {line:,}), not a record", np.array([row]))
        for row, line in table.totals.items()
    ]
    faults = []
    for columns, rule, failed, bars in outcomes:
        if not isinstance(failed, np.ndarray):
            faults += [(columns, rule)] * failed
        elif failed.any():
            rows = np.setdiff1d(np.flatnonzero(failed), list(table.totals), assume_unique=True)
            violations += [Violation(columns, rule, rows, bars)] * (len(rows) > 0)
    if schema.rules.strict:
        others = np.delete(table.frame.columns.astype("str"), list(positions.values())).tolist()
        faults += [((name,), "is not in the schema") for name in others]
    return Validated(
        table=table,
        cells=cells,
        columns={name: column.values for name, column in parsed.items()},
        keys=keys,
        violations=tuple(violations),
        table_faults=tuple(faults),
        absent=absent,
        respelt={name: column.respelt for name, column in parsed.items() if column.respelt},
    )


# Columns, the rule's wording, the failing rows (or whether the whole fails), and if it bars them.
_Outcome = tuple[tuple[str, ...], str, Mask | bool, bool]


def _key_rules(keys: Keys, key: tuple[str, ...]) -> Iterator[_Outcome]:
    if keys.parts:
        yield key, "is a missing key", keys.missing(), True
        yield key, "is a duplicate key", keys.repeated(), True


def _column_rules(
    name: str, column: Parsed, schema: Schema, key: tuple[str, ...]
) -> Iterator[_Outcome]:
    rules, values = schema.rules.columns[name], column.values
    yield (name,), _UNREADABLE[schema.kinds[name]], column.unreadable, True
    if not rules.nullable and name not in key:
        yield (name,), "is missing", values.isna().to_numpy() & ~column.unreadable, True
    if rules.unique and key != (name,):
        yield (
            (name,),
            "is not unique",
            (values.duplicated(keep=False) & values.notna()).to_numpy(),
            True,
        )
    if rules.checks:
        readable = _for_checks(column, schema.kinds[name])[~column.unreadable]
        for check in rules.checks:
            yield _apply(check, readable, (name,), len(values))


def _table_rules(
    parsed: Mapping[str, Parsed], schema: Schema, key: tuple[str, ...]
) -> Iterator[_Outcome]:
    rules = schema.rules
    if not (rules.checks or rules.unique) or not parsed:
        return
    frame = pd.DataFrame({n: _for_checks(column, schema.kinds[n]) for n, column in parsed.items()})
    unique = rules.unique or []
    for columns in [unique] if unique and isinstance(unique[0], str) else unique:
        if set(columns) != set(key) and set(columns) <= set(frame):
            repeated = frame.duplicated(list(columns), keep=False) & frame[
                list(columns)
            ].notna().all(axis=1)
            yield tuple(columns), "is not unique", repeated.to_numpy(), True
    readable = ~np.any([column.unreadable for column in parsed.values()], axis=0)
    for check in rules.checks:
        if check.name == "compare_columns":
            columns = (check.statistics["left"], check.statistics["right"])
            if set(columns) <= set(frame):
                yield _apply(check, frame, columns, len(frame))
        elif set(schema.required) <= set(frame):
            yield _apply(check, frame[readable], (), len(frame))


def _for_checks(column: Parsed, kind: Kind) -> pd.Series:
    """The column with the type that the rule's author expects."""
    if kind is Kind.TEXT:
        return column.values.astype("str")
    return column.values.astype("boolean") if kind is Kind.BOOLEAN else column.values


def _apply(
    check: pa.Check, values: pd.Series | pd.DataFrame, columns: tuple[str, ...], n_rows: int
) -> _Outcome:
    rule = _wording(check)
    try:
        passed = check(values).check_output
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        # The library's message may quote cells, and this one can reach logs.
        raise ConfigurationError(
            f"The rule `{check.error or check.name}` cannot be applied to "
            f"{' and '.join(columns) or 'the table'} ({type(error).__name__}). Does it suit "
            "the dtype?"
        ) from None
    if isinstance(passed, pd.DataFrame):
        passed = passed.all(axis=1)
    if not isinstance(passed, pd.Series):
        return columns, rule, not passed, not check.raise_warning
    failed = np.zeros(n_rows, dtype=bool)
    failed[passed.index[~passed.fillna(False).to_numpy(dtype=bool)]] = True
    return columns, rule, failed, not check.raise_warning


def _wording(check: pa.Check) -> str:
    if check.name in _WORDING and (check.error or check.name).startswith(check.name):
        return _WORDING[check.name].format(
            **{k: label(v) for k, v in (check.statistics or {}).items()}
        )
    return f"breaks the rule `{check.error or check.name}`"
