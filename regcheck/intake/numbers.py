"""Numbers as people write them: decimal points or commas, with or without thousands marks."""

from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regcheck.errors import DataError
from regcheck.intake.clues import Clues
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
    clues: Clues | None = None


def looks_numeric(text: pa.Array) -> Mask:
    matches = [pc.match_substring_regex(text, grammar) for grammar in _GRAMMARS.values()]
    return _mask(pc.or_(*matches))


def parse_numbers(
    columns: Mapping[str, pa.ChunkedArray], options: ReadOptions, readings: Mapping[str, str] | None
) -> dict[str, Numbers]:
    """Read columns of text together, since one may show the decimal mark that another uses.

    `readings` are as for `parse_columns`.
    """
    large = sum(map(len, columns.values())) > _WORTH_THREADS
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        each = pool.map if large else map
        surveys = dict(zip(columns, each(partial(_survey, options), columns.values()), strict=True))
        clues = {name: survey[0] for name, survey in surveys.items()}
        marks = {**marks_shown(clues, options, refuse=readings is None), **(readings or {})}

        def parse(name: str) -> Numbers:
            plain = surveys[name][1]
            if plain is None or (marks[name] == "," and not clues[name].indifferent):
                plain = _with_mark(pc.utf8_trim_whitespace(columns[name]), marks[name])
            return replace(plain, clues=clues[name])

        return dict(zip(columns, each(parse, columns), strict=True))


def marks_shown(
    clues: Mapping[str, Clues], options: ReadOptions, *, refuse: bool
) -> dict[str, str]:
    """Each column's decimal mark. Where that is ambiguous, `refuse` the column or take a point."""
    if options.decimal:
        return dict.fromkeys(clues, options.decimal)
    overall: Counter[str] = sum((own.votes for own in clues.values()), Counter())
    marks = {}
    for name, own in clues.items():
        votes = own.votes if own.plain or own.votes.total() >= _ENOUGH_EVIDENCE else overall
        if refuse and own.doubtful and votes["."] == votes[","]:
            raise DataError(
                f"In the column {name!r}, {own.doubtful} could have a decimal mark or a thousands "
                "mark, and no other cell settles it. Set `decimal` (--decimal) to '.' or ','."
            )
        marks[name] = "," if votes[","] > votes["."] else "."
    return marks


def _survey(options: ReadOptions, text: pa.ChunkedArray) -> tuple[Clues, Numbers | None]:
    """A column's clues, and its numbers if they are plain."""
    if options.decimal != "," and (plain := _plain(text)) is not None:
        clues = Clues(plain=True) if options.decimal else _plain_clues(text, plain.values)
        # If every point might mark thousands, as in 1.250, other columns have a say.
        if clues.votes.total() or not clues.undecided:
            return clues, plain
    if options.decimal:
        return Clues(), None
    text = pc.utf8_trim_whitespace(text)
    votes = _votes(text)
    if votes.total() >= _ENOUGH_EVIDENCE and votes["."] != votes[","]:
        return Clues(votes), None
    doubtful = either = text.filter(pc.match_substring_regex(text, _EITHER_WAY))
    if options.separator != ";":  # Elsewhere, a point is a decimal point unless shown otherwise.
        doubtful = either.filter(pc.match_substring(either, ","))
    return Clues(votes, len(either) > 0, doubtful[0].as_py() if len(doubtful) else None), None


def _plain(text: pa.ChunkedArray) -> Numbers | None:
    """The quick way, for a column with nothing but bare numbers and empty cells."""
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


def _plain_clues(text: pa.ChunkedArray, values: Vector) -> Clues:
    """What `_votes` would find among bare numbers, at a fraction of its cost."""
    points = pc.find_substring(text, ".").to_numpy()
    dotted = points >= 0
    sizes = np.abs(
        values[np.flatnonzero(dotted & (pc.binary_length(text).to_numpy() - points == 4))]
    )
    either = int(np.count_nonzero((sizes >= 1) & (sizes < 1000)))
    return Clues(Counter({".": int(np.count_nonzero(dotted)) - either}), either > 0, plain=True)


def _votes(text: pa.ChunkedArray) -> Counter[str]:
    """How many cells make sense with only the one decimal mark, and with only the other."""
    point, comma = (_mask(pc.match_substring_regex(text, _GRAMMARS[mark])) for mark in ".,")
    return Counter({".": int(np.sum(point & ~comma)), ",": int(np.sum(comma & ~point))})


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
