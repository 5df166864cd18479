"""Apply every rule to every cell, so that one bad cell hides no other.

pandera's own lazy validation skips a column's checks once a cell fails to parse, and lists
only some failures. So the cells are parsed first, and each pandera check then gives its mask.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regcheck.errors import ConfigurationError
from regcheck.intake.cells import Kind, Parsed, parse_columns, readings_shown
from regcheck.intake.clues import Clues
from regcheck.intake.keys import Keys
from regcheck.intake.schema import Schema
from regcheck.intake.table import Table, cells_at
from regcheck.models.levels import label
from regcheck.stats.arrays import Mask, Positions, found_in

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

    def among(self, rows: Positions) -> Violation:
        """For a table of only these rows, which must be in rising order."""
        return replace(self, rows=found_in(rows, self.rows))


@dataclass(frozen=True, eq=False, kw_only=True)
class Validated:
    """A table's typed columns, under the schema's names, and every rule that it breaks.

    `table_faults` holds the rules that the table breaks as a whole, with their columns.
    `readings` are the decimal marks and orders of dates that were chosen, given the `clues`.
    `cells` hold every row as it arrived, or only the `spelt` ones.
    """

    table: Table
    cells: dict[str, pd.Series]
    columns: dict[str, pd.Series]
    keys: Keys
    violations: tuple[Violation, ...]
    table_faults: tuple[tuple[tuple[str, ...], str], ...] = ()
    absent: tuple[str, ...] = ()
    respelt: dict[str, dict[str, str]] = field(default_factory=dict)
    clues: dict[str, Clues] = field(default_factory=dict)
    readings: dict[str, str] = field(default_factory=dict)
    spelt: Positions | None = None

    @classmethod
    def bare(
        cls,
        positions: Positions,
        columns: dict[str, pd.Series],
        key_parts: Sequence[pd.Series] = (),
        violations: Sequence[Violation] = (),
    ) -> Validated:
        """Some rows of a batch with their typed values, but not their cells as they arrived."""
        return cls(
            table=Table(pd.DataFrame(index=range(len(positions))), positions=positions),
            cells={},
            columns=columns,
            keys=Keys(len(positions), tuple(key_parts), positions),
            violations=tuple(violation for violation in violations if len(violation.rows)),
        )

    def take(self, rows: Positions) -> Validated:
        """Some of the rows, in rising order, with what was found in the whole."""
        taken = partial(cells_at, rows)
        table = replace(self.table.take(rows), readings=self.readings)
        violations = [violation.among(rows) for violation in self.violations]
        return replace(
            self,
            table=table,
            cells={name: taken(column) for name, column in self.cells.items()},
            columns={name: taken(column) for name, column in self.columns.items()},
            keys=Keys(len(rows), tuple(map(taken, self.keys.parts)), table.positions),
            violations=tuple(violation for violation in violations if len(violation.rows)),
        )

    def beside(self, bare: Validated) -> Validated:
        """The `bare` rows, which include these, with all that is known about these."""
        own = bare.table.rows_at(self.table.in_batch(np.arange(len(self.table))))
        violations = tuple(replace(v, rows=own[v.rows]) for v in self.violations)
        return replace(
            self,
            table=bare.table,
            columns=bare.columns,
            keys=bare.keys,
            violations=violations,
            spelt=own,
        )

    @cached_property
    def barred(self) -> Mask:
        rows = np.zeros(len(self.table), dtype=bool)
        for violation in self.violations:
            rows[violation.rows] |= violation.bars
        return rows

    def spelling(self, column: str, rows: Positions) -> list[str]:
        """Cells as they arrived."""
        cells = self.cells[column].take(
            rows if self.spelt is None else np.searchsorted(self.spelt, rows)
        )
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
    parsed = parse_columns(typed, schema.kinds, table.options, known_levels or {}, table.readings)
    absent = tuple(name for name in dict.fromkeys((*key, *schema.columns)) if name not in cells)
    key_columns = [
        parsed[name].values if schema.kinds.get(name) is Kind.DATE else cells[name]
        for name in key
        if name in cells
    ]
    keys = Keys.of(len(table), key_columns if len(key_columns) == len(key) else [], table.positions)
    values = {name: column.values for name, column in parsed.items()}

    outcomes = [
        *[(tuple(key), "is a missing key", keys.missing(), True)] * bool(keys.parts),
        *(
            (rule.columns, rule.wording, repeated(rule.values), True)
            for rule in unique_rules(values, keys, schema, tuple(key))
        ),
        *(
            outcome
            for name, column in parsed.items()
            for outcome in _column_rules(name, column, schema, tuple(key))
        ),
        *_table_rules(parsed, schema),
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
    clues = {name: column.clues for name, column in parsed.items() if column.clues}
    return Validated(
        table=table,
        cells=cells,
        columns=values,
        keys=keys,
        violations=tuple(violations),
        table_faults=tuple(faults),
        absent=absent,
        respelt={name: column.respelt for name, column in parsed.items() if column.respelt},
        clues=clues,
        readings=readings_shown(clues, schema.kinds, table.options, refuse=False)
        | (table.readings or {}),
    )


# Columns, the rule's wording, the failing rows (or whether the whole fails), and if it bars them.
_Outcome = tuple[tuple[str, ...], str, Mask | bool, bool]


@dataclass(frozen=True, eq=False)
class UniqueRule:
    """No two rows may have the same `values`, unless one of those is missing."""

    columns: tuple[str, ...]
    wording: str
    values: pd.DataFrame


def unique_rules(
    values: Mapping[str, pd.Series], keys: Keys, schema: Schema, key: tuple[str, ...]
) -> Iterator[UniqueRule]:
    if keys.parts:
        yield UniqueRule(key, "is a duplicate key", pd.DataFrame(dict(enumerate(keys.parts))))
    together = schema.rules.unique or []
    for columns in (
        *([name] for name, column in schema.rules.columns.items() if column.unique),
        *([together] if together and isinstance(together[0], str) else together),
    ):
        if set(columns) != set(key) and set(columns) <= set(values):
            frame = pd.DataFrame({name: values[name] for name in columns})
            yield UniqueRule(tuple(columns), "is not unique", frame)


def repeated(values: pd.DataFrame) -> Mask:
    """Every row that shares its values, since nothing says which of them is right."""
    complete = values.notna().all(axis=1).to_numpy(copy=True)
    # With gaps among them, long integers would be compared as doubles.
    complete[complete] = values[complete].duplicated(keep=False)
    return complete


def _column_rules(
    name: str, column: Parsed, schema: Schema, key: tuple[str, ...]
) -> Iterator[_Outcome]:
    rules, values = schema.rules.columns[name], column.values
    yield (name,), _UNREADABLE[schema.kinds[name]], column.unreadable, True
    if not rules.nullable and name not in key:
        yield (name,), "is missing", values.isna().to_numpy() & ~column.unreadable, True
    if rules.checks:
        readable = _for_checks(column, schema.kinds[name])[~column.unreadable]
        for check in rules.checks:
            yield _apply(check, readable, (name,), len(values))


def _table_rules(parsed: Mapping[str, Parsed], schema: Schema) -> Iterator[_Outcome]:
    rules = schema.rules
    if not rules.checks or not parsed:
        return
    frame = pd.DataFrame({n: _for_checks(column, schema.kinds[n]) for n, column in parsed.items()})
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
