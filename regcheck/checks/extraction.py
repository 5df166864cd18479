"""Reduce a large batch to the rows that its analysis needs.

Those are an even sample, every row that might become a case, and more rows where the sample is
too thin: of a rare level that stands out, or around a step. The passes here only choose
rows: the code that judges a small batch then judges
them, with counts and refits from the whole.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import TypeVar

import numpy as np

from regcheck.checks import sampling
from regcheck.checks.analysis import Analysis
from regcheck.checks.batch import Batch, Extract, Setup
from regcheck.checks.cases import queued_rows
from regcheck.checks.census import Census
from regcheck.checks.leads import commonest_cause
from regcheck.checks.monitoring import Knowledge, analyse
from regcheck.checks.sampling import Sample
from regcheck.checks.standards import Standards
from regcheck.checks.sweep import Sweep, Swept, rows_by_chance
from regcheck.errors import DataError
from regcheck.intake.stacks import Stack, typed_rows
from regcheck.intake.validation import Validated
from regcheck.models.encoding import Encoded, Encoder
from regcheck.stats.arrays import NO_ROWS, Positions, found_in, merged
from regcheck.stats.passes import Blocks

T = TypeVar("T")

MOST_CASES = 1_000_000
_MOST_SWEEPS = 3


class TooManyCasesError(DataError):
    """The message names the commonest ground, and quotes no value."""

    def __init__(self, ground: str) -> None:
        super().__init__(
            f"More than {MOST_CASES:,} records need a steward, and that is the limit. "
            f"Most often, {ground}."
        )


@dataclass(frozen=True, eq=False)
class Batches:
    """A stack whose blocks are encoded as they are worked on."""

    stack: Stack
    setup: Setup
    encoder: Encoder

    def each(self, work: Callable[[Batch], T]) -> Iterator[T]:
        return self.stack.each(partial(_on_batch, self.setup, self.encoder, work))

    def each_fitted(self, work: Callable[[Batch], T]) -> Iterator[T]:
        """Leaves out the blocks in which no row can be fitted."""
        results = self.each(lambda batch: [work(batch)] if batch.n_rows else [])
        return (result for found in results for result in found)


def _on_batch(setup: Setup, encoder: Encoder, work: Callable[[Batch], T], block: Validated) -> T:
    return work(Batch.of(block, setup, encoder))


class Extraction:
    """Raises TooManyCasesError as soon as that is certain."""

    def __init__(
        self, batches: Batches, knowledge: Knowledge, standards: Standards, false_cases: float
    ) -> None:
        self.batches, self.knowledge, self.false_cases = batches, knowledge, false_cases
        self.analyse = partial(
            analyse, knowledge=knowledge, standards=standards, false_cases=false_cases
        )
        self.census, self.flagged = Census(), NO_ROWS

    def run(self) -> tuple[Batch, Analysis | None]:
        batches, stack = self.batches, self.batches.stack
        self._take_census()
        most = sampling.rows_at_once(len(stack.head.table.frame.columns))
        if self.census.fitted <= most:
            fitted = merged(batches.each(lambda batch: batch.encoded.places))
            batch = self._batch(fitted)
            return batch, self.analyse(batch) if batch.n_rows else None

        # A row of a GLM, such as a policy with no claim, often says little.
        size = min(sampling.SAMPLE_ROWS * (2 if batches.setup.family else 1), most)
        share = size / self.census.fitted
        runs = sampling.even_runs(self.census.received, share)
        even = merged(batches.each(partial(_fitted_among, runs)))
        batch = self._batch(even, even, even)
        analysis = self.analyse(batch)
        searched, judged = even, NO_ROWS
        for _ in range(_MOST_SWEEPS):
            causes, swept = _causes(analysis), self._sweep(analysis)
            added = [searched, _around_step(analysis)]
            if chances := swept.chances(share, size):
                added += batches.each_fitted(partial(rows_by_chance, self.knowledge, chances))
            # Rows that were picked for their residuals would mislead the search.
            searched = merged(added)
            judged = merged([judged, swept.doubtful, swept.weighty])
            del batch, analysis  # Their memory is needed for the next.
            batch = self._batch(merged([searched, judged]), even, searched, swept)
            analysis = self.analyse(batch)
            # The added rows can show a new pattern, against which other rows then stand out.
            if _causes(analysis) == causes:
                break
        return batch, analysis

    @cached_property
    def _spelt(self) -> Validated:
        """Only a row that is flagged needs its cells as they arrived."""
        return self.batches.stack.select(self.flagged)

    def _take_census(self) -> None:
        grounds: Counter[str] = Counter()
        flagged = [NO_ROWS]
        for census, rows, own in self.batches.each(_counted):
            self.census += census
            grounds += own
            flagged.append(rows)
            if sum(map(len, flagged)) > MOST_CASES:
                raise TooManyCasesError(grounds.most_common(1)[0][0])
        self.flagged = merged(flagged)

    def _sweep(self, analysis: Analysis) -> Swept:
        total = None
        for swept in self.batches.each_fitted(Sweep.of(analysis, self.knowledge, self.false_cases)):
            total = swept if total is None else total + swept
            if len(total.doubtful) + len(self.flagged) > MOST_CASES:
                raise TooManyCasesError(_commonest_ground(analysis))
        assert total is not None
        return total

    def _batch(
        self,
        positions: Positions,
        even: Positions | None = None,
        searched: Positions | None = None,
        swept: Swept | None = None,
    ) -> Batch:
        """These rows and the flagged ones. Without `even` rows, they are all that can be fitted."""
        positions = merged([positions, self.flagged])
        validated = self._spelt.beside(typed_rows(self.batches.stack, positions))
        batches, sample = self.batches, None
        blocks: Blocks[Encoded] | None = None
        if even is not None and searched is not None:
            counts = {name: sums[0] for name, sums in swept.levels.items()} if swept else {}
            sample = Sample(np.isin(positions, even), np.isin(positions, searched), counts)
            blocks = Blocks(batches.each_fitted, attrgetter("encoded"))
        extract = Extract(batches.stack, self.census, sample, blocks)
        return replace(Batch.of(validated, batches.setup, batches.encoder), extract=extract)


def rows_breaking_rules(stack: Stack) -> Positions:
    """Or no rows, if they are too many to queue."""

    def own(block: Validated) -> Positions:
        return block.table.in_batch(merged(v.rows for v in block.violations))

    rows = NO_ROWS
    for more in stack.each(own):
        if len(rows := np.append(rows, more)) > MOST_CASES:
            return NO_ROWS
    return rows


def _counted(batch: Batch) -> tuple[Census, Positions, Counter[str]]:
    grounds = queued_rows(batch)
    rows = batch.validated.table.in_batch(merged(grounds.values()))
    return batch.census, rows, Counter({ground: len(own) for ground, own in grounds.items()})


def _fitted_among(positions: Positions, batch: Batch) -> Positions:
    places = batch.encoded.places
    return places[found_in(places, positions)]


def _around_step(analysis: Analysis) -> Positions:
    """A step that a sample shows may lie anywhere in the gap before it."""
    search = analysis.sorted.search
    if search.step is None:
        return NO_ROWS
    counted = search.residuals.row_numbers[search.counted]
    return np.arange(counted[counted < search.step].max() + 1, search.step)


def _causes(analysis: Analysis) -> set[object]:
    patterns = analysis.sorted.search.alerting
    return {analysis.sorted.frozen, analysis.rescaled, *(p.candidate.cause for p in patterns)}


def _commonest_ground(analysis: Analysis) -> str:
    suspects = np.flatnonzero(analysis.sorted.suspects)
    if not len(suspects):
        return "the baseline cannot score the record"
    suspect = commonest_cause(analysis.records(suspects))[0].suspect
    return f"{suspect.column} stands out" + f" ({suspect.hypothesis})" * bool(suspect.hypothesis)
