import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from regcheck import ConfigurationError, LinearModel, RowDiagnostics
from tests.samples import FORMULA, sales


def measured(table, formula=FORMULA, **options):
    return RowDiagnostics(formula, **options).set_output(transform="pandas").fit_transform(table)


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.SkipTestWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
@pytest.mark.parametrize(
    "estimator", [LinearModel(), RowDiagnostics(), LinearModel(family="poisson")], ids=repr
)
def test_scikit_learn_accepts_it(estimator):
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "set_output_transform",
        "set_output_transform_pandas",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learn_accepts_its_output(check):
    getattr(estimator_checks, f"check_{check}")("RowDiagnostics", RowDiagnostics())


def test_formulas_work_with_clone_pickle_and_cross_validation():
    table = sales(200, seed=0)
    model = LinearModel("log(price) ~ poly(size, 2) + scale(age) + region").fit(table)
    diagnostics = RowDiagnostics(FORMULA).fit(table)

    assert_allclose(
        pickle.loads(pickle.dumps(model)).predict(table), clone(model).fit(table).predict(table)
    )
    assert_allclose(pickle.loads(pickle.dumps(diagnostics)).transform(table), measured(table))
    assert cross_validate(model, table, np.log(table["price"]))["test_score"].min() > 0.95
    assert cross_validate(model, table)["test_score"].min() > 0.95
    assert make_pipeline(RowDiagnostics(FORMULA), StandardScaler()).fit_transform(table).shape == (
        200,
        7,
    )


@pytest.mark.parametrize("seed", range(12))
def test_leave_one_out_values_equal_a_real_refit(seed):
    rng = np.random.default_rng(seed)
    table = sales(int(rng.integers(20, 60)), seed).assign(w=lambda t: rng.uniform(0.2, 5, len(t)))
    row = int(rng.integers(len(table)))
    table.loc[row, "price"] *= 10.0 ** rng.integers(
        0, 9
    )  # Up to a row that holds all of the variance.
    design = np.c_[
        np.ones(len(table)),
        table[["size", "age"]],
        table["region"] == "south",
        table["region"] == "west",
    ].astype(float)
    design, y = (
        design * np.sqrt(table[["w"]].to_numpy()),
        (table["price"] * np.sqrt(table["w"])).to_numpy(),
    )
    full, rest = sm.OLS(y, design).fit(), sm.OLS(np.delete(y, row), np.delete(design, row, 0)).fit()
    x, step = design[row], full.params - rest.params
    hat = x @ full.normalized_cov_params @ x

    ours = measured(table, weights="w").iloc[row]

    assert_allclose(
        ours["studentized"],
        (y[row] - x @ rest.params) / np.sqrt(rest.scale + x @ rest.cov_params() @ x),
        rtol=1e-7,
    )
    assert_allclose(
        ours["cooks_distance"], np.sum((design @ step) ** 2) / (5 * full.scale), rtol=1e-7
    )
    assert_allclose(ours["dffits"], x @ step / np.sqrt(rest.scale * hat), rtol=1e-7)
    assert_allclose(
        ours["covratio"],
        np.linalg.det(rest.cov_params()) / np.linalg.det(full.cov_params()),
        rtol=1e-6,
    )


def test_a_new_row_is_scored_as_if_it_had_joined_and_a_known_one_as_left_out():
    table = sales(40, seed=3)
    diagnostics = RowDiagnostics(FORMULA).set_output(transform="pandas").fit(table[:-1])
    influence = ["leverage", "studentized", "cooks_distance", "dffits", "covratio"]

    mixed = diagnostics.transform(table.iloc[[39, 7]])[influence]

    assert_allclose(mixed.iloc[0], measured(table)[influence].iloc[39])
    assert_allclose(mixed.iloc[1], measured(table[:-1])[influence].iloc[7])


@pytest.mark.parametrize(
    "change",
    [
        {"size": lambda t: t["size"] + 1e9},
        {"price": lambda t: t["price"] + 1e9},
        {"age": lambda t: t["age"] * 1e-18},
        {"price": lambda t: t["price"] * 1e30},
    ],
)
def test_offsets_and_units_leave_the_measures_alone(change):
    table = sales(100, seed=4)

    assert_allclose(
        measured(table.assign(**change)).iloc[:, 2:], measured(table).iloc[:, 2:], atol=1e-6
    )


def test_an_exact_fit_has_no_studentized_residuals():
    table = sales(50, seed=5).assign(price=lambda t: 0.1 * t["size"] + t["age"] / 3)

    assert measured(table)[["studentized", "cooks_distance"]].isna().all(axis=None)


def test_a_prediction_that_the_data_cannot_support_is_nan():
    table = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [1.1, 1.9, 3.2, 3.9]}).assign(
        twice=lambda t: 2 * t["x"]
    )
    model = LinearModel("y ~ x + twice").fit(table)

    predicted = model.predict(pd.DataFrame({"x": [5.0, 5.0, np.nan], "twice": [10.0, 3.0, 1.0]}))

    assert_allclose(
        predicted, [np.polyval(np.polyfit(table["x"], table["y"], 1), 5), np.nan, np.nan]
    )


def test_a_logged_response_is_predicted_on_the_scale_asked_for():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40_000)}).assign(
        y=lambda t: np.exp(1 + t["x"] + rng.normal(size=len(t)))
    )
    model, point = LinearModel("log(y) ~ x").fit(table), pd.DataFrame({"x": [0.0]})

    predicted = [model.predict(point, scale)[0] for scale in ("model", "log", "geometric", "mean")]

    assert_allclose(predicted, [1, 1, np.e, np.exp(1.5)], rtol=0.03)
    with pytest.raises(ConfigurationError, match="needs a response such as log"):
        LinearModel("y ~ x").fit(table).predict(point, "geometric")


def test_tweedie_agrees_with_statsmodels():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"x": rng.normal(size=500), "years": rng.uniform(0.1, 2, 500), "w": rng.uniform(1, 3, 500)}
    )
    table["y"] = rng.gamma(2 * rng.poisson(table["years"] * np.exp(0.4 * table["x"])), 50)
    peer = sm.GLM(
        table["y"],
        sm.add_constant(table["x"]),
        sm.families.Tweedie(var_power=1.4),
        exposure=table["years"],
        var_weights=table["w"],
    ).fit(tol=1e-13)

    diagnostics = RowDiagnostics("y ~ x", "w", family="tweedie", power=1.4, exposure="years")
    rows = diagnostics.set_output(transform="pandas").fit_transform(table)

    assert_allclose(diagnostics.model_.coefficients_, peer.params, rtol=1e-6)
    assert_allclose(diagnostics.model_.standard_errors_, peer.bse, rtol=1e-6)
    assert_allclose(diagnostics.model_.predict(table), peer.fittedvalues, rtol=1e-6)
    assert_allclose(rows["leverage"], peer.get_hat_matrix_diag(observed=False), rtol=1e-6)


def test_separation_is_not_passed_off_as_a_fit():
    table = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20) > 9})

    with pytest.warns(ConvergenceWarning, match="Separation"):
        LinearModel("y ~ x", family="binomial").fit(table)
