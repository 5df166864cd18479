"""From cells to typed columns. A cell that does not fit its type is reported, never coerced."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa

from regcheck.intake.clues import Clues
from regcheck.intake.dates import date_clues, looks_like_date, order_shown, parse_dates
from regcheck.intake.numbers import (
    ABSENT,
    Numbers,
    finite,
    looks_numeric,
    marks_shown,
    parse_numbers,
)
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import fold
from regcheck.models.levels import as_levels, from_codes, label, level_counts
from regcheck.stats.arrays import Mask

BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
RESPELLINGS_KEPT = 5
_NUMERIC_SHARE = 0.6  # Of a column's cells. The rest are then broken numbers, not levels.
_INFERENCE_CELLS = 2_000
_CODE = re.compile(r"0\d+|\d{16,}")  # A leading zero, or more digits than a double holds.


class Kind(StrEnum):
    """What a column holds. Each value is pandera's name for the type."""

    NUMBER = "float64"
    INTEGER = "int64"
    TEXT = "str"
    BOOLEAN = "bool"
    DATE = "datetime64[ns]"


@dataclass(frozen=True, eq=False)
class Parsed:
    """A typed column, null where the cell was empty or `unreadable`.

    Text is categorical. Numbers, integers and booleans are doubles.
    `respelt` maps the first few spellings that were recognised as a known level to that level.
    """

    values: pd.Series
    unreadable: Mask
    respelt: dict[str, str] = field(default_factory=dict)
    clues: Clues | None = None


