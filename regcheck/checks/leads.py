"""A lead for the steward: the field most likely at fault, and how it may have gone wrong."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from statistics import mode

import numpy as np

from regcheck.checks.fields import Field, Records
from regcheck.checks.results import Suspect
from regcheck.checks.slips import UNEXPLAINED, Slip, shared_slip, slips_of
from regcheck.stats.arrays import Mask, Positions, Vector, sample_of

_PREDICTOR_COST = 2.0  # Other things being equal, the response is the likelier fault.
_SWAP_COST = 2.0
_MOST_SWAPS = 20_000  # Records times pairs of fields.
_FEWEST_TO_SHARE = 3
_FEWEST_TO_OVERRULE = 10  # With fewer, a vague shared slip does not displace clear, single ones.
_OFF = 2.5  # Standard deviations. A value nearer than this needs no hypothesis.


@dataclass(frozen=True)
class Lead:
    """`factor` is set where the value seems to be the right one times a known factor."""

    suspect: Suspect
    recognised: bool = False
    factor: float = math.nan


@np.errstate(over="ignore", invalid="ignore")  # A wild record can imply an infinite value.
def find_leads(records: Records) -> list[Lead]:
    if not records.n_rows:
        return []
    fields = records.fields()
    costs = np.array([field.surprise + _PREDICTOR_COST * (j > 0) for j, field in enumerate(fields)])
    # No hypothesis can make up for a field that leaves the record far more surprising.
    choices = [_Choice(field) for field in fields]
    for choice, cost in zip(choices, costs, strict=True):
        if np.any(cost < costs.min(axis=0) + 3 * UNEXPLAINED):
            for slip in slips_of(choice.field, fields):
                choice.consider(slip)
    costs += [choice.costs for choice in choices]
    blamed = _blame(costs, np.sign(fields[0].deviates(fields[0].observed)))

    best = costs[blamed, np.arange(records.n_rows)]
    for j, choice in enumerate(choices):
        for slip in choice.share(blamed == j):
            # A slip that a crowd shares is the likeliest story for any other record that it fits.
            joins = choice.off & (choice.field.surprise + slip.costs < best + 2 * UNEXPLAINED)
            choice.adopt(slip, joins & (blamed != j))
            blamed[joins], best[joins] = j, -np.inf

    leads: dict[int, Lead] = {}
    for j, choice in enumerate(choices):
        leads |= choice.leads(np.flatnonzero(blamed == j))
    leads |= _swaps(records, fields, best)
    return [leads[row] for row in range(records.n_rows)]


def commonest_cause(records: Records) -> tuple[Lead, float]:
    """The most frequent recognised slip among many records, and its share of them."""
    leads = find_leads(records.take(sample_of(np.arange(records.n_rows), 500)))
    causes = [(lead.suspect.column, lead.suspect.hypothesis) for lead in leads if lead.recognised]
    if not causes:
        return leads[0], 0.0
    cause = mode(sorted(causes))
    lead = next(x for x in leads if (x.suspect.column, x.suspect.hypothesis) == cause)
    return lead, causes.count(cause) / len(leads)


class _Choice:
    """The best hypothesis so far for each record, if this field is the one at fault."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.off = np.abs(field.deviates(field.observed)) > _OFF
        self.costs = np.full(len(self.off), UNEXPLAINED)
        self.chosen = np.full(len(self.off), -1)
        self.slips: list[Slip] = []

    def consider(self, slip: Slip) -> None:
        self.adopt(slip, self.off & (slip.costs < self.costs))

    def share(self, blamed: Mask) -> Iterator[Slip]:
        """Let records that err the same way settle on one slip. Yields those that a crowd has."""
        left = blamed & self.off & (self.costs >= 0)
        sides = np.abs(self.field.observed) > np.abs(self.field.backward(self.field.mean))
        for among in (left & sides, left & ~sides):
            if np.count_nonzero(among) >= _FEWEST_TO_SHARE and (
                slip := shared_slip(self.field, among)
            ):
                takers = among & np.isfinite(slip.costs)
                if not slip.recognised and np.count_nonzero(takers) < _FEWEST_TO_OVERRULE:
                    takers &= np.mean(self.costs[takers] < 3) < 0.8
                self.adopt(slip, takers)
                if slip.recognised and np.count_nonzero(takers) >= _FEWEST_TO_OVERRULE:
                    yield slip

    def leads(self, rows: Positions) -> dict[int, Lead]:
        field = self.field
        ends = [field.backward(field.mean + k * field.deviation) for k in (-2, 2)]
        expected = field.backward(field.mean)
        low, high = np.minimum(*ends), np.maximum(*ends)
        if field.whole:
            low, high = np.floor(low), np.ceil(high)
        digits = _digits_for(expected, high - low)
        leads = {}
        for row in rows.tolist():
            slip = self.slips[self.chosen[row]] if self.chosen[row] >= 0 else None
            suspect = Suspect(
                column=field.name,
                observed=float(field.observed[row]),
                expected=_rounded(expected[row], digits[row]),
                expected_range=(_rounded(low[row], digits[row]), _rounded(high[row], digits[row])),
                hypothesis=slip and slip.text,
                suggestion=_rounded(slip.repaired[row], 12) if slip and slip.recognised else None,
            )
            leads[row] = Lead(suspect, slip.recognised, slip.factor) if slip else Lead(suspect)
        return leads

    def adopt(self, slip: Slip, rows: Mask) -> None:
        if rows.any():
            self.costs[rows], self.chosen[rows] = slip.costs[rows], len(self.slips)
            self.slips.append(slip)


