"""The residuals' sizes, which the tests of spread look at."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from regcheck.stats.arrays import Mask
from regcheck.stats.design import Design
from regcheck.stats.fit import Fit
from regcheck.stats.glm import Linearised
from regcheck.stats.patterns import Evidence

_LARGEST_SIZE = 5.0  # In mean sizes. Larger residuals are cut to this in tests of spread.
_MOST_LEVERAGE = 0.9  # A row with more says next to nothing about the spread.
_NORMAL_NOISE = 0.5  # The squared coefficient of variation of a size is 0.57 for normal noise.


@dataclass(frozen=True, eq=False)
class Spread:
    """Each fit holds one value per row, fitted by a constant.

    Attributes
    ----------
    sizes : Fit
        Relative to their mean.
    tested : Fit
        A form of them in which a change reads as a change in the log of the spread.
    overall : Evidence
        On the log of their level, which is `absolute` if it should be 0, as for counts.
    """

    sizes: Fit
    tested: Fit
    overall: Evidence
    absolute: bool = False


def spread_of(fit: Fit, glm: Linearised | None, counted: Mask, floor: float) -> Spread | None:
    """None for a yes-or-no response, whose spread follows from its mean."""
    if glm is None:
        sizes, mean = residual_sizes(fit, floor)
        # Roots are nearly symmetric, so that a small level cannot raise a false alarm.
        roots = np.sqrt(sizes.response)
        tested = Fit.of(
            sizes.design, roots * (2 * sizes.mass / sizes.weigh(roots).sum()), sizes.weights
        )
        return Spread(sizes, tested, _level(sizes, mean))
    observed, means = glm.observed, glm.means_after(fit)
    if observed.family.is_binomial and np.all(observed.response % 1 == 0):
        return None
    sizes, mean = _relative(observed.sizes(means, glm.dispersion), fit)
    if not observed.family.counts:
        return Spread(sizes, sizes, _level(sizes, mean))

    weights, gaps = observed.weights[counted], (observed.response - means)[counted]
    means, dispersion = means[counted], glm.dispersion_after(fit, counted)
    variances = weights * observed.family.variance(means)
    # Each row's part in the log of the ratio; the last term allows for the fitted mean.
    growth = 1 - 2 * means if observed.family.is_binomial else 1.0
    parts = ((weights * gaps) ** 2 / dispersion - variances - growth * weights * gaps) / (
        2 * variances.mean()
    )
    overall = Evidence.of_estimate(
        math.log(dispersion) / 2, len(parts), max(float(parts.var()), _NORMAL_NOISE), len(parts)
    )
    return Spread(sizes, sizes, overall, absolute=True)


def residual_sizes(fit: Fit, floor: float) -> tuple[Fit, float]:
    """The absolute residuals relative to their mean, and that mean."""
    slack = 1 - np.minimum(fit.leverage, _MOST_LEVERAGE)
    return _relative(np.maximum(np.abs(fit.weighted_residuals) / np.sqrt(slack), floor), fit)


def _relative(sizes: np.ndarray, fit: Fit) -> tuple[Fit, float]:
    used = np.sign(fit.weigh(np.ones(len(sizes))))
    counted = used * (fit.leverage < _MOST_LEVERAGE)
    counted = counted if counted.any() else used
    sizes = np.clip(sizes, 1e-150, max(_LARGEST_SIZE * (sizes @ counted) / counted.sum(), 1e-150))
    mean = float(sizes @ counted / counted.sum())
    return Fit.of(Design(len(sizes), intercept=True), sizes / mean, counted), mean


def _level(sizes: Fit, mean: float) -> Evidence:
    solution = sizes.solution
    noise = max(solution.rss / max(solution.df_residual, 1), _NORMAL_NOISE)
    return Evidence.of_estimate(math.log(mean), sizes.mass, noise, solution.n_used)
