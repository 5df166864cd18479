"""From a frame to a design, without ever dropping a row in silence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, partial

import numpy as np
import pandas as pd

from regcheck.errors import ConfigurationError, DataError, did_you_mean
from regcheck.models.expressions import Expression, State
from regcheck.models.formula import Formula, parse_formula
from regcheck.models.levels import MISSING, UNSEEN, as_levels, codes_in, label, level_counts
from regcheck.models.terms import TermColumns, assemble
from regcheck.stats.arrays import Mask, Positions, Vector, found_in
from regcheck.stats.design import Design
from regcheck.stats.families import Family
from regcheck.stats.fit import Fit
from regcheck.stats.glm import Observed, fit_glm_in_parts, glm_at
from regcheck.stats.least_squares import Problem, Solution
from regcheck.stats.passes import Blocks, Parts

LARGEST_VALUE = 1e50  # Keeps the powers that the tests take of a value finite.

Columns = Mapping[str, "pd.Series | Vector | pd.Categorical"]


class Obstacle(StrEnum):
    """Why a row is not fitted. Where several apply, the earliest names the row's status."""

    BROKEN_RULE = "breaks a rule"
    UNDEFINED = "cannot be computed"
    OUT_OF_RANGE = "outside the family's range"
    UNSEEN_LEVEL = "unseen level"
    NEGATIVE_WEIGHT = "negative weight"
    WAITING = "waiting"
    MISSING = "missing value"
    ZERO_WEIGHT = "zero weight"


@dataclass(frozen=True, eq=False)
class Unfitted:
    """The rows that one obstacle keeps out, and the expression and columns where it lies."""

    obstacle: Obstacle
    expression: str
    columns: tuple[str, ...]
    rows: Mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoded:
    """The usable rows of a table as arrays.

    Attributes
    ----------
    offset : ndarray, optional
        A known part of the linear predictor. Without a `family`, it is already taken off
        `response`.
    rows : ndarray
        The position in the table of each row of the design.
    names : dict
        Each coefficient's name, in the formula's order, with its position in the design.
    positions : ndarray, optional
        Where the table is part of a batch, the position in that of each of its rows.
    blocks : Blocks, optional
        That whole batch, if fits are to be made to it.
    """

    encoder: Encoder | None = None
    design: Design
    response: Vector
    weights: Vector | None = None
    family: Family | None = None
    offset: Vector | None = None
    rows: Positions
    n_received: int
    names: dict[str, int]
    terms: tuple[TermColumns, ...] = ()
    unfitted: tuple[Unfitted, ...] = ()
    positions: Positions | None = None
    blocks: Blocks[Encoded] | None = None

    @cached_property
    def places(self) -> Positions:
        """The position in the batch of each row of the design."""
        return self.rows if self.positions is None else self.positions[self.rows]

    @property
    def parts(self) -> Parts[Encoded]:
        return Parts(self, self.blocks)

    @cached_property
    def observed(self) -> Observed | None:
        """The rows as a GLM sees them, if there is a family."""
        if self.family is None:
            return None
        weights = np.ones(len(self.rows)) if self.weights is None else self.weights
        offset = np.zeros(len(self.rows)) if self.offset is None else self.offset
        return Observed(self.family, self.response, weights, offset)

    @property
    def observed_response(self) -> Vector:
        """The formula's left side."""
        return self.response if self.family or self.offset is None else self.response + self.offset

    def fit(self, aside: Mask | None = None) -> Fit:
        """Fit the model without the rows set `aside`."""
        parts = self.parts
        if aside is not None:
            parts = parts.through(partial(Encoded._without, places=self.places[aside]))
        if self.family is None:
            problem = parts.through(lambda part: Problem(part.design, part.response, part.weights))
            return Fit.in_parts(problem, polish=aside is None)
        return fit_glm_in_parts(parts.through(Encoded._for_glm))

    def seen_by(self, solution: Solution, deviance: float = np.nan) -> Fit:
        """These rows, through a solution that is already there."""
        if self.observed is None:
            return Fit(solution, self.design, self.response, self.weights)
        return glm_at(solution, deviance, self.design, self.observed)

    def _without(self, places: Positions) -> Encoded:
        weights = np.ones(len(self.rows)) if self.weights is None else self.weights.copy()
        weights[found_in(self.places, places)] = 0
        return replace(self, weights=weights)

    def _for_glm(self) -> tuple[Design, Observed]:
        assert self.observed is not None
        return self.design, self.observed

    def columns_behind(self, coefficients: Mask) -> list[str]:
        """The table's columns in the terms that have any of these coefficients."""
        terms = [term for term in self.terms if coefficients[list(term.positions)].any()]
        return list(dict.fromkeys(name for term in terms for name in term.columns))

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """One value per row of the table; NaN for the rows that are not in the design."""
        if len(self.rows) == self.n_received:
            return values
        out = np.full((self.n_received, *values.shape[1:]), np.nan)
        out[self.rows] = values
        return out

    def statuses(self) -> pd.Categorical:
        """``fitted``, or the obstacle, for every row of the table."""
        obstacles = list(Obstacle)
        codes = np.full(self.n_received, len(obstacles), dtype=np.int8)
        for entry in self.unfitted:
            codes[entry.rows] = np.minimum(codes[entry.rows], obstacles.index(entry.obstacle))
        return pd.Categorical.from_codes(codes, [*map(str, obstacles), "fitted"], validate=False)


