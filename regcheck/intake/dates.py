"""Dates as people write them. A column is read in one order of day and month throughout."""

import datetime
import re
from collections import Counter
from collections.abc import Mapping
from typing import Final

import pandas as pd

from regcheck.errors import DataError
from regcheck.intake.clues import Clues

_TIME = r"(?:[T, ]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.])(\d{{1,2}})\2(?:\d{{4}}|\d\d){_TIME}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_IN_WORDS = re.compile(
    rf"(?:[a-z]+, )?(?:\d{{1,2}}[-. ]+{_MONTH}|{_MONTH} \d{{1,2}})[-, ]+(?:\d{{4}}|\d\d){_TIME}",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"(?:19|20)\d{6}")
_SPREADSHEET_SERIAL = re.compile(r"[2-6]\d{4}")  # Days since 1899: the years 1954 to 2091.
_UNIT: Final = "us"  # Nanoseconds cannot reach a placeholder such as 9999-12-31.
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")


def looks_like_date(text: str) -> bool:
    return any(form.fullmatch(text) for form in (_YEAR_FIRST, _YEAR_LAST, _IN_WORDS))


def parse_dates(spellings: list[str], order: str) -> pd.DatetimeIndex:
    """Each spelling as a time in UTC, without a zone; NaT where it is none."""
    plain = pd.Index(spellings, dtype="str")
    plain = plain.where(plain.str.match(r"\d{4}-\d\d-\d\d"))
    parsed = pd.to_datetime(plain, format="ISO8601", errors="coerce", utc=True)
    parsed = parsed.tz_localize(None).as_unit(_UNIT)
    if not any(spellings[j] for j in parsed.isna().nonzero()[0].tolist()):
        return parsed
    pairs = zip(spellings, parsed, strict=True)
    return pd.DatetimeIndex(
        [_parse(text, order == "dmy") if pd.isna(t) else t for text, t in pairs]
    )


def date_clues(counts: Mapping[str, int]) -> Clues:
    """From each spelling's number of cells."""
    parts = {
        match: n for text, n in counts.items() if (match := _YEAR_LAST.fullmatch(text.strip()))
    }
    votes = Counter(
        dmy=sum(n for match, n in parts.items() if int(match[1]) > 12 >= int(match[3])),
        mdy=sum(n for match, n in parts.items() if int(match[3]) > 12 >= int(match[1])),
    )
    either = [match[0] for match in parts if int(match[1]) != int(match[3])]
    dotted = all(match[2] == "." for match in parts)  # 01.02.2024 is day first.
    return Clues(votes, bool(either), either[0] if either and not dotted else None)


def order_shown(name: str, clues: Clues, *, refuse: bool) -> str:
    """Where the order is ambiguous, `refuse` the column or take the day first."""
    if refuse and clues.doubtful and clues.votes["dmy"] == clues.votes["mdy"]:
        raise DataError(
            f"In the column {name!r}, {clues.doubtful} could have the day or the month first. "
            "Set `date_order` (--date-order) to dmy or mdy."
        )
    return "dmy" if clues.votes["dmy"] >= clues.votes["mdy"] else "mdy"


def _parse(text: str, day_first: bool) -> datetime.datetime:
    if _SPREADSHEET_SERIAL.fullmatch(text):
        return _SPREADSHEET_EPOCH + pd.Timedelta(days=int(text))
    if not looks_like_date(text) and not _COMPACT.fullmatch(text):
        return pd.NaT
    year_last = _YEAR_LAST.fullmatch(text)
    if year_last and int(year_last[3 if day_first else 1]) > 12:
        return pd.NaT  # pandas would quietly swap day and month.
    day_first = day_first and year_last is not None
    parsed = pd.to_datetime(text, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    return parsed if pd.isna(parsed) else parsed.tz_localize(None).as_unit(_UNIT)
