import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from regcheck import LinearModel, diagnose
from regcheck.checks.held_out import held_out
from tests.checks.test_patterns import CHANGES, STRUCTURE, planted
from tests.samples import FORMULA, mistyped, sales


@pytest.mark.parametrize(
    ("fault", "added"),
    [
        ("square", "I(size ** 2)"),
        ("wave", "bs(size, df=24)"),
        ("group", "supplier"),
        ("trend", "humidity"),
        ("product", "size * age"),
        ("one cell", "region * supplier"),
    ],
)
def test_the_first_follow_up_removes_the_finding(baseline, fault, added):
    batch = mistyped(planted(STRUCTURE[fault][0]))

    tried = baseline.check(batch).follow_ups()

    first = next(entry for entry in tried if entry.judgement != "for information")
    assert first.formula.endswith(f" + {added}")
    assert (first.recommended, first.pattern_gone, first.new_findings) == (True, True, ())
    assert first.gain.interval[0] > 0
    assert all(vars(first.record).values())
    json.dumps(tried.to_dict(), allow_nan=False)


def test_spread_gets_weights_or_a_log_and_never_another_term(baseline):
    tried = baseline.check(planted(STRUCTURE["noisy level"][0])).follow_ups()

    assert {entry.formula for entry in tried} == {FORMULA, f"log({FORMULA.replace(' ~', ') ~')}"}
    assert (tried[0].recommended, tried[0].trial_weights, tried[1].recommended) == (
        True,
        True,
        False,
    )
    variances = dict(
        pair.split("=") for pair in tried[0].variance.removeprefix("supplier: ").split(", ")
    )
    assert float(variances["D"]) / float(variances["A"]) == pytest.approx((16 + 81) / 16, rel=0.3)


def test_a_log_is_recommended_for_growth_and_not_offered_for_negative_values():
    table = sales(800, seed=3).assign(price=lambda t: np.exp(t["price"] / 50))

    assert diagnose(table, FORMULA).follow_ups()[0].formula.startswith("log(price)")
    assert not any(
        "log" in f.formula
        for f in diagnose(table.assign(price=table["price"] - 20), FORMULA).follow_ups()
    )


@pytest.mark.parametrize("change", [STRUCTURE["bands"][0], CHANGES["shift"][0]])
def test_some_findings_have_no_follow_up(baseline, change):
    tried = baseline.check(planted(change)).follow_ups()

    assert not any(entry.recommended for entry in tried)
    assert tried.answer.startswith("No follow-up helps: review how the data were collected.")


def test_a_lower_sum_of_squares_alone_recommends_nothing():
    report = diagnose(sales(150, seed=4), FORMULA)
    richer = f"{FORMULA} + poly(humidity, 5) + supplier * region"

    compared = report.compare(richer)

    assert diagnose(sales(150, seed=4), richer).fit.rss < report.fit.rss
    assert compared.judgement == "not recommended"
    assert compared.gain.mean < 0


def test_held_out_losses_are_densities_of_the_raw_response_under_a_real_refit():
    table, formula = sales(40, seed=5), "log(price) ~ size"
    report = diagnose(table, formula)
    rest = LinearModel(formula).fit(table.drop(0))
    x = table["size"][1:]
    spread = rest.sigma_ * np.sqrt(1 + 1 / 39 + (table["size"][0] - x.mean()) ** 2 / (38 * x.var()))

    losses = held_out(report.workings.batch, report.workings.refit.fit, 1.0).losses

    density = stats.lognorm.logpdf(
        table["price"][0], spread, scale=np.exp(rest.predict(table[:1])[0])
    )
    assert_allclose(losses[0] + np.log(2 * np.pi) / 2, -density, rtol=1e-5)


def test_rows_beyond_the_baselines_range_are_marked(baseline):
    batch = planted(STRUCTURE["square"][0])
    batch.loc[:2, "price"] += 2 * (124 - batch["size"][:3])
    batch.loc[:2, "size"] = 124

    report = baseline.check(batch)

    assert report.rows.index[report.rows["extrapolated"]].tolist() == [0, 1, 2]
    assert (report.follow_ups()[0].extrapolated, report.follow_ups()[0].seen_over["size"][1]) == (
        3,
        pytest.approx(124),
    )
