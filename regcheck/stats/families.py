"""The response distributions of generalised linear models.

Poisson, gamma and Tweedie have the log link and the variance ``mu ** power``; binomial has
the logit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from regcheck.stats.arrays import Mask, Vector

_MOST_EVENTS = 30.0  # With more expected, a Tweedie sum is as good as one gamma variable.


@dataclass(frozen=True)
class Family:
    name: str
    power: float = 0.0

    @property
    def is_binomial(self) -> bool:
        return self.name == "binomial"

    @property
    def counts(self) -> bool:
        """Whether the variance follows from the mean alone, so that more is overdispersion."""
        return self.name in ("poisson", "binomial")

    @property
    def support(self) -> str:
        return {"binomial": "from 0 to 1", "gamma": "above 0"}.get(self.name, "0 or more")

    def admits(self, response: Vector) -> Mask:
        inside = response > 0 if self.name == "gamma" else response >= 0
        return inside & (response <= 1) if self.is_binomial else inside

    def link(self, means: Vector) -> Vector:
        with np.errstate(divide="ignore", invalid="ignore"):
            return special.logit(means) if self.is_binomial else np.log(means)

    def mean(self, linear: Vector) -> Vector:
        """Held off the edge of the range, where a row's weight would vanish."""
        if self.is_binomial:
            return special.expit(np.clip(linear, -30, 30))
        return np.exp(np.clip(linear, -100, 100))

    def slope(self, means: Vector) -> Vector:
        """Of the mean, against the linear predictor."""
        return means * (1 - means) if self.is_binomial else means

    def variance(self, means: Vector) -> Vector:
        return self.slope(means) if self.counts else means**self.power

    def deviances(self, y: Vector, means: Vector) -> Vector:
        if self.is_binomial:
            return 2 * (special.rel_entr(y, means) + special.rel_entr(1 - y, 1 - means))
        if self.name == "poisson":
            return 2 * special.kl_div(y, means)
        if self.name == "gamma":
            return 2 * (y / means - 1 - np.log(y / means))
        a, b = 1 - self.power, 2 - self.power
        return 2 * (y**b / (a * b) - y * means**a / a + means**b / b)

    def at_most(self, y: Vector, means: Vector, precisions: Vector) -> Vector:
        """P(Y <= y), where the variance is ``variance(mean) / precision``."""
        if self.is_binomial:
            return np.where(
                y < 1, special.betainc(precisions * (1 - y), precisions * y + 1, 1 - means), 1.0
            )
        if self.name == "poisson":
            return special.gammaincc(y * precisions + 1, means * precisions)
        return self._continuous(special.gammainc, y, means, precisions, at_zero=True)

    def at_least(self, y: Vector, means: Vector, precisions: Vector) -> Vector:
        """P(Y >= y)."""
        if self.is_binomial:
            tail = special.betainc(precisions * y, precisions * (1 - y) + 1, means)
        elif self.name == "poisson":
            tail = special.gammainc(y * precisions, means * precisions)
        else:
            tail = self._continuous(special.gammaincc, y, means, precisions, at_zero=False)
        return np.where(y > 0, tail, 1.0)

    def _continuous(
        self, side: np.ufunc, y: Vector, means: Vector, precisions: Vector, *, at_zero: bool
    ) -> Vector:
        shapes = precisions * means ** (2 - self.power)
        if self.name == "gamma":
            return side(shapes, shapes * y / means)
        # A Tweedie variable is a Poisson number of gamma amounts.
        events = shapes / (2 - self.power)
        out = np.exp(-events) * at_zero
        many = np.flatnonzero((y > 0) & (events > _MOST_EVENTS))
        out[many] = side(shapes[many], shapes[many] * y[many] / means[many])
        few = np.flatnonzero((y > 0) & (events <= _MOST_EVENTS))
        each, events = (2 - self.power) / (self.power - 1), events[few]
        scaled, chance = y[few] * each * events / means[few], np.exp(-events)
        for number in range(1, int(2 * events.max(initial=0)) + 20):
            chance = chance * events / number
            out[few] += chance * side(number * each, scaled)
        return out


def family_of(name: str, power: float | None = None) -> Family | None:
    """None for least squares. Raises ValueError for a family that does not exist."""
    powers = {"gaussian": 0.0, "binomial": 0.0, "poisson": 1.0, "gamma": 2.0, "tweedie": power}
    if name not in powers:
        raise ValueError(f"family is one of {', '.join(powers)}, not {name!r}.")
    if name == "tweedie" and (power is None or not 1 < power < 2):
        raise ValueError("The tweedie family needs a power between 1 and 2, such as 1.5.")
    if name != "tweedie" and power is not None:
        raise ValueError("Only the tweedie family takes a power.")
    return None if name == "gaussian" else Family(name, float(powers[name] or 0))
