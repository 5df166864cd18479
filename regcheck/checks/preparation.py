"""Settle each column's type and part, from the call and from the table's cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from regcheck.checks.batch import Batch, Names, Setup, as_names, check_cells
from regcheck.checks.variance import VarianceModel
from regcheck.errors import ConfigurationError, DataError, did_you_mean
from regcheck.intake.cells import Kind, infer_kind, parse_columns
from regcheck.intake.numbers import ABSENT
from regcheck.intake.schema import Schema
from regcheck.intake.table import Table
from regcheck.models.formula import parse_formula
from regcheck.models.tables import checked_family

_SAMPLE = 2_000
_FEWEST_STEPS = 20


def learn_setup(
    table: Table,
    formula: str,
    *,
    key: Names,
    weights: str | None,
    watch: Names,
    schema: object,
    variance: str | None = None,
    period: str | None = None,
    family: str = "gaussian",
    exposure: str | None = None,
    power: float | None = None,
    predictions: str | None = None,
    estimated: bool = False,
) -> Setup:
    parsed, given = parse_formula(formula), Schema.of(schema)
    if parsed.response is None:
        raise ConfigurationError(f"The formula {formula!r} has no response. Write it as 'y ~ x'.")
    if predictions is not None and estimated:
        raise ConfigurationError("Give either predictions or an estimator, not both.")
    declared = VarianceModel.parse(variance) if variance else None
    if declared and (weights or family != "gaussian"):
        raise ConfigurationError(
            "A variance takes the place of weights, and is for least squares only."
        )
    extras = list(filter(None, (weights, exposure, predictions)))
    numbers, model = {*parsed.computed_columns, *extras}, [*parsed.columns, *extras]
    grouping = declared.column if declared and declared.levels is not None else None
    if declared and declared.column:
        model.append(declared.column)
        numbers |= set() if grouping else {declared.column}
    named = dict.fromkeys([*as_names(key), *model, *as_names(watch), *as_names(period)])
    positions = table.locate({*named, *given.columns})
    headers = [str(header) for header in table.frame.columns.tolist()]
    for name in named:
        if name not in positions:
            raise ConfigurationError(
                f"The table has no column {name!r}.{did_you_mean(name, headers)} "
                f"Its columns are {', '.join(headers[:30])}{', ...' * (len(headers) > 30)}."
            )
    if watch is None:
        taken = set(positions.values())
        others = [h for j, h in enumerate(headers) if j not in taken and headers.count(h) == 1]
        positions |= {name.strip(): headers.index(name) for name in others if name.strip()}
    series = [column for _, column in table.frame.items()]
    cells = {name: series[j] for name, j in sorted(positions.items(), key=lambda item: item[1])}

    def kind_of(name: str) -> Kind:
        if name in given.kinds:
            return given.kinds[name]
        if name in parsed.declared_categorical or (name == grouping and name not in parsed.columns):
            return Kind.TEXT
        kind = infer_kind(cells[name], typed=table.typed)
        if name in parsed.responses and family == "binomial" and kind is Kind.TEXT:
            return Kind.BOOLEAN  # Such as yes and no.
        return Kind.NUMBER if name in numbers and kind is not Kind.BOOLEAN else kind

    kinds = {name: kind_of(name) for name in cells if name not in as_names(key) or name in model}
    response = parsed.responses[0]
    if response not in given.kinds and _holds_words(cells[response]) and family != "binomial":
        raise ConfigurationError(f"The response {response!r} must hold numbers, and holds text.")
    for name in numbers:
        if kinds[name] in (Kind.TEXT, Kind.DATE):
            raise ConfigurationError(
                f"The model computes with {name!r}, so its dtype must be numeric."
            )
    if watch is None:
        periods = None if period is None else cells[period]
        watch = [
            n
            for n in kinds
            if (n not in named or n == grouping) and _is_worth_watching(cells[n], kinds[n], periods)
        ]
        copies = _restating(parsed.responses[0], watch, cells, kinds, table)
        watch = [name for name in watch if name not in copies]
    watched = tuple(name for name in as_names(watch) if name not in {*parsed.columns, *extras})
    for name in watched:
        if kinds.setdefault(name, kind_of(name)) is Kind.DATE:
            raise ConfigurationError(
                f"{name!r} holds dates, so it can be a period but not watched."
            )
    wanted = dict.fromkeys([*model, *watched, *(n for n in given.columns if n not in given.kinds)])
    setup = Setup(
        formula_text=formula,
        key=as_names(key),
        weights=weights,
        family=checked_family(family, power, exposure),
        exposure=exposure,
        predictions=predictions,
        estimated=estimated,
        watch=watched,
        lenient=tuple(name for name in watched if name not in {*given.columns, *model}),
        schema=given.completed({name: kinds.get(name, Kind.TEXT) for name in wanted}, model),
    )
    if predictions:
        setup = replace(setup, raw_predictions=_are_raw(table, setup))
    if declared:
        unweighted = Batch.of(check_cells(table, setup, {}), setup)
        setup = replace(
            setup, variance=declared.learnt(unweighted.validated.columns, unweighted.encoded)
        )
    return setup


def _are_raw(table: Table, setup: Setup) -> bool:
    """Predictions for ``log(y)`` may be of y or of its log; those for claims, rates or counts.

    The two readings are so far apart that the data leave no doubt.
    """
    response, validated = setup.formula.response, check_cells(table, setup, {})
    assert response is not None
    assert setup.predictions is not None
    columns = {
        name: column.to_numpy()
        for name, column in validated.columns.items()
        if column.dtype.kind == "f"
    }
    observed, given = response.evaluate(columns, {})[response.text], columns[setup.predictions]
    known = np.isfinite(observed) & np.isfinite(given)
    if not known.any() or (response.bare_column and not setup.exposure):
        return False
    gaps = [
        np.nan_to_num(observed - p, nan=0.0 if setup.exposure else np.inf)[known]
        for p in (given, setup.on_model_scale(given, columns))
    ]
    as_given, as_raw = (
        abs(gap.sum()) if setup.exposure else np.median(np.abs(gap)) for gap in gaps
    )
    return bool(as_raw < as_given)


def _holds_words(cells: pd.Series) -> bool:
    """Whether there are values, and none of them has a digit or is true or false."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = cells.dropna().astype("str")
    text = text[~text.str.strip().isin(ABSENT.to_pylist())]
    return (
        len(text) > 0
        and infer_kind(text, typed=False) is Kind.TEXT
        and not text.str.contains(r"\d").any()
    )


