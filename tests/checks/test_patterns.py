"""Each planted fault is named, once, with no record blamed; and good data stay quiet."""

import json

import numpy as np
import pandas as pd
import pytest

import regcheck
from regcheck import Baseline, DataError, Policy, diagnose, fit_baseline
from regcheck.demo.story import flights
from tests.samples import FORMULA, alerts, keys, mistyped, sales


def z(column):
    return (column - column.mean()) / column.std()


def noise(table):
    return np.random.default_rng(9).normal(size=len(table))


STRUCTURE = {
    "square": (lambda t: 2 * (z(t["size"]) ** 2 - 1), ("curvature", "size")),
    "kink": (lambda t: 9 * np.maximum(z(t["age"]), 0), ("curvature", "age")),
    "s": (lambda t: 5 * np.tanh(4 * z(t["size"])), ("curvature", "size")),
    "wave": (lambda t: 3 * np.sin(7 * z(t["size"])), ("curvature", "size")),
    "step": (lambda t: 8 * (t["age"] > 40), ("curvature", "age")),
    "group": (lambda t: 6 * (t["supplier"] == "B"), ("group", "supplier")),
    "wide group": (lambda t: 45 * (t["supplier"] < "C"), ("group", "supplier")),
    "trend": (lambda t: 2 * z(t["humidity"]), ("omitted", "humidity")),
    "product": (lambda t: 2 * z(t["size"]) * z(t["age"]), ("interaction", "age", "size")),
    "slope by level": (
        lambda t: 5 * z(t["size"]) * (t["region"] == "west"),
        ("interaction", "region", "size"),
    ),
    "one cell": (
        lambda t: 9 * ((t["region"] == "west") & (t["supplier"] == "A")),
        ("interaction", "region", "supplier"),
    ),
    "bands": (lambda t: 10 * np.sign(noise(t)), ("bands",)),
    "fan": (lambda t: noise(t) * t["size"] ** 2 / 1200, ("spread", "size")),
    "noisy level": (lambda t: 9 * noise(t) * (t["supplier"] == "D"), ("spread", "supplier")),
    "step in order": (lambda t: 5 * (np.arange(len(t)) > 900), ("order",)),
    "dependence": (
        lambda t: np.convolve(noise(t), np.ones(4), "same") * 1.1 - 0.15 * residual(t),
        ("order",),
    ),
}
CHANGES = {
    "shift": (lambda t: 2.0, ("shift",)),
    "slope": (lambda t: 2 * z(t["age"]), ("slope", "age")),
    "coefficient": (lambda t: 0.08 * t["size"], ("slope", "size")),
    "modelled level": (lambda t: 5 * (t["region"] == "south"), ("group", "region")),
    "more noise": (lambda t: 5 * noise(t), ("spread",)),
}


def residual(table):
    return table["price"] - (
        50 + 2 * table["size"] - 0.5 * table["age"] + 10 * (table["region"] == "north")
    )


def planted(*changes, n_rows=1500, seed=2):
    table = sales(n_rows, seed)
    return table.assign(price=table["price"] + sum(change(table) for change in changes))


@pytest.mark.parametrize("fault", STRUCTURE | CHANGES)
def test_a_change_from_the_baseline_is_named_once(baseline, fault):
    change, expected = (STRUCTURE | CHANGES)[fault]

    report = baseline.check(planted(change))

    assert alerts(report) == [expected]
    assert len(report.cases) <= 1
    assert report.verdict != "pass"


@pytest.mark.parametrize("fault", STRUCTURE)
def test_diagnose_names_it_too(fault):
    change, expected = STRUCTURE[fault]

    report = diagnose(planted(change), FORMULA, key="id")

    assert alerts(report) == [expected]
    assert len(report.cases) <= 1


@pytest.mark.parametrize(
    "pair",
    [
        ("square", "group"),
        ("slope", "fan"),
        ("product", "noisy level"),
        ("shift", "group"),
        ("slope", "square"),
        ("trend", "modelled level"),
    ],
)
def test_two_faults_are_both_reported(baseline, pair):
    changes, expected = zip(*((STRUCTURE | CHANGES)[fault] for fault in pair), strict=True)

    assert sorted(alerts(baseline.check(planted(*changes)))) == sorted(expected)


def test_a_bend_is_seen_where_the_formula_already_has_a_square():
    baseline = fit_baseline(sales(5000, seed=1), f"{FORMULA} + I(size**2)", key="id")

    for fault in ("square", "wave"):
        assert alerts(baseline.check(planted(STRUCTURE[fault][0]))) == [("curvature", "size")]


def test_good_batches_of_any_size_pass(baseline):
    reports = [
        baseline.check(sales(n_rows, seed))
        for seed, n_rows in enumerate([30, 300, 3000] * 12 + [60_000], 10)
    ]

    assert not any(alerts(report) for report in reports)
    assert np.mean([report.verdict == "pass" for report in reports]) > 0.85
    hidden = [report.sensitivity.effect for report in reports[:3]]
    assert hidden[0] > hidden[1] > hidden[2] >= 0.1


def test_the_references_own_defects_raise_no_alert():
    defects = [STRUCTURE[fault][0] for fault in ("kink", "group", "trend", "fan")]
    baseline = fit_baseline(planted(*defects, n_rows=6000, seed=1), FORMULA, key="id")

    assert len(alerts(baseline.report)) >= 4
    assert [alerts(baseline.check(planted(*defects, seed=seed))) for seed in (3, 4, 5)] == [[]] * 3


