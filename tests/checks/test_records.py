"""Which records are queued, what the steward is told, and what the gate does about them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regcheck
from regcheck import LinearModel, Policy, diagnose, fit_baseline
from tests.samples import FORMULA, alerts, keys, mistyped, sales


@pytest.fixture
def batch():
    return sales(1000, seed=2)


@pytest.mark.parametrize(
    ("column", "wrong", "hypothesis"),
    [
        ("price", lambda v: v * 100, "100 times too large"),
        ("price", lambda v: v / 1000, "1,000 times too small"),
        ("size", lambda v: v * 100, "100 times too large"),
        ("age", lambda v: v * 100, "100 times too large"),
        ("price", lambda v: -v, "the wrong sign"),
        ("price", lambda v: 9999, "a placeholder for a missing value"),
        ("price", lambda v: v * 2.20462, "2.2 times too large, like pounds in place of kilograms"),
        ("price", lambda v: 827.0, "two digits swapped"),
    ],
)
def test_a_lead_names_the_field_and_the_slip(baseline, batch, column, wrong, hypothesis):
    batch.loc[7, ["size", "age", "region", "price"]] = 119.0, 20.0, "north", 287.0
    right = batch.loc[7, column]
    batch.loc[7, column] = wrong(right)

    for report in (baseline.check(batch), diagnose(batch, FORMULA, key="id")):
        (case,) = report.cases
        low, high = case.suspect.expected_range
        assert (case.key, case.suspect.column, case.suspect.hypothesis) == (
            "S7",
            column,
            hypothesis,
        )
        assert low < right < high
        assert alerts(report) == []


def test_two_swapped_fields_are_recognised(baseline, batch):
    batch.loc[7, ["size", "price"]] = batch.loc[7, ["price", "size"]].to_numpy()

    (case,) = baseline.check(batch).cases

    assert (case.suspect.column, case.suspect.hypothesis) == ("price", "swapped with size")


def test_records_with_one_cause_form_one_group(baseline, batch):
    rows = batch.index[batch["supplier"] == "C"][:100]

    report = baseline.check(mistyped(batch, rows, "size", 1 / 5))

    assert keys(report) == set(batch.loc[rows, "id"])
    assert {case.group for case in report.cases} == {
        "100 rows, all supplier C, size 5 times too small"
    }
    assert alerts(report) == []


@pytest.mark.parametrize("column", ["price", "size"])
def test_a_whole_column_in_another_unit_is_one_shift(baseline, batch, column):
    report = baseline.check(batch.assign(**{column: batch[column] * 100}))

    assert (report.verdict, alerts(report), report.cases) == ("hold", [("shift",)], ())
    assert f"{column} looks 100 times too large" in report.reason


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_a_crowd_cannot_mask_itself(baseline, batch, share):
    rows = batch["size"].nlargest(int(share * len(batch))).index

    for report in (
        baseline.check(mistyped(batch, rows)),
        diagnose(mistyped(batch, rows), FORMULA, key="id"),
    ):
        assert keys(report) == set(batch.loc[rows, "id"])
        assert alerts(report) == []


def test_an_influential_record_is_queued_despite_a_small_residual():
    table = sales(120, seed=5)
    table.loc[0, "price"] = (
        50 + 2 * 900 - 0.5 * table.loc[0, "age"] + 10 * (table.loc[0, "region"] == "north") + 28
    )
    table.loc[0, "size"] = 900

    report = diagnose(table, FORMULA, key="id")

    assert abs(report.rows["studentized"][0]) < 3
    assert keys(report) == {"S0"}
    assert "moves the coefficients" in report.cases[0].reasons[0]


def test_cases_are_ranked_by_impact_and_the_fit_without_them_is_exact(baseline, batch):
    report = baseline.check(mistyped(mistyped(batch, [5], factor=10), [9], factor=1000))

    refit = LinearModel(FORMULA).fit(batch.drop([5, 9]))
    assert [case.key for case in report.cases] == ["S9", "S5"]
    assert_allclose(list(report.fit_without_cases.coefficients.values()), refit.coefficients_)
    assert report.counts.fitted == 1000


def test_gross_errors_in_the_reference_do_not_widen_its_limits(batch):
    baseline = fit_baseline(mistyped(sales(5000, seed=1), range(0, 5000, 250)), FORMULA, key="id")
    batch.loc[4, "price"] += 32

    assert len(baseline.report.cases) == 20
    assert keys(baseline.check(batch)) == {"S4"}


def test_clean_small_samples_raise_few_cases():
    counts = [
        len(diagnose(sales(n_rows, seed), FORMULA).cases)
        for seed, n_rows in enumerate([20, 40, 100] * 15)
    ]

    assert np.mean(counts) < 0.5


def test_a_row_with_leverage_one_is_uncheckable_unless_a_baseline_knows_its_level(baseline, batch):
    lonely = pd.concat([batch.query("region != 'west'"), batch.query("region == 'west'")[:1]])

    (case,) = diagnose(lonely, FORMULA, key="id").cases

    assert "Uncheckable" in case.reasons[0]
    assert baseline.check(lonely).verdict == "pass"


def changed(table, rows, column, value):
    table = table.astype({column: object})
    table.loc[list(rows), column] = value
    return table


@pytest.mark.parametrize(
    ("change", "verdict", "n_cases"),
    [
        (lambda t: t.assign(price=t["price"] + 28 * (t.index == 3)), "warn", 1),
        (mistyped, "hold", 2),
        (lambda t: changed(t, [3], "size", "n/a"), "hold", 1),
        (lambda t: changed(t, [3], "price", "inf"), "hold", 1),
        (lambda t: changed(t, [3], "id", None), "hold", 1),
        (lambda t: changed(t, [3], "id", "S4"), "hold", 2),
        (lambda t: changed(t, range(10), "region", "east"), "warn", 10),
        (lambda t: changed(t, range(11), "region", "east"), "hold", 11),
        (
            lambda t: changed(t, range(300), "region", " NORTH").assign(
                price=lambda c: c["price"] + 10 * ((t["region"] != "north") & (t.index < 300))
            ),
            "pass",
            0,
        ),
        (lambda t: changed(t, [3], "humidity", "wet"), "warn", 1),
        (lambda t: changed(t, [3], "age", None), "warn", 0),
        (lambda t: changed(t, [3], "price", None), "pass", 0),
        (lambda t: changed(t, range(200), "price", None), "warn", 0),
        (lambda t: changed(t, range(600), "price", None), "unchecked", 0),
        (lambda t: t.drop(columns="humidity"), "warn", 0),
        (lambda t: t.drop(columns="age"), "unchecked", 0),
        (lambda t: t[:4], "unchecked", 0),
        (lambda t: t[:0], "unchecked", 0),
    ],
)
def test_the_gate(baseline, batch, change, verdict, n_cases):
    table = change(batch)
    before = table.copy()

    report = baseline.check(table)

    assert (report.verdict, len(report.cases)) == (verdict, n_cases)
    assert len(report.rows) == report.counts.received == len(table)
    pd.testing.assert_frame_equal(table, before)


def test_a_tolerated_share_of_broken_rows_only_warns(batch):
    baseline = fit_baseline(
        sales(2000, seed=1), FORMULA, key="id", policy=Policy(broken_share=0.005)
    )

    assert [baseline.check(changed(batch, range(n), "size", "?")).verdict for n in (5, 6)] == [
        "warn",
        "hold",
    ]


def test_the_log_of_zero_is_queued_and_a_composite_key_names_it(batch):
    batch.loc[3, "price"] = 0

    (case,) = [
        c
        for c in diagnose(batch, "log(price) ~ log(size) + age", key=["region", "id"]).cases
        if c.row == 4
    ]

    assert (case.key, case.reasons) == (
        f"{batch['region'][3]}|S3",
        ("price leaves log(price) undefined ('0').",),
    )


def test_too_little_data_names_what_kept_the_rows_out(baseline):
    report = baseline.check(sales(80, 2).assign(size=np.nan))

    assert report.verdict == "unchecked"
    assert "In 80 rows, a value that the model needs is missing (size)." in report.reason


@pytest.mark.parametrize("column", ["price", "size"])
@pytest.mark.parametrize("value", [1e9, 1e100, -np.finfo(float).max, np.inf])
def test_a_larger_error_never_gets_a_milder_verdict(baseline, column, value):
    batch = sales(400, 2)
    batch.loc[7, column] = value

    report = baseline.check(batch)

    assert (report.verdict, keys(report)) == ("hold", {"S7"})


def test_rows_cannot_hide_behind_a_weight_of_zero():
    baseline = regcheck.fit_baseline(sales(1000, 1).assign(w=1.0), FORMULA, weights="w")

    report = baseline.check(sales(400, 2).assign(w=np.repeat([0.0, 1.0], [180, 220])))

    assert report.verdict == "warn"
    assert report.reason.startswith("180 of 400 rows count for nothing")


def test_a_large_step_hides_no_record(baseline):
    table = sales(3000, seed=2)
    table["price"] += 100 * (table.index >= 1800) + 40 * (table.index == 700)

    report = baseline.check(table)

    assert (alerts(report), keys(report)) == ([("order",)], {"S700"})
