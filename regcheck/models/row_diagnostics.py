"""Leverage and influence as a scikit-learn transformer."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from regcheck.models.encoding import Encoded, Encoder
from regcheck.models.linear_model import LinearModel, warn_if_unsettled
from regcheck.models.tables import (
    as_frame,
    checked_family,
    column_of,
    encode_arrays,
    formula_tags,
    named_columns,
)
from regcheck.stats.arrays import Mask, Matrix, blocks
from regcheck.stats.fit import Fit, estimable
from regcheck.stats.glm import GlmFit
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
    family, exposure, power
        As for `LinearModel`. A GLM's measures are R's one-step approximations.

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

    def __init__(
        self,
        formula: str | None = None,
        weights: str | None = None,
        *,
        family: str = "gaussian",
        exposure: str | None = None,
        power: float | None = None,
    ) -> None:
        self.formula = formula
        self.weights = weights
        self.family = family
        self.exposure = exposure
        self.power = power

    @one_blas_thread()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model. The response comes from X, so `y` is ignored."""
        warn_if_unsettled(self.fit_encoded(self._encode(X, learn=True)))
        return self

    @one_blas_thread()
    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        encoded = self._encode(X, learn=True)
        fit = self.fit_encoded(encoded)
        warn_if_unsettled(fit)
        return self.measure(encoded, fit)

    @one_blas_thread()
    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        encoded, model = self._encode(X, learn=False), self.model_
        fit = encoded.seen_by(model.solution_, model.deviance_)
        prints = _fingerprints(encoded)
        if np.array_equal(prints, self.fingerprints_):
            return self.measure(encoded, fit)
        table = self.measure(encoded, fit, np.isin(prints, self.fingerprints_))
        table[encoded.rows[~estimable(encoded.design, model.aliases_)]] = np.nan
        return table

    def fit_encoded(self, encoded: Encoded, *, remember: bool = True) -> Fit:
        """Fit rows that are already arrays. Only `transform` needs them to be remembered."""
        self.model_ = LinearModel(
            self.formula, family=self.family, exposure=self.exposure, power=self.power
        )
        self.fingerprints_ = _fingerprints(encoded) if remember else np.zeros(0, np.uint64)
        return self.model_.fit_encoded(encoded)

    @staticmethod
    def measure(encoded: Encoded, fit: Fit, seen: Mask | None = None) -> Matrix:
        """The output table; without `seen`, for the very rows that were fitted."""
        measures = row_measures(fit, seen, own_rows=seen is None)
        fitted, residuals = fit.fitted, fit.residuals
        if isinstance(fit, GlmFit):
            fitted, residuals = fit.means, encoded.response - fit.means
        columns = [fitted, residuals, *(getattr(measures, name) for name in COLUMNS[2:])]
        return np.array([encoded.scatter(column) for column in columns]).T

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return np.array(COLUMNS, dtype=object)

    def _encode(self, X: Any, *, learn: bool) -> Encoded:
        family = checked_family(self.family, self.power, self.exposure)
        weights, exposure = column_of(X, self.weights), column_of(X, self.exposure)
        if self.formula is None:
            least = 2 if learn else 1
            array = validate_data(self, X, reset=learn, dtype=np.float64, ensure_min_samples=least)
            columns = named_columns(self, array)
            weights, exposure = columns.pop(self.weights, None), columns.pop(self.exposure, None)
            return encode_arrays(
                columns, columns.popitem()[1], family, weights=weights, exposure=exposure
            )
        if learn:
            validate_data(self, as_frame(X), skip_check_array=True)
        encoder = Encoder(self.formula, family=family) if learn else self.model_.encoder_
        assert encoder is not None
        return encoder.encode(as_frame(X), len(X), weights=weights, exposure=exposure, learn=learn)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        return tags if self.formula is None else formula_tags(tags)


def _fingerprints(encoded: Encoded) -> np.ndarray:
    """A 64-bit hash of each row's values. It is five times as fast as pandas' own."""
    design = encoded.design
    columns = [*(group.codes for group in design.cells), *design.dense, encoded.response]
    columns += [extra for extra in (encoded.weights, encoded.offset) if extra is not None]
    out = np.zeros(design.n_rows, np.uint64)
    for rows in blocks(design.n_rows, 4):
        mixed = out[rows]
        for column in columns:
            mixed ^= column[rows].view(np.uint64)
            mixed ^= mixed >> np.uint64(32)
            mixed *= np.uint64(0x9E3779B97F4A7C15)
    return out
