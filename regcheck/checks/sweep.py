"""One pass that scores every row of a large batch, to find those that its analysis must see."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regcheck.checks.allowance import Allowance
from regcheck.checks.analysis import Analysis
from regcheck.checks.batch import Batch
from regcheck.checks.features import View
from regcheck.checks.monitoring import Knowledge, Scoring
from regcheck.checks.sampling import lots
from regcheck.stats.arrays import Mask, Matrix, Positions, Vector
from regcheck.stats.fit import aliases_of, estimable
from regcheck.stats.least_squares import Solution

_LARGE_SHARE = 0.25  # Of the numeric columns' variation, in one row.
_CLIP = 4.0  # Standard deviations.
_STANDS_OUT = 3.5  # Standard errors.
_LEAST_GAP = 0.25  # Standard deviations. A level that is nearer the others cannot alert alone.
_ROWS_FOR_A_LEVEL = 1_000
_SHARE_FOR_LEVELS = 0.1  # Of the sample.
_NORMAL_SIZE_SPREAD = 0.75  # The coefficient of variation of a normal residual's size.


@dataclass(frozen=True, eq=False)
class Swept:
    """What some rows showed.

    Attributes
    ----------
    doubtful : ndarray
        The positions of the rows that might be suspects.
    weighty : ndarray
        Those of the rows that might move the coefficients.
    levels : dict
        For each cell of each categorical feature: its number of rows; then, of those that are not
        doubtful, their number, their precision, and the sums of their residuals and their sizes.
    """

    doubtful: Positions
    weighty: Positions
    levels: dict[str, Matrix]

    def __add__(self, later: Swept) -> Swept:
        return Swept(
            np.append(self.doubtful, later.doubtful),
            np.append(self.weighty, later.weighty),
            {name: sums + later.levels[name] for name, sums in self.levels.items()},
        )

    def chances(self, share: float, n_sampled: int) -> dict[str, Vector]:
        """For levels that stand out but have few rows in a sample of this share: how likely
        each of their rows is to be added.
        """
        wanted = {
            name: _stands_out(*sums[1:]) & (share * sums[0] < _ROWS_FOR_A_LEVEL)
            for name, sums in self.levels.items()
        }
        n_wanted = sum(map(np.count_nonzero, wanted.values()))
        each = min(_ROWS_FOR_A_LEVEL, _SHARE_FOR_LEVELS * n_sampled / max(n_wanted, 1))
        return {
            name: cells * each / np.maximum(self.levels[name][0], 1)
            for name, cells in wanted.items()
            if cells.any()
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep:
    """What a sample's analysis says about any row. It holds none of the sample's rows.

    Attributes
    ----------
    allowance : Allowance, optional
        The patterns that were found. Without any, the baseline's own scores stand.
    clean, aliases
        The sample's fit without its suspects, and the numeric combinations that it never saw vary.
    """

    knowledge: Knowledge
    rate: float
    allowance: Allowance | None
    rescaled: tuple[str, float] | None
    extrapolated: frozenset[str]
    clean: Solution
    aliases: Matrix

    @classmethod
    def of(cls, analysis: Analysis, knowledge: Knowledge, false_cases: float) -> Sweep:
        found, encoded = analysis.sorted, analysis.batch.encoded
        clean = encoded.fit(None if found.suspects.all() else found.suspects)
        numeric = np.flatnonzero(clean.solution.aliased) >= encoded.design.n_sparse
        return cls(
            knowledge=knowledge,
            rate=false_cases / analysis.batch.census.fitted,
            allowance=None if found.frozen else Allowance.of(found.search),
            rescaled=analysis.rescaled,
            extrapolated=frozenset(analysis.extrapolated),
            clean=clean.solution,
            aliases=aliases_of(clean)[numeric],
        )

    def __call__(self, batch: Batch) -> Swept:
        if self.rescaled:
            batch = batch.rescaled(*self.rescaled)
        scoring, places = Scoring(batch, self.knowledge), batch.encoded.places
        if self.allowance:
            left, precisions, scores = self.allowance.left(scoring.residuals)
        else:
            scored = scoring.scored
            left, precisions, scores = scored.residuals, scored.deviations**-2, scoring.scores
        doubtful = self.knowledge.tails.doubtful(scores, self.rate) | ~scoring.scored.known
        for name, far in scoring.far.items():
            doubtful |= far & (name not in self.extrapolated)
        levels = _level_sums(scoring.view, ~doubtful, left, precisions)
        return Swept(places[doubtful], places[self._weighty(batch)], levels)

    def _weighty(self, batch: Batch) -> Mask:
        """A row's leverage in the whole batch is less than it would be in the sample."""
        fit = batch.encoded.seen_by(self.clean)
        share = fit.weigh(fit.dense_distance)
        pulls = fit.weighted_residuals**2 * share > self.clean.sigma**2
        return (
            (pulls & (not self.clean.exact))
            | (share > _LARGE_SHARE)
            | ~estimable(fit.design, self.aliases)
        )


def rows_by_chance(knowledge: Knowledge, chances: dict[str, Vector], batch: Batch) -> Positions:
    view, places = (
        View(knowledge.features, batch.explanatory, batch.encoded.design),
        batch.encoded.places,
    )
    highest = np.max([own[view.cells(name).codes] for name, own in chances.items()], axis=0)
    return places[lots(places) < highest]


def _level_sums(view: View, counted: Mask, left: Vector, precisions: Vector) -> dict[str, Matrix]:
    names = view.categorical()
    if not names:
        return {}
    roots = np.sqrt(precisions) * counted
    scores = np.clip(np.nan_to_num(left * roots), -_CLIP, _CLIP)
    vectors = (None, counted.astype(np.float64), roots**2, scores * roots, np.abs(scores))
    return {name: np.array([view.cells(name).totals(v) for v in vectors]) for name in names}


def _stands_out(counts: Vector, masses: Vector, residuals: Vector, sizes: Vector) -> Mask:
    """In its mean or in its spread."""
    with np.errstate(divide="ignore", invalid="ignore"):
        means = (residuals - masses * residuals.sum() / masses.sum()) / np.sqrt(masses * counts)
        spreads = np.log(sizes / counts * counts.sum() / sizes.sum()) / _NORMAL_SIZE_SPREAD
        gaps = np.fmax(np.abs(means), np.abs(spreads))
        return (gaps > _LEAST_GAP) & (gaps * np.sqrt(counts) > _STANDS_OUT)
