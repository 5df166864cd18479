"""Where the numeric fields of good records lie, alone and together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regcheck.checks.batch import Batch
from regcheck.checks.features import on_scale, scale_of
from regcheck.stats.arrays import Mask, Matrix, Positions, Vector, sample_of

_SAMPLE = 20_000


@dataclass(frozen=True)
class Range:
    """One field, on the formula's `scale`. Values beyond `far` are nothing like any seen."""

    scale: str | None
    mean: float
    spread: float
    seen: tuple[float, float]
    far: tuple[float, float]
    whole: bool

    @classmethod
    def of(cls, values: Vector, rows: Positions, sample: Positions, scale: str | None) -> Range:
        some = on_scale(values[sample], scale)
        extremes = on_scale(np.array([values[rows].min(), values[rows].max()]), scale)
        low, middle, high = np.quantile(some, [0.005, 0.5, 0.995])
        # At least twice as far out as the extreme, so that a long tail is not mistaken.
        margins = np.maximum(1.5 * (high - low), np.abs(extremes - middle))
        far = extremes + np.where(margins > 0, margins, np.ptp(extremes) or np.inf) * [-1, 1]
        return cls(
            scale,
            float(some.mean()),
            float(some.std()),
            (float(extremes[0]), float(extremes[1])),
            (float(far[0]), float(far[1])),
            bool(np.all(values[sample] % 1 == 0)),
        )


@dataclass(frozen=True, eq=False)
class Ranges:
    """`precision` is the inverse correlation matrix of the `predictors`."""

    predictors: dict[str, Range]
    precision: Matrix
    response: Range

    @classmethod
    def of(cls, batch: Batch, counted: Mask) -> Ranges:
        formula, rows = batch.setup.formula, np.flatnonzero(counted)
        sample = sample_of(rows, _SAMPLE)
        ranges = {
            name: Range.of(batch.columns[name], rows, sample, scale_of(formula, name))
            for name in formula.predictors
            if isinstance(batch.columns[name], np.ndarray)
        }
        ranges = {name: field for name, field in ranges.items() if field.spread > 0}
        response = Range.of(batch.columns[formula.responses[0]], rows, sample, None)
        scores = cls(ranges, np.zeros(0), response).standardised(
            {n: batch.columns[n][sample] for n in ranges}
        )
        correlation = scores @ scores.T / len(sample) + 1e-6 * np.eye(len(ranges))
        return cls(ranges, np.linalg.inv(correlation), response)

    def standardised(self, columns: dict[str, Vector]) -> Matrix:
        return np.array(
            [
                (on_scale(columns[name], field.scale) - field.mean) / field.spread
                for name, field in self.predictors.items()
            ],
            ndmin=2,
        )[: len(self.predictors)]

    def beyond(self, batch: Batch) -> Mask:
        """The rows in which any predictor is outside the range that was seen."""
        outside = np.zeros(batch.n_rows, dtype=bool)
        for name, field in self.predictors.items():
            scaled = on_scale(batch.columns[name], field.scale)
            outside |= (scaled < field.seen[0]) | (scaled > field.seen[1])
        return outside

    def far(self, batch: Batch) -> dict[str, Mask]:
        """For each predictor that has any, the rows that are far outside its range."""
        found = {}
        for name, field in self.predictors.items():
            values = batch.columns[name]
            low, high = on_scale(np.array([values.min(), values.max()]), field.scale)
            if low < field.far[0] or high > field.far[1]:
                scaled = on_scale(values, field.scale)
                found[name] = (scaled < field.far[0]) | (scaled > field.far[1])
        return found
