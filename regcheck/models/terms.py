"""Multiply a formula's factors out into the columns of a design, named as formulaic names them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from regcheck.errors import ConfigurationError, DataError
from regcheck.models.formula import Formula, Product, products_of
from regcheck.stats.arrays import Positions, Vector
from regcheck.stats.design import Cells, Design

MOST_COEFFICIENTS = 5_000

Levels = Mapping[str, tuple[str, ...]]
Factors = Mapping[str, dict[str, Vector] | Positions]  # Numeric columns by name, or level codes.


@dataclass(frozen=True)
class TermColumns:
    """Where a term sits in the design, and the table's columns that it reads."""

    name: str
    columns: tuple[str, ...]
    positions: tuple[int, ...]


def assemble(
    formula: Formula, levels: Levels, factors: Factors, n_rows: int
) -> tuple[Design, dict[str, int], tuple[TermColumns, ...]]:
    """Multiply out the terms. Products of categorical factors alone stay as codes."""
    products = products_of(formula, frozenset(levels))
    labels = [_column_labels(entry, levels, factors) for entry in products]
    _require_manageable(products, labels)
    design = Design(n_rows)
    spans = []
    for entry in products:
        part = _multiply(entry, levels, factors, n_rows)
        spans.append((bool(part.dense), len(design.dense) if part.dense else design.n_sparse))
        design += part

    names: dict[str, int] = {}
    terms: dict[str, TermColumns] = {}
    for entry, factor_labels, (dense, start) in zip(products, labels, spans, strict=True):
        # As in formulaic, the first factor varies fastest.
        own = [":".join(reversed(parts)) or "Intercept" for parts in product(*factor_labels[::-1])]
        positions = tuple(start + dense * design.n_sparse + j for j in range(len(own)))
        names.update(zip(own, positions, strict=True))
        if entry.factors:
            read = (c for text, _ in entry.factors for c in formula.factors[text].columns)
            term = terms.get(entry.term, TermColumns(entry.term, (), ()))
            columns = tuple(dict.fromkeys([*term.columns, *read]))
            terms[entry.term] = replace(term, columns=columns, positions=term.positions + positions)
    if len(names) != design.width:
        raise ConfigurationError("Two coefficients would share a name. Rename one of the columns.")
    return design, names, tuple(terms.values())


def _column_labels(entry: Product, levels: Levels, factors: Factors) -> list[list[str]]:
    return [
        [f"{text}[{'T.' * reduced}{level}]" for level in levels[text][reduced:]]
        if text in levels
        else list(factors[text])
        for text, reduced in entry.factors
    ]


def _require_manageable(products: tuple[Product, ...], labels: list[list[list[str]]]) -> None:
    widths = [math.prod(map(len, factor_labels)) for factor_labels in labels]
    if sum(widths) > MOST_COEFFICIENTS:
        widest = int(np.argmax(widths))
        raise DataError(
            f"The model would have {sum(widths):,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. The term {products[widest].term} alone has "
            f"{widths[widest]:,}: if it is an identifier, take it out of the formula."
        )


def _multiply(
    entry: Product,
    levels: Levels,
    factors: Factors,
    n_rows: int,
) -> Design:
    if not entry.factors:
        return Design(n_rows, intercept=True)
    parts: list[Design] = []
    for text, reduced in entry.factors:
        value = factors[text]
        if isinstance(value, dict):
            parts.append(Design(n_rows, dense=tuple(value.values())))
        else:
            width = max(len(levels[text]) - reduced, 0)
            codes = np.roll(np.arange(width + reduced), reduced).take(value)
            parts.append(Design(n_rows, cells=(Cells(codes, width),)))
    result = parts[0]
    for part in parts[1:]:
        if result.cells and part.cells:
            (a,), (b,) = result.cells, part.cells
            width = a.width * b.width
            filled = (a.codes < a.width) & (b.codes < b.width)
            cells = Cells(np.where(filled, b.codes * a.width + a.codes, width), width)
            result = Design(n_rows, cells=(cells,))
        else:
            left, right = result.to_array().T, part.to_array().T
            result = Design(n_rows, dense=tuple(x * z for z in right for x in left))
    return result
