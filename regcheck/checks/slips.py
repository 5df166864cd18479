"""The ways in which a right value commonly becomes a wrong one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from regcheck.checks.fields import Field
from regcheck.checks.units import number
from regcheck.models.levels import label
from regcheck.stats.arrays import Mask, Vector

FITS = 3.5  # Standard deviations within which a repaired value must come.
UNEXPLAINED = 10.0  # Costs are on the chi-squared scale: this is that of no hypothesis at all.
_POWERS = [1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e9]
_FEWEST_FOR_ANY_FACTOR = 5
_UNITS = {
    2.54: ("centimetres", "inches"),
    25.4: ("millimetres", "inches"),
    1.609344: ("kilometres", "miles"),
    3.28084: ("feet", "metres"),
    10.7639: ("square feet", "square metres"),
    2.20462: ("pounds", "kilograms"),
    28.3495: ("grams", "ounces"),
    3.78541: ("litres", "gallons"),
    12.0: ("months", "years"),
    24.0: ("hours", "days"),
    60.0: ("seconds", "minutes"),
    3600.0: ("seconds", "hours"),
    1024.0: ("kilobytes", "megabytes"),
}
_PLACEHOLDERS = np.array([0, -1, -9, *(s * (10.0**n - 1) for n in range(2, 11) for s in (1, -1))])
_PRECISE = 0.03  # Only an expectation this tight can tell a unit from any other error.
_DIGIT_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class Slip:
    """A hypothesis for each record: its cost, and the value before the slip (NaN if unknown).

    `recognised` is false for a shared factor that is no known unit or round number.
    """

    text: str
    costs: Vector
    repaired: Vector
    factor: float = math.nan
    recognised: bool = True


def slips_of(field: Field, others: list[Field]) -> Iterator[Slip]:
    """Hypotheses that one record can support on its own."""
    observed = field.observed
    for power in _POWERS:
        for factor in (power, 1 / power):
            yield by_factor(field, factor, cost=0.0 if power <= 1e3 else 2.0)
    yield by_factor(field, -1.0, cost=1.0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        precise = (
            np.abs(field.backward(field.mean + field.deviation) / field.backward(field.mean) - 1)
            < _PRECISE
        )
    if precise.any():
        for factor in (*_UNITS, *(1 / factor for factor in _UNITS)):
            yield by_factor(field, factor, cost=np.where(precise, 4.0, np.inf))
        yield _slip(
            "in Fahrenheit instead of Celsius",
            field,
            (observed - 32) / 1.8,
            np.where(precise, 5.0, np.inf),
        )
        yield _slip(
            "in Celsius instead of Fahrenheit",
            field,
            observed * 1.8 + 32,
            np.where(precise, 5.0, np.inf),
        )
    if len(observed) <= _DIGIT_ROWS:
        for position in range(3):
            swapped = np.array([_swap_digits(value, position) for value in observed.tolist()])
            yield _slip("two digits swapped", field, swapped, 3.0)
    unknown = np.full(len(observed), np.nan)
    stand_in = np.where(np.abs(observed) > 100, -10.0, 2.0)
    yield Slip(
        "a placeholder for a missing value",
        np.where(np.isin(observed, _PLACEHOLDERS), stand_in, np.inf),
        unknown,
    )
    for other in others:
        copied = (observed == other.observed) & (observed % 1 != 0)
        if other is not field and copied.any():
            yield Slip(f"a copy of {other.name}", np.where(copied, -2.0, np.inf), unknown)


def by_factor(field: Field, factor: float, cost: float | Vector = 0.0) -> Slip:
    repaired = field.observed / factor
    slip = _slip(factor_text(factor), field, repaired, cost)
    # Where 0 is a likely value, any large factor would fit; the Jacobian tells them apart.
    stretch = _stretch(field, repaired)
    stretch[stretch > UNEXPLAINED] = np.inf
    return Slip(slip.text, slip.costs + stretch, repaired, factor)


def factor_text(factor: float) -> str:
    """
    >>> factor_text(100), factor_text(0.2)
    ('100 times too large', '5 times too small')
    """
    if factor == -1:
        return "the wrong sign"
    times = max(factor, 1 / factor)
    text = f"{round(times, 2):,.12g} times too {'large' if factor > 1 else 'small'}"
    for known, (small, large) in _UNITS.items():
        if math.isclose(times, known):
            given, meant = (small, large) if factor > 1 else (large, small)
            return f"{text}, like {given} in place of {meant}"
    return text


def shared_slip(field: Field, among: Mask) -> Slip | None:
    """One factor or offset that repairs most of these records. Together they can show any unit."""
    expected = field.backward(field.mean)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.abs(field.backward(field.mean + field.deviation) / expected - 1)
        logs = np.log(field.observed / expected)
    clear = among & (errors < 0.5) & np.isfinite(logs)
    enough = np.count_nonzero(clear) >= _FEWEST_FOR_ANY_FACTOR
    known = [*_POWERS, *_UNITS, *map(float, range(2, 10))] if enough else _POWERS
    trials = [by_factor(field, factor) for factor in (-1.0, *known, *(1 / f for f in known))]
    best = min(trials, key=lambda slip: _misfit(field, slip.repaired, slip.factor, among))
    if enough and best.factor > 0:
        free = float(np.median(logs[clear]))
        # The batch may also sit a little off as a whole, which matters least for a power of ten.
        tolerance = 0.15 if round(max(best.factor, 1 / best.factor), 3) in _POWERS else 0.02
        tolerance += 4 * float(np.median(errors[clear])) / math.sqrt(np.count_nonzero(clear))
        if abs(free - math.log(best.factor)) > tolerance:
            side = "large" if free > 0 else "small"
            text = f"about {number(math.exp(abs(free)), 2)} times too {side}"
            best = replace(by_factor(field, math.exp(free)), text=text, recognised=False)
    if np.count_nonzero(among) >= _FEWEST_FOR_ANY_FACTOR:
        offset = float(np.nan_to_num(np.median((field.observed - expected)[among])))
        moved = field.observed - offset
        if _misfit(field, moved, 1.0, among) + UNEXPLAINED < _misfit(
            field, best.repaired, best.factor, among
        ):
            text = f"about {number(abs(offset), 2)} too {'high' if offset > 0 else 'low'}"
            best = replace(_slip(text, field, moved, 0.0), recognised=False)
    return best if np.mean(np.isfinite(best.costs[among])) >= 0.6 else None


def _misfit(field: Field, repaired: Vector, factor: float, among: Mask) -> float:
    """Minus twice the log-likelihood of the observed values, with Student's t for the noise."""
    with np.errstate(divide="ignore", invalid="ignore"):
        step = 1e-3 * np.maximum(np.abs(repaired), 1e-9 * field.deviation)
        slope = np.abs(field.forward(repaired + step) - field.forward(repaired)) / step
        stretch = np.nan_to_num(-2 * np.log(slope / abs(factor)), posinf=0.0, neginf=0.0)
    return float((6 * np.log1p(field.deviates(repaired) ** 2 / 5) + stretch)[among].sum())


