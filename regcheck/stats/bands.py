"""Separate bands of residuals, found by the valley between them.

Any distribution with one peak has at least as many values in a window as in the emptier of
two windows on either side. So the test assumes no shape: skew and heavy tails cannot fool it.
"""

from dataclasses import dataclass

import numpy as np

from regcheck.stats.arrays import Vector

_WINDOWS = (4, 6, 9, 14)  # Widths, in bins.
_BINS = 64
_DEEPEST_FLOOR = 0.75  # A valley has at most this share of the lower peak's values.


@dataclass(frozen=True)
class Valley:
    """The `cut` between two bands, and how many standard errors deep it lies."""

    cut: float
    depth: float


def deepest_valley(values: Vector, resolution: float) -> Valley:
    """Values that are recorded in steps of `resolution` have gaps that are no valleys."""
    low, high = np.quantile(values, [0.002, 0.998])
    best = Valley(np.nan, 0.0)
    if not high > low:
        return best
    step = (high - low) / (_BINS - 8)
    counts, edges = np.histogram(values, _BINS, (low - 4 * step, high + 4 * step))
    for width in _WINDOWS:
        if width * step < 2 * resolution:
            continue
        window = np.convolve(counts, np.ones(width))
        left = np.maximum.accumulate(window)[: -2 * width]
        right = np.maximum.accumulate(window[::-1])[::-1][2 * width :]
        floor, peak = window[width:-width], np.minimum(left, right)
        depths = (peak - floor) / np.sqrt(peak + floor + 1) * (floor <= _DEEPEST_FLOOR * peak)
        if depths.max() > best.depth:
            tied = np.flatnonzero(depths == depths.max())
            middle = tied[len(tied) // 2] + width / 2 + 1
            best = Valley(float(edges[0] + middle * step), float(depths.max()))
    return best


def widest_gap(values: Vector) -> float:
    """For a handful of values: a cut whose gap is wider than both sides together, or NaN."""
    ordered = np.sort(values)
    side = max(3, len(ordered) // 4)
    gaps = np.diff(ordered)[side - 1 : len(ordered) - side]
    if not len(gaps) or 2 * gaps.max() <= ordered[-1] - ordered[0]:
        return np.nan
    return float(ordered[side - 1 + gaps.argmax()] + gaps.max() / 2)
