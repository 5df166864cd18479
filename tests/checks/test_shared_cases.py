"""Faults that have been reported against other tools, and tables whose outliers are known."""

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from numpy.testing import assert_allclose

from regcheck import Baseline, ConfigurationError, diagnose, fit_baseline
from tests.samples import alerts, keys
from tests.shared import shared_json, shared_path, shared_table

FITTED = [
    "B01",
    "B03",
    "B04",
    "B06",
    "B09",
    "B11",
    "B13",
    "B15",
    "B16",
    "B19",
    "B21",
    "B22",
    "B23",
    "B27",
    "B28",
]
NOT_NEGATIVE = pa.DataFrameSchema({"x": pa.Column(float, pa.Check.ge(0))})


def case_of(name):
    case = next(case for case in shared_json("cases/expected.json")["cases"] if case["id"] == name)
    return case, table_of(case["csv"], index_col=case.get("index_col"))


def table_of(name, **options):
    return pd.read_csv(
        shared_path(f"cases/{name}"), keep_default_na=False, na_values=[""], **options
    )


@pytest.mark.parametrize("name", FITTED)
def test_case(name):
    case, table = case_of(name)
    expected = case["expected"]

    report = diagnose(
        table,
        case["formula"],
        key="id",
        weights=case["weights"],
        schema=NOT_NEGATIVE if "schema" in case else None,
    )

    rows, tests = report.rows.set_index("key"), {test.name: test for test in report.tests}
    assert rows.index.tolist() == table["id"].tolist()
    assert rows.index[rows["status"] != "fitted"].tolist() == case["not_fitted"]
    assert (report.counts.fitted, report.fit.rank) == (expected["n_used"], expected["rank"])
    assert_allclose(
        list(report.fit.coefficients.values()),
        np.array(list(expected["coef"].values()), float),
        rtol=1e-6,
    )
    assert_allclose(
        rows["studentized"][expected["top_outlier"]["id"]],
        expected["top_outlier"]["rstudent"],
        rtol=1e-6,
    )
    assert_allclose(rows["cooks_distance"].max(), expected["top_cook"]["cooks_d"], rtol=1e-6)
    assert_allclose(tests["breusch_pagan"].p_value, expected["bp_koenker"]["p"], rtol=1e-6)
    assert tests["breusch_pagan"].df == (expected["bp_koenker"]["df"],)
    if expected["reset_2_3"] == "not applicable":
        assert "not applicable" in tests["reset"].skipped_because
    else:
        assert_allclose(tests["reset"].statistic, expected["reset_2_3"]["F"], rtol=1e-6)
    assert keys(report) == set(case.get("must_queue", []))
    assert alerts(report) == ([("design", "x", "x2")] if name == "B06" else [])


def test_an_unseen_level_is_queued_and_the_other_rows_are_scored():
    case, reference = case_of("B18")

    report = fit_baseline(reference, case["formula"], key="id").check(table_of(case["score_csv"]))

    assert keys(report) == {"n2"}
    assert_allclose(
        report.rows["expected"], np.array(list(case["expected"]["predict_new"].values()), float)
    )


def test_each_fault_in_one_column_is_reported_once():
    report = diagnose(case_of("B23")[1], "y ~ x", key="id", schema=NOT_NEGATIVE)

    assert {case.key: case.reasons for case in report.cases} == {
        "r05": ("x is not a number ('7,5').",),
        "r09": ("x must be at least 0 ('-3').",),
        "r12": ("x is missing.",),
    }


def test_nothing_is_coerced_with_loss():
    schema = pa.DataFrameSchema(
        {"units": pa.Column(int, nullable=True), "flag": pa.Column(bool, nullable=True)}
    )

    report = diagnose(case_of("B24")[1], "y ~ x", key="id", schema=schema)

    assert [(case.key, case.reasons) for case in report.cases] == [
        ("r05", ("units is not an integer ('2.7').",))
    ]


def test_a_row_rule_survives_saving_or_the_save_is_refused(tmp_path):
    table, path = case_of("B25")[1], tmp_path / "schema.yaml"
    path.write_text(
        "columns: {lo: {dtype: float64}, hi: {dtype: float64}}\nchecks:\n  compare_columns: "
        "{left: lo, op: '<=', right: hi}"
    )
    in_python = pa.DataFrameSchema(
        {"lo": pa.Column(float), "hi": pa.Column(float)}, pa.Check(lambda t: t["lo"] <= t["hi"])
    )

    stored = Baseline.from_json(fit_baseline(table, "y ~ x", key="id", schema=path).to_json())
    unstorable = fit_baseline(table, "y ~ x", key="id", schema=in_python)

    assert keys(stored.check(table)) == keys(unstorable.check(table)) == {"r06"}
    with pytest.raises(ConfigurationError, match="cannot be stored"):
        unstorable.to_json()


@pytest.mark.parametrize("name", ["b27_no_targets.csv", "b27_two_targets.csv"])
def test_too_few_responses_never_pass(name):
    reference = case_of("B27")[1]

    for report in (
        diagnose(table_of(name), "y ~ x"),
        fit_baseline(reference, "y ~ x").check(table_of(name)),
    ):
        assert (report.verdict, report.cases) == ("unchecked", ())
        assert "Not enough data" in report.reason
        assert report.counts.waiting >= 14


@pytest.mark.parametrize("name", ["hbk", "stars_cyg", "phones"])
def test_masked_outliers_are_found(name):
    truth = shared_json("data/masking/truth.json")["datasets"][name]

    report = diagnose(shared_table(f"data/masking/{name}.csv"), truth["formula"], key="row_id")

    assert (
        set(truth["outliers"])
        <= set(map(int, keys(report)))
        <= {*truth["outliers"], *truth["borderline"]}
    )


def test_the_known_errors_in_diamonds_are_queued_at_registration():
    about = shared_json("data/streams/streams.json")["diamonds"]
    known = {str(row) for errors in about["known_errors"].values() for row in errors["row_ids"]}

    baseline = fit_baseline(
        shared_table("data/streams/diamonds.parquet"), about["models"][1]["formula"], key="row_id"
    )

    assert known <= keys(baseline.report)
    assert len(baseline.report.cases) < 60