def _slip(text: str, field: Field, repaired: Vector, cost: float | Vector) -> Slip:
    deviates = field.deviates(repaired)
    fractional = (
        field.whole & (np.abs(repaired - np.round(repaired)) > 1e-6) & (field.observed % 1 == 0)
    )
    # A count of 100 was never 0.1, however well that would fit.
    fits = (np.abs(deviates) <= FITS) & ~(fractional & (np.abs(repaired) < 1))
    costs = np.where(fits, deviates**2 + cost + 3.0 * fractional, np.inf)
    return Slip(text, costs, repaired)


def _stretch(field: Field, repaired: Vector) -> Vector:
    with np.errstate(divide="ignore", invalid="ignore"):
        step = np.abs(field.forward(repaired * 1.01) - field.forward(repaired)) * 100
        return np.nan_to_num(-2 * np.log(step / field.deviation), posinf=0.0).clip(0)


def _swap_digits(value: float, position: int) -> float:
    """
    >>> _swap_digits(-91.5, 0)
    -19.5
    """
    text = list(label(value))
    digits = [j for j, character in enumerate(text) if character.isdigit()]
    if "e" in text or position + 1 >= len(digits):
        return math.nan
    a, b = digits[position : position + 2]
    text[a], text[b] = text[b], text[a]
    return float("".join(text))
