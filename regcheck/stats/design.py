"""A design matrix that keeps categorical columns as codes instead of expanding them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from regcheck.stats.arrays import Matrix, Positions, Rows, Vector

_MANY_TOTALS = 16  # From this many, one sparse product beats counting them one by one.


@dataclass(frozen=True, eq=False)
class Cells:
    """`width` columns, of which each row fills at most one.

    Row i holds ``values[i]`` (1 without `values`) in column ``codes[i]``.
    The code `width` means no column, as for a factor's base level.
    """

    codes: Positions
    width: int
    values: Vector | None = None

    def take(self, rows: Rows) -> Cells:
        values = None if self.values is None else self.values[rows]
        return Cells(self.codes[rows], self.width, values)

    def totals(self, vector: Vector | None) -> Vector:
        """Each column's dot product with a vector; None stands for ones."""
        sums = np.bincount(self.codes, _product(self.values, vector), minlength=self.width + 1)
        return sums[: self.width].astype(np.float64, copy=False)

    def cross(self, other: Cells, weights: Vector | None) -> Matrix:
        """The weighted dot product of each column with each column of `other`."""
        weights = _product(other.values, weights)
        if other.codes is self.codes:
            return np.diag(self.totals(weights))
        shape = (self.width + 1, other.width + 1)
        pairs = Cells(self.codes * shape[1] + other.codes, shape[0] * shape[1], self.values)
        return pairs.totals(weights).reshape(shape)[:-1, :-1]

    def times(self, coefficients: Matrix) -> Matrix:
        """Combine the columns; the last axis of `coefficients` runs over them."""
        padded = np.zeros((*coefficients.shape[:-1], self.width + 1), coefficients.dtype)
        padded[..., :-1] = coefficients
        combined = padded.take(self.codes, axis=-1)
        return combined if self.values is None else combined * self.values


