"""What a column's cells show about a way of writing that could be read in two ways."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Clues:
    """Those of a column's blocks add up to those of the column.

    Attributes
    ----------
    votes : Counter
        For each reading, such as "," or "dmy", the cells that allow only it.
    undecided : bool
        Whether any cell allows both, with different meanings.
    doubtful : str, optional
        Such a cell, if the column must be refused unless the votes settle it.
    plain : bool
        Whether there are only bare numbers, which need no votes.
    """

    votes: Counter[str] = field(default_factory=Counter)
    undecided: bool = False
    doubtful: str | None = None
    plain: bool = False

    @property
    def indifferent(self) -> bool:
        """Whether the cells mean the same in either reading."""
        return not (self.votes.total() or self.undecided)

    def __add__(self, later: Clues) -> Clues:
        return Clues(
            self.votes + later.votes,
            self.undecided or later.undecided,
            self.doubtful or later.doubtful,
            self.plain and later.plain,
        )
