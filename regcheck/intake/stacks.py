"""A validated batch as a stack of blocks, which passes work through one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd

from regcheck.intake.schema import Schema
from regcheck.intake.table import concatenated, rows_in_a_block
from regcheck.intake.validation import Validated, unique_rules
from regcheck.intake.workers import Workers
from regcheck.stats.arrays import NO_ROWS, Positions, found_in

T = TypeVar("T")


class Stack(Protocol):
    @property
    def head(self) -> Validated:
        """No rows, but all that was found about the table as a whole."""

    @property
    def n_rows(self) -> int: ...

    def each(self, work: Callable[[Validated], T]) -> Iterator[T]:
        """One pass. The blocks are `Validated.bare`."""

    def select(self, positions: Positions) -> Validated:
        """Some rows, in rising order, with their cells as they arrived."""


@dataclass(frozen=True, eq=False)
class MemoryStack:
    validated: Validated

    @property
    def head(self) -> Validated:
        return self.validated.take(NO_ROWS)

    @property
    def n_rows(self) -> int:
        return len(self.validated.table)

    def each(self, work: Callable[[Validated], T]) -> Iterator[T]:
        whole, size = self.validated, rows_in_a_block(len(self.validated.columns))

        def job(rows: slice) -> T:
            positions = np.arange(*rows.indices(self.n_rows))
            block = Validated.bare(
                positions,
                {name: column.iloc[rows] for name, column in whole.columns.items()},
                [part.iloc[rows] for part in whole.keys.parts],
                [violation.among(positions) for violation in whole.violations],
            )
            return work(block)

        starts = range(0, self.n_rows, size)
        return Workers().run([partial(job, slice(start, start + size)) for start in starts])

    def select(self, positions: Positions) -> Validated:
        return self.validated if len(positions) == self.n_rows else self.validated.take(positions)


def every_row(stack: Stack) -> Validated:
    return stack.select(np.arange(stack.n_rows))


def typed_rows(stack: Stack, positions: Positions) -> Validated:
    """Only the values and keys of some rows, in rising order. It is much quicker than `select`."""
    parts = list(stack.each(partial(_taken, positions)))
    return Validated.bare(
        positions,
        {name: concatenated([part.columns[name] for part in parts]) for name in parts[0].columns},
        [concatenated(own) for own in zip(*(part.keys.parts for part in parts), strict=True)],
    )


def rows_sharing(
    stack: Stack, others: Validated, schema: Schema, key: tuple[str, ...]
) -> Positions:
    """The rows that a rule of uniqueness would not allow beside some `others`."""

    def values_of(rows: Validated) -> list[pd.MultiIndex]:
        rules = unique_rules(rows.columns, rows.keys, schema, key)
        # Keys are compared as text, as a corrected one may have lost its column's type.
        frames = [
            rule.values.astype("str") if rule.columns == key else rule.values for rule in rules
        ]
        return [pd.MultiIndex.from_frame(frame) for frame in frames]

    wanted = [values.dropna() for values in values_of(others)]

    def among(block: Validated) -> Positions:
        shared = [own.isin(values) for own, values in zip(values_of(block), wanted, strict=True)]
        return block.table.in_batch(np.flatnonzero(np.any(shared, axis=0)))

    return np.concatenate(list(stack.each(among))) if wanted else NO_ROWS


def _taken(positions: Positions, block: Validated) -> Validated:
    assert block.table.positions is not None
    return block.take(found_in(block.table.positions, positions))
