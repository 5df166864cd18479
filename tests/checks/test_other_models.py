"""GLMs, a deployed model's predictions, and a user's own regressor."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import regcheck
from regcheck import Baseline, ConfigurationError, diagnose, fit_baseline
from tests.samples import FORMULA, alerts, keys, mistyped, sales

RATING = "y ~ value + area"
FAMILIES = {
    "poisson": ({"exposure": "years"}, lambda rng, mean, t: rng.poisson(0.3 * mean * t["years"])),
    "gamma": ({}, lambda rng, mean, t: rng.gamma(2, 500 * mean)),
    "binomial": ({}, lambda rng, mean, t: rng.random(len(t)) < mean / (mean + 4)),
    "tweedie": (
        {"power": 1.5},
        lambda rng, mean, t: rng.gamma(rng.poisson(mean**0.5), 50 * mean**0.5),
    ),
}


def policies(family, n_rows, seed, risk=lambda t: 1.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "value": rng.uniform(0, 4, n_rows),
            "area": rng.choice(list("ABC"), n_rows),
            "body": rng.choice(["van", "saloon", "coupe"], n_rows),
            "years": rng.uniform(0.01, 1, n_rows),
        }
    )
    mean = np.exp(0.2 * table["value"] + 0.3 * (table["area"] == "B")) * risk(table)
    return table.assign(y=FAMILIES[family][1](rng, mean, table))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_glm_goes_through_the_same_path(family):
    options = {"family": family, "watch": ["body"], **FAMILIES[family][0]}
    stored = fit_baseline(policies(family, 12_000, 0), RATING, **options).to_json()
    baseline = Baseline.from_json(stored)
    vans = policies(family, 6000, 3, lambda t: 1 + (t["body"] == "van"))

    assert baseline.check(policies(family, 6000, 1)).verdict == "pass"
    assert alerts(baseline.check(policies(family, 6000, 2, lambda t: 1 + (t["area"] == "C")))) == [
        ("group", "area")
    ]
    assert alerts(baseline.check(vans)) == [("group", "body")]
    report = diagnose(vans, RATING, **options)
    assert alerts(report) == [("group", "body")]
    assert (report.follow_ups()[0].formula, report.follow_ups()[0].recommended) == (
        f"{RATING} + body",
        True,
    )
    assert report.to_html().count("<img") >= 5


def test_counts_that_clump_are_overdispersed_and_a_lone_claim_is_no_outlier():
    options = {"family": "poisson", "exposure": "years"}
    baseline, batch = (
        fit_baseline(policies("poisson", 12_000, 0), RATING, **options),
        policies("poisson", 6000, 1),
    )
    clumped = policies("poisson", 6000, 1, lambda t: np.random.default_rng(5).gamma(0.5, 2, len(t)))
    batch.loc[0, ["years", "y"]] = 1 / 365, 1
    batch.loc[1, ["years", "y"]] = 0.5, 40

    assert (
        alerts(baseline.check(clumped))[0]
        == alerts(diagnose(clumped, RATING, **options))[0]
        == ("spread",)
    )
    assert keys(baseline.check(batch)) == keys(diagnose(batch, RATING, **options)) == {"2"}


def test_separation_and_impossible_responses_are_reported_with_their_cause():
    table = policies("poisson", 2000, 0, lambda t: t["area"] != "C")
    table.loc[0, "y"], table.loc[1, ["years", "y"]] = -1, (0.0, 2)

    report = diagnose(table, RATING, family="poisson", exposure="years")

    (design,) = [finding for finding in report.findings if finding.kind == "design"]
    assert (design.columns, design.summary[:10]) == (("area",), "Separation")
    assert report.rows["status"][:2].tolist() == [
        "outside the family's range",
        "cannot be computed",
    ]
    assert keys(report) == {"1", "2"}


def test_a_glm_that_does_not_converge_is_unchecked(monkeypatch):
    monkeypatch.setattr("regcheck.stats.glm._MOST_STEPS", 2)

    report = diagnose(policies("gamma", 500, 0), RATING, family="gamma")

    assert (report.verdict, report.reason[:24]) == ("unchecked", "The fit did not converge")


def scored(table):
    """A deployed model that is right, except that it has not learnt about the north."""
    return table.assign(predicted=50 + 2 * table["size"] - 0.5 * table["age"])


def test_findings_describe_the_deployed_model_and_not_a_refit():
    table = scored(sales(1500, seed=1))

    report = diagnose(table, FORMULA, key="id", predictions="predicted")

    assert alerts(report) == [("group", "region")]
    assert np.allclose(report.rows["residual"], table["price"] - table["predicted"])
    assert any("linear stand-in" in note and "No measure" in note for note in report.notes)


@pytest.mark.parametrize("formula", [FORMULA, "log(price) ~ size + age + region"])
def test_a_baseline_of_predictions(formula):
    baseline = fit_baseline(scored(sales(4000, seed=1)), formula, key="id", predictions="predicted")
    batch = scored(sales(1500, seed=2))
    stale = batch.assign(predicted=batch["predicted"] * (1 - 0.05 * (batch["supplier"] == "A")))

    assert alerts(baseline.check(batch)) == []
    assert alerts(baseline.check(stale))[0] == ("group", "supplier")
    assert {"S3", "S50"} <= keys(baseline.check(mistyped(batch)))


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(),
        HistGradientBoostingRegressor(max_iter=60, random_state=0),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough"), Ridge()
        ),
    ],
    ids=["ridge", "boosted", "pipeline"],
)
def test_a_users_regressor_is_stored_without_pickle_and_monitored(estimator):
    reference = mistyped(sales(2500, seed=1))
    baseline = Baseline.from_json(
        fit_baseline(reference, FORMULA, key="id", estimator=estimator).to_json()
    )
    batch = sales(800, seed=2)

    quiet = baseline.check(batch)

    assert alerts(quiet) == []
    assert any("a clone refitted" in note for note in quiet.notes)
    assert alerts(
        baseline.check(batch.assign(price=batch["price"] + 7 * (batch["supplier"] == "B")))
    ) == [("group", "supplier")]
    assert not hasattr(estimator, "n_features_in_")


def numbers_only(frame):
    return frame[["size", "age"]]


def test_a_regressor_with_foreign_code_needs_to_be_trusted():
    estimator, table = make_pipeline(FunctionTransformer(numbers_only), Ridge()), sales(300, seed=1)

    with pytest.raises(ConfigurationError, match=r"not trusted: .*numbers_only"):
        fit_baseline(table, FORMULA, estimator=estimator)
    assert fit_baseline(
        table, FORMULA, estimator=estimator, trusted=[f"{__name__}.numbers_only"]
    ).regressor


def test_a_sound_record_that_the_deployed_model_misses_warns_and_a_slip_holds():
    def scored(table):
        """Like a tree, the model is flat beyond the sizes that it saw."""
        north, size = table["region"] == "north", table["size"].clip(upper=120)
        return table.assign(predicted=50 + 2 * size - 0.5 * table["age"] + 10 * north)

    baseline = regcheck.fit_baseline(scored(sales(2000, 1)), FORMULA, predictions="predicted")
    large = sales(400, 2)
    large.loc[7, ["size", "price"]] += [150, 300]

    missed = baseline.check(scored(large))

    assert (missed.verdict, keys(missed)) == ("warn", {"8"})
    assert baseline.check(scored(mistyped(sales(400, 2)))).verdict == "hold"


def test_a_slope_in_rare_events_is_not_lost_when_a_large_batch_is_screened():
    def rare(seed, slope):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(300_000, 2)), columns=["x", "z"])
        return table.assign(y=rng.poisson(0.004 * np.exp(slope * table["x"] - slope**2 / 2)))

    baseline = fit_baseline(rare(1, 0.0), "y ~ x + z", family="poisson")

    assert [alerts(baseline.check(rare(seed, 0.25))) for seed in (2, 3, 4)] == [
        [("slope", "x")]
    ] * 3
