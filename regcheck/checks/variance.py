"""A declared model of each row's variance, whose inverse is the row's weight."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from regcheck.checks.sizes import residual_sizes
from regcheck.checks.units import listed
from regcheck.errors import ConfigurationError, DataError
from regcheck.models.encoding import Encoded
from regcheck.models.levels import as_levels, codes_in, level_counts
from regcheck.stats.arrays import Vector
from regcheck.stats.design import Cells, Design
from regcheck.stats.spread import fit_log_spread

MEAN = "mean"
_SYNTAX = (
    "Write a variance as a column of variances ('v'), a power of a column or of the mean ('x^2', "
    "'mean^2'), or by group ('site: a=9, b=1'). A ? in place of the numbers estimates them."
)


@dataclass(frozen=True, eq=False)
class VarianceModel:
    """The variance is proportional to ``column ** power``, or is given for each of its `levels`.

    Without a column it is a power of the mean, as the unweighted `coefficients` give it.
    `estimated` says that the numbers come from the residuals, which makes the weights a trial.
    """

    column: str | None
    power: float | None = None
    levels: dict[str, float] | None = None
    estimated: bool = False
    coefficients: Vector | None = None

    @classmethod
    def parse(cls, text: str) -> VarianceModel:
        """
        >>> VarianceModel.parse("site: a=9, b=1").levels, VarianceModel.parse("mean^2").power
        ({'a': 9.0, 'b': 1.0}, 2.0)
        """
        try:
            if match := re.fullmatch(r"(.+?):\s*(\?|.+=.+)", text.strip()):
                pairs = (
                    []
                    if match[2] == "?"
                    else [part.rpartition("=") for part in match[2].split(",")]
                )
                levels = {level.strip(): float(value) for level, _, value in pairs}
                if not all(0 < value < np.inf for value in levels.values()):
                    raise ValueError
                return cls(match[1].strip(), levels=levels, estimated=not pairs)
            name, _, power = (part.strip() for part in text.replace("**", "^").partition("^"))
            column = None if name == MEAN and power else name
            return (
                cls(column, 0.0, estimated=True) if power == "?" else cls(column, float(power or 1))
            )
        except ValueError:
            raise ConfigurationError(f"Cannot read the variance {text!r}. {_SYNTAX}") from None

    def learnt(self, columns: Mapping[str, Any], unweighted: Encoded) -> VarianceModel:
        """With whatever has to come from the table filled in."""
        if not len(unweighted.rows):
            raise DataError("No row can be fitted, so no variance can be worked out.")
        fit = unweighted.fit()
        model = replace(self, coefficients=None if self.column else fit.solution.coefficients)
        if self.levels and not self.estimated:
            present = level_counts(as_levels(pd.Series(columns[str(self.column)]))[unweighted.rows])
            if omitted := [level for level in present if level not in self.levels]:
                raise ConfigurationError(
                    f"The variance gives no number for {self.column} = {listed(omitted)}."
                )
        if not self.estimated:
            return model
        sizes, n_rows = residual_sizes(fit, 0.0)[0], len(unweighted.rows)
        if self.levels is not None:
            values = as_levels(pd.Series(columns[str(self.column)]))[unweighted.rows]
            levels = list(level_counts(values))
            codes = codes_in(values, levels)
            cells = Cells(np.where(codes < 0, len(levels), codes), len(levels))
            variances = np.exp(2 * fit_log_spread(Design(n_rows, cells=(cells,)), sizes))
            return replace(
                model, levels={k: float(f"{v:.3g}") for k, v in zip(levels, variances, strict=True)}
            )
        base = model._base(columns, unweighted)[unweighted.rows]
        if not np.all(base > 0):
            raise DataError(
                f"A power needs {self.column or 'the mean'} to be above 0 in every row."
            )
        logs = np.log(base) - np.log(base).mean()
        scale = logs.std() or 1.0
        slope = fit_log_spread(Design(n_rows, dense=(logs / scale,)), sizes)[0] / scale
        return replace(model, power=round(2 * float(slope), 2))

    def weights(self, columns: Mapping[str, Any], unweighted: Encoded) -> pd.Series:
        """A variance of 0 or less gives an infinite weight, which keeps the row out with a
        reason.
        """
        if self.levels is not None:
            codes = codes_in(as_levels(pd.Series(columns[str(self.column)])), list(self.levels))
            variances = np.array([*self.levels.values(), 0.0, np.nan])[codes]
        else:
            base = self._base(columns, unweighted)
            with np.errstate(all="ignore"):
                variances = np.where(base <= 0, 0.0, base ** float(self.power or 0))
        with np.errstate(divide="ignore"):
            return pd.Series(1 / variances, name=self.column or "the variance")

    def _base(self, columns: Mapping[str, Any], unweighted: Encoded) -> Vector:
        if self.column is not None:
            return np.asarray(columns[self.column], dtype=np.float64)
        assert self.coefficients is not None
        means = np.ones(unweighted.n_received)
        means[unweighted.rows] = unweighted.design.times(self.coefficients)
        return means

    def to_estimate(self) -> str:
        """The same model with its numbers left open."""
        return f"{self.column}: ?" if self.levels is not None else f"{self.column or MEAN}^?"

    def __str__(self) -> str:
        if self.levels is not None:
            return f"{self.column}: {', '.join(f'{k}={v:g}' for k, v in self.levels.items())}"
        return f"{self.column or MEAN}^{self.power:g}"
