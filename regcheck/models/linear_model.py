"""Least squares and generalised linear models as a scikit-learn regressor."""

from __future__ import annotations

import warnings
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from regcheck.errors import ConfigurationError, DataError
from regcheck.models.encoding import Encoded, Encoder
from regcheck.models.tables import (
    as_frame,
    checked_family,
    column_of,
    encode_arrays,
    formula_tags,
    named_columns,
)
from regcheck.stats.arrays import Vector
from regcheck.stats.fit import Fit, aliases_of, estimable
from regcheck.stats.glm import GlmFit
from regcheck.stats.influence import hc3_standard_errors
from regcheck.stats.threads import one_blas_thread

Scale = Literal["model", "log", "geometric", "mean"]
LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


class LinearModel(RegressorMixin, BaseEstimator):
    """Ordinary or weighted least squares, or a GLM, from a formula or from arrays.

    Parameters
    ----------
    formula : str, optional
        Such as ``"log(price) ~ log(carat) + cut"``; X is then a DataFrame. A `y` given to
        `fit` replaces the left side, so it must be on that scale.
        Without a formula, every column of X is a predictor, beside an intercept.
    covariance : {"classical", "hc3"}
        How `standard_errors_` are computed. HC3 holds under unequal spread.
    family : {"gaussian", "poisson", "gamma", "binomial", "tweedie"}
        Binomial has the logit link, and the other GLMs the log link.
    exposure : str, optional
        The column of X whose log is a GLM's offset.
    power : float, optional
        Tweedie's, between 1 and 2.

    Attributes
    ----------
    coefficients_, standard_errors_ : Series
        By name, with the intercept. NaN for a column that the others already span.
    coef_, intercept_
        The same in scikit-learn's form, with 0 for such a column.
    multipliers_ : Series or None
        With a logged response or a log link, the factor by which each coefficient multiplies.
    rank_, df_residual_, sigma_
        Rows of weight 0 and rows that the formula cannot evaluate do not count.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [0, 1, 2, 3], "y": [10, 20, 40, 80]})
    >>> LinearModel("log(y) ~ x").fit(table).multipliers_.round(6).to_dict()
    {'Intercept': 10.0, 'x': 2.0}
    """

    def __init__(
        self,
        formula: str | None = None,
        covariance: Literal["classical", "hc3"] = "classical",
        *,
        family: str = "gaussian",
        exposure: str | None = None,
        power: float | None = None,
    ) -> None:
        self.formula = formula
        self.covariance = covariance
        self.family = family
        self.exposure = exposure
        self.power = power

    @one_blas_thread()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` holds precisions: inverse variances."""
        fit = self.fit_encoded(self._encode_training(X, y, sample_weight))
        warn_if_unsettled(fit)
        return self

    def fit_encoded(self, encoded: Encoded) -> Fit:
        """Fit rows that are already arrays, and return them with their residuals."""
        if self.covariance not in ("classical", "hc3"):
            raise ConfigurationError(
                f"covariance is 'classical' or 'hc3', not {self.covariance!r}."
            )
        if not len(encoded.rows):
            reasons = ", ".join(sorted({entry.obstacle for entry in encoded.unfitted}))
            raise DataError(
                f"No row can be fitted ({reasons or 'empty table, or every weight zero'})."
            )
        fit, design = encoded.fit(), encoded.design
        self.encoder_, self.family_ = encoded.encoder, encoded.family
        self.solution_ = solution = fit.solution
        self.deviance_ = fit.deviance if isinstance(fit, GlmFit) else solution.rss
        self.aliases_ = aliases_of(fit)
        self.rank_, self.df_residual_ = solution.rank, solution.df_residual
        self.sigma_ = solution.sigma

        errors = (
            hc3_standard_errors(fit) if self.covariance == "hc3" else solution.standard_errors()
        )
        names, order = pd.Index(encoded.names), list(encoded.names.values())
        estimates = np.where(solution.aliased, np.nan, solution.coefficients)
        self.coefficients_ = pd.Series(estimates[order], names)
        self.standard_errors_ = pd.Series(errors[order], names)
        self.intercept_ = float(solution.coefficients[0]) if design.intercept else 0.0
        self.coef_ = solution.coefficients[order][int(design.intercept) :]

        base = np.e if encoded.family else self._log_base()
        with np.errstate(over="ignore"):
            self.multipliers_ = None if base is None else base**self.coefficients_
        self.smearing_ = smearing(fit, base) if base and not encoded.family else None
        return fit

    def predict(self, X: Any, scale: Scale = "model") -> Vector:
        """Predict the formula's left side; for a GLM, its mean.

        With a formula, a row gets NaN if it has a missing value or an unseen level, or if the
        fitted rows say nothing about its combination of values.

        Parameters
        ----------
        scale : {"model", "log", "geometric", "mean"}
            For a response such as ``log(y)``: "log" is the same as "model"; "geometric" undoes
            the log, which gives a typical y and not its mean; "mean" multiplies that by
            `smearing_` (Duan, 1983), which assumes that the residuals' distribution is the same
            in every row.
        """
        check_is_fitted(self)
        base = self._log_base()
        if scale not in ("model", "log", "geometric", "mean"):
            raise ConfigurationError(f"scale is model, log, geometric or mean, not {scale!r}.")
        plain = (
            self.encoder_ is None
            or self.family_
            or not self.encoder_.formula.response
            or self.encoder_.formula.response.bare_column
        )
        if scale != "model" and base is None and not (scale == "mean" and plain):
            raise ConfigurationError(f"The scale {scale!r} needs a response such as log(y).")
        encoded = self._encode_new(X)
        values = self.solution_.predict(encoded.design)
        if encoded.observed is not None:
            values = encoded.observed.means(values)
        elif base is not None and scale in ("geometric", "mean"):
            values = base**values * ((self.smearing_ or 1.0) if scale == "mean" else 1.0)
        if self.encoder_ is not None:
            values = np.where(estimable(encoded.design, self.aliases_), values, np.nan)
        return encoded.scatter(values)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² on the rows that have both a response and a prediction."""
        predicted = self.predict(X)
        if y is None and self.encoder_ is not None:
            encoded = self.encoder_.encode(as_frame(X), len(X))
            y = encoded.scatter(encoded.response)
        y = np.asarray(y, dtype=np.float64).ravel()
        known = ~np.isnan(y - predicted)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(r2_score(y[known], predicted[known], sample_weight=weights))

    def _log_base(self) -> float | None:
        response = self.encoder_ and not self.family_ and self.encoder_.formula.response
        return LOG_BASES.get(response.outer_function or "") if response else None

    def _encode_training(self, X: Any, y: Any, sample_weight: Any) -> Encoded:
        family, weights = checked_family(self.family, self.power, self.exposure), None
        exposure = column_of(X, self.exposure)
        if self.formula is None:
            X, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        if self.formula is None:
            columns = named_columns(self, X)
            response, exposure = np.asarray(y, dtype=np.float64), columns.pop(self.exposure, None)
            return encode_arrays(columns, response, family, weights=weights, exposure=exposure)
        validate_data(self, as_frame(X), skip_check_array=True)
        given = None if y is None else np.asarray(y, dtype=np.float64).ravel()
        if given is not None and (len(given) != len(X) or np.isinf(given).any()):
            raise DataError(f"y must hold one finite or missing value for each of {len(X)} rows.")
        encoder = Encoder(self.formula, family=family)
        return encoder.encode(
            X, len(X), weights=weights, response=given, exposure=exposure, learn=True
        )

    def _encode_new(self, X: Any) -> Encoded:
        """The response is not needed, so every row gets one that any family admits."""
        if self.encoder_ is not None:
            exposure = column_of(X, self.exposure)
            return self.encoder_.encode(
                as_frame(X), len(X), response=np.ones(len(X)), exposure=exposure
            )
        array = validate_data(self, X, reset=False, dtype=np.float64)
        columns = named_columns(self, array)
        exposure = columns.pop(self.exposure, None)
        return encode_arrays(columns, np.ones(len(array)), self.family_, exposure=exposure)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags if self.formula is None else formula_tags(tags)


def smearing(fit: Fit, base: float) -> float:
    """The mean ratio of a response to its fitted value, with a log to this `base` undone."""

    def total(part: Fit) -> float:
        with np.errstate(over="ignore"):
            return float(
                np.sum(base ** part.residuals[part.weigh(np.ones(len(part.response))) > 0])
            )

    return sum(fit.parts.each(total)) / fit.solution.n_used


def trouble_with(fit: Fit) -> str | None:
    """Why a GLM's coefficients cannot be taken at face value."""
    if not isinstance(fit, GlmFit):
        return None
    if fit.n_separated:
        return (
            f"Separation: the predictors fit {fit.n_separated:,} of the rows "
            "perfectly, as when a level has no events, so some coefficients have no finite value."
        )
    return (
        None
        if fit.converged
        else "The fit did not converge: the family or the formula does not suit these rows."
    )


def warn_if_unsettled(fit: Fit) -> None:
    if trouble := trouble_with(fit):
        warnings.warn(trouble, ConvergenceWarning, stacklevel=4)
