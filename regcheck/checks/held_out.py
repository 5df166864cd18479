"""How well a model predicts each row without it, on the response's own scale."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from regcheck.checks.batch import Batch
from regcheck.models.linear_model import LOG_BASES, smearing
from regcheck.stats.arrays import Vector
from regcheck.stats.fit import Fit
from regcheck.stats.glm import GlmFit

_MOST_LEVERAGE = 0.99


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One value per row of the table; NaN where there is none.

    Attributes
    ----------
    losses : ndarray
        Minus the log of the density that the model gives the response as it was recorded.
        This is what lets a log response or other weights be compared with the plain model.
    errors : ndarray
        The response less its predicted mean, where the formula's left side can be undone.
    """

    losses: Vector
    errors: Vector


def held_out(batch: Batch, fit: Fit, dispersion: float) -> HeldOut:
    """Exact leave-one-out values; one step from exact for a GLM, whose `dispersion` is given."""
    encoded, solution = batch.encoded, fit.solution
    weights = fit.weigh(np.ones(batch.n_rows))
    slack = np.where((weights > 0) & (fit.leverage < _MOST_LEVERAGE), 1 - fit.leverage, np.nan)
    deleted = fit.residuals / slack
    if isinstance(fit, GlmFit):
        observed = fit.observed
        means = observed.means(fit.response - deleted)
        losses = (
            observed.weights
            * observed.family.deviances(observed.response, means)
            / (2 * dispersion)
        )
        return HeldOut(encoded.scatter(losses), encoded.scatter(observed.response - means))

    encoder, name = encoded.encoder, batch.setup.formula.responses[0]
    assert encoder is not None
    response, y = encoder.formula.response, batch.columns[name]
    assert response is not None
    step = 1e-6 * np.maximum(np.abs(y), 1e-6 * y.std())
    nudged = response.evaluate(batch.columns | {name: y + step}, encoder.state)[response.text]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        rest = np.maximum(solution.rss - weights * deleted**2 * slack, 1e-12 * solution.rss)
        variances = rest / max(solution.df_residual - 1, 1) / weights / slack
        jacobian = (
            1.0 if response.bare_column else np.abs(nudged - encoded.observed_response) / step
        )
        losses = (np.log(variances) + deleted**2 / variances) / 2 - np.log(jacobian)
        errors = deleted if response.bare_column else np.full(batch.n_rows, np.nan)
        if base := LOG_BASES.get(response.function_of_column or ""):
            errors = y - y * base**-deleted * smearing(fit, base)
    return HeldOut(encoded.scatter(losses), encoded.scatter(errors))


@dataclass(frozen=True)
class Gain:
    """`mean` is the gain in log-density per row: 0.1 is like errors that are 10% smaller."""

    n_rows: int
    mean: float
    standard_error: float
    error_before: float
    error_after: float

    @classmethod
    def between(cls, before: HeldOut, after: HeldOut) -> Gain:
        """On the rows that both models can predict."""
        common = np.isfinite(before.losses) & np.isfinite(after.losses)
        gains = before.losses[common] - after.losses[common]
        if len(gains) < 2:
            return cls(len(gains), math.nan, math.nan, math.nan, math.nan)
        old, new = (float(np.sqrt(np.mean(side.errors[common] ** 2))) for side in (before, after))
        return cls(
            len(gains),
            float(gains.mean()),
            float(gains.std(ddof=1) / math.sqrt(len(gains))),
            old,
            new,
        )

    @property
    def interval(self) -> tuple[float, float]:
        """About 95%."""
        return self.mean - 2 * self.standard_error, self.mean + 2 * self.standard_error
