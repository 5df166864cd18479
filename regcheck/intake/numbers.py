"""Numbers as people write them: decimal points or commas, with or without thousands marks."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regcheck.errors import DataError
from regcheck.intake.options import ReadOptions
from regcheck.stats.arrays import Mask, Vector

ABSENT = pa.array(["", "NA", "NULL", "null", "\\N"])  # What R and databases write for no number.
_GROUPING = " \u00a0\u202f'\u2019"
_ENOUGH_EVIDENCE = 3  # Cells. With fewer, a column follows the rest of the file.
_WORTH_THREADS = 200_000  # Cells.


def _grammar(decimal: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_GROUPING}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"^[-+\x{{2212}}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


_GRAMMARS = {
    ".": _grammar(".", ","),
    ",": _grammar(",", ".").replace(r"|[1-9]\d?(,\d\d)+,\d{3}", ""),
}
_EITHER_WAY = r"^[-+\x{2212}]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True, eq=False)
class Numbers:
    """NaN where a cell is empty or `unreadable`."""

    values: Vector
    unreadable: Mask


def looks_numeric(text: pa.Array) -> Mask:
    matches = [pc.match_substring_regex(text, grammar) for grammar in _GRAMMARS.values()]
    return _mask(pc.or_(*matches))


def parse_numbers(
    columns: Mapping[str, pa.ChunkedArray], options: ReadOptions
) -> dict[str, Numbers]:
    """Read columns of text together, since one may show the decimal mark that another uses."""
    parsed, awkward = {}, {}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        large = sum(map(len, columns.values())) > _WORTH_THREADS
        plains = list((pool.map if large else map)(partial(_plain, options), columns.values()))
    for (name, text), plain in zip(columns.items(), plains, strict=True):
        if plain is None:
            awkward[name] = pc.utf8_trim_whitespace(text)
        else:
            parsed[name] = plain
    if not awkward:
        return parsed

    votes = {name: _votes(text) for name, text in awkward.items()}
    overall = {mark: sum(count[mark] for count in votes.values()) for mark in ".,"}
    overall["."] += sum(int(np.sum(n.values[:1000] % 1 > 0)) for n in parsed.values())
    for name, text in awkward.items():
        count = votes[name] if sum(votes[name].values()) >= _ENOUGH_EVIDENCE else overall
        if options.decimal is None and count["."] == count[","]:
            _refuse_if_ambiguous(name, text, options)
        parsed[name] = _with_mark(
            text, options.decimal or ("," if count[","] > count["."] else ".")
        )
    return parsed


def _plain(options: ReadOptions, text: pa.ChunkedArray) -> Numbers | None:
    """The quick way, for a column with nothing but bare numbers and empty cells."""
    if options.decimal == "," or (options.decimal is None and _could_be_grouped(text)):
        return None
    empty = pc.equal(pc.binary_length(text), 0)
    if pc.any(empty).as_py():
        text = pc.if_else(empty, None, text)
    try:
        values = pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return finite(values, _mask(pc.is_valid(text)))


def finite(values: Vector, present: Mask) -> Numbers:
    """Count "inf" and "nan" as unreadable: they would slip through every range check."""
    unreadable = present & ~np.isfinite(values)
    return Numbers(np.where(unreadable, np.nan, values) if unreadable.any() else values, unreadable)


def _could_be_grouped(text: pa.ChunkedArray) -> bool:
    """Whether every point in the column might mark thousands, as in 1.250."""
    for part in (text[:200], text):  # The first cells nearly always settle it.
        dotted = part.filter(pc.match_substring(part, "."))
        if len(dotted) and not pc.all(pc.match_substring_regex(dotted, _EITHER_WAY)).as_py():
            return False
    return len(dotted) > 0


def _votes(text: pa.ChunkedArray) -> dict[str, int]:
    """How many cells make sense with only the one decimal mark, and with only the other."""
    point, comma = (_mask(pc.match_substring_regex(text, _GRAMMARS[mark])) for mark in ".,")
    return {".": int(np.sum(point & ~comma)), ",": int(np.sum(comma & ~point))}


def _refuse_if_ambiguous(name: str, text: pa.ChunkedArray, options: ReadOptions) -> None:
    doubtful = text.filter(pc.match_substring_regex(text, _EITHER_WAY))
    if options.separator != ";":  # Elsewhere, a point is a decimal point unless shown otherwise.
        doubtful = doubtful.filter(pc.match_substring(doubtful, ","))
    if len(doubtful):
        raise DataError(
            f"In the column {name!r}, {doubtful[0].as_py()} could have a decimal mark or a "
            "thousands mark, and no other cell settles it. Set `decimal` (--decimal) to '.' or ','."
        )


def _with_mark(text: pa.ChunkedArray, decimal: str) -> Numbers:
    present = _mask(pc.and_(pc.is_valid(text), pc.invert(pc.is_in(text, ABSENT))))
    text = pc.if_else(pc.match_substring_regex(text, _GRAMMARS[decimal]), text, None)
    grouping = "," if decimal == "." else "."
    if pc.any(pc.match_substring_regex(text, f"[{grouping}{_GROUPING}\u2212]")).as_py():
        text = pc.replace_substring_regex(text, f"[{grouping}{_GROUPING}]", "")
        text = pc.replace_substring(text, "\u2212", "-")
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    return finite(pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False), present)


def _mask(flags: pa.ChunkedArray | pa.Array) -> Mask:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def uses_decimal_comma(columns: Iterable[pa.ChunkedArray], options: ReadOptions) -> bool:
    """Whether a number added to these columns should be written with a comma."""
    votes = [_votes(pc.utf8_trim_whitespace(text[:1000])) for text in columns]
    shown = sum(count[","] - count["."] for count in votes) > 0
    return options.decimal == "," if options.decimal else shown
