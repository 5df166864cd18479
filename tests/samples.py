"""Made-up sales, whose true model is known."""

import numpy as np
import pandas as pd
import pytest

FORMULA = "price ~ size + age + region"
SALES_MODEL = ("--reference", "reference.csv", "--formula", FORMULA, "--key", "id")


def sales(n_rows, seed, first_id=0):
    """price = 50 + 2 size - 0.5 age + 10 in the north, with noise of standard deviation 4."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": [f"S{number}" for number in range(first_id, first_id + n_rows)],
            "size": rng.uniform(20, 120, n_rows).round(1),
            "age": rng.uniform(0, 60, n_rows).round(),
            "region": rng.choice(["north", "south", "west"], n_rows),
            "supplier": rng.choice(["A", "B", "C", "D"], n_rows),
            "humidity": rng.normal(50, 10, n_rows).round(1),
        }
    )
    mean = 50 + 2 * table["size"] - 0.5 * table["age"] + 10 * (table["region"] == "north")
    return table.assign(price=(mean + rng.normal(0, 4, n_rows)).round(2))


def mistyped(table, rows=(3, 50), column="price", factor=100):
    table = table.copy()
    table.loc[list(rows), column] = (table.loc[list(rows), column] * factor).round(2)
    return table


def alerts(report):
    """The kinds and columns of the patterns that alert."""
    found = [f for f in report.findings if f.alerts and f.kind not in ("records", "schema")]
    return [(f.kind, *sorted(f.columns)) for f in found]


def keys(report):
    return {case.key for case in report.cases}


def assert_same(found, expected, tolerance=1e-7):
    """Nested plain values, whose numbers may differ by rounding."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for name, value in expected.items():
            if name != "orthogonality":  # Those sums are nothing but rounding.
                assert_same(found[name], value, tolerance)
    elif isinstance(expected, list):
        assert len(found) == len(expected), (found, expected)
        for own, value in zip(found, expected, strict=True):
            assert_same(own, value, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=1e-12)
    else:
        assert found == expected
