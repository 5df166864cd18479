"""Leverage and influence as a scikit-learn transformer."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from regcheck.errors import ConfigurationError, DataError, did_you_mean
from regcheck.models.encoding import Encoded, Encoder
from regcheck.models.linear_model import LinearModel, as_frame, encode_arrays
from regcheck.stats.arrays import Mask, Matrix, blocks
from regcheck.stats.fit import Fit, estimable
from regcheck.stats.influence import RowMeasures, row_measures
from regcheck.stats.threads import one_blas_thread

COLUMNS = ("fitted", "residual", *(measure.name for measure in fields(RowMeasures)))


class RowDiagnostics(TransformerMixin, BaseEstimator):
    """Score each row against a fit that has not seen it.

    Rows recognised from `fit` by their values get leave-one-out measures, which equal R's.
    Any other row gets the measures that it would have if it alone joined the fit.
    A row that cannot be fitted gets NaN; none is dropped.

    Parameters
    ----------
    formula : str, optional
        Without one, the last column of X is the response and the others are predictors.
    weights : str, optional
        The column of X that holds precision weights.

    Attributes
    ----------
    model_ : LinearModel

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [14.1, 15.9, 18.1, 19.9, 30]})
    >>> diagnostics = RowDiagnostics("y ~ x").set_output(transform="pandas")
    >>> diagnostics.fit_transform(table)["studentized"].round(1).tolist()[-1]
    40.5
    """

    def __init__(self, formula: str | None = None, weights: str | None = None) -> None:
        self.formula = formula
        self.weights = weights

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model. The response comes from X, so `y` is ignored."""
        self.fit_encoded(self._encode(X, learn=True))
        return self

    @one_blas_thread()
    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        encoded = self._encode(X, learn=True)
        return self.measure(encoded, self.fit_encoded(encoded))

    @one_blas_thread()
    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        encoded = self._encode(X, learn=False)
        fit = Fit(self.model_.solution_, encoded.design, encoded.response, encoded.weights)
        prints = _fingerprints(encoded)
        if np.array_equal(prints, self.fingerprints_):
            return self.measure(encoded, fit)
        table = self.measure(encoded, fit, np.isin(prints, self.fingerprints_))
        table[encoded.rows[~estimable(encoded.design, self.model_.aliases_)]] = np.nan
        return table

    def fit_encoded(self, encoded: Encoded, *, remember: bool = True) -> Fit:
        """Fit rows that are already arrays. Only `transform` needs them to be remembered."""
        self.model_ = LinearModel(self.formula).fit(encoded)
        self.fingerprints_ = _fingerprints(encoded) if remember else np.zeros(0, np.uint64)
        return Fit(self.model_.solution_, encoded.design, encoded.response, encoded.weights)

    @staticmethod
    def measure(encoded: Encoded, fit: Fit, seen: Mask | None = None) -> Matrix:
        """The output table; without `seen`, for the very rows that were fitted."""
        measures = row_measures(fit, seen, own_rows=seen is None)
        columns = [fit.fitted, fit.residuals, *(getattr(measures, name) for name in COLUMNS[2:])]
        return np.array([encoded.scatter(column) for column in columns]).T

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return np.array(COLUMNS, dtype=object)

    def _encode(self, X: Any, *, learn: bool) -> Encoded:
        if self.weights is not None and self.weights not in as_frame(X):
            raise ConfigurationError(
                f"There is no column {self.weights!r} of weights.{did_you_mean(self.weights, X)}"
            )
        if self.formula is None:
            return self._encode_arrays(X, learn)
        if learn:
            validate_data(self, as_frame(X), skip_check_array=True)
        encoder = Encoder(self.formula) if learn else self.model_.encoder_
        assert encoder is not None
        weights = None if self.weights is None else X[self.weights]
        return encoder.encode(as_frame(X), len(X), weights=weights, learn=learn)

    def _encode_arrays(self, X: Any, learn: bool) -> Encoded:
        least = 2 if learn else 1
        array = validate_data(self, X, reset=learn, dtype=np.float64, ensure_min_samples=least)
        names, weights = getattr(self, "feature_names_in_", None), None
        if self.weights is not None:
            position = X.columns.get_loc(self.weights)
            weights, array = array[:, position], np.delete(array, position, axis=1)
            names = X.columns.delete(position)
            if np.any(weights < 0):
                raise DataError(f"The weights in {self.weights!r} must not be negative.")
        return encode_arrays(
            array[:, :-1], array[:, -1], weights, None if names is None else names[:-1]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.formula is not None:
            tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _fingerprints(encoded: Encoded) -> np.ndarray:
    """A 64-bit hash of each row's values. It is five times as fast as pandas' own."""
    design = encoded.design
    columns = [*(group.codes for group in design.cells), *design.dense, encoded.response]
    columns += [] if encoded.weights is None else [encoded.weights]
    out = np.zeros(design.n_rows, np.uint64)
    for rows in blocks(design.n_rows, 4):
        mixed = out[rows]
        for column in columns:
            mixed ^= column[rows].view(np.uint64)
            mixed ^= mixed >> np.uint64(32)
            mixed *= np.uint64(0x9E3779B97F4A7C15)
    return out
