"""How much a test statistic varies between real periods, which are not random samples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from regcheck.stats.arrays import Vector
from regcheck.stats.significance import log_p_student

_PRIOR_PERIODS = 10  # A few periods say little about the spread, so theory counts as this many.


@dataclass(frozen=True)
class Drift:
    """The distribution across periods of a statistic divided by its degrees of freedom.

    Its mean grows with the rows as ``1 + per_row * n``, because periods really differ. After
    that, its cube root is close to normal (Wilson and Hilferty) whatever the effective degrees
    of freedom, with this `centre` and `spread`.
    """

    per_row: float
    centre: float
    spread: float
    n_periods: int

    @classmethod
    def of(cls, ratios: Vector, n_rows: Vector, df: float) -> Drift:
        roots = np.cbrt(ratios)
        middle = np.median(roots)
        # One wild period must not set the limits for all.
        ratios = np.minimum(roots, middle + 5 * max(np.median(np.abs(roots - middle)), 0.1)) ** 3
        count = len(ratios)
        per_row = max(float(ratios.mean()) * count / (count - 1) - 1, 0) / float(n_rows.mean())
        roots = np.cbrt(ratios / (1 + per_row * n_rows))
        # The upper tail is what matters, and is often heavier than the rest suggests.
        upper = (np.quantile(roots, 0.95) - roots.mean()) / 1.645
        theory = 2 / (9 * min(df, 2 if per_row * n_rows.mean() > 1 else df))
        variance = (count * max(roots.var(), upper**2) + _PRIOR_PERIODS * theory) / (
            count - 1 + _PRIOR_PERIODS
        )
        return cls(per_row, float(roots.mean()), math.sqrt(variance * (1 + 1 / count)), count)

    def log_p(self, ratio: float, n_rows: int) -> float:
        deviate = (np.cbrt(ratio / (1 + self.per_row * n_rows)) - self.centre) / self.spread
        return log_p_student(deviate, self.n_periods - 1 + _PRIOR_PERIODS)
