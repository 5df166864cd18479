"""A batch that is checked in blocks, against the same batch checked all at once."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from regcheck import fit_baseline
from regcheck.checks.sampling import even_runs
from tests.samples import FORMULA, alerts, assert_same, keys, mistyped, sales

N_ROWS = 90_000
SLIPS = (3, 41_007, 41_008, 89_999)
EXACT = ("verdict", "counts", "fit", "fit_without_cases", "tests", "not_checked")


def shops(n_rows, seed):
    """With a shop that has one row in 400, and so about 50 in a sample."""
    rng, table = np.random.default_rng(100 + seed), sales(n_rows, seed)
    return table.assign(
        shop=rng.choice(["big", "small", "tiny"], n_rows, p=[0.9, 0.0975, 0.0025]),
        weight=rng.uniform(0.5, 2, n_rows),
    )


def plus(table, change):
    return table.assign(price=table["price"] + change)


def noise(table):
    return np.random.default_rng(9).normal(size=len(table))


def odd(table):
    """Rows that are 10 standard deviations off, which a large pattern would hide."""
    return plus(table, 40 * table.index.isin(SLIPS))


FAULTS = {
    "none": (lambda t: t, []),
    "slips": (lambda t: mistyped(t, SLIPS), []),
    "slips in a predictor": (lambda t: mistyped(t, SLIPS, "size"), []),
    "a fifth in the wrong unit": (lambda t: mistyped(t, range(0, N_ROWS, 5), factor=10), []),
    "shift": (lambda t: plus(odd(t), -70), [("shift",)]),
    "slope": (lambda t: plus(odd(t), -t["size"]), [("slope", "size")]),
    "bend": (lambda t: plus(odd(t), -((t["size"] - 70) ** 2) / 200), [("curvature", "size")]),
    "group": (lambda t: plus(odd(t), -60 * (t["supplier"] < "C")), [("group", "supplier")]),
    "a level far off": (lambda t: plus(odd(t), -60 * (t["shop"] == "small")), [("group", "shop")]),
    "rare group": (lambda t: plus(t, 4 * (t["shop"] == "tiny")), [("group", "shop")]),
    "fan": (lambda t: plus(mistyped(t, SLIPS), noise(t) * t["age"] / 4), [("spread", "age")]),
    "bands": (lambda t: plus(mistyped(t, SLIPS), 100 * (noise(t) > 0)), [("bands",)]),
    "step": (lambda t: plus(odd(t), -100 * (t.index >= 55_555)), [("order",)]),
    "unit": (lambda t: odd(t).assign(size=t["size"] * 100), [("shift",)]),
    "moved range": (
        lambda t: plus(t, 440).assign(size=t["size"] + 220),
        [("design", "size")],
    ),
    "empty blocks": (lambda t: odd(t).assign(age=t["age"].mask(t.index < 30_000)), []),
    "broken rows": (
        lambda t: t.assign(
            id=t["id"].mask(t.index.isin(SLIPS), "S7"),
            region=t["region"].mask(t.index % 9000 == 1, "east"),
        ),
        [],
    ),
}


@pytest.fixture(scope="module")
def batch():
    return shops(N_ROWS, 2)


@pytest.fixture(scope="module")
def reference():
    return shops(60_000, 1)


@pytest.fixture(scope="module")
def accepted(reference):
    return fit_baseline(reference, FORMULA, key="id")


def both_ways(baseline, table, in_blocks):
    """Asserts that all that is exact agrees, and returns the report from the blocks."""
    at_once = baseline.check(table)
    in_blocks()
    report = baseline.check(table)

    assert at_once.workings.batch.extract is None
    assert report.workings.batch.n_rows < 0.5 * len(table)
    found, expected = report.to_dict(), at_once.to_dict()
    for result in (found, expected):
        result["cases"] = {
            case["row"]: [case[part] for part in ("key", "values", "suspect", "group")]
            for case in sorted(result["cases"], key=lambda case: case["row"])
        }
    for part in (*EXACT, "cases"):
        assert_same(found[part], expected[part], tolerance=1e-6)
    assert alerts(report) == alerts(at_once)
    effects = [[f.effect for f in own.findings if f.alerts] for own in (report, at_once)]
    np.testing.assert_allclose(*effects, rtol=0.03, atol=0.02)
    return report


@pytest.mark.parametrize("fault", FAULTS)
def test_blocks_give_the_verdict_fit_and_cases_of_the_whole(accepted, batch, in_blocks, fault):
    change, patterns = FAULTS[fault]

    report = both_ways(accepted, change(batch), in_blocks)

    assert alerts(report) == patterns
    if fault not in ("none", "rare group", "moved range", "a fifth in the wrong unit"):
        assert {case.row - 1 for case in report.cases} >= set(SLIPS[1:])


def counts(table, seed):
    rate = np.exp(table["size"] / 100 + 0.3 * (table["region"] == "north")) * table["weight"]
    return table.assign(price=np.random.default_rng(seed).poisson(rate))


def predicted(table, _):
    return table.assign(guess=50 + 2 * table["size"] - 0.45 * table["age"])


def twinned(table, seed):
    """Columns that the normal equations cannot tell apart, and one that is spanned exactly."""
    near = table["size"] + 1e-4 * np.random.default_rng(seed).normal(size=len(table))
    return table.assign(near=near, total=table["size"] + table["age"])


@pytest.mark.parametrize(
    ("formula", "options", "prepare"),
    [
        ("log(price) ~ bs(size, df=4) + age * region", {"weights": "weight"}, None),
        ("price ~ 0 + size + age + region", {"variance": "size^1"}, None),
        (FORMULA + " + near + total", {}, twinned),
        (FORMULA, {"family": "poisson", "exposure": "weight"}, counts),
        (FORMULA, {"family": "gamma"}, None),
        (FORMULA, {"predictions": "guess"}, predicted),
        (FORMULA, {"estimator": Ridge()}, None),
    ],
    ids=["weights", "variance", "collinear", "poisson", "gamma", "predictions", "estimator"],
)
def test_every_kind_of_model_is_refitted_on_all_the_blocks(
    reference, batch, in_blocks, formula, options, prepare
):
    prepare = prepare or (lambda table, _: table)
    baseline = fit_baseline(prepare(reference, 1), formula, key="id", **options)
    table = prepare(batch, 2).copy()
    table.loc[list(SLIPS), "price"] = (table.loc[list(SLIPS), "price"] + 2) * 100

    assert keys(both_ways(baseline, table, in_blocks)) >= {f"S{row}" for row in SLIPS}


def test_a_record_that_moves_the_fit_is_found_outside_the_sample(accepted, batch, in_blocks):
    """Only this row's age differs from the others', so it alone sets that coefficient."""
    row = int(np.setdiff1d(np.arange(100), even_runs(N_ROWS, 20_000 / N_ROWS))[0])
    ages = (30 + 0.001 * noise(batch)) + 20 * (batch.index == row)
    table = plus(batch, 0.5 * (batch["age"] - ages)).assign(age=ages)
    table.loc[row, "price"] = accepted.check(table).rows.loc[row, "expected"] + 16

    report = both_ways(accepted, table, in_blocks)

    assert [(case.key, "moves the coefficients" in case.reasons[0]) for case in report.cases] == [
        (f"S{row}", True)
    ]


def test_a_rare_level_is_counted_over_the_whole_batch(accepted, batch, in_blocks):
    in_blocks()

    report = accepted.check(FAULTS["rare group"][0](batch))

    assert f"Where shop is tiny ({(batch['shop'] == 'tiny').sum()} rows)" in report.reason
    assert any("All 90,000 fitted rows were scored" in note for note in report.notes)


def test_the_report_still_has_every_row_its_plots_and_follow_ups(accepted, batch, in_blocks):
    table = FAULTS["bend"][0](batch).set_axis(batch["id"])
    at_once = accepted.check(table)
    in_blocks()

    report = accepted.check(table)

    pd.testing.assert_frame_equal(report.rows, at_once.rows)
    pd.testing.assert_frame_equal(report.dfbetas(), at_once.dfbetas())
    assert report.follow_ups()[0].formula == at_once.follow_ups()[0].formula != FORMULA
    labels = {text.get_text() for text in report.plot("order").axes[0].texts}
    assert labels & keys(report)
    assert at_once.workings.batch.validated.table.sha256() in report.to_html()


def test_kept_records_are_known_by_their_place_in_the_whole_batch(accepted, batch, in_blocks):
    in_blocks()

    report = accepted.check(
        mistyped(batch, SLIPS), memory=lambda cases: [c for c in cases if c.row == 41_008]
    )

    assert (keys(report), report.counts.kept) == ({"S3", "S41008", "S89999"}, 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.assign(size=t["size"].astype(str).mask(t.index % 9 == 0, "?")), "size is not"),
        (lambda t: mistyped(t, range(0, N_ROWS, 9)), "price stands out (100 times too large)"),
    ],
)
def test_more_cases_than_the_limit_are_refused_with_their_cause(
    accepted, batch, in_blocks, monkeypatch, change, cause
):
    in_blocks()
    monkeypatch.setattr("regcheck.checks.extraction.MOST_CASES", 5_000)

    report = accepted.check(change(batch))

    assert (report.verdict, report.counts.received) == ("unchecked", N_ROWS)
    assert "More than 5,000 records" in report.reason
    assert cause in report.reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: t.drop(columns="age"), "lacks the column age"),
        (lambda t: t.assign(price=np.nan), "0 of 90,000 rows can be fitted"),
        (lambda t: t.assign(price=t["price"].where(t.index < 500)), "only 500 of 90,000"),
    ],
)
def test_a_large_batch_that_cannot_be_judged_says_why(accepted, batch, in_blocks, change, reason):
    in_blocks()

    report = accepted.check(change(batch))

    assert (report.verdict, len(report.rows)) == ("unchecked", N_ROWS)
    assert reason in report.reason


@pytest.mark.parametrize(("n_rows", "share"), [(10**6, 0.01), (12_345, 0.5), (5_000, 0.99)])
def test_a_sample_covers_every_stretch_of_the_rows_evenly(n_rows, share):
    positions = even_runs(n_rows, share)

    tenths = np.bincount(positions * 10 // n_rows) / (n_rows / 10)
    np.testing.assert_allclose(tenths, share, rtol=0.15)
    assert np.mean(np.diff(positions) == 1) > 0.95
