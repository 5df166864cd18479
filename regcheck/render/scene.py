"""The arrays that a report's plots are drawn from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from regcheck.checks.analysis import Analysis
from regcheck.checks.features import FITTED, View
from regcheck.checks.refit import Refit
from regcheck.checks.report import Report
from regcheck.errors import ConfigurationError, DataError, did_you_mean
from regcheck.models.levels import as_levels
from regcheck.stats.arrays import Mask, Positions, Vector
from regcheck.stats.glm import Linearised

MOST_LEVELS = 12


@dataclass(frozen=True, eq=False)
class Scene:
    """Vectors run over the fitted rows. With a `focus`, only that row of the batch is labelled."""

    report: Report
    analysis: Analysis
    refit: Refit
    focus: int | None = None

    @classmethod
    def of(cls, report: Report, focus: int | None = None) -> Scene:
        work = report.workings
        if work.analysis is None or work.refit is None:
            raise DataError(f"There is nothing to plot. {report.reason}")
        return cls(report, work.analysis, work.refit, focus)

    @property
    def view(self) -> View:
        return self.analysis.sorted.search.view

    @property
    def glm(self) -> Linearised | None:
        return self.analysis.sorted.search.residuals.linearised

    @property
    def monitoring(self) -> bool:
        return self.analysis.expected is not None

    @property
    def response(self) -> str:
        response = self.analysis.batch.setup.formula.response
        assert response is not None
        return response.text

    @cached_property
    def observed(self) -> Vector:
        return self.analysis.batch.encoded.observed_response

    @cached_property
    def fitted(self) -> Vector:
        """By the model as it was registered or deployed; else by its fit without the suspects."""
        batch = self.analysis.batch
        if self.glm is None:
            return self.view.raw(FITTED)
        offset = batch.encoded.offset
        return (
            self.glm.observed.family.mean(offset)
            if batch.setup.deployed and offset is not None
            else self.glm.means
        )

    @cached_property
    def residuals(self) -> Vector:
        return self.observed - self.fitted

    @cached_property
    def usual(self) -> Vector | None:
        """The residuals that the baseline expects, which are its own known shape."""
        expected = self.analysis.expected
        return None if expected is None else np.nan_to_num(expected - self.fitted)

    @cached_property
    def change(self) -> Vector:
        """The residuals less the baseline's own shape."""
        return self.residuals if self.usual is None else self.residuals - self.usual

    @cached_property
    def marked(self) -> dict[int, str]:
        """The queued rows with their keys, the greatest impact first."""
        rows = self.analysis.batch.encoded.places
        cases = sorted(self.report.cases, key=lambda case: case.row != self.focus)
        places = np.minimum(np.searchsorted(rows, [case.row - 1 for case in cases]), len(rows) - 1)
        return {
            int(j): case.key
            for j, case in zip(places, cases, strict=True)
            if rows[j] == case.row - 1
        }

    @cached_property
    def ordinary(self) -> Mask:
        rows = ~self.analysis.sorted.suspects
        rows[list(self.marked)] = False
        return rows if rows.any() else ~rows

    def is_numeric(self, name: str) -> bool:
        features = self.view.features
        if name != FITTED and (name not in features.columns or not self.view.has(name)):
            raise ConfigurationError(
                f"{name!r} is not a column that varies.{did_you_mean(name, features.columns)}"
            )
        return name == FITTED or features.is_numeric(name)

    def numbers(self, name: str) -> Vector:
        return self.fitted if name == FITTED else self.view.raw(name)

    def is_logged(self, name: str) -> bool:
        return name != FITTED and self.view.features.numeric(name).scale in ("log", "log2", "log10")

    def title_of(self, name: str) -> str:
        return f"fitted {self.response}" if name == FITTED else name

    def levels(self, name: str, most: int = MOST_LEVELS) -> tuple[Positions, list[str]]:
        """Each row's place among some labels: thirds of a number, or the levels that matter
        most.
        """
        if self.is_numeric(name):
            return self.view.cells(name, 3).codes, [
                f"{part} {name}" for part in ("low", "middle", "high")
            ]
        values = as_levels(pd.Series(self.view.raw(name)))
        codes = np.where(values.codes < 0, len(values.categories), values.codes)
        labels = np.array([*values.categories.tolist(), "(empty)"], dtype=object)
        counts = np.bincount(codes[self.ordinary], minlength=len(labels))
        sums = np.bincount(codes[self.ordinary], self.change[self.ordinary], len(labels))
        present = np.flatnonzero(np.bincount(codes, minlength=len(labels)))
        oddness = np.abs(sums - counts * sums.sum() / counts.sum()) / np.sqrt(np.maximum(counts, 1))
        shown = (
            present
            if len(present) <= most
            else np.sort(present[np.argsort(-oddness[present])[: most - 1]])
        )
        place = np.full(len(labels), len(shown))
        place[shown] = np.arange(len(shown))
        return place[codes], [text[:18] for text in labels[shown]] + ["all others"] * (
            len(shown) < len(present)
        )
