"""What the two estimators accept as X: a frame with a formula, or an array of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from regcheck.errors import ConfigurationError, DataError, did_you_mean
from regcheck.models.encoding import Encoded
from regcheck.stats.arrays import Matrix, Vector
from regcheck.stats.design import Design
from regcheck.stats.families import Family, family_of


def checked_family(name: str, power: float | None, exposure: str | None) -> Family | None:
    try:
        family = family_of(name, power)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    if exposure is not None and family is None:
        raise ConfigurationError("An exposure needs a family such as poisson.")
    return family


def as_frame(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        raise DataError(f"Named columns need a pandas DataFrame, not {type(X).__name__}.")
    if X.columns.has_duplicates:
        raise DataError(f"Two columns are named {X.columns[X.columns.duplicated()][0]!r}.")
    return X


def column_of(X: Any, name: str | None) -> pd.Series | None:
    if name is not None and name not in as_frame(X):
        raise ConfigurationError(f"X has no column {name!r}.{did_you_mean(name, X)}")
    return None if name is None else X[name]


def encode_arrays(
    columns: dict[Any, Vector],
    response: Vector,
    family: Family | None,
    *,
    weights: Vector | None = None,
    exposure: Vector | None = None,
) -> Encoded:
    """Every column is a predictor, beside an intercept. Rows of weight 0 are left out."""
    if weights is not None and np.any(weights < 0):
        raise DataError("Weights must not be negative.")
    if exposure is not None and np.any(exposure <= 0):
        raise DataError("Exposures must be above 0.")
    if family is not None and not family.admits(response).all():
        raise DataError(f"The {family.name} family needs responses that are {family.support}.")
    n_rows = len(response)
    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    taken = slice(None) if len(rows) == n_rows else rows
    constant = "Intercept" if "Intercept" not in columns else "(Intercept)"
    return Encoded(
        design=Design(n_rows, intercept=True, dense=tuple(columns.values())).take(taken),
        response=response[taken],
        weights=None if weights is None else weights[taken],
        family=family,
        offset=None if exposure is None else np.log(exposure[taken]),
        rows=rows,
        n_received=n_rows,
        names={name: j for j, name in enumerate([constant, *columns])},
    )


def named_columns(estimator: Any, array: Matrix) -> dict[Any, Vector]:
    names = getattr(estimator, "feature_names_in_", [f"x{j}" for j in range(array.shape[1])])
    return dict(zip(names, array.T, strict=True))


def formula_tags(tags: Any) -> Any:
    tags.target_tags.required = False
    tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
    return tags
