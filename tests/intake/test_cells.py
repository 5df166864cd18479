import random
from pathlib import Path

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from numpy.testing import assert_array_equal

from regcheck import ConfigurationError, DataError, diagnose
from regcheck.intake.cells import Kind, parse_columns
from regcheck.intake.options import ReadOptions
from regcheck.intake.schema import Schema
from regcheck.intake.table import Table
from regcheck.intake.validation import validate
from tests.samples import FORMULA, sales


def parsed(cells, kind, **options):
    return parse_columns({"c": pd.Series(cells)}, {"c": kind}, ReadOptions(**options), {})["c"]


@pytest.mark.parametrize("seed", range(40))
def test_numbers_in_any_convention_keep_their_values(seed):
    rng = random.Random(seed)
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randrange(8), 2) for _ in range(20)]
    marks = str.maketrans(
        dict(
            zip(
                ",.",
                rng.choice([("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")]),
                strict=True,
            )
        )
    )

    column = parsed([f"{value:,.2f}".translate(marks) for value in values], Kind.NUMBER)

    assert_array_equal(column.values, values)


@pytest.mark.parametrize(
    "junk", ["abc", "1_000", "inf", "nan", "1e999", "0x10", "1.2.3", "12,34,5", "5%", "--1", "#N/A"]
)
def test_junk_is_unreadable_and_spoils_no_other_cell(junk):
    column = parsed(["1.5", junk, "", "-2.25", "3.5"], Kind.NUMBER)

    assert column.unreadable.tolist() == [False, True, False, False, False]
    assert_array_equal(column.values, [1.5, np.nan, np.nan, -2.25, 3.5])


@pytest.mark.parametrize(
    ("cells", "kind", "setting", "meanings"),
    [
        (["1,234", "12"], Kind.NUMBER, "decimal", {".": 1234, ",": 1.234}),
        (
            ["01/02/2024", "03/04/2024"],
            Kind.DATE,
            "date_order",
            {"dmy": pd.Timestamp("2024-02-01"), "mdy": pd.Timestamp("2024-01-02")},
        ),
    ],
)
def test_an_ambiguous_form_names_the_setting_that_resolves_it(cells, kind, setting, meanings):
    with pytest.raises(DataError, match=f"{cells[0]} could have .* `{setting}`"):
        parsed(cells, kind)

    assert {
        value: parsed(cells, kind, **{setting: value}).values[0] for value in meanings
    } == meanings


def test_another_column_can_settle_the_decimal_mark():
    cells = {"a": pd.Series(["1.250", "980"]), "b": pd.Series(["0,5", "12,25"])}

    columns = parse_columns(cells, dict.fromkeys(cells, Kind.NUMBER), ReadOptions(), {})

    assert columns["a"].values.tolist() == [1250, 980]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31",
        "31/01/2024",
        "1/31/2024",
        "31.01.24",
        "20240131",
        "31 Jan 2024",
        "January 31, 2024",
        "2024/1/31",
        "45322",
        "2024-01-31T01:00:00+01:00",
    ],
)
def test_dates(spelling):
    assert parsed([spelling], Kind.DATE).values[0] == pd.Timestamp("2024-01-31")


def test_booleans_and_integers():
    assert_array_equal(
        parsed(["TRUE", "no", "1", "N", "", "maybe"], Kind.BOOLEAN).values,
        [1, 0, 1, 0, np.nan, np.nan],
    )
    assert parsed(["2.0", "2.7", "3"], Kind.INTEGER).unreadable.tolist() == [False, True, False]


def test_every_broken_rule_is_reported_once(monkeypatch):
    monkeypatch.setenv("PANDERA_VALIDATION_ENABLED", "False")
    schema = Schema.from_yaml(
        """
        columns:
          n: {dtype: int64, greater_than: 0, less_than: {max_value: 50, raise_warning: true}}
          code: {dtype: str, isin: [NO, SE, 007], nullable: true, unique: true}
        """
    )
    frame = pd.DataFrame(
        {"n": ["1", "abc", "-5", "", "99"], "code": ["NO", "007", "7", "", ""]}, index=[0] * 5
    )

    validated = validate(Table(frame), schema)

    assert [(v.columns[0], v.rule, v.rows.tolist()) for v in validated.violations] == [
        ("n", "is not an integer", [1]),
        ("n", "is missing", [3]),
        ("n", "must be above 0", [2]),
        ("n", "must be below 50", [4]),
        ("code", "is not one of the allowed values", [2]),
    ]
    assert validated.barred.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("columns: {size: {uniqe: true}}", "Did you mean 'unique'"),
        ("columns: {size: {greater_then: 0}}", "Did you mean 'greater_than'"),
        ("columns: {size: {checks: {less_then: 0}}}", "Did you mean 'less_than'"),
        ("columns: {size: {in_range: {min: 0}}}", "min"),
        ("columns: {size: {dtype: flaot}}", "flaot"),
        ("columns: {size: {nullable: no}}", "true or false"),
        ("columns: {size: {}}\nstirct: true", "Did you mean 'strict'"),
        ("columns: {size: {}, size: {}}", "given twice"),
        ("{}", "must list its columns"),
        ("columns: {size: {}}\ndrop_invalid_rows: true", "never changes or drops"),
        ("columns: {size: {default: 0}}", "never changes or drops"),
        ("columns: !!python/object:os.system {}", "constructor"),
        ("columns: {region: {dtype: str, greater_than: 0}}", "cannot be applied to region"),
    ],
)
def test_a_wrong_schema_is_an_error_and_never_a_pass(text, complaint):
    Path("schema.yaml").write_text(text)

    with pytest.raises(ConfigurationError, match=complaint):
        diagnose(sales(30, seed=0), FORMULA, schema="schema.yaml")


def test_a_python_model_works_and_a_strict_schema_holds_on_extra_columns():
    class Sales(pa.DataFrameModel):
        size: float = pa.Field(le=118)

        class Config:
            strict = True

    table = sales(200, seed=0)

    report = diagnose(table, FORMULA, key="id", watch=[], schema=Sales)

    assert {case.key for case in report.cases} >= set(table.query("size > 118")["id"])
    assert "The column humidity is not in the schema." in [
        finding.summary for finding in report.findings
    ]
