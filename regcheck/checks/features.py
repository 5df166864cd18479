"""The columns that patterns are sought in, on scales that are fixed by the reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from regcheck.models.formula import Formula
from regcheck.models.levels import as_levels, codes_in, level_counts
from regcheck.stats.arrays import Positions, Vector, sample_of
from regcheck.stats.design import Cells, Design
from regcheck.stats.least_squares import Solution

FITTED = ""  # Stands for the fitted values among the features' names; no column is called so.
MOST_LEVELS = 300  # A column's rarer levels are pooled.
SCALES: dict[str | None, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    None: (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "log2": (np.log2, np.exp2),
    "log10": (np.log10, lambda values: 10.0**values),
    "log1p": (np.log1p, np.expm1),
    "sqrt": (np.sqrt, lambda values: np.square(np.maximum(values, 0))),
}
_KNOTS = 33
_QUANTILE_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class Numeric:
    """A numeric column, on the `scale` (such as log) on which the formula sees it.

    `knots` are quantiles, from the least value to the greatest, and `ranks` their standardised
    ranks. `linear` says whether the model holds the column itself on that scale.
    """

    scale: str | None
    knots: Vector
    ranks: Vector
    centre: float
    spread: float
    linear: bool

    @classmethod
    def of(cls, ordered: Vector, scale: str | None, *, linear: bool) -> Numeric:
        knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int)])
        distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
        knots = distinct if len(distinct) <= _KNOTS else knots
        below, upto = (np.searchsorted(ordered, knots, side) for side in ("left", "right"))
        ranks = ((below + upto) / len(ordered) - 1) * np.sqrt(3)
        low, centre, high = np.quantile(ordered[:: max(len(ordered) // 2000, 1)], [0.05, 0.5, 0.95])
        spread = (high - low) / 3.3 or (knots[-1] - knots[0]) / 2
        return cls(scale, knots, ranks, float(centre), float(spread), linear)


@dataclass(frozen=True)
class Levels:
    """A categorical column's levels, the most frequent first. `pooled` counts those left out."""

    levels: tuple[str, ...]
    pooled: int = 0


@dataclass(frozen=True, eq=False)
class Features:
    """Every column that varies, by name. `line` gives the fitted values."""

    columns: dict[str, Numeric | Levels]
    predictors: tuple[str, ...]
    line: Solution

    def is_numeric(self, name: str) -> bool:
        return isinstance(self.columns[name], Numeric)

    def numeric(self, name: str) -> Numeric:
        feature = self.columns[name]
        assert isinstance(feature, Numeric)
        return feature

    def levels(self, name: str) -> tuple[str, ...]:
        feature = self.columns[name]
        assert isinstance(feature, Levels)
        return feature.levels

    def is_outside(self, name: str) -> bool:
        return name != FITTED and name not in self.predictors


def learn_features(
    formula: Formula, table: Mapping[str, Any], design: Design, line: Solution, rows: Positions
) -> Features:
    """Describe each column of the table from some of its `rows`."""
    sample = sample_of(rows, _QUANTILE_ROWS)
    columns: dict[str, Numeric | Levels] = {}
    for name, values in table.items():
        if name == FITTED:
            continue
        if isinstance(values, np.ndarray):
            scale = scale_of(formula, name)
            ordered = np.sort(on_scale(values[sample], scale))
            ordered = ordered[: np.searchsorted(ordered, np.inf)]
            if len(ordered) and np.any((ordered > ordered[0]) & (ordered < ordered[-1])):
                linear = _is_linear(formula, name, scale)
                columns[name] = Numeric.of(ordered, scale, linear=linear)
                continue
            values = as_levels(pd.Series(values))
        counts = level_counts(values[rows])
        levels = sorted(counts, key=lambda level: -counts[level])
        if len(levels) > 1:
            columns[name] = Levels(tuple(levels[:MOST_LEVELS]), max(len(levels) - MOST_LEVELS, 0))
    fitted = np.sort(
        table[FITTED][sample] if FITTED in table else line.predict(design.take(sample))
    )
    if len(formula.predictors) > 1 and fitted[-1] - fitted[0] > 1e3 * line.rounding:
        columns[FITTED] = Numeric.of(fitted, None, linear=FITTED not in table)
    return Features(columns, formula.predictors, line)


def scale_of(formula: Formula, name: str) -> str | None:
    scale = formula.scale_of(name)
    return scale if scale in SCALES else None


def on_scale(values: Vector, scale: str | None) -> Vector:
    with np.errstate(divide="ignore", invalid="ignore"):
        return SCALES[scale][0](values)


def _is_linear(formula: Formula, name: str, scale: str | None) -> bool:
    alone = [formula.factors[term[0]] for term in formula.terms if len(term) == 1]
    return any(
        factor.columns == (name,) and (factor.bare_column or scale) and not factor.categorical
        for factor in alone
    )


@dataclass(eq=False)
class View:
    """The features of some rows, each computed when first asked for.

    `table` holds a vector or a Categorical for each column, for the rows of `design`;
    or, in a view of some `rows`, for all the rows that they are taken from.
    """

    features: Features
    table: Mapping[str, Any]
    design: Design
    rows: Positions | None = None
    _cache: dict[tuple[object, ...], Any] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return self.design.n_rows

    def has(self, name: str) -> bool:
        return name == FITTED or name in self.table

    def categorical(self) -> list[str]:
        """The features that have levels, and that these rows have."""
        features = self.features
        return [n for n in features.columns if self.has(n) and not features.is_numeric(n)]

    def take(self, rows: Positions) -> View:
        own = rows if self.rows is None else self.rows[rows]
        return View(self.features, self.table, self.design.take(rows), own)

    def raw(self, name: str) -> Any:
        if name == FITTED and name not in self.table:
            return self.once((name,), lambda: self.features.line.predict(self.design))
        return self.table[name] if self.rows is None else self.table[name][self.rows]

    def scaled(self, name: str) -> Vector:
        """On the formula's scale. A column outside the formula is at its centre where empty."""

        def compute() -> Vector:
            feature = self.features.numeric(name)
            values = on_scale(self.raw(name), feature.scale)
            if self.features.is_outside(name):
                return np.where(np.isnan(values), feature.centre, values)
            return values

        return self.once(("scaled", name), compute)

    def value(self, name: str) -> Vector:
        """Standardised, and held within the reference's range so that no shape runs away."""
        feature = self.features.numeric(name)
        low, high = feature.knots[[0, -1]]
        return self.once(
            ("value", name),
            lambda: (np.clip(self.scaled(name), low, high) - feature.centre) / feature.spread,
        )

    def rank(self, name: str) -> Vector:
        feature = self.features.numeric(name)
        return self.once(
            ("rank", name), lambda: np.interp(self.scaled(name), feature.knots, feature.ranks)
        )

    def cells(self, name: str, most: int = MOST_LEVELS) -> Cells:
        """The `most` frequent levels and one cell for all others, or `most` equal ranges."""

        def compute() -> Cells:
            if self.features.is_numeric(name):
                position = (self.rank(name) / np.sqrt(12) + 0.5) * most
                return Cells(np.clip(position.astype(np.intp), 0, most - 1), most)
            levels = self.features.levels(name)[:most]
            codes = codes_in(as_levels(pd.Series(self.raw(name), copy=False)), levels)
            return Cells(np.where(codes < 0, len(levels), codes), len(levels) + 1)

        if not self.features.is_numeric(name):
            most = min(most, len(self.features.levels(name)))
        return self.once(("cells", name, most), compute)

    def once(self, key: tuple[object, ...], compute: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]
