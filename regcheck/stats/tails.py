"""How far out good rows go: a generalised Pareto tail on each side, blind to gross errors."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from regcheck.stats.arrays import Mask, Vector

_FEWEST_ROWS = 100  # With fewer, a tail cannot be told from a handful of errors.
_HEAVIEST_SHAPE = 0.45
_MOST_ROUNDS = 50


@dataclass(frozen=True)
class Tail:
    """A `share` of the rows lie beyond `start`, by amounts with this `scale` and `shape`."""

    start: float = 0.0
    share: float = 0.5
    scale: float = 0.0
    shape: float = 0.0

    def limit(self, rate: float) -> float:
        return self.start + self.scale * float(
            special.boxcox(max(self.share / rate, 1), self.shape)
        )


@dataclass(frozen=True)
class Tails:
    """Both tails of standardised residuals. They are never lighter than Student's t on `df`."""

    df: int
    low: Tail = Tail()
    high: Tail = Tail()

    def limits(self, rate: float) -> tuple[float, float]:
        """The interval that a good row leaves with probability `rate`."""
        floor = -float(special.stdtrit(max(self.df, 1), rate / 2))
        return -max(self.low.limit(rate / 2), floor), max(self.high.limit(rate / 2), floor)

    def beyond(self, scores: Vector, rate: float) -> Mask:
        low, high = self.limits(rate)
        return (scores < low) | (scores > high)


def learn_tails(scores: Vector, df: int, rate: float) -> Tails:
    """Start from the normal limits and widen them for as long as that takes in more rows.

    A heavy tail is continuous, so the limits follow it out. Errors lie beyond a gap, so they
    are never taken in and cannot widen the limits.
    """
    tails = Tails(df)
    if len(scores) < _FEWEST_ROWS:
        return tails
    ordered = np.sort(scores[np.isfinite(scores)])
    first, last = len(ordered), 0
    for _ in range(_MOST_ROUNDS):
        low, high = np.searchsorted(ordered, tails.limits(rate))
        if (low >= first and high <= last) or high - low < _FEWEST_ROWS // 2:
            break
        first, last = min(low, first), max(high, last)
        count = max(round(math.sqrt(last - first)), 15)
        share = count / (last - first)
        tails = Tails(
            df,
            _tail(-ordered[first : first + count + 1][::-1], share),
            _tail(ordered[last - count - 1 : last], share),
        )
    return tails


def _tail(largest: Vector, share: float) -> Tail:
    """Hosking and Wallis's probability-weighted moments, from rising values."""
    excess = largest[1:] - largest[0]
    count, mean = len(excess), float(excess.mean())
    spread = mean - 2 * float(excess @ np.linspace(1, 0, count)) / count
    shape = 2 - mean / spread if spread > 0 else 0.0
    # The estimate is noisy, and too heavy a tail hides errors: keep only what is clear.
    shape = min(max(shape - 1 / math.sqrt(count), 0.0), _HEAVIEST_SHAPE)
    return Tail(float(largest[0]), share, mean * (1 - shape), shape)
