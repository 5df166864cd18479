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
_TIP = 8
_ROWS_FOR_TIP = 5_000


@dataclass(frozen=True)
class Pareto:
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
class Tail:
    """A fit to the many rows of the tail, and one to its last few.

    Real tails often flatten at the very end. The last few rows are the only evidence of that,
    and are weak evidence, so they move the limit half-way.
    """

    body: Pareto = Pareto()
    tip: Pareto = Pareto()

    def limit(self, rate: float) -> float:
        body = self.body.limit(rate)
        return body + max(self.tip.limit(rate) - body, 0) / 2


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
        inside = ordered[first:last]
        tails = Tails(df, *(Tail(_pareto(side, _body_size(side))) for side in _sides(inside)))
    return tails if last <= first else fit_tails(ordered[first:last], df)


def fit_tails(scores: Vector, df: int) -> Tails:
    """The tails of scores that are all taken to be good."""
    if len(scores) < _FEWEST_ROWS // 2:
        return Tails(df)
    tails = []
    for side in _sides(np.sort(scores[np.isfinite(scores)], kind="stable")):
        tip = _pareto(side, _TIP) if len(side) >= _ROWS_FOR_TIP else Pareto()
        tails.append(Tail(_pareto(side, _body_size(side)), tip))
    return Tails(df, *tails)


def _sides(ordered: Vector) -> tuple[Vector, Vector]:
    """Each side as rising values."""
    return -ordered[::-1], ordered


def _body_size(values: Vector) -> int:
    return max(round(math.sqrt(len(values))), 15)


def _pareto(ordered: Vector, count: int) -> Pareto:
    """Fit the last `count` values, by Hosking and Wallis's probability-weighted moments."""
    start = float(ordered[-count - 1])
    excess = ordered[-count:] - start
    mean = float(excess.mean())
    spread = mean - 2 * float(excess @ np.linspace(1, 0, count)) / count
    shape = 2 - mean / spread if spread > 0 and count > _TIP else 0.0
    # The estimate is noisy, and too heavy a tail hides errors: keep only what is clear.
    shape = min(max(shape - 1 / math.sqrt(count), 0.0), _HEAVIEST_SHAPE)
    return Pareto(start, count / len(ordered), mean * (1 - shape), shape)
