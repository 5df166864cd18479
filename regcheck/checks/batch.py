"""A table made ready for checking: parsed, validated and encoded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import PlainSerializer, PlainValidator

from regcheck.errors import ConfigurationError, did_you_mean
from regcheck.intake.cells import Kind, infer_kind
from regcheck.intake.schema import Schema
from regcheck.intake.table import Table
from regcheck.intake.validation import Validated, validate
from regcheck.models.encoding import Encoded, Encoder
from regcheck.models.formula import Formula, parse_formula
from regcheck.stats.arrays import EPSILON, Vector, sample_of

StoredSchema = Annotated[
    Schema, PlainValidator(Schema.from_yaml), PlainSerializer(Schema.to_yaml, return_type=str)
]
Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Setup:
    """A model's columns and their rules.

    `lenient` columns are only watched, and no rule was written for them: an unreadable cell
    there is queued, but keeps no row from the fit.
    """

    formula_text: str
    key: tuple[str, ...]
    weights: str | None
    watch: tuple[str, ...]
    lenient: tuple[str, ...]
    schema: StoredSchema

    @property
    def formula(self) -> Formula:
        return parse_formula(self.formula_text)

    @property
    def model_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.formula.columns, *as_names(self.weights)]))

    @property
    def columns(self) -> tuple[str, ...]:
        """All that are read."""
        return tuple(dict.fromkeys([*self.key, *self.schema.columns]))

    @property
    def required(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.key, *self.model_columns, *self.schema.required]))


@dataclass(frozen=True, eq=False)
class Batch:
    setup: Setup
    validated: Validated
    encoded: Encoded

    @classmethod
    def of(cls, validated: Validated, setup: Setup, encoder: Encoder | None = None) -> Batch:
        """Without an encoder, the levels and transforms are learnt from this table."""
        columns = validated.columns
        encoded = (encoder or Encoder(setup.formula_text)).encode(
            columns,
            len(validated.table),
            weights=None if setup.weights is None else columns[setup.weights].rename(setup.weights),
            barred=validated.barred,
            learn=encoder is None,
        )
        return cls(setup, validated, encoded)

    @property
    def n_rows(self) -> int:
        """Of the rows that can be fitted."""
        return len(self.encoded.rows)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """A vector or a Categorical of the fitted rows, for each column of the model or watched."""
        rows = slice(None) if self.n_rows == self.encoded.n_received else self.encoded.rows
        names = dict.fromkeys([*self.setup.model_columns, *self.setup.watch])
        present = {n: self.validated.columns[n] for n in names if n in self.validated.columns}
        return {
            name: (column.array if column.dtype == "category" else column.to_numpy())[rows]
            for name, column in present.items()
        }

    @cached_property
    def explanatory(self) -> dict[str, Any]:
        """The columns that patterns are sought in."""
        names = (*self.setup.formula.predictors, *self.setup.watch)
        return {name: self.columns[name] for name in names if name in self.columns}

    @cached_property
    def weights(self) -> Vector:
        return np.ones(self.n_rows) if self.encoded.weights is None else self.encoded.weights

    @cached_property
    def _some_responses(self) -> Vector:
        return np.unique(self.encoded.response[sample_of(np.arange(self.n_rows), 4096)])

    @property
    def resolution(self) -> float:
        """The smallest step between two responses."""
        return float(np.diff(self._some_responses).min()) if len(self._some_responses) > 1 else 0.0

    @property
    def floor(self) -> float:
        """A residual below this could be rounding, also of numbers written with 15 digits."""
        return max(64 * EPSILON * float(np.quantile(np.abs(self._some_responses), 0.75)), 1e-50)

    def with_column(self, name: str, values: pd.Series) -> Batch:
        """The batch as it would be with other values in a column. The original is not touched."""
        validated = replace(self.validated, columns={**self.validated.columns, name: values})
        return Batch.of(validated, self.setup, self.encoded.encoder)


def as_names(names: Names) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def check_cells(table: Table, setup: Setup, known_levels: Mapping[str, Sequence[str]]) -> Validated:
    validated = validate(table, setup.schema, setup.key, known_levels)
    violations = [
        replace(v, bars=False) if v.columns and set(v.columns) <= set(setup.lenient) else v
        for v in validated.violations
    ]
    return replace(validated, violations=tuple(violations))


def learn_setup(
    table: Table,
    formula: str,
    *,
    key: Names,
    weights: str | None,
    watch: Names,
    schema: object,
    period: str | None = None,
) -> Setup:
    """Settle each column's type and part, from the call and from the table's cells."""
    parsed, given = parse_formula(formula), Schema.of(schema)
    if parsed.response is None:
        raise ConfigurationError(f"The formula {formula!r} has no response. Write it as 'y ~ x'.")
    numbers = {*parsed.computed_columns, *as_names(weights)}
    model = [*parsed.columns, *as_names(weights)]
    named = dict.fromkeys([*as_names(key), *model, *as_names(watch), *as_names(period)])
    positions = table.locate({*named, *given.columns})
    headers = [str(header) for header in table.frame.columns.tolist()]
    for name in named:
        if name not in positions:
            raise ConfigurationError(
                f"The table has no column {name!r}.{did_you_mean(name, headers)} "
                f"Its columns are {', '.join(headers[:30])}{', ...' * (len(headers) > 30)}."
            )
    if watch is None:
        taken = set(positions.values())
        others = [h for j, h in enumerate(headers) if j not in taken and headers.count(h) == 1]
        positions |= {name.strip(): headers.index(name) for name in others if name.strip()}
    series = [column for _, column in table.frame.items()]
    cells = {name: series[j] for name, j in sorted(positions.items(), key=lambda item: item[1])}

    def kind_of(name: str) -> Kind:
        if name in given.kinds:
            return given.kinds[name]
        if name in parsed.declared_categorical:
            return Kind.TEXT
        kind = infer_kind(cells[name], typed=table.typed)
        return Kind.NUMBER if name in numbers and kind is not Kind.BOOLEAN else kind

    kinds = {name: kind_of(name) for name in cells if name not in as_names(key) or name in model}
    for name in numbers:
        if kinds[name] in (Kind.TEXT, Kind.DATE):
            raise ConfigurationError(
                f"The model computes with {name!r}, so its dtype must be numeric."
            )
    if watch is None:
        periods = None if period is None else cells[period]
        watch = [
            n for n in kinds if n not in named and _is_worth_watching(cells[n], kinds[n], periods)
        ]
    watched = tuple(name for name in as_names(watch) if name not in model)
    for name in watched:
        if kinds.setdefault(name, kind_of(name)) is Kind.DATE:
            raise ConfigurationError(
                f"{name!r} holds dates, so it can be a period but not watched."
            )
    wanted = dict.fromkeys([*model, *watched, *(n for n in given.columns if n not in given.kinds)])
    return Setup(
        formula_text=formula,
        key=as_names(key),
        weights=weights,
        watch=watched,
        lenient=tuple(name for name in watched if name not in given.columns),
        schema=given.completed({name: kinds.get(name, Kind.TEXT) for name in wanted}, model),
    )


def _is_worth_watching(cells: pd.Series, kind: Kind, periods: pd.Series | None) -> bool:
    """Not a date, an identifier or free text; nor a column that only tells the periods apart."""
    if kind is Kind.DATE:
        return False
    values = cells.astype("str") if cells.dtype == object else cells
    distinct = values.nunique()
    if distinct < 2 or (kind is Kind.TEXT and 2 * distinct > len(values)):
        return False
    if distinct == len(values) > 10:
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        if np.all(numbers == np.round(numbers)) and np.ptp(numbers) < 2 * len(numbers):
            return False  # Row numbers.
    return periods is None or values.groupby(periods.to_numpy()).nunique().max() > 1
