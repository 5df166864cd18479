"""What counts as a pattern: one error budget for all the tests, and a least size."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from regcheck.checks.candidates import Candidate
from regcheck.stats.patterns import Norm, Outcome
from regcheck.stats.periods import Drift

FEWEST_SPARE_ROWS = 4  # Residual degrees of freedom, below which a test proves nothing.


@dataclass(frozen=True, eq=False, kw_only=True)
class Standards:
    """The candidates, and what each is judged against.

    Attributes
    ----------
    norms : dict, optional
        Each candidate's state in the reference. Without them, the standard is a perfect model.
    drifts : dict
        How each candidate's statistic varies between the reference's periods.
    period_budget : float
        The error budget for that second comparison.
    sigma : float, optional
        The unit of effects; by default the residual standard deviation of the table itself.
    known_bands : float
        The share of the reference's residual variance that lies between its own bands.
    deployed : bool
        Whether the residuals are those of a model that was not fitted to these rows.
    thorough : bool
        Whether to keep a small pattern that may be only the remains of a larger one.
    """

    candidates: tuple[Candidate, ...]
    budget: float
    least_effect: float
    most_patterns: int = 5
    norms: dict[str, Norm] | None = None
    drifts: dict[str, Drift] = field(default_factory=dict)
    period_budget: float = 1.0
    sigma: float | None = None
    known_bands: float = 0.0
    lacks_intercept: bool = False
    deployed: bool = False
    thorough: bool = False

    @cached_property
    def _per_kind(self) -> Counter[str]:
        return Counter(candidate.kind for candidate in self.candidates)

    def log_share(self, candidate: Candidate) -> float:
        """The budget is split evenly among the kinds, then among each kind's candidates."""
        return -math.log(len(self._per_kind) * max(self._per_kind[candidate.kind], 1))

    def norm(self, candidate: Candidate) -> Norm | None:
        return None if self.norms is None else self.norms.get(candidate.name)

    def log_p_of_periods(self, candidate: Candidate, outcome: Outcome, n_rows: int) -> float:
        drift = self.drifts.get(candidate.name)
        if drift is None or not outcome.df:
            return -math.inf
        return drift.log_p(outcome.statistic / outcome.df, n_rows)

    def is_significant(self, candidate: Candidate, log_p: float, log_p_of_periods: float) -> bool:
        share = self.log_share(candidate)
        return (
            log_p < math.log(self.budget) + share
            and log_p_of_periods < math.log(self.period_budget) + share
        )
