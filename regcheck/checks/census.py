"""How many of a batch's rows can be fitted, and what keeps the others out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from regcheck.models.encoding import Encoded, Obstacle


@dataclass(frozen=True)
class Census:
    """Those of a batch's blocks add up to that of the batch.

    Attributes
    ----------
    statuses : Counter
        The unfitted rows, each under its first obstacle.
    obstacles : Counter
        The rows that meet each obstacle, by the columns and the expression where it lies.
    """

    received: int = 0
    fitted: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    obstacles: Counter[tuple[Obstacle, tuple[str, ...], str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, encoded: Encoded) -> Census:
        census = cls(encoded.n_received, len(encoded.rows))
        for entry in encoded.unfitted:
            place = (entry.obstacle, entry.columns, entry.expression)
            census.obstacles[place] = int(np.count_nonzero(entry.rows))
        if encoded.unfitted:
            counts = encoded.statuses().value_counts().drop("fitted")
            census.statuses.update({str(status): int(n) for status, n in counts.items()})
        return census

    def __add__(self, other: Census) -> Census:
        return Census(
            self.received + other.received,
            self.fitted + other.fitted,
            self.statuses + other.statuses,
            self.obstacles + other.obstacles,
        )

    def columns_with(self, obstacle: Obstacle) -> set[str]:
        return {name for own, columns, _ in self.obstacles if own is obstacle for name in columns}
