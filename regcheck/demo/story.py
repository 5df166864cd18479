"""The demo's files: a reference, and some later days, two of them with a planted fault."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pandas as pd

MODEL = "flights"
_FIRST_NEW_DAY = "2013-12-01"
_REGISTRATION = """\
name: flights
reference: reference.parquet
formula: air_time ~ distance + origin
key: flight_id
period: date
"""
_MISTYPED_ROWS = [120, 430, 710]
_SLOWDOWN = 0.04  # Minutes a mile.


@dataclass(frozen=True)
class Day:
    path: Path
    planted: str | None = None


def flights() -> pd.DataFrame:
    """The sample that ships with regcheck."""
    with (files("regcheck.demo") / "flights.parquet").open("rb") as file:
        return pd.read_parquet(file)


def write_files(folder: Path) -> tuple[Path, list[Day]]:
    """Returns the registration's path and the days to check."""
    table = flights()
    is_new = table["date"] >= _FIRST_NEW_DAY
    table[~is_new].to_parquet(folder / "reference.parquet", index=False)
    registration = folder / f"{MODEL}.model.yaml"
    registration.write_text(_REGISTRATION, encoding="utf-8")

    (folder / "incoming").mkdir(exist_ok=True)
    days = []
    faults = [None, None, _mistype, None, _slow_down]
    for (date, rows), fault in zip(table[is_new].groupby("date"), faults, strict=False):
        rows = rows.reset_index(drop=True)
        days.append(Day(folder / "incoming" / f"{date}.csv", fault and fault(rows)))
        rows.to_csv(days[-1].path, index=False)
    return registration, days


def _mistype(rows: pd.DataFrame) -> str:
    first, second, third = rows.dropna().index[_MISTYPED_ROWS]
    rows.loc[[first, second], "air_time"] *= 10
    rows.loc[third, "distance"] *= 100
    keys = rows.loc[[first, second, third], "flight_id"].tolist()
    return "an extra 0 in air_time for flights {} and {}, and two in distance for {}".format(*keys)


def _slow_down(rows: pd.DataFrame) -> str:
    extra = _SLOWDOWN * (rows["distance"] - rows["distance"].mean())
    rows["air_time"] += extra.round().astype("Int16")
    return f"the slope of air_time on distance is {_SLOWDOWN} minutes a mile steeper"
