"""A table made ready for checking: parsed, validated and encoded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import PlainSerializer, PlainValidator

from regcheck.checks.census import Census
from regcheck.checks.features import FITTED
from regcheck.checks.sampling import Sample
from regcheck.checks.variance import VarianceModel
from regcheck.intake.schema import Schema
from regcheck.intake.stacks import Stack, every_row
from regcheck.intake.table import Table
from regcheck.intake.validation import Validated, validate
from regcheck.models.encoding import Encoded, Encoder
from regcheck.models.formula import Formula, parse_formula
from regcheck.stats.arrays import EPSILON, Mask, Positions, Vector, found_in, sample_of
from regcheck.stats.families import Family
from regcheck.stats.passes import Blocks

StoredSchema = Annotated[
    Schema, PlainValidator(Schema.from_yaml), PlainSerializer(Schema.to_yaml, return_type=str)
]
ESTIMATES = "regcheck's estimates"  # The column in which a user's regressor puts its predictions.
Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Setup:
    """A model's columns and their rules.

    Attributes
    ----------
    raw_predictions : bool
        Whether `predictions` are in the response's own units although the formula transforms it,
        or are per unit of exposure.
    estimated : bool
        Whether a user's regressor supplies the predictions.
    lenient : tuple of str
        Columns that are only watched, and have no rule written for them: an unreadable cell there
        is queued, but keeps no row from the fit.
    """

    formula_text: str
    key: tuple[str, ...]
    weights: str | None
    variance: VarianceModel | None = None
    family: Family | None = None
    exposure: str | None = None
    predictions: str | None = None
    raw_predictions: bool = False
    estimated: bool = False
    watch: tuple[str, ...]
    lenient: tuple[str, ...]
    schema: StoredSchema

    @property
    def formula(self) -> Formula:
        return parse_formula(self.formula_text)

    @property
    def model_columns(self) -> tuple[str, ...]:
        extras = filter(
            None,
            (
                self.weights,
                self.variance.column if self.variance else None,
                self.exposure,
                self.predictions,
            ),
        )
        return tuple(dict.fromkeys([*self.formula.columns, *extras]))

    @property
    def family_options(self) -> dict[str, Any]:
        """As the estimators take them."""
        name = self.family.name if self.family else "gaussian"
        return {
            "family": name,
            "power": self.family.power if self.family and name == "tweedie" else None,
        }

    @property
    def deployed(self) -> bool:
        return self.estimated or self.predictions is not None

    def encode(
        self,
        encoder: Encoder | None,
        columns: Mapping[str, Any],
        n_rows: int,
        barred: Mask | None = None,
    ) -> Encoded:
        """Without an encoder, the levels and transforms are learnt from these columns."""

        def named(name: str | None) -> pd.Series | None:
            return None if name is None else pd.Series(columns[name], name=name, copy=False)

        predictions = named(ESTIMATES if ESTIMATES in columns else self.predictions)
        if predictions is not None and self.raw_predictions:
            predictions = pd.Series(
                self.on_model_scale(predictions.to_numpy(), columns), name=predictions.name
            )
        encode = partial(
            (encoder or Encoder(self.formula_text, family=self.family)).encode,
            columns,
            n_rows,
            exposure=named(self.exposure),
            predictions=predictions,
            barred=barred,
            learn=encoder is None,
        )
        encoded = encode(weights=named(self.weights))
        return encode(weights=self.variance.weights(columns, encoded)) if self.variance else encoded

    def on_model_scale(self, raw: Vector, columns: Mapping[str, Any]) -> Vector:
        if self.exposure is not None:
            return raw * np.asarray(columns[self.exposure])
        response = self.formula.response
        assert response is not None
        inputs = {name: np.asarray(columns[name]) for name in response.columns}
        values = response.evaluate(inputs | {response.columns[0]: raw}, {})[response.text]
        return np.where(np.isnan(values) & ~np.isnan(raw), np.inf, values)

    @property
    def columns(self) -> tuple[str, ...]:
        """All that are read."""
        return tuple(dict.fromkeys([*self.key, *self.schema.columns]))

    @property
    def required(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.key, *self.model_columns, *self.schema.required]))

    def lacks(self, validated: Validated) -> bool:
        """Whether a required column is absent."""
        return bool(set(validated.absent) & set(self.required))


@dataclass(frozen=True, eq=False)
class Extract:
    """The whole of a batch, when only some of its rows are at hand.

    There are a `sample`, over those rows, and `blocks` only if some that can be fitted are not.
    """

    stack: Stack
    census: Census
    sample: Sample | None = None
    blocks: Blocks[Encoded] | None = None


@dataclass(frozen=True, eq=False)
class Batch:
    setup: Setup
    validated: Validated
    encoded: Encoded
    extract: Extract | None = None

    @classmethod
    def of(cls, validated: Validated, setup: Setup, encoder: Encoder | None = None) -> Batch:
        encoded = setup.encode(encoder, validated.columns, len(validated.table), validated.barred)
        return cls(setup, validated, replace(encoded, positions=validated.table.positions))

    @cached_property
    def census(self) -> Census:
        return self.extract.census if self.extract else Census.of(self.encoded)

    def whole(self) -> Validated:
        """Every row, which for an extract must first be brought into memory."""
        return every_row(self.extract.stack) if self.extract else self.validated

    @cached_property
    def sample(self) -> Sample | None:
        """Over the fitted rows."""
        sample = self.extract.sample if self.extract else None
        return sample and sample.take(self.encoded.rows)

    @property
    def n_rows(self) -> int:
        """Of the rows at hand that can be fitted."""
        return len(self.encoded.rows)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """A vector or a Categorical of the fitted rows, for each column of the model or watched."""
        rows = slice(None) if self.n_rows == self.encoded.n_received else self.encoded.rows
        names = dict.fromkeys([*self.setup.model_columns, *self.setup.watch, ESTIMATES])
        present = {n: self.validated.columns[n] for n in names if n in self.validated.columns}
        return {
            name: (column.array if column.dtype == "category" else column.to_numpy())[rows]
            for name, column in present.items()
        }

    @cached_property
    def explanatory(self) -> dict[str, Any]:
        """The columns that patterns are sought in."""
        names = (*self.setup.formula.predictors, *self.setup.watch)
        columns = {name: self.columns[name] for name in names if name in self.columns}
        return columns | ({FITTED: self.encoded.offset} if self.setup.deployed else {})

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

    def fitted_with_keys(self, keys: pa.Array) -> tuple[Validated, Positions]:
        """A table that holds the fitted records with these keys, and their rows in it."""
        if self.extract is None:
            rows = self.validated.keys.rows_with(keys)
            return self.validated, self.encoded.rows[found_in(self.encoded.rows, rows)]
        setup, encoder = self.setup, self.encoded.encoder

        def among(block: Validated) -> Positions:
            return block.table.in_batch(Batch.of(block, setup, encoder).fitted_with_keys(keys)[1])

        positions = np.concatenate(list(self.extract.stack.each(among)))
        return self.extract.stack.select(positions), np.arange(len(positions))

    def with_estimates(self, estimates: Vector) -> Batch:
        """Rows that cannot be fitted anyway get a stand-in, so that their status stays as it is."""
        values = np.full(self.encoded.n_received, 0.5)
        values[self.encoded.rows] = estimates
        return self.with_column(ESTIMATES, pd.Series(values))

    def with_column(self, name: str, values: pd.Series) -> Batch:
        """The batch as it would be with other values in a column. The original is not touched."""
        validated = replace(self.validated, columns={**self.validated.columns, name: values})
        return replace(Batch.of(validated, self.setup, self.encoded.encoder), extract=self.extract)

    def rescaled(self, name: str, factor: float) -> Batch:
        """With a column that is too large by this factor put right."""
        return self.with_column(name, self.validated.columns[name] / factor)


def as_names(names: Names) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def check_cells(table: Table, setup: Setup, known_levels: Mapping[str, Sequence[str]]) -> Validated:
    validated = validate(table, setup.schema, setup.key, known_levels)
    violations = [
        replace(v, bars=False) if v.columns and set(v.columns) <= set(setup.lenient) else v
        for v in validated.violations
    ]
    return replace(validated, violations=tuple(violations))
