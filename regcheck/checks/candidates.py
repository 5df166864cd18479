"""The explanations that are tried on every batch. A new kind of pattern is a new basis here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial
from itertools import combinations, islice

import numpy as np

from regcheck.checks.features import FITTED, Features, View
from regcheck.checks.results import FindingKind as Kind
from regcheck.models.encoding import Encoded
from regcheck.models.terms import TermColumns
from regcheck.stats.arrays import Vector
from regcheck.stats.design import Cells, Design

MOST_PAIRS = 300
_PAIRS_WITH_GRIDS = 45  # With more pairs, only the plain product of two numbers is tried.
_GRID = 4
_MOST_SLOPES = 60
_MOST_CELLS = 150
_ROWS_TO_KEEP = 20_000  # With more, every column's splines together would fill the memory.
_ROWS_PER_COLUMN = 10  # A flexible basis is tried only with this many rows for each column.


class Stage(StrEnum):
    STRUCTURE = "structure"  # What a refit of the model cannot take up.
    SPREAD = "spread"
    COEFFICIENTS = "coefficients"  # What a refit can: sought only against a baseline.
    WHOLE = "whole"  # One number for the whole batch, with no basis.


class Form(StrEnum):
    LINE = "line"
    RANK = "rank"
    SQUARE = "square"
    SPLINE = "spline"
    FINE_SPLINE = "fine spline"
    LEVELS = "levels"
    PRODUCT = "product"
    SLOPES = "slopes"
    VALUE_SLOPES = "value slopes"
    GRID = "grid"
    TERMS = "terms"
    MEAN = "mean"
    SIZE = "size"
    VALLEY = "valley"
    NEIGHBOURS = "neighbours"
    STEP = "step"


_SEGMENTS = {Form.SPLINE: 8, Form.FINE_SPLINE: 32}


@dataclass(frozen=True)
class Candidate:
    """One explanation in one form. `positions` are those of the model's own columns in it."""

    stage: Stage
    kind: Kind
    form: Form
    features: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()

    @cached_property
    def name(self) -> str:
        return repr((str(self.stage), str(self.form), *self.features))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.features if name != FITTED)

    @property
    def cause(self) -> tuple[Kind, frozenset[str]]:
        """Forms of one explanation share this."""
        return self.kind, frozenset(self.features)

    @property
    def by_cell(self) -> bool:
        return self.form in (Form.LEVELS, Form.SLOPES, Form.GRID)


SHIFT = Candidate(Stage.WHOLE, Kind.SHIFT, Form.MEAN)
OVERALL_SPREAD = Candidate(Stage.WHOLE, Kind.SPREAD, Form.SIZE)
BANDS = Candidate(Stage.WHOLE, Kind.BANDS, Form.VALLEY)
NEIGHBOURS = Candidate(Stage.WHOLE, Kind.ORDER, Form.NEIGHBOURS)
STEP = Candidate(Stage.WHOLE, Kind.ORDER, Form.STEP)


def list_candidates(features: Features, encoded: Encoded, n_rows: int) -> tuple[Candidate, ...]:
    """Every explanation that a table of `n_rows` could support."""
    added = not encoded.design.intercept  # Patterns are always sought beside an intercept.
    terms = [replace(t, positions=tuple(j + added for j in t.positions)) for t in encoded.terms]
    n_sparse = encoded.design.n_sparse + added
    found = [SHIFT, OVERALL_SPREAD, NEIGHBOURS, STEP]
    for name in features.columns:
        found += _of_one_column(features, name, terms, n_sparse, n_rows)
    pairs = list(islice(pairs_of(features), MOST_PAIRS))
    for pair in pairs:
        found += _of_pair(features, pair, n_rows, grids=len(pairs) <= _PAIRS_WITH_GRIDS)
    for term in terms:
        if len(term.columns) > 1:
            found.append(
                Candidate(
                    Stage.COEFFICIENTS, Kind.INTERACTION, Form.TERMS, term.columns, term.positions
                )
            )
    unique = {candidate.name: candidate for candidate in found}
    return tuple(c for c in unique.values() if all(name in features.columns for name in c.features))


def pairs_of(features: Features) -> Iterator[tuple[str, str]]:
    """Pairs of predictors first, then those with one column outside the formula, then two."""
    inside = [name for name in features.columns if name in features.predictors]
    outside = [name for name in features.columns if features.is_outside(name)]
    yield from combinations(inside, 2)
    yield from ((a, b) for b in outside for a in inside)
    yield from combinations(outside, 2)