def _restating(
    response: str,
    names: list[str],
    cells: dict[str, pd.Series],
    kinds: dict[str, Kind],
    table: Table,
) -> set[str]:
    """Columns that rise or fall in step with the response, such as its log or its value with tax.

    They would explain any residual, and every difference between samples would show in them.
    """
    numeric = [name for name in names if kinds[name] in (Kind.NUMBER, Kind.INTEGER)]
    if not numeric:
        return set()
    sample = {name: cells[name].iloc[:_SAMPLE] for name in (response, *numeric)}
    try:
        parsed = parse_columns(sample, dict.fromkeys(sample, Kind.NUMBER), table.options, {})
    except DataError:  # The whole table settles it, or is refused for it later.
        return set()
    y = parsed[response].values.to_numpy(dtype=np.float64)
    order = np.argsort(y)[: np.count_nonzero(~np.isnan(y))]
    found = set()
    for name in numeric:
        steps = np.nan_to_num(np.diff(parsed[name].values.to_numpy(dtype=np.float64)[order]))
        agreement = (np.sign(steps) * (np.diff(y[order]) > 0))[steps != 0]
        if len(agreement) >= _FEWEST_STEPS and abs(agreement.mean()) > 0.9:
            found.add(name)
    return found


def _is_worth_watching(cells: pd.Series, kind: Kind, periods: pd.Series | None) -> bool:
    """Not a date, an identifier or free text; nor a column that only tells the periods apart."""
    if kind is Kind.DATE:
        return False
    values = cells.astype("str") if cells.dtype == object else cells
    distinct = values.nunique()
    if distinct < 2 or (kind is Kind.TEXT and 2 * distinct > len(values)):
        return False
    if distinct == len(values) > 10:
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        if np.all(numbers == np.round(numbers)) and np.ptp(numbers) < 2 * len(numbers):
            return False  # Row numbers.
    return periods is None or values.groupby(periods.to_numpy()).nunique().max() > 1