def test_a_large_batch_is_screened_without_losing_a_small_pattern_or_a_rare_level(baseline):
    table = planted(lambda t: 0.8 * z(t["size"]) * z(t["age"]), n_rows=60_000)
    assert alerts(baseline.check(table)) == [("interaction", "age", "size")]

    table = sales(60_000, seed=3)
    table.loc[:59, ["supplier", "price"]] = table.loc[:59].assign(
        supplier="E", price=lambda t: t["price"] + 6
    )[["supplier", "price"]]
    assert alerts(diagnose(table.sample(frac=1, random_state=0), FORMULA)) == [
        ("group", "supplier")
    ]


def test_a_column_that_explains_it_as_well_is_named():
    table = planted(STRUCTURE["group"][0])
    table["depot"] = table["supplier"].str.lower()

    (finding,) = diagnose(table, FORMULA, key="id").findings

    assert {*finding.columns, *finding.alternatives} == {"supplier", "depot"}


@pytest.mark.parametrize("seed", range(4))
def test_the_verdict_ignores_order_index_and_units(seed):
    table = mistyped(planted(STRUCTURE["square"][0], n_rows=400, seed=seed))
    other = table.sample(frac=1, random_state=seed).set_axis([7] * 400)
    other = other.assign(
        price=other["price"] * 1e6 + 1e10, size=other["size"] / 3.28 - 500, age=-other["age"]
    )

    first, second = (diagnose(frame, FORMULA, key="id") for frame in (table, other))

    assert (first.verdict, alerts(first), keys(first)) == (
        second.verdict,
        alerts(second),
        keys(second),
    )
    assert first.to_dict() == diagnose(table, FORMULA, key="id").to_dict()


def test_rounding_noise_is_no_pattern():
    def exact(seed):
        return sales(400, seed).assign(price=lambda t: t["size"] / 3 + 0.1 * t["age"] + 1e6)

    baseline, off = fit_baseline(exact(1), FORMULA, key="id"), exact(2)
    off.loc[9, "price"] += 0.01

    assert (alerts(baseline.report), baseline.report.cases) == ([("design", "price")], ())
    assert baseline.check(exact(2)).verdict == "pass"
    assert keys(baseline.check(off)) == {"S9"}


def test_real_days_pass_only_with_their_own_limits():
    table = flights()
    days = [rows for _, rows in table.groupby("date")]
    reference, formula = pd.concat(days[::2]), "air_time ~ distance + origin"
    with_period = fit_baseline(reference, formula, key="flight_id", period="date")
    without = fit_baseline(reference, formula, key="flight_id")

    assert np.mean([bool(alerts(with_period.check(day))) for day in days[1::2]]) <= 0.07
    assert np.mean([bool(alerts(without.check(day))) for day in days[1:20:2]]) > 0.8
    assert "'date' holds dates: try it as the period" in without.advice[0]
    with pytest.raises(DataError, match="at least 4 are needed"):
        fit_baseline(pd.concat(days[:3]), formula, period="date")


def test_a_stored_baseline_is_plain_json_and_gives_the_same_report():
    formula = "log(price) ~ poly(size, 2) + bs(age, df=4) + scale(humidity) * region"
    baseline = fit_baseline(
        planted(STRUCTURE["fan"][0], STRUCTURE["group"][0], seed=1), formula, key="id"
    )
    batch = mistyped(planted(STRUCTURE["wave"][0]))

    restored = Baseline.from_json(json.dumps(json.loads(baseline.to_json())))

    assert restored.check(batch).to_dict() == baseline.check(batch).to_dict()
    json.dumps(restored.check(batch).to_dict(), allow_nan=False)


def test_the_policy_decides_what_alerts_and_what_holds():
    reference, batch = sales(3000, seed=1), planted(lambda t: 3.0)
    policies = [
        Policy(),
        Policy(holds=("rules",)),
        Policy(critical_effect=1),
        Policy(least_effect=1),
    ]

    verdicts = [
        fit_baseline(reference, FORMULA, policy=policy).check(batch).verdict for policy in policies
    ]

    assert verdicts == ["hold", "warn", "warn", "pass"]


def test_an_exact_fit_is_a_change_only_if_the_reference_had_noise(baseline):
    def computed(table):
        north = table["region"] == "north"
        return table.assign(price=50 + 2 * table["size"] - 0.5 * table["age"] + 10 * north)

    batch = computed(sales(400, 2))

    assert alerts(baseline.check(batch)) == [("design", "price")]
    assert baseline.check(batch).verdict == "hold"
    assert regcheck.fit_baseline(computed(sales(900, 1)), FORMULA).check(batch).verdict == "pass"


def test_columns_that_restate_the_response_are_not_watched():
    table = sales(900, 1)
    table = table.assign(
        log_price=np.log(table["price"]).round(2),
        refund=-1.2 * table["price"],
        list_price=table["price"] + np.random.default_rng(0).normal(0, 2, 900),
    )

    watched = regcheck.fit_baseline(table, FORMULA, key="id").setup.watch

    assert watched == ("supplier", "humidity", "list_price")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("region ~ size", {}, "must hold numbers"),
        (FORMULA, {"variance": "region: north=1, south=2"}, "no number for region = west"),
    ],
)
def test_a_model_that_does_not_suit_the_table_is_refused(formula, options, message):
    with pytest.raises(regcheck.ConfigurationError, match=message):
        regcheck.diagnose(sales(100, 1), formula, **options)


@pytest.mark.parametrize(("column", "value"), [("size", 0.0), ("age", 30.0), ("region", "south")])
def test_a_predictor_that_was_filled_with_one_value_is_named(baseline, column, value):
    report = baseline.check(sales(400, 2).assign(**{column: value}))

    assert f"Every row has the same {column}," in report.findings[0].summary


def test_a_true_batch_of_one_level_passes(baseline):
    assert baseline.check(sales(900, 2).query("region == 'south'")).verdict == "pass"