def infer_kind(cells: pd.Series, *, typed: bool) -> Kind:
    """What a column seems to hold. Codes such as 007 are text."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Kind.TEXT
    simple = {"b": Kind.BOOLEAN, "M": Kind.DATE, **dict.fromkeys("iuf", Kind.NUMBER)}
    if cells.dtype.kind in simple:
        return simple[cells.dtype.kind]
    present = cells.dropna()
    present = present[present != ""] if (present.iloc[:_INFERENCE_CELLS] == "").any() else present
    sample = present.iloc[:: max(len(present) // _INFERENCE_CELLS, 1)].tolist()
    absent = ABSENT.to_pylist()
    text = [spelling for cell in sample if (spelling := label(cell).strip()) not in absent]
    if not text:
        return Kind.TEXT
    if all(spelling.lower() in ("true", "false") for spelling in text):
        return Kind.BOOLEAN
    numeric = looks_numeric(pa.array(text))
    if numeric.mean() >= _NUMERIC_SHARE:
        strings = [cell.strip() for cell in sample if isinstance(cell, str)]
        on_purpose = typed and len(strings) == len(sample) and all(map(str.isdigit, text))
        codes = any(map(_CODE.fullmatch, strings))
        return (
            Kind.TEXT if codes or (on_purpose and 2 * len(set(text)) <= len(text)) else Kind.NUMBER
        )
    dates = np.mean([looks_like_date(spelling) for spelling in text[:200]])
    return Kind.DATE if dates >= _NUMERIC_SHARE else Kind.TEXT


def parse_columns(
    cells: Mapping[str, pd.Series],
    kinds: Mapping[str, Kind],
    options: ReadOptions,
    known_levels: Mapping[str, Collection[str]],
    readings: Mapping[str, str] | None = None,
) -> dict[str, Parsed]:
    """Parse each column as its kind.

    Cells that are only part of a batch come with `readings`: the decimal mark or the order of
    dates, for each column where the whole has settled it. No column is then refused as ambiguous.
    """
    numeric = [name for name in cells if kinds[name] in (Kind.NUMBER, Kind.INTEGER)]
    numbers = _numbers({name: cells[name] for name in numeric}, options, readings)
    parsed = {}
    for name, column in cells.items():
        if name in numbers:
            values, unreadable = numbers[name].values, numbers[name].unreadable
            if kinds[name] is Kind.INTEGER:
                unreadable = unreadable | (values % 1 > 0)
                values = np.where(unreadable, np.nan, values)
            parsed[name] = Parsed(
                pd.Series(values, copy=False), unreadable, clues=numbers[name].clues
            )
        elif kinds[name] is Kind.TEXT:
            parsed[name] = _levels(column, known_levels.get(name, ()))
        elif kinds[name] is Kind.BOOLEAN:
            parsed[name] = _by_spelling(_spellings(column), _booleans)
        else:
            parsed[name] = _dates(name, column, options, readings)
    return parsed


def readings_shown(
    clues: Mapping[str, Clues], kinds: Mapping[str, Kind], options: ReadOptions, *, refuse: bool
) -> dict[str, str]:
    """The readings that `parse_columns` chooses for columns with these clues."""
    orders = {
        name: order_shown(name, own, refuse=refuse)
        for name, own in clues.items()
        if kinds[name] is Kind.DATE
    }
    numeric = {name: own for name, own in clues.items() if name not in orders}
    return marks_shown(numeric, options, refuse=refuse) | orders


def _numbers(
    cells: Mapping[str, pd.Series], options: ReadOptions, readings: Mapping[str, str] | None
) -> dict[str, Numbers]:
    ready, text = {}, {}
    for name, column in cells.items():
        if column.dtype.kind in "biuf":
            values = column.to_numpy(dtype=np.float64, na_value=np.nan)
            ready[name] = finite(values, np.isinf(values))
        elif isinstance(column.dtype, pd.StringDtype):
            text[name] = pa.chunked_array(pa.array(column, pa.large_string()))
        else:
            # Cells that are numbers already must not be read with the text's decimal mark.
            items = column.astype(object).where(column.notna(), None).tolist()
            given = [float(c) if isinstance(c, Number) else np.nan for c in items]  # type: ignore[arg-type]
            ready[name] = finite(np.array(given, dtype=np.float64), np.isinf(given))
            rest = [None if c is None or isinstance(c, Number) else str(c) for c in items]
            text[name] = pa.chunked_array([rest], pa.large_string())
    for name, read in parse_numbers(text, options, readings).items():
        both = ready.get(name)
        ready[name] = (
            read
            if both is None
            else Numbers(
                np.fmax(both.values, read.values), both.unreadable | read.unreadable, read.clues
            )
        )
    return ready


def _spellings(column: pd.Series) -> pd.Categorical:
    if column.dtype == object:  # Cells such as lists cannot be hashed, and True equals 1.
        column = column.map(label, na_action="ignore").astype("str")
    return as_levels(column)


def _levels(column: pd.Series, known: Collection[str]) -> Parsed:
    found = _spellings(column)
    spellings = found.categories.tolist()
    recognise = _recogniser(known)
    meant = [recognise(text.strip()) for text in spellings]
    levels = [level for level in dict.fromkeys(meant) if level]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        by_number = all(re.fullmatch(r"-?\d+(\.\d+)?", level) for level in levels)
        levels = sorted(sorted(levels), key=float) if by_number else sorted(levels)
    parsed = Parsed(pd.Series(found), np.zeros(len(column), dtype=bool))
    if levels == spellings:
        return parsed
    position = {level: j for j, level in enumerate(levels)}
    codes = np.array([*(position.get(level, -1) for level in meant), -1]).take(found.codes)
    respelt = {
        text: level for text, level in zip(spellings, meant, strict=True) if level and text != level
    }
    return replace(parsed, values=pd.Series(from_codes(codes, levels)), respelt=first_few(respelt))


def first_few(respelt: Mapping[str, str]) -> dict[str, str]:
    """A padded column of codes can have as many as it has rows."""
    return {text: respelt[text] for text in heapq.nsmallest(RESPELLINGS_KEPT, respelt)}


def _recogniser(known: Collection[str]) -> Callable[[str], str]:
    """Maps a spelling to the one known level that it can only be meant as."""
    yes_or_no = sorted(BOOLEANS.get(level.lower(), 2) for level in known) == [False, True]

    def essence(text: str) -> object:
        text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", fold(text))
        return BOOLEANS.get(text, text) if yes_or_no else text

    exact = set(known)
    matches: dict[object, list[str]] = {}

    def recognise(text: str) -> str:
        if text in exact or not exact:
            return text
        if not matches:
            for level in known:
                matches.setdefault(essence(level), []).append(level)
        near = matches.get(essence(text), [])
        return near[0] if len(near) == 1 else text

    return recognise


def _by_spelling(found: pd.Categorical, read: Callable[[list[str]], pd.Index]) -> Parsed:
    """Parse each distinct spelling once."""
    spellings = [text.strip() for text in found.categories.tolist()]
    values = read([*spellings, ""])
    unreadable = values.isna() & ~np.isin([*spellings, ""], ABSENT.to_pylist())
    return Parsed(pd.Series(values[found.codes]), unreadable[found.codes])


def _booleans(spellings: Sequence[str]) -> pd.Index:
    return pd.Index([BOOLEANS.get(text.lower(), np.nan) for text in spellings], dtype="float64")


def _dates(
    name: str, column: pd.Series, options: ReadOptions, readings: Mapping[str, str] | None
) -> Parsed:
    if column.dtype.kind == "M":
        values = pd.Series(pd.to_datetime(column.array, utc=True).tz_localize(None))
        return Parsed(values, np.zeros(len(column), dtype=bool))
    found = _spellings(column)
    clues = date_clues({} if options.date_order else level_counts(found))
    shown = (readings or {}).get(name) or order_shown(name, clues, refuse=readings is None)
    parsed = _by_spelling(found, lambda text: parse_dates(text, options.date_order or shown))
    return replace(parsed, clues=clues)