def _of_one_column(
    features: Features, name: str, terms: Sequence[TermColumns], n_sparse: int, n_rows: int
) -> Iterator[Candidate]:
    column, outside = (name,), features.is_outside(name)
    if not features.is_numeric(name):
        if not any(term.columns == column for term in terms):
            yield Candidate(Stage.STRUCTURE, Kind.GROUP, Form.LEVELS, column)
        yield Candidate(Stage.SPREAD, Kind.SPREAD, Form.LEVELS, column)
        if not outside:
            yield Candidate(Stage.COEFFICIENTS, Kind.GROUP, Form.LEVELS, column)
        return
    kind = Kind.OMITTED if outside else Kind.CURVATURE
    splines = list(_splines(features, name, n_rows))
    for form in [Form.LINE] * outside + [Form.SQUARE, *splines]:
        yield Candidate(Stage.STRUCTURE, kind, form, column)
    for form in [Form.RANK, *splines[:1]]:
        yield Candidate(Stage.SPREAD, Kind.SPREAD, form, column)
    if name in features.predictors:
        yield Candidate(Stage.COEFFICIENTS, Kind.SLOPE, Form.LINE, column)
        own = tuple(j for term in terms if term.columns == column for j in term.positions)
        if len(own) > features.numeric(name).linear:
            kind = Kind.CURVATURE if len(own) > 1 or own[0] < n_sparse else Kind.SLOPE
            yield Candidate(Stage.COEFFICIENTS, kind, Form.TERMS, column, own)


def _splines(features: Features, name: str, n_rows: int) -> Iterator[Form]:
    available, before = len(features.numeric(name).knots) - 1, 2
    for form, segments in _SEGMENTS.items():
        segments = min(segments, available)
        if segments > before and n_rows >= _ROWS_PER_COLUMN * segments:
            yield form
        before = segments


def _of_pair(
    features: Features, pair: tuple[str, str], n_rows: int, *, grids: bool
) -> Iterator[Candidate]:
    numeric = [features.is_numeric(name) for name in pair]
    pair = pair[::-1] if numeric == [False, True] else pair
    forms = [(Form.GRID, Form.SLOPES, Form.PRODUCT)[sum(numeric)]]
    if any(numeric) and grids and n_rows >= _ROWS_PER_COLUMN * _GRID**2:
        forms.append(Form.GRID)
    for form in forms:
        yield Candidate(Stage.STRUCTURE, Kind.INTERACTION, form, pair)


def basis_of(candidate: Candidate, view: View) -> Design:
    """The candidate's columns for the view's rows."""
    names, n_rows = candidate.features, view.n_rows
    first = names[0]
    match candidate.form:
        case Form.LINE if candidate.stage is Stage.COEFFICIENTS:
            feature = view.features.numeric(first)
            return Design(n_rows, dense=((view.scaled(first) - feature.centre) / feature.spread,))
        case Form.LINE:
            return Design(n_rows, dense=(view.value(first),))
        case Form.RANK:
            return Design(n_rows, dense=(view.rank(first),))
        case Form.SQUARE | Form.SPLINE | Form.FINE_SPLINE:
            bend = partial(_bend, candidate, view)
            return view.once((candidate,), bend) if n_rows <= _ROWS_TO_KEEP else bend()
        case Form.LEVELS:
            return Design(n_rows, cells=(view.cells(first),))
        case Form.PRODUCT:
            ranks = view.rank(first) * view.rank(names[1])
            return Design(n_rows, dense=(ranks, view.value(first) * view.value(names[1])))
        case Form.SLOPES | Form.VALUE_SLOPES:
            values = view.rank(first) if candidate.form is Form.SLOPES else view.value(first)
            return Design(
                n_rows, cells=(replace(view.cells(names[1], _MOST_SLOPES), values=values),)
            )
        case Form.GRID:
            a, b = margins_of(candidate, view)
            return Design(n_rows, cells=(Cells(a.codes * b.width + b.codes, a.width * b.width),))
        case Form.TERMS:
            return _own_columns(candidate.positions, view)
    raise AssertionError(f"{candidate.form} has no basis")


