import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from regcheck import ConfigurationError, DataError, LinearModel
from regcheck.models.encoding import Encoder
from tests.samples import sales


@pytest.mark.parametrize(
    "right",
    [
        "size * region",
        "0 + region + supplier",
        "region:supplier",
        "region * supplier * size",
        "size:region + age",
        "(size + age + region)**2",
        "size / age",
        "poly(size, 3):region + poly(age, 2, raw=True)",
        "bs(size, df=5) + cr(age, df=4)",
        "center(size) + scale(age) + I(size * age / 2)",
        "log10(size) + log2(size) + exp(age / 100) + np.sqrt(age) + abs(age - 30)",
        "C(region, contr.treatment('west')) + C(supplier) - 1",
    ],
)
def test_the_design_is_formulaics_own(right):
    table = sales(120, seed=0)

    encoded = Encoder(f"price ~ {right}").encode(table, len(table), learn=True)

    theirs = formulaic.model_matrix(right, table)
    assert sorted(encoded.names) == sorted(theirs.columns)
    assert_allclose(
        encoded.design.to_array()[:, [encoded.names[name] for name in theirs]], theirs, atol=1e-12
    )


@pytest.mark.parametrize(
    "right",
    [
        "I(open('made', 'w'))",
        "{open('made', 'w')}",
        "size.to_csv('made')",
        "log(size, out=open('made', 'w'))",
        "poly(size, degree=open('made', 'w'))",
        "poly(size, 2, _state={})",
        "C(region, open('made', 'w'))",
        "I([x for x in size])",
        "I((lambda: size)())",
        "I(size[0])",
        "np.save('made', size)",
    ],
)
def test_a_formula_is_never_code(right, tmp_path):
    with pytest.raises(ConfigurationError):
        LinearModel(f"price ~ {right}").fit(sales(20, seed=0))

    assert not list(tmp_path.glob("made*"))


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("price ~ size^2", r"I\(size\*\*2\)"),
        ("price ~ size**2", r"I\(size\*\*2\)"),
        ("price ~ lg(size)", "Did you mean 'log'"),
        ("price ~ .", "Name the predictors"),
        ("price + age ~ size", "one numeric response"),
        ("price ~ size +", "Cannot read"),
        ("price ~ price + size", "both sides"),
        ("price ~ poly(size, 10000)", "more than 100 columns"),
        ("price ~ " + "*".join(f"x{j}" for j in range(40)), "at most 800 terms"),
        ("price ~ (" + "+".join(f"x{j}" for j in range(40)) + ")**9", "at most 800 terms"),
    ],
)
def test_a_mistake_gets_advice(formula, advice):
    with pytest.raises(ConfigurationError, match=advice):
        LinearModel(formula).fit(sales(20, seed=0))


def test_columns_may_be_named_like_functions_or_anything_else():
    names = {"size": "scale", "age": "âge (years)", "region": "class", "price": "net-price"}
    table = sales(60, seed=0)

    awkward = LinearModel("`net-price` ~ scale(scale) + log1p(`âge (years)`) + C(`class`)").fit(
        table.rename(columns=names)
    )

    plain = LinearModel("price ~ scale(size) + log1p(age) + region").fit(table)
    assert_allclose(awkward.coefficients_, plain.coefficients_)
    assert "log1p(`âge (years)`)" in awkward.coefficients_


def test_each_row_that_cannot_be_fitted_has_its_reason():
    table = sales(30, seed=0)
    encoder = (
        Encoder("price ~ log(size) + scale(age) + region").encode(table, 30, learn=True).encoder
    )
    table.loc[0, "price"] = table.loc[1, "age"] = np.nan
    table.loc[2, "size"], table.loc[3, "region"], table.loc[4, "region"] = 0, "east", None

    statuses = encoder.encode(table, 30).statuses()

    assert list(statuses[:6]) == [
        "waiting",
        "missing value",
        "cannot be computed",
        "unseen level",
        "missing value",
        "fitted",
    ]


def test_integers_do_not_overflow():
    table = pd.DataFrame({"x": np.arange(1, 9) * 4_000_000_000}).assign(
        y=lambda t: (t["x"] / 1e9) ** 2
    )

    assert_allclose(LinearModel("y ~ I(x**2)").fit(table).coefficients_.iloc[1], 1e-18)


def test_an_identifier_as_a_predictor_is_refused_by_name():
    with pytest.raises(DataError, match=r"The term id alone has 19,999"):
        LinearModel("price ~ size + id").fit(sales(20_000, seed=0))
