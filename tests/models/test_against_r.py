"""Fits, row measures and classical tests against R's values and NIST's certified ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from regcheck import LinearModel, RowDiagnostics, diagnose
from tests.shared import shared_json, shared_table

GAUSSIAN = [
    "airquality_missing", "ames_log", "cars_no_intercept", "caschools_weighted", "coleman",
    "collision_weighted", "diamonds_log", "duncan", "gag_poly", "mtcars_leverage_one",
    "npk_rank_deficient", "penguins_interaction", "prestige_interaction",
    "public_schools_quadratic",
]  # fmt: skip
NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{n}" for n in range(1, 6)]
MEASURES = {
    "fitted": "fitted",
    "residual": "residual",
    "leverage": "hat",
    "studentized": "rstudent",
    "cooks_distance": "cooks",
    "dffits": "dffits",
    "covratio": "covratio",
}


def agree(actual, expected):
    assert_allclose(np.array(actual, float), np.array(expected, float), rtol=1e-8, atol=1e-10)


@pytest.fixture(params=GAUSSIAN)
def case(request):
    name = f"data/reference/{request.param}"
    return shared_table(f"{name}.csv"), shared_json(f"{name}.json")


@pytest.mark.parametrize(("covariance", "field"), [("classical", "se"), ("hc3", "se_hc3")])
def test_coefficients_and_standard_errors(case, covariance, field):
    table, r = case
    weights = table[r["weights"]] if r["weights"] else None

    model = LinearModel(r["formula"], covariance).fit(table, sample_weight=weights)

    names = r["coefficients"]["formulaic_name"]
    assert sorted(model.coefficients_.index) == sorted(names)
    agree(model.coefficients_[names], r["coefficients"]["estimate"])
    agree(model.standard_errors_[names], r["coefficients"][field])
    assert (model.rank_, model.df_residual_) == (r["rank"], r["df_residual"])
    agree(model.sigma_, r["sigma"])


def test_row_measures(case):
    table, r = case
    diagnostics = RowDiagnostics(r["formula"], r["weights"]).set_output(transform="pandas")

    rows = diagnostics.fit_transform(table).set_index(table["row_id"])

    for ours, theirs in MEASURES.items():
        agree(rows.loc[r["rows"]["row_id"], ours], r["rows"][theirs])
    assert rows.loc[r["dropped_row_ids"]].isna().all(axis=None)


def test_report_has_the_classical_tests(case):
    table, r = case

    report = diagnose(table, r["formula"], key="row_id", weights=r["weights"])

    tests = {(test.name, test.term): test for test in report.tests}
    expected = dict(r["tests_by_definition"])
    by_term = {("curvature", term): v for term, v in (expected.pop("curvature") or {}).items()}
    for key, value in ({(name, None): v for name, v in expected.items()} | by_term).items():
        if value is None or value["statistic"] is None:
            assert key not in tests or tests[key].skipped_because
            continue
        agree(tests[key].statistic, value["statistic"])
        if "p" in value:
            assert_allclose(tests[key].p_value, value["p"], rtol=1e-7)


def test_report_has_dfbetas_and_vif(case):
    table, r = case

    report = diagnose(table, r["formula"], key="row_id", weights=r["weights"])

    ours = report.dfbetas().set_index(table["row_id"]).loc[r["rows"]["row_id"]]
    defined = ~ours.index.isin(r["leverage_one_row_ids"])  # R writes 0 for these by convention.
    names = dict(zip(r["coefficients"]["r_name"], r["coefficients"]["formulaic_name"], strict=True))
    for name, values in (r["dfbetas"] or {}).items():
        if values is not None:
            agree(ours[names[name]][defined], np.array(values, float)[defined])
    if "Intercept" in ours:
        for term, value in (r["tests"]["vif"] or {}).items():
            agree(report.fit.vif[term], value["gvif"])


@pytest.mark.parametrize("name", NIST)
def test_nist_digits(name):
    certified = shared_json("data/nist/certified.json")["datasets"][name]

    model = LinearModel(certified["formula"]).fit(shared_table(f"data/nist/{name}.csv"))

    truth = np.array(certified["coefficients"])
    error = np.abs(model.coefficients_[certified["formulaic_name"]].to_numpy() / truth - 1).max()
    digits = -np.log10(max(error, 1e-15))
    assert digits >= (6.5 if name == "filip" else certified["min_lre"]["r_lm"] - 1)


@pytest.mark.parametrize("name", ["insurance_poisson", "mroz_binomial", "trees_gamma"])
def test_generalised_linear_models(name):
    table, r = (
        shared_table(f"data/reference/{name}.csv"),
        shared_json(f"data/reference/{name}.json"),
    )
    options = {"family": r["family"], "exposure": r["exposure"]}
    diagnostics = RowDiagnostics(r["formula"], **options).set_output(transform="pandas")

    rows = diagnostics.fit_transform(table)
    report = diagnose(table, r["formula"], key="row_id", **options)

    def close(actual, expected):
        assert_allclose(np.array(actual, float), np.array(expected, float), rtol=1e-6, atol=1e-9)

    names = r["coefficients"]["formulaic_name"]
    close(diagnostics.model_.coefficients_[names], r["coefficients"]["estimate"])
    close(diagnostics.model_.standard_errors_[names], r["coefficients"]["se"])
    close(report.standard_errors("hc3")[names], r["coefficients"]["se_hc3"])
    for ours, theirs in MEASURES.items():
        close(rows[ours], r["rows"][theirs])
        close(report.rows[ours], r["rows"][theirs])
        close(diagnostics.transform(table)[ours], r["rows"][theirs])
    for r_name, ours in zip(r["coefficients"]["r_name"], names, strict=True):
        if r["dfbetas"]:
            close(report.dfbetas()[ours], r["dfbetas"][r_name])
