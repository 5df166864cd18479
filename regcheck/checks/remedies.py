"""The responses that suit each kind of finding, and no others."""

from __future__ import annotations

import keyword
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regcheck.checks.batch import Batch
from regcheck.checks.features import scale_of
from regcheck.checks.results import Finding, FindingKind
from regcheck.checks.variance import MEAN

_ROWS_PER_COLUMN = 8
_SPLINE_SIZES = (4, 10, 24)  # The last can follow steps.


@dataclass(frozen=True)
class Remedy:
    """A model to try. `variance` takes the place of any weights."""

    title: str
    formula: str
    variance: str | None = None


def remedies_for(finding: Finding, batch: Batch) -> Iterator[Remedy]:
    """The plainest first."""
    setup, columns = batch.setup, finding.columns
    predictors = setup.formula.predictors

    def adding(title: str, terms: str) -> Remedy:
        return Remedy(title, f"{setup.formula_text} + {terms}")

    match finding.kind:
        case FindingKind.CURVATURE | FindingKind.OMITTED:
            for name in columns:
                term = _term(name, batch)
                if name not in predictors:
                    yield adding(f"Add {name}", term)
                elif f"I({term} ** 2)" not in setup.formula.factors:
                    yield adding(f"Add a square of {name}", f"I({term} ** 2)")
                for size in _spline_sizes(name, batch):
                    yield Remedy(
                        f"Use a spline in {name}, with {size} terms",
                        _with_spline(name, size, batch),
                    )
            if finding.kind is FindingKind.CURVATURE:
                yield from _log_response(batch)
        case FindingKind.GROUP if columns[0] not in predictors:
            yield adding(f"Add {columns[0]}", _term(columns[0], batch))
        case FindingKind.INTERACTION:
            names = " and ".join(columns)
            yield adding(
                f"Add the interaction of {names}",
                " * ".join(_term(name, batch) for name in columns),
            )
            bent = [
                f"bs({_term(n, batch)}, df=3)" if _spline_sizes(n, batch) else _term(n, batch)
                for n in columns
            ]
            if any(term.startswith("bs(") for term in bent) and batch.n_rows >= 200:
                yield adding(f"Add a curved interaction of {names}", " * ".join(bent))
        case FindingKind.SPREAD if setup.family is None:
            yield from _log_response(batch)
            name = columns[0] if columns else MEAN
            if columns and not isinstance(batch.columns[name], np.ndarray):
                yield Remedy(f"Weight the rows by {name}", setup.formula_text, f"{name}: ?")
            elif not columns or batch.columns[name].min() > 0:
                subject = name if columns else "the mean"
                yield Remedy(
                    f"Weight the rows by a power of {subject}", setup.formula_text, f"{name}^?"
                )


def _log_response(batch: Batch) -> Iterator[Remedy]:
    setup, response = batch.setup, batch.setup.formula.response
    assert response is not None
    if (
        response.bare_column
        and not (setup.family or setup.deployed)
        and batch.encoded.response.min() > 0
    ):
        right = _right_side(setup.formula_text)
        yield Remedy(f"Take the log of {response.text}", f"log({_quoted(response.text)}) ~ {right}")


def _spline_sizes(name: str, batch: Batch) -> list[int]:
    values = batch.columns[name]
    if not isinstance(values, np.ndarray):
        return []
    distinct = len(np.unique(values[:5000]))
    sizes = {min(size, distinct - 1) for size in _SPLINE_SIZES}
    spare = batch.n_rows - batch.encoded.design.width
    return sorted(size for size in sizes if size >= 3 and spare >= _ROWS_PER_COLUMN * size)


def _with_spline(name: str, size: int, batch: Batch) -> str:
    """A spline spans the column's own line, and a cubic its square, so those terms make way."""
    term, formula = _term(name, batch), batch.setup.formula
    spanned = [
        text
        for text in (term, f"I({term} ** 2)")
        if (text.strip("`"),) in formula.terms or (text,) in formula.terms
    ]
    return " - ".join([formula.text, *spanned]) + f" + bs({term}, df={size})"


def _term(name: str, batch: Batch) -> str:
    """The column as the formula already has it."""
    formula, quoted = batch.setup.formula, _quoted(name)
    for factor in formula.factors.values():
        if factor.categorical and factor.bare_column == name:
            return factor.text
    scale = scale_of(formula, name)
    return f"{scale}({quoted})" if scale else quoted


def _quoted(name: str) -> str:
    return (
        name
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        else f"`{name}`"
    )


def _right_side(formula: str) -> str:
    """What follows the first ~ that is not in backticks."""
    parts = formula.split("`")
    first = next(j for j in range(0, len(parts), 2) if "~" in parts[j])
    return "`".join([parts[first].partition("~")[2], *parts[first + 1 :]]).strip()
