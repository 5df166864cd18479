"""Does the first follow-up remove a planted pattern, and is none recommended without one?

python benchmarks/follow_ups.py [--trials 15]
"""

import argparse

import numpy as np
import pandas as pd
import scorecard
from scorecard import KEY

import regcheck

FAULTS = [scorecard.curvature, scorecard.group, scorecard.interaction]


def simulated(table, rows, rng):
    """The rows with a response that is drawn from the table's own fitted model."""
    return table.batch(rows, rng.normal(0, table.sigma, len(rows)) - table.residual(rows))


def trials(table, count):
    rng, options = np.random.default_rng(0), {"key": KEY, "watch": table.watch}
    reference, draw = scorecard.split(table, 2000, rng)
    real = regcheck.fit_baseline(table.data.iloc[reference], table.formula, **options)
    ideal = regcheck.fit_baseline(simulated(table, reference, rng), table.formula, **options)
    for _ in range(count):
        for fault in FAULTS:
            tried = real.check(fault(table, draw(), rng).batch).follow_ups()
            yield table.name, f"{fault.__name__} removed", bool(tried and tried[0].pattern_gone)
        batch = simulated(table, draw(), rng)
        for name, report in (
            ("check", ideal.check(batch)),
            ("diagnose", regcheck.diagnose(batch, table.formula, **options)),
        ):
            needless = any(follow_up.recommended for follow_up in report.follow_ups())
            yield table.name, f"needless after {name}", needless


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=15)
    count, tables = parser.parse_args().trials, scorecard.load_tables(scorecard.TABLES)
    results = pd.DataFrame(
        [trial for table in tables for trial in trials(table, count)],
        columns=["table", "outcome", "share"],
    )
    shares = results.pivot_table("share", "outcome", "table", margins=True)
    print(shares.to_string(float_format="{:.1%}".format))
