"""A pattern as a sentence in the data's own units."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from regcheck.checks.advice import finding
from regcheck.checks.candidates import Form, basis_of, margins_of
from regcheck.checks.features import FITTED
from regcheck.checks.policy import Policy
from regcheck.checks.results import Finding, Severity
from regcheck.checks.search import Search
from regcheck.checks.selection import Pattern
from regcheck.checks.units import Units, count, listed, number
from regcheck.stats.arrays import Vector
from regcheck.stats.design import Cells

# A sentence, given the function that names a level: openly, or without its value.
Sentence = Callable[[Callable[[str, int], str]], str]
_PARTS = ("lowest", "low", "middle", "high", "highest")


def describe(pattern: Pattern, search: Search, units: Units, policy: Policy) -> Finding:
    candidate, writer = pattern.candidate, _Writer(pattern, search, units)
    sentence = getattr(writer, candidate.kind)()
    ending = ""
    if pattern.alternatives:
        verb = "explains" if len(pattern.alternatives) == 1 else "explain"
        ending = f" {listed(pattern.alternatives)} {verb} it about as well."
    severity = Severity.WARNING
    if not pattern.alerts:
        severity = Severity.INFO
        small = pattern.effect < policy.least_effect and search.plain.solution.df_residual > 30
        rows = count(search.plain.solution.n_used, "row")
        ending += " It is too small to matter." if small else f" {rows} cannot test it."
    elif pattern.effect >= policy.critical_effect and candidate.form is not Form.NEIGHBOURS:
        severity = Severity.CRITICAL

    def worded(name_level: Callable[[str, int], str]) -> str:
        return (sentence if isinstance(sentence, str) else sentence(name_level)) + ending

    return finding(
        candidate.kind,
        candidate.columns,
        severity,
        worded(writer.level),
        worded(writer.unnamed_level),
        effect=pattern.effect,
        p_value=math.exp(pattern.log_p),
        alternatives=pattern.alternatives,
    )


class _Writer:
    """Has one method for each kind of pattern."""

    def __init__(self, pattern: Pattern, search: Search, units: Units) -> None:
        self.pattern, self.view, self.units = pattern, search.view, units
        self.form, self.names = pattern.candidate.form, pattern.candidate.features
        self.counted = search.counted.astype(np.float64)
        self.rows_at = search.residuals.row_numbers
        self.sample = search.residuals.sample
        self.monitoring = search.standards.norms is not None
        self.deployed = search.standards.deployed
        self.standard = "the baseline" if self.monitoring else "the model"
        self.y = units.name
        self.power = 1 if search.residuals.linearised else 2  # Else the sizes' roots were tested.

    def level(self, name: str, cell: int) -> str:
        if self.view.features.is_numeric(name):
            return self.unnamed_level(name, cell)
        levels = self.view.features.levels(name)
        pooled = cell >= len(levels) or cell == self._width(name) - 1
        return f"{name} is a new or rare level" if pooled else f"{name} is {levels[cell]}"

    def unnamed_level(self, name: str, cell: int) -> str:
        if self.view.features.is_numeric(name):
            return f"{name} is {('very low', 'low', 'high', 'very high')[cell]}"
        return f"{name} has one particular level"

    def shift(self) -> str:
        change = self.pattern.outcome.change[0]
        if not (self.monitoring or self.deployed):
            return f"The model has no intercept, but {self.y} needs one of {number(change)}."
        return f"Across the batch, {self.y} is {self.units.offset(change)} {self.standard}."

    def slope(self) -> str:
        name = self.names[0]
        change = self._means(self.view.cells(name, 5), self.pattern.shape)
        rise = change[-1] - change[0]
        text = (
            f"The slope on {name} {'has changed' if self.monitoring else 'is off'}: from "
            "its lowest "
            f"fifth to its highest, {self.y} gains "
            f"{self.units.amount(rise)} {'more' if rise > 0 else 'less'} than in {self.standard}."
        )
        feature = self.view.features.numeric(name)
        if self.form is Form.LINE and feature.linear and self.monitoring and self.power == 2:
            text += (
                f" The coefficient moved by {self.pattern.outcome.change[0] / feature.spread:+.3g}."
            )
        return text

    def curvature(self) -> str:
        name = self.names[0]
        means = self._means(self.view.cells(name, 5), self.pattern.net_shape)
        middle = means[1:-1].mean() if len(means) > 2 else 0.0
        steps = np.diff(means)
        turns = np.count_nonzero(np.diff(np.sign(steps[np.abs(steps) > 0.1 * np.ptp(means)])))
        form = "a bend"
        if turns == 1:
            form = "a U-shaped bend" if min(means[0], means[-1]) > middle else "an arch-shaped bend"
        elif turns > 1:
            form = "a wave or a step"
        part = self._parts(name)
        return (
            f"Against {_subject(name)}, {self.y} shows {form} that {self.standard} lacks: "
            f"{self.units.offset(means.max())} it at {part[means.argmax()]} values, and "
            f"{self.units.offset(means.min())} at {part[means.argmin()]} ones."
        )

    def omitted(self) -> str:
        name = self.names[0]
        means = self._means(self.view.cells(name, 5), self.pattern.net_shape)
        part, since = self._parts(name), "Compared with the baseline, " * self.monitoring
        return (
            f"{since}{self.y} follows {name}, which is not in the formula: it is "
            f"{self.units.amount(float(np.ptp(means)))} higher at {part[means.argmax()]} values "
            f"of {name} "
            f"than at {part[means.argmin()]} ones."
        )

    def group(self) -> Sentence:
        name, cells = self.names[0], self.view.cells(self.names[0])
        sizes, change = cells.totals(self.counted), self.pattern.outcome.change
        cell = self._oddest_cell(sizes)
        if np.count_nonzero(sizes) == 2:  # Either is as odd as the other: name the rarer.
            cell = int(min(np.flatnonzero(sizes)[::-1], key=sizes.__getitem__))
        others = np.arange(cells.width) != cell
        gap = change[cell] - change[others] @ sizes[others] / sizes[others].sum()
        n_rows = (self.sample.level_counts if self.sample else {}).get(name, sizes)[cell]
        ending = "compared with the baseline" if self.monitoring else "after allowing for the model"
        return lambda level: (
            f"Where {level(name, cell)} ({count(int(n_rows), 'row')}), {self.y} is "
            f"{self.units.offset(gap)} the other rows, {ending}."
        )

    def interaction(self) -> str | Sentence:
        a, b, *_ = self.names
        opening = f"The effect of {a} on {self.y} depends on {listed(self.names[1:])}"
        opening += " in a way that it did not before" * self.monitoring
        net = self.pattern.net_shape
        if self.form is Form.TERMS:
            return f"{opening}, by typically {self.units.amount(float(net.std()))}."
        if self.form is Form.PRODUCT:
            product = self.view.rank(a) * self.view.rank(b)
            halves = Cells((product > np.median(product)).astype(np.intp), 2)
            gap = np.diff(self._means(halves, net)).sum()
            return (
                f"{opening}: {self.y} is {self.units.amount(gap)} "
                f"{'higher' if gap > 0 else 'lower'} "
                "where both are high or both are low than where they differ."
            )
        (cells,) = basis_of(self.pattern.candidate, self.view).cells
        cell = self._oddest_cell(Cells(cells.codes, cells.width).totals(self.counted))
        inside = self.counted * (cells.codes == cell)
        if self.form is Form.SLOPES:
            rank = self.view.rank(a) - self.view.rank(a) @ inside / inside.sum()
            rise = 2.8 * (rank * inside) @ net / max((rank * inside) @ rank, 1e-12)
            return lambda level: (
                f"{opening}: where {level(b, cell)}, {self.y} gains {self.units.amount(rise)} "
                f"{'more' if rise > 0 else 'less'} than usual from the lowest fifth of {a} to the "
                "highest."
            )
        row, column = divmod(cell, margins_of(self.pattern.candidate, self.view)[1].width)
        offset = self.units.offset(net @ inside / inside.sum())
        return lambda level: (
            f"{opening}: where {level(a, row)} and {level(b, column)}, {self.y} is {offset} "
            f"{self.standard}."
        )

    def spread(self) -> str | Sentence:
        if self.form is Form.SIZE:
            ratio = math.exp(self.pattern.outcome.change[0])
            standard = (
                "in the baseline" if self.monitoring else "its family allows (overdispersion)"
            )
            return (
                f"{self.y} scatters {number(ratio, 2)} times as widely around the model as "
                f"{standard}."
            )
        name, since = self.names[0], ", compared with the baseline" * self.monitoring
        if self.form is Form.LEVELS:
            cells = self.view.cells(name)
            cell = self._oddest_cell(cells.totals(self.counted))
            ratio = self._ratio(Cells((cells.codes == cell).astype(np.intp), 2), 1, 0)
            return lambda level: (
                f"Where {level(name, cell)}, {self.y} scatters {number(ratio, 2)} times as widely "
                f"as elsewhere{since}."
            )
        cells, part = self.view.cells(name, 5), self._parts(name)
        means = self._means(cells, self.pattern.net_shape)
        high, low = int(means.argmax()), int(means.argmin())
        return (
            f"{self.y} scatters {number(self._ratio(cells, high, low), 2)} times as widely at "
            f"{part[high]} values of {_subject(name)} as at {part[low]} ones{since}."
        )

    def bands(self) -> str:
        shape = self.pattern.shape
        upper = (shape > shape.min()) @ self.counted / self.counted.sum()
        return (
            f"{self.y} falls in separate bands {self.units.amount(float(np.ptp(shape)))} "
            "apart, with "
            f"{upper:.0%} of the rows in the upper one. No column explains them."
        )

    def order(self) -> str:
        change = self.pattern.outcome.change[0]
        if self.form is Form.STEP:
            row = self.rows_at[np.flatnonzero(self.pattern.shape)[0]] + 1
            return (
                f"From about row {row:,} on, {self.y} is {self.units.offset(change)} the "
                "rows before."
            )
        since = " from the baseline's" * self.monitoring
        return (
            f"Each row's residual {'follows' if change > 0 else 'opposes'} the one before it: "
            f"their correlation is {change:+.2f}{since}."
        )

    def _width(self, name: str) -> int:
        if self.form is Form.GRID:
            return margins_of(self.pattern.candidate, self.view)[self.names.index(name)].width
        return basis_of(self.pattern.candidate, self.view).width

    def _means(self, cells: Cells, values: Vector) -> Vector:
        """Of the cells that have rows."""
        sizes = cells.totals(self.counted)
        return cells.totals(values * self.counted)[sizes > 0] / sizes[sizes > 0]

    def _parts(self, name: str) -> list[str]:
        sizes = self.view.cells(name, 5).totals(self.counted)
        return [part for part, size in zip(_PARTS, sizes, strict=True) if size]

    def _oddest_cell(self, sizes: Vector) -> int:
        scores = self.pattern.outcome.cell_scores
        assert scores is not None
        return int(np.argmax(np.where(sizes > 0, np.abs(scores), -1)))

    def _ratio(self, cells: Cells, numerator: int, denominator: int) -> float:
        sizes = self._means(cells, self.pattern.tested)
        return float(sizes[numerator] / sizes[denominator]) ** self.power


def _subject(name: str) -> str:
    return "the fitted value" if name == FITTED else name
