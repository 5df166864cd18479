"""Categorical values as text labels, so that 1, 1.0 and "1" name the same level."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from regcheck.stats.arrays import Positions

MISSING = -1
UNSEEN = -2


def label(value: object) -> str:
    """One value as text. A whole number has no decimals, whatever its type.

    >>> label(7.0), label("007"), label(np.True_)
    ('7', '007', 'True')
    """
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, pd.Timestamp):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)


def as_levels(values: pd.Series) -> pd.Categorical:
    """The values as labelled levels: in their declared order if they have one, else sorted."""
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    if declared and values.cat.categories.dtype == "str":
        return values.array
    codes, found = (values.cat.codes, values.cat.categories) if declared else pd.factorize(values)
    labels = [label(value) for value in found.tolist()]
    levels = list(dict.fromkeys(labels))
    if not declared:
        levels = sorted(levels, key=label if found.dtype.kind not in "iuf" else float)
    return from_codes(_positions(labels, levels).take(codes), levels)


def from_codes(codes: Positions, levels: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype="str"), validate=False)


def level_counts(values: pd.Categorical) -> dict[str, int]:
    """How often each level occurs, in the levels' order, leaving out those that do not."""
    counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)
    pairs = zip(values.categories.tolist(), counts[1:].tolist(), strict=True)
    return {level: count for level, count in pairs if count}


def codes_in(values: pd.Categorical, levels: Sequence[str]) -> Positions:
    """Each value's position among `levels`, or MISSING, or UNSEEN."""
    return _positions(values.categories.tolist(), levels).take(values.codes)


def _positions(labels: Sequence[str], levels: Sequence[str]) -> Positions:
    """A lookup table whose extra last entry serves the code -1."""
    index = {level: j for j, level in enumerate(levels)}
    return np.array([*(index.get(name, UNSEEN) for name in labels), MISSING], dtype=np.intp)