@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula with what it learnt from a table: the levels, and the state of its transforms."""

    text: str
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    state: State = field(default_factory=dict)
    family: Family | None = None

    @cached_property
    def formula(self) -> Formula:
        return parse_formula(self.text)

    def __getstate__(self) -> dict[str, object]:
        return {
            "text": self.text,
            "levels": self.levels,
            "state": self.state,
            "family": self.family,
        }

    def encode(
        self,
        table: Columns,
        n_rows: int,
        *,
        weights: pd.Series | Vector | None = None,
        response: Vector | None = None,
        exposure: pd.Series | Vector | None = None,
        predictions: pd.Series | Vector | None = None,
        barred: Mask | None = None,
        learn: bool = False,
    ) -> Encoded:
        """Encode the rows that can be, and say why the others cannot.

        `response` replaces the formula's left side. `barred` rows broke a rule of the schema.
        A deployed model's `predictions`, on the scale of the left side, become the offset.
        With `learn`, the levels and states come from this table and go into a new encoder.
        """
        encoder = Encoder(self.text, family=self.family) if learn else self
        reader = _Reader(encoder, table, n_rows, learn)
        reader.note(Obstacle.BROKEN_RULE, "", (), barred)
        if response is None:
            response = reader.response()
        else:
            reader.note(Obstacle.WAITING, "y", (), np.isnan(response))
        offset = reader.offset(response, exposure, predictions)
        if offset is not None and self.family is None:
            response = response - offset
        precisions = None if weights is None else reader.weights(weights)
        values = {text: reader.factor(factor) for text, factor in self.formula.factors.items()}

        usable = reader.usable()
        rows = np.flatnonzero(usable)
        taken = slice(None) if len(rows) == n_rows else rows
        factors: dict[str, dict[str, Vector] | Positions] = {}
        for text, value in values.items():
            if isinstance(value, dict):
                factors[text] = {name: column[taken] for name, column in value.items()}
            else:
                if learn:
                    encoder.levels[text] = _levels(self.formula.factors[text], value[taken])
                factors[text] = codes_in(value, encoder.levels[text])[taken]
        design, names, terms = assemble(self.formula, encoder.levels, factors, len(rows))
        return Encoded(
            encoder=encoder,
            design=design,
            response=response[taken],
            weights=None if precisions is None else precisions[taken],
            family=self.family,
            offset=None if offset is None else offset[taken],
            rows=rows,
            n_received=n_rows,
            names=names,
            terms=terms,
            unfitted=tuple(reader.unfitted),
        )


class _Reader:
    """Evaluates a formula's factors on a table, noting each row that has no value."""

    def __init__(self, encoder: Encoder, table: Columns, n_rows: int, learn: bool) -> None:
        self.encoder, self.table, self.n_rows, self.learn = encoder, table, n_rows, learn
        self.unfitted: list[Unfitted] = []

    def note(
        self, obstacle: Obstacle, expression: str, columns: tuple[str, ...], rows: Mask | None
    ) -> None:
        if rows is not None and rows.any():
            self.unfitted.append(Unfitted(obstacle, expression, columns, rows))

    def usable(self) -> Mask:
        usable = np.ones(self.n_rows, dtype=bool)
        for entry in self.unfitted:
            usable &= ~entry.rows
        return usable

    def column(self, name: str) -> pd.Series | Vector | pd.Categorical:
        if name not in self.table:
            raise DataError(
                f"The formula needs a column {name!r}, which the table does not have."
                + did_you_mean(name, self.table)
            )
        return self.table[name]

    def response(self) -> Vector:
        expression = self.encoder.formula.response
        if expression is None:
            raise ConfigurationError(
                f"The formula {self.encoder.text!r} has no response. Write it as 'y ~ x'."
            )
        columns = list(self.numeric(expression, Obstacle.WAITING).values())
        if len(columns) != 1:
            raise ConfigurationError(f"The response {expression.text} must be a single column.")
        return columns[0]

    def offset(
        self,
        response: Vector,
        exposure: pd.Series | Vector | None,
        predictions: pd.Series | Vector | None,
    ) -> Vector | None:
        """Also notes the responses that the family cannot produce."""
        family, formula = self.encoder.family, self.encoder.formula
        if family is not None:
            outside = ~family.admits(response) & ~np.isnan(response)
            self.note(Obstacle.OUT_OF_RANGE, family.support, formula.responses, outside)
        source = exposure if predictions is None else predictions
        if source is None:
            return None
        name = str(getattr(source, "name", "the offset"))
        offset = values = _numbers(source, name)
        self.note(Obstacle.MISSING, name, (name,), np.isnan(values))
        idle = np.zeros(self.n_rows, dtype=bool)
        if family is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                offset = np.log(values) if predictions is None else family.link(values)
            idle = (values == 0) & (response == 0)  # Nothing could happen, and nothing did.
            self.note(Obstacle.ZERO_WEIGHT, name, (name,), idle)
        undefined = ~(np.abs(offset) <= LARGEST_VALUE) & ~np.isnan(values) & ~idle
        self.note(Obstacle.UNDEFINED, "the expected response", (name,), undefined)
        return offset

    def weights(self, values: pd.Series | Vector) -> Vector:
        name = str(getattr(values, "name", "weights"))
        weights = _numbers(values, name)
        self.note(Obstacle.MISSING, name, (name,), np.isnan(weights))
        self.note(Obstacle.NEGATIVE_WEIGHT, name, (name,), weights < 0)
        self.note(Obstacle.UNDEFINED, name, (name,), weights > LARGEST_VALUE)
        self.note(Obstacle.ZERO_WEIGHT, name, (name,), weights == 0)
        return weights

    def factor(self, factor: Expression) -> dict[str, Vector] | pd.Categorical:
        bare = factor.bare_column
        if not self.learn:
            categorical = factor.text in self.encoder.levels
        else:
            categorical = factor.categorical or bool(
                bare and _holds_labels(self.column(bare), bare)
            )
        if not categorical:
            return self.numeric(factor, Obstacle.MISSING)
        if bare:
            values = as_levels(pd.Series(self.column(bare), copy=False))
            self.note(Obstacle.MISSING, factor.text, factor.columns, values.codes == MISSING)
        else:
            values = as_levels(pd.Series(self.numeric(factor, Obstacle.MISSING)[factor.text]))
        if not self.learn:
            unseen = codes_in(values, self.encoder.levels[factor.text]) == UNSEEN
            self.note(Obstacle.UNSEEN_LEVEL, factor.text, factor.columns, unseen)
        return values

    def numeric(self, factor: Expression, if_absent: Obstacle) -> dict[str, Vector]:
        inputs = {name: _numbers(self.column(name), name) for name in factor.columns}
        result = factor.evaluate(inputs, self.encoder.state)
        with np.errstate(over="ignore", invalid="ignore"):
            if all(np.dot(column, column) < LARGEST_VALUE**2 for column in result.values()):
                return result
        undefined = ~np.all([np.abs(column) <= LARGEST_VALUE for column in result.values()], axis=0)
        for name, values in inputs.items():
            absent = np.isnan(values)
            self.note(if_absent, factor.text, (name,), absent)
            undefined &= ~absent
        self.note(Obstacle.UNDEFINED, factor.text, factor.columns, undefined)
        return result


def _holds_labels(values: pd.Series | Vector | pd.Categorical, name: str) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind.startswith(("date", "time")):
        raise DataError(
            f"The column {name!r} holds dates or times. Give the formula a number made from it, "
            f"such as a count of days, or write C({name}) to treat each one as a level."
        )
    if kind == "mixed" or kind == "mixed-integer":
        raise DataError(f"The column {name!r} mixes numbers and text. Give it one type.")
    return kind == "string"


def _numbers(values: pd.Series | Vector | pd.Categorical, name: str) -> Vector:
    """Always doubles: products of integers overflow in silence."""
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        return values
    try:
        if values.dtype.kind not in "mM":
            return pd.Series(values, copy=False).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        pass
    raise DataError(f"The model needs numbers in the column {name!r}, which holds other values.")


def _levels(factor: Expression, values: pd.Categorical) -> tuple[str, ...]:
    levels = list(level_counts(values))
    if factor.base is not None and levels:
        if label(factor.base) not in levels:
            raise ConfigurationError(
                f"The base level in {factor.text} does not occur in the table."
            )
        levels.insert(0, levels.pop(levels.index(label(factor.base))))
    return tuple(levels)