@dataclass(frozen=True, eq=False)
class Design:
    """Columns in this order: the intercept, each group of `cells`, then the `dense` ones.

    The intercept and the cells together are called the sparse columns.
    Matrices that run over rows are held with one column of the design per array row.
    """

    n_rows: int
    intercept: bool = False
    cells: tuple[Cells, ...] = ()
    dense: tuple[Vector, ...] = ()

    @cached_property
    def n_sparse(self) -> int:
        return self.intercept + sum(group.width for group in self.cells)

    @property
    def width(self) -> int:
        return self.n_sparse + len(self.dense)

    def __add__(self, other: Design) -> Design:
        return Design(
            self.n_rows,
            self.intercept or other.intercept,
            self.cells + other.cells,
            self.dense + other.dense,
        )

    def take(self, rows: Rows) -> Design:
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        cells = tuple(group.take(rows) for group in self.cells)
        return Design(n_rows, self.intercept, cells, tuple(column[rows] for column in self.dense))

    def groups(self) -> Iterator[tuple[slice, Cells]]:
        """Each group of cells, with the positions of its columns."""
        start = int(self.intercept)
        for group in self.cells:
            yield slice(start, start + group.width), group
            start += group.width

    def stacked(self, origin: Vector | None = None) -> Matrix:
        """The dense columns as one array, each measured from its `origin`."""
        out = np.empty((len(self.dense), self.n_rows))
        for j, column in enumerate(self.dense):
            np.subtract(column, 0.0 if origin is None else origin[j], out=out[j])
        return out

    def sparse_totals(self, vectors: Matrix) -> Matrix:
        """The dot product of each sparse column (rows) with each of the vectors (columns)."""
        out = np.empty((self.n_sparse, len(vectors)))
        if self.intercept:
            out[0] = vectors.sum(axis=1)
        if len(vectors) * len(self.cells) >= _MANY_TOTALS:
            out[self.intercept :] = (self._cells_matrix @ np.ascontiguousarray(vectors.T))[:-1]
            return out
        for span, group in self.groups():
            for j, vector in enumerate(vectors):
                out[span, j] = group.totals(vector)
        return out

    @cached_property
    def _cells_matrix(self) -> sparse.csc_array:
        """All the cells, transposed. A last row takes the entries that are in no column."""
        width, depth = self.n_sparse - self.intercept, len(self.cells)
        rows, values = np.empty((self.n_rows, depth), np.intp), np.ones((self.n_rows, depth))
        for j, (span, group) in enumerate(self.groups()):
            first = span.start - self.intercept
            rows[:, j] = np.append(np.arange(first, first + group.width), width).take(group.codes)
            if group.values is not None:
                values[:, j] = group.values
        starts = np.arange(0, rows.size + 1, depth)
        return sparse.csc_array((values.ravel(), rows.ravel(), starts), (width + 1, self.n_rows))

    def sparse_cross(self, other: Design, weights: Vector | None) -> Matrix:
        """The weighted dot products of the two designs' sparse columns."""
        out = np.empty((self.n_sparse, other.n_sparse))
        if self.intercept and other.intercept:
            out[0, 0] = self.n_rows if weights is None else weights.sum()
        if self.intercept:
            for span, group in other.groups():
                out[0, span] = group.totals(weights)
        for span, group in self.groups():
            if other.intercept:
                out[span, 0] = group.totals(weights)
            for other_span, other_group in other.groups():
                if other is self and other_span.start < span.start:
                    out[span, other_span] = out[other_span, span].T
                else:
                    out[span, other_span] = group.cross(other_group, weights)
        return out

    def sparse_times(self, coefficients: Matrix) -> Matrix:
        """Combine the sparse columns. With no cells, the result is one value to broadcast."""
        shape = (*coefficients.shape[:-1], 1)
        out = coefficients[..., :1] if self.intercept else np.zeros(shape, coefficients.dtype)
        for span, group in self.groups():
            out = out + group.times(coefficients[..., span])
        return out

    def sparse_form(self, matrix: Matrix) -> Vector:
        """``f' M f`` for each row's sparse part f, by looking up the few entries it touches."""
        out = np.full(self.n_rows, matrix[0, 0] if self.intercept else 0.0)
        groups = list(self.groups())
        for i, (span, group) in enumerate(groups):
            if self.intercept:
                out += group.times(2 * matrix[0, span])
            own = group.times(matrix.diagonal()[span])
            out += own if group.values is None else own * group.values
            for other_span, other in groups[:i]:
                table = np.zeros((group.width + 1, other.width + 1))
                table[:-1, :-1] = 2 * matrix[span, other_span]
                pair = table.take(group.codes * (other.width + 1) + other.codes)
                values = _product(group.values, other.values)
                out += pair if values is None else pair * values
        return out

    def times(self, coefficients: Vector) -> Vector:
        """The linear combination of all the columns."""
        out = np.zeros(self.n_rows, coefficients.dtype)
        out += self.sparse_times(coefficients[: self.n_sparse])
        for column, coefficient in zip(self.dense, coefficients[self.n_sparse :], strict=True):
            out += coefficient * column
        return out

    def totals(self, vector: Vector) -> Vector:
        """The dot product of every column with a vector."""
        dense = [np.dot(column, vector) for column in self.dense]
        return np.concatenate([self.sparse_totals(vector[None])[:, 0], dense])

    def lengths(self) -> Vector:
        squares = [column @ column for column in self.dense]
        return np.sqrt([*self.sparse_cross(self, None).diagonal(), *squares])

    def to_array(self) -> Matrix:
        """The ordinary matrix, with a row per record."""
        out = np.empty((self.width, self.n_rows))
        out[: self.n_sparse] = self.sparse_times(np.eye(self.n_sparse))
        out[self.n_sparse :] = self.stacked()
        return out.T


def places_in_sum(designs: Sequence[Design]) -> Iterator[list[int]]:
    """Where each design's columns lie in their sum, which holds all the cells first."""
    sparse, dense = 0, sum(design.n_sparse for design in designs)
    for design in designs:
        yield [*range(sparse, sparse + design.n_sparse), *range(dense, dense + len(design.dense))]
        sparse, dense = sparse + design.n_sparse, dense + len(design.dense)


def _product(left: Vector | None, right: Vector | None) -> Vector | None:
    """Multiply two vectors, where None stands for ones."""
    if left is None or right is None:
        return right if left is None else left
    return left * right
