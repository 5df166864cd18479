"""GLMs on real insurance policies, and the scorecard with a gradient-boosted model.

python benchmarks/other_models.py glm
python benchmarks/other_models.py predictions [--splits 8]
python benchmarks/other_models.py estimator [--splits 8]
"""

import argparse

import numpy as np
import pandas as pd
import scorecard
from scorecard import KEY, Answer
from sklearn.ensemble import HistGradientBoostingRegressor

import regcheck

POLICIES = scorecard.TABLES.with_name("car_insurance.parquet")
RATING = "veh_value + C(veh_age) + C(age_band) + C(area) + C(gender)"
BATCH = 20_000


def patterns(report):
    alerting = [f for f in report.findings if f.alerts and f.kind not in ("records", "schema")]
    return [(str(f.kind), frozenset(f.columns)) for f in alerting]


def glm_trials(splits):
    """Each batch has 20,000 policies. In a faulty one, a large area's claim rate is doubled."""
    policies, rng = pd.read_parquet(POLICIES), np.random.default_rng(0)
    options = {"key": KEY, "watch": ["veh_body"]}
    for _ in range(splits):
        order = rng.permutation(len(policies))
        reference, rest = policies.iloc[order[:30_000]], policies.iloc[order[30_000:]]
        frequency = regcheck.fit_baseline(
            reference, f"claim_count ~ {RATING}", family="poisson", exposure="exposure", **options
        )
        severity = regcheck.fit_baseline(
            reference.query("claim_cost > 0"), f"claim_cost ~ {RATING}", family="gamma", **options
        )
        for _ in range(4):
            batch = rest.sample(BATCH, random_state=rng)
            for model, report in (
                ("frequency", frequency.check(batch)),
                ("severity", severity.check(batch.query("claim_cost > 0"))),
            ):
                yield {
                    "model": model,
                    "alarm": bool(patterns(report)),
                    "queued": len(report.cases) / report.counts.received,
                }
            area = batch["area"] == rng.choice(["A", "B", "C"])
            rate = batch["claim_count"][area].sum() / batch["exposure"][area].sum()
            extra = rng.poisson(rate * batch["exposure"]) * area
            found = patterns(
                frequency.check(batch.assign(claim_count=batch["claim_count"] + extra))
            )
            yield {
                "model": "frequency",
                "doubling_named": found[:1] == [("group", frozenset(["area"]))],
            }


def answer(report):
    alerting = [(str(f.kind), frozenset(f.columns)) for f in report.findings if f.alerts]
    return Answer(alerting, {case.key for case in report.cases}, str(report.verdict))


def estimator_monitor(table, reference):
    model = HistGradientBoostingRegressor(random_state=0)
    baseline = regcheck.fit_baseline(
        reference, table.formula, key=KEY, watch=table.watch, estimator=model
    )
    return lambda batch: answer(baseline.check(batch))


def predictions_monitor(table, reference):
    """The model is trained elsewhere, on half of the reference; regcheck sees only a column."""
    predictors = [name for name in table.data if name not in (KEY, table.response, *table.watch)]
    types = {
        name: pd.CategoricalDtype(table.data[name].unique())
        for name in predictors
        if table.data[name].dtype == "str"
    }
    training, reference = reference.iloc[::2], reference.iloc[1::2]
    response = np.log(training[table.response]) if table.logged else training[table.response]
    model = HistGradientBoostingRegressor(random_state=0).fit(
        training[predictors].astype(types), response
    )

    def scored(frame):
        return frame.assign(predicted=model.predict(frame[predictors].astype(types)))

    baseline = regcheck.fit_baseline(
        scored(reference), table.formula, key=KEY, watch=table.watch, predictions="predicted"
    )
    return lambda batch: answer(baseline.check(scored(batch)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["glm", "predictions", "estimator"])
    parser.add_argument("--splits", type=int, default=25)
    args = parser.parse_args()
    if args.kind == "glm":
        results = pd.DataFrame(glm_trials(args.splits)).set_index("model").astype(float)
        print(results.groupby("model").mean().to_string(float_format="{:.3%}".format, na_rep=""))
    else:
        monitor = {"predictions": predictions_monitor, "estimator": estimator_monitor}[args.kind]
        scorecard.show(
            scorecard.run(scorecard.load_tables(scorecard.TABLES), monitor, splits=args.splits)
        )
