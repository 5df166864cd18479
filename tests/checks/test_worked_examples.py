"""Seven tiny tables whose answers can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from regcheck import diagnose

AROUND_ZERO = [-2, -1, 0, 1, 2]


def only(report, kind):
    (found,) = [finding for finding in report.findings if finding.kind == kind]
    return found


def assert_fit(report, coefficients, residuals):
    assert_allclose(list(report.fit.coefficients.values()), coefficients, atol=1e-12)
    assert_allclose(report.rows["residual"], residuals, atol=1e-12)
    assert_allclose(list(report.fit.orthogonality.values()), 0, atol=1e-12)


def test_a_u_shaped_bend():
    report = diagnose(pd.DataFrame({"x": AROUND_ZERO, "y": [8, 8.5, 10, 12.5, 16]}), "y ~ x")

    assert_fit(report, [11, 2], [1, -0.5, -1, -0.5, 1])
    assert only(report, "curvature").columns == ("x",)
    assert "U-shaped" in only(report, "curvature").summary


def test_an_omitted_group_is_named_or_else_seen_as_bands():
    table = pd.DataFrame({"x": [0, 1, 2, 3] * 2, "z": [0] * 4 + [1] * 4}).eval(
        "y = 10 + 2 * x + 6 * z"
    )

    report = diagnose(table, "y ~ x")

    assert_fit(report, [13, 2], [-3] * 4 + [3] * 4)
    assert only(report, "group").columns == ("z",)
    assert "bands 6 apart" in only(diagnose(table.drop(columns="z"), "y ~ x"), "bands").summary


def test_an_interaction_that_four_rows_cannot_test():
    table = pd.DataFrame({"x": [-1, -1, 1, 1], "z": [-1, 1, -1, 1]}).eval(
        "y = 5 + 2*x + 3*z + 4*x*z"
    )

    report = diagnose(table, "y ~ x + z")

    assert_fit(report, [5, 2, 3], [4, -4, -4, 4])
    found = only(report, "interaction")
    assert (found.columns, found.severity, report.verdict) == (("x", "z"), "info", "unchecked")
    assert "4 rows cannot test it" in found.summary


def test_an_exact_follow_up_proves_nothing():
    report = diagnose(pd.DataFrame({"x": AROUND_ZERO, "y": [10, 9, 10, 13, 18]}), "y ~ x")

    square = report.follow_ups()[0]

    assert_fit(report, [12, 2], [2, -1, -2, -1, 2])
    assert_allclose(list(square.coefficients.values()), [10, 2, 1])
    assert (square.judgement, square.summary) == (
        "unjudged",
        "It fits exactly, which proves nothing.",
    )


def test_a_log_follow_up_doubles_per_step():
    report = diagnose(pd.DataFrame({"x": [0, 1, 2, 3], "y": [10, 20, 40, 80]}), "y ~ x")

    (logged,) = [tried for tried in report.follow_ups() if tried.formula == "log(y) ~ x"]

    assert_fit(report, [3, 23], [7, -6, -9, 8])
    assert_allclose(list(logged.coefficients.values()), [2.3026, 0.6931], atol=1e-4)
    assert logged.multipliers["x"] == pytest.approx(2)
    assert "geometric" in logged.record.uncertainty
    assert_allclose(logged.model.predict(pd.DataFrame({"x": [4]}), "geometric"), 160)


@pytest.mark.parametrize(
    ("declared", "rss"),
    [
        ({"variance": "v"}, 2.5),
        ({"variance": "x: 0=4, 1=1"}, 2.5),
        ({"variance": "w^-1"}, 10),
        ({"weights": "w"}, 10),
    ],
)
def test_weights_are_inverse_variances(declared, rss):
    table = pd.DataFrame(
        {"x": [0, 0, 1, 1], "y": [1, 3, 2, 4], "v": [4, 4, 1, 1], "w": [1, 1, 4, 4]}
    )

    report = diagnose(table, "y ~ x", **declared)

    assert_fit(report, [2, 1], [-1, 1, -1, 1])
    assert report.fit.rss == pytest.approx(rss)


def test_a_tenfold_slip():
    table = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [14, 16, 18, 20, 220]})

    report = diagnose(table, "y ~ x")

    (case,), (without,) = report.cases, report.follow_ups()
    suspect = case.suspect
    assert (case.key, suspect.column, suspect.observed, suspect.expected) == ("5", "y", 220, 22)
    assert (suspect.hypothesis, suspect.suggestion) == ("10 times too large", 22)
    assert_allclose(list(without.coefficients.values()), [12, 2])
    assert_fit(diagnose(table.replace(220, 22), "y ~ x"), [12, 2], np.zeros(5))
