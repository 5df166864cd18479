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
_NOT_FAR = 2.5  # Times the largest score that the body of the tail predicts.
_CROWDS = ((30, 10), (10, 3))  # So many rows may be picked at so many times the rate.
_GROWTH = 10  # Rows are taken in only well inside the limits, so that errors form no bridge.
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
        return body + min(max(self.tip.limit(rate) - body, 0), 1.5 * abs(body)) / 2


@dataclass(frozen=True)
class Tails:
    """Both tails of standardised residuals. They are never lighter than Student's t on `df`."""

    df: int
    low: Tail = Tail()
    high: Tail = Tail()

    def limits(self, rate: float) -> tuple[float, float]:
        """The interval that a good row leaves with probability `rate`."""
        floor = -float(special.stdtrit(max(self.df, 1), rate / 2))
        low, high = self.low.limit(rate / 2), self.high.limit(rate / 2)
        # A tail that looks light beside a heavy one is often so only by chance.
        return -max(low, floor, high / 2), max(high, floor, low / 2)

    def beyond(self, scores: Vector, rate: float, n_rows: int | None = None) -> Mask:
        """The rows outside the limits. A crowd is evidence in itself, so it meets looser ones.

        As in Benjamini and Hochberg's rule, good rows stay a small share of those picked.
        Of a batch of `n_rows`, the scores may leave out those that are not `doubtful`.
        """
        for crowd, looser in _CROWDS:
            outside = self._outside(scores, min(rate * looser, 0.01))
            if np.count_nonzero(outside) >= max(
                crowd, 20 * rate * looser * (n_rows or len(scores))
            ):
                return outside
        return self._outside(scores, rate)

    def doubtful(self, scores: Vector, rate: float) -> Mask:
        """The rows that `beyond` might pick, whatever other rows the batch has."""
        return self._outside(scores, rate * _CROWDS[0][1])

    def _outside(self, scores: Vector, rate: float) -> Mask:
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
        low, high = np.searchsorted(ordered, tails.limits(rate * _GROWTH))
        if (low >= first and high <= last) or high - low < _FEWEST_ROWS // 2:
            break
        first, last = min(low, first), max(high, last)
        inside = ordered[first:last]
        tails = Tails(df, *(Tail(_pareto(side, _body_size(side))) for side in _sides(inside)))
    return tails if last <= first else fit_tails(ordered[first:last], df)


def fit_tails(scores: Vector, df: int, doubtful: Vector | None = None) -> Tails:
    """The tails of scores that are taken to be good.

    `doubtful` scores were set aside. Those not far beyond the good ones may be the tail's own
    tip, so they count there, where their effect is bounded.
    """
    if len(scores) < _FEWEST_ROWS // 2:
        return Tails(df)
    tails = []
    ordered = np.sort(scores[np.isfinite(scores)], kind="stable")
    others = np.sort(np.zeros(0) if doubtful is None else doubtful)
    for side, rest in zip(_sides(ordered), _sides(others), strict=True):
        body, tip = _pareto(side, _body_size(side)), Pareto()
        if len(side) >= _ROWS_FOR_TIP:
            near = rest[rest < _NOT_FAR * body.limit(1 / len(side))]
            tip = _pareto(np.sort(np.append(side, near), kind="stable"), _TIP)
        tails.append(Tail(body, tip))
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
