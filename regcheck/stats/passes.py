"""Passes over rows that may come in blocks, so that one formula serves a batch of any size."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")
Sums = TypeVar("Sums", bound=tuple[Any, ...])


def _itself(block: Any) -> Any:
    return block


@dataclass(frozen=True, eq=False)
class Blocks(Generic[T]):
    """Rows that are held elsewhere. `run` calls a function on each block, and yields in order.

    That may happen in another process, so a function must not hold on to the rows at hand.
    """

    run: Callable[[Callable[[Any], Any]], Iterable[Any]]
    prepare: Callable[[Any], T] = _itself

    def through(self, step: Callable[[T], U]) -> Blocks[U]:
        prepare = self.prepare
        return Blocks(self.run, lambda block: step(prepare(block)))

    def each(self, work: Callable[[T], U]) -> Iterable[U]:
        return self.run(self.through(work).prepare)


@dataclass(frozen=True, eq=False)
class Parts(Generic[T]):
    """Something about every row of a batch.

    Without `blocks`, all the rows are `at_hand`. With them, those at hand are a few of the rows
    over again: they offer a rough centre or scale, and add nothing to a pass.

    >>> Parts([1, 2, 3]).through(sum).total(lambda value: (value, 1))
    (6, 1)
    """

    at_hand: T
    blocks: Blocks[T] | None = None

    def through(self, step: Callable[[T], U]) -> Parts[U]:
        """The step is taken now for the rows at hand, and for a block in each later pass."""
        return Parts(step(self.at_hand), self.blocks.through(step) if self.blocks else None)

    def beside(self, other: Parts[U]) -> Parts[tuple[T, U]]:
        """Pair up two things about the same rows."""
        if self.blocks is None or other.blocks is None:
            return Parts((self.at_hand, other.at_hand))
        first, second = self.blocks.prepare, other.blocks.prepare
        pairs = Blocks(self.blocks.run, lambda block: (first(block), second(block)))
        return Parts((self.at_hand, other.at_hand), pairs)

    def each(self, work: Callable[[T], U]) -> Iterable[U]:
        return [work(self.at_hand)] if self.blocks is None else self.blocks.each(work)

    def total(self, work: Callable[[T], Sums]) -> Sums:
        """One pass, whose results are added up entry by entry."""
        return reduce(_added, self.each(work))


def _added(left: Any, right: Any) -> Any:
    return tuple(map(operator.add, left, right))
