"""The array functions against dense algebra, real refits and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from regcheck.stats.bands import deepest_valley
from regcheck.stats.design import Cells, Design
from regcheck.stats.families import family_of
from regcheck.stats.fit import Fit
from regcheck.stats.patterns import Norm, assess, evidence_for, evidence_for_each
from regcheck.stats.significance import log_p_chi_squared
from regcheck.stats.tails import learn_tails


def random_design(rng, n_rows, intercept=True):
    cells = (
        Cells(rng.integers(5, size=n_rows), 4),
        Cells(rng.integers(4, size=n_rows), 3, rng.normal(size=n_rows)),
    )
    return Design(n_rows, intercept, cells, tuple(rng.normal(3, 2, size=(9, n_rows))))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_rows", [40, 20_000])
def test_a_fit_over_codes_and_blocks_equals_dense_algebra(n_rows, intercept):
    rng = np.random.default_rng(n_rows)
    design, y, weights = (
        random_design(rng, n_rows, intercept),
        rng.normal(size=n_rows),
        rng.uniform(0.1, 3, n_rows),
    )
    dense = design.to_array() * np.sqrt(weights)[:, None]

    fit = Fit.of(design, y, weights)

    assert_allclose(
        fit.solution.coefficients, np.linalg.lstsq(dense, y * np.sqrt(weights))[0], atol=1e-10
    )
    assert_allclose(fit.leverage, (np.linalg.qr(dense)[0] ** 2).sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_a_basis_gains_what_a_real_refit_gains(seed):
    rng = np.random.default_rng(seed)
    design, basis, parents = (
        random_design(rng, 200, intercept=first) for first in (True, False, False)
    )
    y, weights = rng.normal(size=200), rng.uniform(0.1, 3, 200)

    evidence = evidence_for(Fit.of(design, y, weights), basis, parents)

    smaller, larger = (
        Fit.of(d, y, weights).solution for d in (design + parents, design + parents + basis)
    )
    assert_allclose(evidence.coordinates @ evidence.coordinates, smaller.rss - larger.rss)
    assert evidence.df_noise == larger.df_residual


def test_a_change_from_a_small_reference_has_uniform_p_values():
    rng = np.random.default_rng(0)

    def evidence(n_rows):
        x = rng.normal(size=n_rows)
        fit = Fit.of(Design(n_rows, True, dense=(x,)), x + 0.5 * x**2 + rng.normal(size=n_rows))
        return evidence_for(fit, Design(n_rows, dense=(x**2,)))

    p_values = np.exp([assess(evidence(600), Norm.of(evidence(200))).log_p for _ in range(400)])

    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize(("statistic", "df"), [(3, 1), (1200, 5), (1400, 40)])
def test_log_p_values_hold_up_to_underflow(statistic, df):
    assert_allclose(
        log_p_chi_squared(statistic, df), np.log(stats.chi2.sf(statistic, df)), rtol=1e-5
    )


def test_tails_follow_a_heavy_distribution_but_not_gross_errors():
    rng = np.random.default_rng(0)
    heavy, normal = rng.standard_t(4, 20_000), rng.normal(size=20_000)
    normal[:100] = rng.uniform(30, 3000, 100)

    assert 0.6 < learn_tails(heavy, 10_000, 1e-5).limits(1e-4)[1] / stats.t.isf(5e-5, 4) < 1.6
    assert learn_tails(normal, 10_000, 1e-5).limits(1e-5)[1] < 6


@pytest.mark.parametrize("draw", ["normal", "exponential", "uniform", "standard_cauchy"])
def test_one_peak_has_no_valley(draw):
    assert deepest_valley(getattr(np.random.default_rng(0), draw)(size=5000), 0.0).depth < 4


def test_tweedie_tail_chances_match_simulation():
    rng, power, mean, dispersion = np.random.default_rng(0), 1.5, 2.0, 3.0
    events = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)), 400_000)
    draws = rng.gamma(
        events * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)
    )
    points, ones = np.array([0.0, 1.0, 8.0]), np.ones(3)

    family = family_of("tweedie", power)

    assert_allclose(
        family.at_most(points, mean * ones, ones / dispersion),
        [np.mean(draws <= p) for p in points],
        atol=0.003,
    )
    assert_allclose(
        family.at_least(points, mean * ones, ones / dispersion),
        [np.mean(draws >= p) for p in points],
        atol=0.003,
    )


def test_a_design_too_large_to_keep_gives_the_same_evidence_in_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    x, z, y, weights = rng.uniform(1, 2, size=(4, 5000))
    levels, others = Cells(rng.integers(5, size=5000), 4), Cells(rng.integers(3, size=5000), 3, z)
    design = Design(5000, intercept=True, cells=(levels,), dense=(x, z))
    bases = [Design(5000, dense=(x**2,)), Design(5000, cells=(others,), dense=(x * z,))]
    monkeypatch.setattr("regcheck.stats.fit._CELLS_TO_KEEP", 0)
    monkeypatch.setattr("regcheck.stats.arrays._BLOCK_CELLS", 0)

    found = evidence_for_each(Fit.of(design, y, weights), [(basis, None) for basis in bases])

    roots = np.sqrt(weights)[:, None]
    model = design.to_array() * roots
    for basis, evidence in zip(bases, found, strict=True):
        added = basis.to_array() * roots
        left = added - model @ np.linalg.lstsq(model, added)[0]
        np.testing.assert_allclose(evidence.gram, left.T @ left, atol=1e-8)
        np.testing.assert_allclose(evidence.score, left.T @ (y * roots[:, 0]), atol=1e-8)
