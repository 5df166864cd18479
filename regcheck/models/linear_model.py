"""Least squares as a scikit-learn regressor."""

from __future__ import annotations

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from regcheck.errors import ConfigurationError, DataError
from regcheck.models.encoding import Encoded, Encoder
from regcheck.stats.arrays import Matrix, Vector
from regcheck.stats.design import Design
from regcheck.stats.fit import Fit, aliases_of, estimable
from regcheck.stats.influence import hc3_standard_errors
from regcheck.stats.least_squares import solve
from regcheck.stats.threads import one_blas_thread


class LinearModel(RegressorMixin, BaseEstimator):
    """Ordinary or weighted least squares, from a formula or from arrays.

    Parameters
    ----------
    formula : str, optional
        Such as ``"log(price) ~ log(carat) + cut"``; X is then a DataFrame. A `y` given to
        `fit` replaces the left side, so it must be on that scale, as predictions are.
        Without a formula, every column of X is a predictor, beside an intercept.
    covariance : {"classical", "hc3"}
        How `standard_errors_` are computed. HC3 holds under unequal spread.

    Attributes
    ----------
    coefficients_, standard_errors_ : Series
        By name, with the intercept. NaN for a column that the others already span.
    coef_, intercept_
        The same in scikit-learn's form, with 0 for such a column.
    rank_, df_residual_, sigma_
        Rows of weight 0 and rows that the formula cannot evaluate do not count.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [0, 1, 2, 3], "y": [10, 20, 40, 80]})
    >>> LinearModel("y ~ x").fit(table).coefficients_.round(6).to_dict()
    {'Intercept': 3.0, 'x': 23.0}
    """

    def __init__(
        self, formula: str | None = None, covariance: Literal["classical", "hc3"] = "classical"
    ) -> None:
        self.formula = formula
        self.covariance = covariance

    @one_blas_thread()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` holds precisions: inverse variances."""
        if self.covariance not in ("classical", "hc3"):
            raise ConfigurationError(
                f"covariance is 'classical' or 'hc3', not {self.covariance!r}."
            )
        encoded = X if isinstance(X, Encoded) else self._encode_training(X, y, sample_weight)
        require_rows(encoded)
        design, weights = encoded.design, encoded.weights
        self.encoder_ = encoded.encoder
        self.solution_ = solution = solve(design, encoded.response, weights, polish=True)
        self.aliases_ = aliases_of(solution, design, weights)
        self.rank_, self.df_residual_ = solution.rank, solution.df_residual
        self.sigma_ = solution.sigma

        if self.covariance == "hc3":
            errors = hc3_standard_errors(Fit(solution, design, encoded.response, weights))
        else:
            errors = solution.standard_errors()
        names, order = pd.Index(encoded.names), list(encoded.names.values())
        estimates = np.where(solution.aliased, np.nan, solution.coefficients)
        self.coefficients_ = pd.Series(estimates[order], names)
        self.standard_errors_ = pd.Series(errors[order], names)
        self.intercept_ = float(solution.coefficients[0]) if design.intercept else 0.0
        self.coef_ = solution.coefficients[order][int(design.intercept) :]
        return self

    def predict(self, X: Any) -> Vector:
        """Predict on the scale of the formula's left side.

        With a formula, NaN for a row that has a missing value or an unseen level, or whose
        combination of values the fitted rows say nothing about.
        """
        check_is_fitted(self)
        if self.encoder_ is None:
            return self.solution_.predict(array_design(validate_data(self, X, reset=False)))
        encoded = self.encoder_.encode(as_frame(X), len(X), response=np.zeros(len(X)))
        known = estimable(encoded.design, self.aliases_)
        return encoded.scatter(np.where(known, self.solution_.predict(encoded.design), np.nan))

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

    def _encode_training(self, X: Any, y: Any, sample_weight: Any) -> Encoded:
        weights = None
        if self.formula is None:
            X, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        if self.formula is None:
            names = getattr(self, "feature_names_in_", None)
            return encode_arrays(X, np.asarray(y, dtype=np.float64), weights, names)
        validate_data(self, as_frame(X), skip_check_array=True)
        response = None if y is None else np.asarray(y, dtype=np.float64).ravel()
        if response is not None and (len(response) != len(X) or np.isinf(response).any()):
            raise DataError(f"y must hold one finite or missing value for each of {len(X)} rows.")
        return Encoder(self.formula).encode(
            X, len(X), weights=weights, response=response, learn=True
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.formula is not None:
            tags.target_tags.required = False
            tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def as_frame(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        raise DataError(f"A formula needs a pandas DataFrame, not {type(X).__name__}.")
    if X.columns.has_duplicates:
        raise DataError(f"Two columns are named {X.columns[X.columns.duplicated()][0]!r}.")
    return X


def array_design(X: Matrix) -> Design:
    return Design(len(X), intercept=True, dense=tuple(np.asarray(X, dtype=np.float64).T))


def encode_arrays(X: Matrix, y: Vector, weights: Vector | None, names: Any) -> Encoded:
    labels = [f"x{j}" for j in range(X.shape[1])] if names is None else list(names)
    constant = "Intercept" if "Intercept" not in labels else "(Intercept)"
    rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    taken = slice(None) if len(rows) == len(X) else rows
    return Encoded(
        design=array_design(X).take(taken),
        response=y[taken],
        weights=None if weights is None else weights[taken],
        rows=rows,
        n_received=len(X),
        names={name: j for j, name in enumerate([constant, *labels])},
    )


def require_rows(encoded: Encoded) -> None:
    if not len(encoded.rows):
        reasons = ", ".join(sorted({entry.obstacle for entry in encoded.unfitted}))
        raise DataError(f"No row can be fitted ({reasons or 'empty table, or every weight zero'}).")
