import itertools
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from regcheck import ConfigurationError, diagnose
from tests.checks.test_patterns import CHANGES, STRUCTURE, planted
from tests.samples import FORMULA, mistyped, sales
from tests.shared import ROOT


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")


def curve(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def test_the_smooth_shows_the_change_in_front_of_the_baseline(baseline, ax):
    baseline.check(planted(lambda t: 0.2 * (t["age"] - 30))).plot("residuals", "age", ax=ax)

    x, y = curve(ax, "average in this batch")
    assert_allclose(y, 0.2 * (x - 30), atol=1.3)
    assert_allclose(curve(ax, "in the baseline")[1], 0, atol=0.3)


def test_an_added_variable_plot_has_the_coefficient_as_its_slope(ax):
    table = sales(400, seed=1).assign(age=lambda t: t["age"] / 10 + t["size"])
    report = diagnose(table, FORMULA)

    report.plot("added_variable", "size", ax=ax)

    assert_allclose(
        np.polyfit(*ax.collections[0].get_offsets().T, 1)[0],
        (report.fit_without_cases or report.fit).coefficients["size"],
    )
    assert "Added-variable plot of size" in report.to_html()


def test_a_large_batch_is_a_density_with_every_case_on_top_and_no_labels_overlapping(baseline, ax):
    report = baseline.check(mistyped(sales(30_000, seed=2), range(40)))

    report.plot("residuals", "size", ax=ax).canvas.draw()

    labels = [text.get_window_extent() for text in ax.texts]
    assert len(ax.images) == 1
    assert (
        sum(len(marks.get_offsets()) for marks in ax.collections if marks.zorder == 5)
        == len(report.cases)
        >= 40
    )
    assert len(labels) >= 3
    assert not any(a.overlaps(b) for a, b in itertools.combinations(labels, 2))


@pytest.mark.parametrize(
    "fault",
    [
        "wave",
        "group",
        "slope by level",
        "one cell",
        "bands",
        "noisy level",
        "fan",
        "step in order",
        "shift",
    ],
)
def test_each_finding_comes_with_its_plot(baseline, fault):
    page = baseline.check(planted((STRUCTURE | CHANGES)[fault][0], n_rows=1200)).to_html()

    finding = page[page.index('id="finding-1"') : page.index("</section>")]
    assert "<img" in finding
    assert "What not to conclude" in finding
    assert len(page.encode()) < 600_000


def test_the_page_is_small_whole_and_in_order_at_any_size(baseline, tmp_path):
    report = baseline.check(
        mistyped(planted(STRUCTURE["group"][0], n_rows=150_000), range(0, 150_000, 30))
    )

    page = report.to_html(tmp_path / "report.html")

    sections = [
        "Hold.",
        "Findings",
        "Records to review",
        "Without the cases",
        "What was not checked",
        "Orthogonality",
        "SHA-256",
    ]
    assert sorted(sections, key=page.index) == sections
    assert (tmp_path / "report.html").stat().st_size < 600_000
    assert "://" not in page
    assert "<script" not in page


def test_text_from_the_data_stays_text():
    hostile = "<script>$\\oops{$</script>"
    table = mistyped(planted(STRUCTURE["group"][0], n_rows=300)).replace(
        {"B": hostile, "S3": hostile}
    )
    report = diagnose(table.rename(columns={"supplier": "$\\x$<b>"}), FORMULA, key="id")

    for page in (report.to_html(), report._repr_html_()):
        assert "<script>" not in page
        assert "$<b>" not in page
    report.plot().canvas.draw()
    pyplot.close("all")


def test_tiny_exact_and_unchecked_reports_render():
    table = sales(30, seed=0)
    for frame, formula in [
        (table[:4], "price ~ size"),
        (table.assign(price=1.0), FORMULA),
        (table.assign(price=None), FORMULA),
        (table, "price ~ 0 + region"),
    ]:
        assert "What was not checked" in diagnose(frame, formula).to_html()
    with pytest.raises(ConfigurationError, match="Did you mean 'size'"):
        diagnose(table, FORMULA).plot("residuals", "siez")


def test_the_script_draws_a_picture_for_each_page_of_findings(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/make_pictures.py", tmp_path], check=True)

    assert {path.name for path in tmp_path.glob("*.png")} == {
        path.name for path in (ROOT / "docs/findings").glob("*.png")
    }
