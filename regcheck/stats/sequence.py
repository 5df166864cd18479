"""Structure along the order of the rows."""

import numpy as np

from regcheck.stats.arrays import Vector

_SHORTEST_SIDE = 0.03  # Of the rows. A shorter run is a matter of single records.


def autocorrelation(values: Vector) -> tuple[float, float]:
    """Of neighbours, with its variance times n, which allows for runs of wide spread."""
    centred = values - values.mean()
    products = centred[1:] * centred[:-1]
    variance = centred @ centred / len(centred)
    if not variance > 0:
        return 0.0, 1.0
    return float(products.mean() / variance), max(float(products.var() / variance**2), 1.0)


def best_cut(values: Vector) -> int:
    """The position from which the mean differs most from that of the values before it."""
    n = len(values)
    margin = max(round(_SHORTEST_SIDE * n), min(10, n // 2))
    before = np.arange(margin, n - margin + 1)
    sums = np.cumsum(values - values.mean())[margin - 1 : n - margin]
    return int(before[np.argmax(sums**2 / (before * (n - before)))])


def cuts_searched(statistic: float) -> float:
    """How many independent tests the best of all cuts is worth (Miller and Siegmund, 1982)."""
    return 1 + statistic * float(np.log(1 / _SHORTEST_SIDE - 1))
