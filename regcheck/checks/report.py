"""A result, with the rows behind it."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from regcheck.checks.results import Result
from regcheck.errors import DataError
from regcheck.models.row_diagnostics import COLUMNS
from regcheck.stats.influence import dfbetas, hc3_standard_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from regcheck.checks.analysis import Analysis
    from regcheck.checks.batch import Batch
    from regcheck.checks.follow_ups import FollowUp, FollowUps
    from regcheck.checks.refit import Refit
    from regcheck.intake.keys import Keys


@dataclass(frozen=True, eq=False)
class Workings:
    """What a report was made from, as far as the check got.

    If that is an extract of a large batch, `in_full` works it all out again for every row.
    """

    index: pd.Index
    keys: Keys
    batch: Batch | None = None
    refit: Refit | None = None
    analysis: Analysis | None = None
    in_full: Callable[[], Workings] | None = None

    @cached_property
    def whole(self) -> Workings:
        return self.in_full() if self.in_full else replace(self)


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(Result):
    """The outcome of `diagnose` or `Baseline.check`. See `Result` for the stored fields.

    `about` names the model, its version and the batch, where they are known.
    """

    workings: Workings = field(compare=False)
    about: dict[str, str] = field(default_factory=dict, compare=False)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One row per input row, in input order: its key, its status and the refit's measures.

        Against a baseline, `expected` and `score` say what the baseline makes of the row, and
        `extrapolated` marks rows that lie beyond its range.
        """
        work = self.workings.whole
        values = np.full((len(work.index), len(COLUMNS)), np.nan)
        if work.refit is not None:
            values = work.refit.diagnostics.measure(work.refit.encoded, work.refit.fit)
        table = pd.DataFrame(values, columns=list(COLUMNS), copy=False)
        if (
            work.batch is not None
            and work.batch.setup.deployed
            and work.batch.encoded.offset is not None
        ):
            encoded = work.batch.encoded  # These two columns are the deployed model's own.
            offset = work.batch.encoded.offset
            predicted = encoded.family.mean(offset) if encoded.family else offset
            table["fitted"] = encoded.scatter(predicted)
            table["residual"] = encoded.scatter(encoded.observed_response - predicted)
        status = (
            "not checked" if work.batch is None else work.batch.encoded.statuses().astype("str")
        )
        table.insert(0, "status", status)
        table.insert(0, "key", work.keys.text())
        if work.analysis is not None and work.analysis.expected is not None:
            scatter = work.analysis.batch.encoded.scatter
            table["expected"] = scatter(work.analysis.expected)
            table["score"] = scatter(work.analysis.sorted.scores)
            table["extrapolated"] = (
                scatter(work.analysis.learn()[1].beyond(work.analysis.batch)) == 1
            )
        return table.set_axis(work.index)

    def dfbetas(self) -> pd.DataFrame:
        """How far each row moves each coefficient, in standard errors, as R's ``dfbetas``."""
        refit = self._refit()
        names = refit.encoded.names
        values = refit.encoded.scatter(dfbetas(refit.fit)[:, list(names.values())])
        return pd.DataFrame(values, self.workings.whole.index, list(names))

    def standard_errors(self, covariance: Literal["classical", "hc3"] = "classical") -> pd.Series:
        refit = self._refit()
        robust = {"classical": False, "hc3": True}[covariance]
        errors = hc3_standard_errors(refit.fit) if robust else refit.fit.solution.standard_errors()
        return pd.Series({name: errors[j] for name, j in refit.encoded.names.items()})

    def follow_ups(self) -> FollowUps:
        """Fit the responses that suit each finding, and judge them on held-out rows."""
        from regcheck.checks.follow_ups import follow_ups

        return follow_ups(self)

    def compare(self, formula: str, *, variance: str | None = None) -> FollowUp:
        """Judge a formula of your own in the same way."""
        from regcheck.checks.follow_ups import compare

        return compare(self, formula, variance)

    def plot(self, kind: str | None = None, *columns: str, ax: Any = None) -> Figure:
        """Draw the findings' plots and the usual ones, or one `kind` of plot for some columns.

        The kinds are residuals, interaction, bands, spread, order, qq, leverage, added_variable
        and partial_residual. `ax` is one Axes or several; by default a new figure is made.
        """
        from regcheck.render.figures import plot

        return plot(self, kind, columns, ax)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained page, which is also written to `path` if that is given."""
        from regcheck.render.html import report_page

        page = report_page(self)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its styles and the notebook's stay apart."""
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'

    def _refit(self) -> Refit:
        refit = self.workings.whole.refit
        if refit is None:
            raise DataError(f"There is no fit. {self.reason}")
        return refit

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        lines += [f"- {f.title} ({f.severity}): {f.summary}" for f in self.findings]
        return "\n".join(lines)
