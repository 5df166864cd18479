"""One table and no history: what is wrong with this model on this data?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from regcheck.checks.analysis import Analysis
from regcheck.checks.assembly import Context, assemble, incomplete
from regcheck.checks.batch import Batch, Names, Setup, check_cells
from regcheck.checks.candidates import list_candidates
from regcheck.checks.deployed import out_of_fold
from regcheck.checks.expectation import learn_expectation
from regcheck.checks.features import View, learn_features
from regcheck.checks.leads import commonest_cause
from regcheck.checks.policy import Policy
from regcheck.checks.preparation import learn_setup
from regcheck.checks.ranges import Ranges
from regcheck.checks.refit import Refit
from regcheck.checks.report import Report
from regcheck.checks.search import Residuals
from regcheck.checks.standards import Standards
from regcheck.checks.suspects import (
    SHARED_CAUSE,
    Sorted,
    as_structure,
    bad_leverage,
    counted_fit,
    glm_suspects,
    own_limits,
    refine,
    resistant_suspects,
    settle,
)
from regcheck.intake.table import Table
from regcheck.stats.arrays import Mask, Positions, Vector
from regcheck.stats.fit import LEVERAGE_ONE, Fit
from regcheck.stats.glm import GlmFit
from regcheck.stats.threads import one_blas_thread


def diagnose(
    frame: pd.DataFrame | Table,
    formula: str,
    *,
    key: Names = None,
    weights: str | None = None,
    variance: str | None = None,
    watch: Names = None,
    schema: object = None,
    family: str = "gaussian",
    exposure: str | None = None,
    power: float | None = None,
    predictions: str | None = None,
    estimator: Any = None,
    policy: Policy | None = None,
) -> Report:
    """Find the patterns that a model misses in a table, and the records that do not fit it.

    Parameters
    ----------
    key : str or list of str, optional
        What identifies a record. By default its row number, from 1.
    weights : str, optional
        The column of precision weights.
    variance : str, optional
        In place of weights: a column of variances, or a model such as "x^2" or "site: a=9, b=1".
    watch : list of str, optional
        Columns outside the formula to search. By default every other usable column.
    schema : pandera schema or path, optional
        Types that it leaves open are inferred.
    family, exposure, power
        For a GLM, as for `LinearModel`.
    predictions : str, optional
        The column of a deployed model's predictions. The findings then describe that model, and
        the formula names the predictors to look along.
    estimator : scikit-learn regressor, optional
        The same, with its out-of-fold predictions.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [14, 16, 18, 20, 220]})
    >>> suspect = diagnose(table, "y ~ x").cases[0].suspect
    >>> suspect.expected, suspect.hypothesis
    (22.0, '10 times too large')
    """
    table = Table.of(frame)
    setup = learn_setup(
        table,
        formula,
        key=key,
        weights=weights,
        variance=variance,
        watch=watch,
        schema=schema,
        family=family,
        exposure=exposure,
        power=power,
        predictions=predictions,
        estimated=estimator is not None,
    )
    return diagnose_with(table, setup, policy or Policy(), estimator)


@one_blas_thread()
def diagnose_with(
    table: Table,
    setup: Setup,
    policy: Policy,
    estimator: Any = None,
    periods: Sequence[Positions] = (),
) -> Report:
    validated = check_cells(table, setup, {})
    if setup.lacks(validated):
        return incomplete(validated, setup, policy)
    batch = Batch.of(validated, setup)
    if estimator is not None:
        batch = batch.with_estimates(out_of_fold(estimator, batch, periods))
    refit = Refit.of(batch) if batch.n_rows else None
    analysis = _analyse(batch, refit, policy) if refit and refit.fit.solution.df_residual else None
    return assemble(batch, refit, analysis, Context(policy=policy))


def _analyse(batch: Batch, refit: Refit, policy: Policy) -> Analysis:
    encoded, solution = batch.encoded, refit.fit.solution
    beyond_tails = own_limits(solution.df_residual - 1, policy.false_cases / batch.n_rows)
    values, weights, glm = encoded.response, batch.weights, None
    inexcusable = np.zeros(batch.n_rows, dtype=bool)
    if isinstance(refit.fit, GlmFit):
        suspects, glm, plain = glm_suspects(refit.fit, beyond_tails)
        values, weights = glm.observed.working(glm.means)
        values = values + glm.origin
        plain = Fit.of(plain.design, values, weights * ~suspects)
    else:
        suspects = resistant_suspects(refit.fit, weights, beyond_tails, batch.floor)
        suspects, plain = refine(refit.fit, weights, suspects, beyond_tails, batch.floor)
        inexcusable = bad_leverage(plain, weights, batch.floor)
        if np.any(inexcusable & ~suspects):
            suspects = suspects | inexcusable
            plain = counted_fit(refit.fit, weights, suspects)

    def judge(scores: Vector) -> Mask:
        return beyond_tails(np.where(inexcusable, np.nan, scores)) | inexcusable

    everyone = np.arange(batch.n_rows)
    features = learn_features(
        batch.setup.formula, batch.explanatory, plain.design, plain.solution, everyone
    )
    rounding = plain.solution.rounding * np.sqrt(plain.solution.n_used / plain.mass)
    residuals = Residuals(
        view=View(features, batch.explanatory, plain.design),
        values=values,
        linearised=glm,
        weights=weights,
        row_numbers=encoded.rows,
        floor=max(0.0 if glm else batch.floor, 4 * rounding, 1e-50),
        resolution=batch.resolution,
    )
    standards = Standards(
        candidates=list_candidates(features, encoded, batch.n_rows),
        budget=policy.false_alarms,
        least_effect=policy.least_effect,
        deployed=batch.setup.deployed,
        lacks_intercept=not encoded.design.intercept,
    )
    found = settle(residuals, standards, suspects, judge, plain=plain)

    @cache
    def analysis_of(found: Sorted) -> Analysis:
        return Analysis(
            batch=batch,
            sorted=found,
            learn=lambda: (
                learn_expectation(residuals, ~found.suspects, found.search.patterns),
                Ranges.of(batch, ~found.suspects),
            ),
            far={"Its predictors are unlike any others, and it is far off the model.": inexcusable},
            uncheckable=(refit.fit.leverage >= LEVERAGE_ONE) & ~found.suspects,
        )

    def has_cause(rows: Mask) -> bool:
        return commonest_cause(analysis_of(found).records(np.flatnonzero(rows)))[1] >= SHARED_CAUSE

    return analysis_of(as_structure(found, judge, has_cause, least_share=0.0))
