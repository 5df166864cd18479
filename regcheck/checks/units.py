"""Numbers in words that a steward can read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

RELATIVE = "relative"  # A log link's working residuals are shares of the mean.
_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class Units:
    """The response's `name`, and the `function` through which the model sees it."""

    name: str
    function: str | None = None

    @property
    def fitted(self) -> str:
        return f"the fitted {self.name.removeprefix('the ')}"

    def amount(self, change: float) -> str:
        """The size of a change on the model's scale.

        >>> Units("price", "log").amount(0.2), Units("air_time").amount(-12.345)
        ('22%', '12.3')
        """
        if self.function == RELATIVE:
            change = math.log1p(max(change, -0.99))
        elif self.function not in _LOG_BASES:
            return number(abs(change))
        ratio = math.exp(
            min(max(change * math.log(_LOG_BASES.get(self.function, math.e)), -200), 200)
        )
        if 1 / 3 < ratio < 3:
            return f"{number(100 * abs(ratio - 1), 2)}%"
        return f"a factor of {number(max(ratio, 1 / ratio))}"

    def offset(self, change: float) -> str:
        return f"{self.amount(change)} {'above' if change > 0 else 'below'}"


def number(value: float, digits: int = 3) -> str:
    """
    >>> number(21534.2), number(0.000123456), number(2.0)
    ('21,534', '0.000123', '2')
    """
    if math.isnan(value):
        return "n/a"
    if 10**digits - 0.5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def exact(value: float | str | None) -> str:
    """A cell's value with none of its digits lost."""
    if isinstance(value, float):
        return f"{value:,.15g}"
    return "empty" if value in (None, "") else str(value)


def count(n: int, noun: str) -> str:
    """
    >>> count(1, "row"), count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """
    >>> listed(["a", "b", "c"])
    'a, b and c'
    """
    shown = (
        list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
