"""For each numeric field of a suspect record: if it alone is wrong, what should it have been?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from regcheck.checks.batch import Batch
from regcheck.checks.expectation import Expectation
from regcheck.checks.features import FITTED, SCALES, Features, View, on_scale
from regcheck.checks.ranges import Ranges
from regcheck.stats.arrays import Positions, Vector

_HOPELESS = 1e12  # Stands for a surprise that cannot be computed.
_CELLS_TOGETHER = 2**21  # A few records are tried with all their fields at once.


@dataclass(frozen=True, eq=False)
class Field:
    """What the rest of each record says about one of its fields.

    Attributes
    ----------
    mean, deviation : ndarray
        Of the field on the formula's scale, to which `forward` takes a value.
    surprise : ndarray
        How unlikely the rest of the record is, as a chi-squared. Low if this field is the fault.
    """

    name: str
    observed: Vector
    mean: Vector
    deviation: Vector
    surprise: Vector
    whole: bool
    forward: Callable[[Vector], Vector]
    backward: Callable[[Vector], Vector]

    def deviates(self, values: Vector) -> Vector:
        """How many standard deviations each value is from what is expected."""
        return np.nan_to_num((self.forward(values) - self.mean) / self.deviation, nan=1e6).clip(
            -1e6, 1e6
        )


@dataclass(frozen=True, eq=False)
class Records:
    """Some rows of a batch, which can be scored again with other values in them."""

    batch: Batch
    features: Features
    expectation: Expectation
    ranges: Ranges
    columns: dict[str, Any]
    n_rows: int

    @classmethod
    def of(
        cls,
        batch: Batch,
        features: Features,
        expectation: Expectation,
        ranges: Ranges,
        rows: Positions,
    ) -> Records:
        columns = {name: values[rows] for name, values in batch.columns.items()}
        return cls(batch, features, expectation, ranges, columns, len(rows))

    def take(self, rows: Positions) -> Records:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, n_rows=len(rows))

    def changed(self, values: dict[str, Vector]) -> Records:
        return replace(self, columns=self.columns | values)

    def residuals(self) -> tuple[Vector, Vector]:
        """From the expectation, with the standard deviation of the noise."""
        encoded = self.batch.setup.encode(self.batch.encoded.encoder, self.columns, self.n_rows)
        table = self.columns | (
            {FITTED: encoded.scatter(encoded.offset)}
            if self.batch.setup.deployed and encoded.offset is not None
            else {}
        )
        view = View(self.features, table, replace(encoded.design, intercept=True), encoded.rows)
        scored = self.expectation.score(view, encoded)
        # Far outside the range the fit's own error is huge, and would excuse anything.
        variances = scored.variances + np.minimum(scored.errors, scored.variances)
        glm = scored.linearised
        slopes = 1.0 if glm is None else glm.observed.family.slope(glm.means)  # Back from the link.
        residuals = scored.residuals if glm is None else encoded.response - glm.means
        return encoded.scatter(residuals), encoded.scatter(np.sqrt(variances) * slopes)

    def surprise(self) -> Vector:
        residuals, deviations = self.residuals()
        distance = self._distance(self.ranges.standardised(self.columns))
        return np.nan_to_num(distance + (residuals / deviations) ** 2, nan=_HOPELESS)

    def fields(self) -> list[Field]:
        """The response first, then each numeric predictor."""
        scores = self.ranges.standardised(self.columns)
        response = self.batch.setup.formula.responses[0]
        names = [name for name in self.ranges.predictors if name != response]
        together = max(_CELLS_TOGETHER // (2 * self.n_rows * len(self.columns)), 1)
        fields = [self._response(response, scores)]
        for start in range(0, len(names), together):
            fields += self._predictors(names[start : start + together], scores)
        return fields

    def _distance(self, scores: Vector) -> Vector:
        if not len(scores):
            return np.zeros(self.n_rows)
        return np.einsum("ij,ij->j", scores, self.ranges.precision @ scores)

    def _response(self, name: str, scores: Vector) -> Field:
        encoder = self.batch.encoded.encoder
        assert encoder is not None
        expression, observed = encoder.formula.response, self.columns[name]
        assert expression is not None

        def forward(values: Vector) -> Vector:
            return expression.evaluate(self.columns | {name: values}, encoder.state)[
                expression.text
            ]

        function = expression.function_of_column
        if expression.bare_column or (function and function in SCALES):
            backward = SCALES[function][1]
        else:
            backward = _inverse(forward, self.ranges.response.seen, self.n_rows)
        if self.batch.setup.family and expression.bare_column:
            backward = partial(np.maximum, 0.0)
        residuals, deviations = self.residuals()
        mean, surprise = forward(observed) - residuals, self._distance(scores)
        whole = self.ranges.response.whole
        return Field(name, observed, mean, deviations, surprise, whole, forward, backward)

    def _predictors(self, names: list[str], scores: Vector) -> list[Field]:
        """Start from what the other predictors imply, and move as far as the response asks.

        These are Gauss-Newton steps through the real formula, so any transform of a field works.
        Arrays have a row for each field.
        """
        ranges, n_rows = [self.ranges.predictors[name] for name in names], self.n_rows
        own = [list(self.ranges.predictors).index(name) for name in names]
        centre, spread, low, high = np.array([(r.mean, r.spread, *r.seen) for r in ranges]).T[
            ..., None
        ]
        precision = self.ranges.precision.diagonal()[own, None]
        implied, distance = np.empty((2, len(names), n_rows))
        for k, j in enumerate(own):
            others = scores.copy()
            others[j] = 0
            others[j] = implied[k] = -(self.ranges.precision[j] @ others) / precision[k]
            distance[k] = self._distance(others)
        mean = prior = centre + spread * implied
        variance, step = spread**2 / precision, (high - low) / 20
        copies = self.take(np.tile(np.arange(n_rows), 2 * len(names)))
        for _ in range(2):
            at = np.clip(mean, low, high - step)
            values = {name: copies.columns[name].reshape(-1, 2, n_rows).copy() for name in names}
            for k, (name, field) in enumerate(zip(names, ranges, strict=True)):
                values[name][k] = SCALES[field.scale][1](np.array([at[k], at[k] + step[k]]))
            changed = copies.changed({name: trial.ravel() for name, trial in values.items()})
            residuals, deviations = np.reshape(changed.residuals(), (2, -1, 2, n_rows))
            residual, noise = residuals[:, 0], deviations[:, 0] ** 2
            slope = (residual - residuals[:, 1]) / step
            gap, total = residual - slope * (prior - at), noise + variance * slope**2
            mean = np.where(np.isnan(gap), prior, prior + variance * slope * gap / total)
        deviation = np.sqrt(variance * np.nan_to_num(noise / total, nan=1.0))
        surprise = np.nan_to_num(distance + gap**2 / total, nan=_HOPELESS)
        return [
            Field(
                name,
                self.columns[name],
                mean[k],
                deviation[k],
                surprise[k],
                field.whole,
                partial(on_scale, scale=field.scale),
                SCALES[field.scale][1],
            )
            for k, (name, field) in enumerate(zip(names, ranges, strict=True))
        ]


def _inverse(
    forward: Callable[[Vector], Vector], seen: tuple[float, float], n_rows: int
) -> Callable[[Vector], Vector]:
    """Invert a response such as ``log(y + 1)`` by bisection, near the values seen."""
    width = seen[1] - seen[0]
    rising = forward(np.full(n_rows, seen[1])) > forward(np.full(n_rows, seen[0]))

    def backward(targets: Vector) -> Vector:
        low = np.full(n_rows, seen[0] / 100 if seen[0] > 0 else seen[0] - 10 * width)
        high = np.full(n_rows, seen[1] + 10 * width)
        for _ in range(50):
            middle = (low + high) / 2
            values = forward(middle)
            too_high = np.where(np.isnan(values), middle > seen[0], (values > targets) == rising)
            low, high = np.where(too_high, low, middle), np.where(too_high, middle, high)
        return (low + high) / 2

    return backward