def _blame(costs: Vector, sides: Vector) -> Positions:
    """Each record's likeliest field. Records that err the same way share their evidence."""
    likelihoods = np.exp(-(costs - costs.min(axis=0)) / 2)
    blamed = np.zeros(len(sides), dtype=np.intp)
    for side in np.unique(sides):
        own, prior = likelihoods[:, sides == side], np.ones((len(costs), 1))
        for _ in range(10):
            posterior = own * prior
            prior = 1 + (posterior / posterior.sum(axis=0)).sum(axis=1, keepdims=True)
        blamed[sides == side] = (own * prior).argmax(axis=0)
    return blamed


def _swaps(records: Records, fields: list[Field], costs: Vector) -> dict[int, Lead]:
    """Records that are ordinary once two of their fields change places."""
    pairs, n_rows = list(combinations(fields, 2)), records.n_rows
    if not 0 < len(pairs) * n_rows <= _MOST_SWAPS:
        return {}
    values = {field.name: np.tile(field.observed, (len(pairs), 1)) for field in fields}
    for j, (a, b) in enumerate(pairs):
        values[a.name][j], values[b.name][j] = b.observed, a.observed
    swapped = records.take(np.tile(np.arange(n_rows), len(pairs)))
    surprises = swapped.changed({name: v.ravel() for name, v in values.items()}).surprise()
    surprises = surprises.reshape(len(pairs), n_rows)
    ordinary = len(fields) + 5 * math.sqrt(2 * len(fields))
    leads = {}
    for row in np.flatnonzero(
        surprises.min(axis=0) < np.minimum(costs - _SWAP_COST, ordinary)
    ).tolist():
        a, b = pairs[int(surprises[:, row].argmin())]
        was, now = float(a.observed[row]), float(b.observed[row])
        hypothesis = f"swapped with {b.name}"
        suspect = Suspect(
            column=a.name, observed=was, expected=now, hypothesis=hypothesis, suggestion=now
        )
        leads[row] = Lead(suspect, recognised=True)
    return leads


def _digits_for(values: Vector, widths: Vector) -> list[int]:
    """Significant digits that show a value to about a hundredth of its range."""
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.nan_to_num(np.log10(np.abs(values) / widths), nan=0.0)
    return np.clip(np.ceil(needed) + 3, 3, 12).astype(int).tolist()


def _rounded(value: float, digits: int) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
