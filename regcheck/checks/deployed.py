"""A model that regcheck did not fit: a column of its predictions, or a scikit-learn regressor."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

from regcheck.checks.batch import Batch
from regcheck.checks.units import number
from regcheck.errors import ConfigurationError, DataError
from regcheck.stats.arrays import Mask, Positions, Vector
from regcheck.stats.robust import resistant_residuals

STAND_IN = (
    "The findings and cases describe the deployed model, through its residuals. The coefficients, "
    "leverage, studentized residuals, Cook's distance, DFFITS and COVRATIO come from a linear "
    "stand-in that is fitted to those residuals. No measure of a record's influence on the "
    "deployed model itself exists."
)
_FOLDS = 8
_GROSS = 10.0  # Times the residual that 95% of the rows stay within.
_FEWEST_TO_REFIT = 50
# What scikit-learn's own regressors hold beyond the types that skops trusts by itself.
_TRUSTED = (
    "functools.partial",
    "numpy.dtype",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
)


@dataclass(frozen=True, eq=False)
class Regressor:
    """A user's regressor, fitted to the reference, in skops's format and never as a pickle.

    `trusted` names the types beyond scikit-learn's own that it may hold.
    """

    encoded: str
    trusted: tuple[str, ...] = ()

    @classmethod
    def of(cls, estimator: Any, trusted: Sequence[str] = ()) -> Regressor:
        regressor = cls(base64.b64encode(_skops().dumps(estimator)).decode(), tuple(trusted))
        _ = regressor.estimator  # What could not be loaded later is refused now.
        return regressor

    @cached_property
    def estimator(self) -> Any:
        return load_estimator(base64.b64decode(self.encoded), self.trusted)


def load_estimator(content: bytes, trusted: Sequence[str]) -> Any:
    skops = _skops()
    try:
        unknown = skops.get_untrusted_types(data=content)
    except Exception:  # A damaged archive fails in the zip, JSON or skops layer.
        raise ConfigurationError(
            "The estimator is not a skops file. Write it with skops.io.dump."
        ) from None
    if refused := sorted(set(unknown) - {*_TRUSTED, *trusted}):
        raise ConfigurationError(
            f"The estimator holds types that are not trusted: {', '.join(refused)}. "
            "If you know them to be safe, list them under `trusted`."
        )
    return skops.loads(content, trusted=unknown)


def out_of_fold(estimator: Any, batch: Batch, periods: Sequence[Positions] = ()) -> Vector:
    """Each row's prediction by a clone that saw neither the row nor its period."""
    if not is_regressor(estimator):
        raise ConfigurationError(
            "estimator must be a scikit-learn regressor, or a Pipeline that ends in one."
        )
    if batch.n_rows < 2 * _FOLDS:
        raise DataError(f"An estimator needs at least {2 * _FOLDS} rows that can be fitted.")
    folds = np.random.default_rng(0).permutation(batch.encoded.n_received) % _FOLDS
    for j, rows in enumerate(periods if len(periods) > 1 else ()):
        folds[rows] = j % _FOLDS
    folds, predictions = folds[batch.encoded.rows], np.empty(batch.n_rows)
    sound = _without_gross_errors(batch)
    for fold in np.unique(folds):
        model = fit_clone(estimator, batch, np.flatnonzero((folds != fold) & sound))
        predictions[folds == fold] = predict(model, batch, np.flatnonzero(folds == fold))
    return predictions


def _without_gross_errors(batch: Batch) -> Mask:
    """Responses so far from a robust linear fit that they would spoil every fold's model."""
    encoded = batch.encoded
    if encoded.family:
        return np.ones(batch.n_rows, dtype=bool)
    residuals = resistant_residuals(encoded.design, encoded.response, encoded.weights)
    return np.abs(residuals) <= _GROSS * np.quantile(np.abs(residuals), 0.95)


def fit_clone(estimator: Any, batch: Batch, rows: Positions) -> Any:
    """It learns the formula's left side; with an exposure, the response per unit of it."""
    exposure = _exposure(batch)[rows]
    options = {}
    if batch.encoded.weights is not None or batch.setup.exposure:
        step = f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""
        options[f"{step}sample_weight"] = batch.weights[rows] * exposure
    try:
        return clone(estimator).fit(
            _inputs(estimator, batch, rows),
            batch.encoded.observed_response[rows] / exposure,
            **options,
        )
    except (TypeError, ValueError) as error:
        hint = " A Pipeline gets the predictors as they are, so it must encode any categories."
        raise ConfigurationError(
            f"The estimator cannot be fitted: {str(error).rstrip('.')}."
            + hint * isinstance(estimator, Pipeline)
        ) from None


def predict(estimator: Any, batch: Batch, rows: Positions) -> Vector:
    return np.ravel(estimator.predict(_inputs(estimator, batch, rows))) * _exposure(batch)[rows]


def refit_note(estimator: Any, batch: Batch, counted: Positions) -> str | None:
    """Refit a clone on most of the batch, and compare it with the registered one on the rest."""
    if len(counted) < _FEWEST_TO_REFIT:
        return None
    held_out, training = np.split(
        np.random.default_rng(0).permutation(counted), [len(counted) // 4]
    )
    try:
        errors = [
            np.sqrt(
                np.mean(
                    (batch.encoded.observed_response[held_out] - predict(model, batch, held_out))
                    ** 2
                )
            )
            for model in (estimator, fit_clone(estimator, batch, training))
        ]
    except (ConfigurationError, ValueError):  # Such as a level that only the held-out rows have.
        return "A clone of the estimator could not be refitted on this batch."
    return (
        "On a held-out quarter of the batch, the registered estimator's root mean squared "
        "error is "
        f"{number(errors[0])}, and that of a clone refitted on the rest is {number(errors[1])}."
    )


def _inputs(estimator: Any, batch: Batch, rows: Positions) -> pd.DataFrame:
    """A Pipeline, or a regressor that takes categories, gets the predictors as they are.

    Any other regressor gets the formula's design.
    """
    encoded, formula = batch.encoded, batch.setup.formula
    assert encoded.encoder is not None
    if not (isinstance(estimator, Pipeline) or "categorical_features" in estimator.get_params()):
        names = {name: j for name, j in encoded.names.items() if name != "Intercept"}
        return pd.DataFrame(
            encoded.design.take(rows).to_array()[:, list(names.values())], columns=list(names)
        )
    levels = {
        formula.factors[text].bare_column: known for text, known in encoded.encoder.levels.items()
    }
    columns = {name: batch.columns[name][rows] for name in formula.predictors}
    return pd.DataFrame(
        {
            n: c.set_categories(list(levels[n])) if isinstance(c, pd.Categorical) else c
            for n, c in columns.items()
        }
    )


def _exposure(batch: Batch) -> Vector:
    return batch.columns[batch.setup.exposure] if batch.setup.exposure else np.ones(batch.n_rows)


def _skops() -> Any:
    try:
        import skops.io
    except ImportError:
        raise ConfigurationError(
            "Storing an estimator needs the extra: pip install 'regcheck[estimators]'"
        ) from None
    return skops.io