def parents_of(candidate: Candidate, view: View) -> Design | None:
    """The simpler patterns that a basis spans as well, and that must not count in its favour."""
    names, features = candidate.features, view.features
    dense: list[Vector] = []
    cells: list[Cells] = []
    match candidate.form:
        case Form.PRODUCT:
            dense += [view.value(name) for name in names if features.is_outside(name)]
        case Form.SLOPES:
            dense += [view.rank(names[0])]
            cells += [view.cells(names[1], _MOST_SLOPES)] * features.is_outside(names[1])
        case Form.GRID:
            for name, margin in zip(names, margins_of(candidate, view), strict=True):
                cells += [margin] * (features.is_numeric(name) or features.is_outside(name))
        case Form.TERMS if candidate.kind is not Kind.SLOPE:
            dense += [view.value(name) for name in names if features.is_numeric(name)]
            cells += [view.cells(name) for name in names if not features.is_numeric(name)]
    return Design(view.n_rows, cells=tuple(cells), dense=tuple(dense)) if dense or cells else None


def margins_of(candidate: Candidate, view: View) -> tuple[Cells, Cells]:
    """A grid's rows and columns. Rare levels are pooled until it has few enough cells."""
    features = view.features
    counts = [
        _GRID if features.is_numeric(name) else len(features.levels(name))
        for name in candidate.features
    ]
    small = min(min(counts), int(np.sqrt(_MOST_CELLS)))
    most = (
        [small, _MOST_CELLS // small] if counts[0] <= counts[1] else [_MOST_CELLS // small, small]
    )
    a, b = (
        view.cells(n, min(c, m)) for n, c, m in zip(candidate.features, counts, most, strict=True)
    )
    return a, b


def forms_to_remove(winner: Candidate, rivals: Sequence[Candidate], view: View) -> list[Candidate]:
    """The winning form with its siblings, so that little of the pattern is left to mislead."""
    siblings = [c for c in rivals if c.cause == winner.cause and c != winner]
    if winner.stage is Stage.SPREAD:
        return [winner]
    if Form.SLOPES in (c.form for c in (winner, *siblings)):
        siblings.append(replace(winner, form=Form.VALUE_SLOPES))
    forms = [winner]
    for sibling in siblings:
        if 2 * _ROWS_PER_COLUMN * basis_of(sibling, view).width <= view.n_rows:
            forms.append(sibling)
    present = {candidate.form for candidate in forms}
    spanned = {Form.SPLINE} if Form.FINE_SPLINE in present else set()
    spanned |= {Form.LINE} if len(present) > 1 and winner.stage is Stage.STRUCTURE else set()
    return [candidate for candidate in forms if candidate.form not in spanned]


def _bend(candidate: Candidate, view: View) -> Design:
    """Squares of the rank and the value, or the tents of a linear spline."""
    name = candidate.features[0]
    feature = view.features.numeric(name)
    line = () if feature.linear and candidate.stage is not Stage.SPREAD else (view.value(name),)
    if candidate.form is Form.SQUARE:
        return Design(view.n_rows, dense=(view.rank(name) ** 2, view.value(name) ** 2, *line))
    segments = min(_SEGMENTS[candidate.form], len(feature.knots) - 1)
    # With the line left to others, there are tents only at the inner knots. A spread has no line.
    last = segments if candidate.stage is Stage.SPREAD else segments - 1
    knots = feature.knots[np.linspace(0, len(feature.knots) - 1, segments + 1).round().astype(int)]
    position = np.interp(view.scaled(name), knots, np.arange(segments + 1))
    # Tents at every other knot do not overlap, so the odd and the even ones each form cells.
    tents = []
    for first in (1, 2):
        steps = np.rint((position - first) / 2)
        width = (last - first) // 2 + 1
        codes = np.where((steps >= 0) & (steps < width), steps, width).astype(np.intp)
        tents.append(Cells(codes, width, 1 - np.abs(position - first - 2 * steps)))
    return Design(view.n_rows, cells=tuple(tents), dense=() if last == segments else line)


def _own_columns(positions: tuple[int, ...], view: View) -> Design:
    """Some of the model's columns, with the dense ones standardised as in the reference."""
    design, line = view.design, view.features.line
    cells = tuple(group for span, group in design.groups() if span.start in positions)
    scales = np.linalg.norm(line.dense_whitener, axis=1) / abs(line.sparse_whitener[0, 0])
    own = [j - design.n_sparse for j in positions if j >= design.n_sparse]
    dense = tuple((design.dense[j] - line.origin[j]) * scales[j] for j in own)
    return Design(design.n_rows, cells=cells, dense=dense)
