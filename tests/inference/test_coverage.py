"""Quick, seeded simulations of what intervals promise, and the pooling that large data get."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import localfit as lf
from benchmarks import coverage
from localfit._inference import cells, tails

GRID = np.linspace(0, 1, 41)


def test_every_kind_covers_with_cross_validated_bandwidths():
    cases = [coverage.Case(1, "uniform", noise) for noise in ("normal", "unequal", "t5")]
    trials = [coverage.trial(case, seed) for case in cases for seed in range(15)]
    means = {key: np.mean([trial[key] for trial in trials]) for key in trials[0]}
    assert 0.93 < means["pointwise"] < 0.97
    assert 0.93 < means["prediction"] < 0.97
    assert means["uniform"] > 0.85
    assert means["uniform width"] < 2 * means["pointwise width"]


def test_a_bands_critical_value_is_that_of_the_gaussian_process():
    generator = np.random.default_rng(0)
    x = generator.uniform(size=500)
    band = lf.fit(x, generator.normal(size=500), 0.08).interval(
        GRID, 0.8, "uniform", equal_variance=True, draws=2000
    )
    weights = np.asarray(lf.theory.equivalent_kernel(x, GRID, 0.08, degree=2))
    process = weights / np.linalg.norm(weights, axis=1, keepdims=True) @ generator.normal(size=(500, 10_000))
    assert_allclose((band.upper - band.corrected) / band.se, np.quantile(abs(process).max(0), 0.8), rtol=0.03)


def test_sigma_is_followed_even_where_the_mean_needs_no_bandwidth():
    generator, x = np.random.default_rng(0), np.linspace(0, 1, 500)
    sigma = 1 + 0.7 * np.sin(7 * x)
    found = lf.fit(x, x + sigma * generator.normal(size=500), np.inf).interval().sigma
    assert np.median(abs(found / sigma - 1)) < 0.15


def test_prediction_limits_follow_noise_that_is_not_normal():
    generator, x = np.random.default_rng(0), np.linspace(0, 1, 500)
    result = lf.fit(x, generator.uniform(-1, 1, 500), 0.3).interval(0.5, 0.99, "prediction")
    assert result.upper - result.corrected == pytest.approx(1.03, abs=0.07)


def test_the_error_table_has_heavy_tails_only_if_the_residuals_do():
    generator = np.random.default_rng(0)
    for distribution in stats.norm(), stats.t(5):
        table = tails.error_table(distribution.rvs(3000, random_state=generator), purity=1)
        expected = distribution.ppf(0.9998) / distribution.std()
        assert np.quantile(table, 0.9998) == pytest.approx(expected, rel=0.15)


def test_pooling_rows_into_cells_hardly_changes_the_limits(monkeypatch):
    generator = np.random.default_rng(0)
    x = generator.uniform(size=500)
    y = np.sin(6 * x) + (0.5 + x) * generator.normal(size=500)

    def margins():
        model = lf.fit(x, y, 0.1, weights=1 + x)
        results = model.interval(GRID, 0.8, "uniform", draws=1000), model.interval(GRID, gradient=True)
        return [each.upper - each.corrected for each in results]

    expected = margins()
    monkeypatch.setattr(cells, "_ENOUGH", 64)
    assert len(np.unique(cells.pool(x[:, None], 0, False).member)) < 80
    for found, wanted in zip(margins(), expected, strict=True):
        assert_allclose(found, wanted, rtol=0.1)


def test_a_curve_is_plotted_with_its_uniform_band():
    x = np.linspace(0, 1, 100)
    model = lf.fit(x, np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.2, 100), 0.08)
    ax = model.plot(level=0.9)
    band = model.interval(ax.lines[0].get_xdata(), 0.9, "uniform")
    assert_allclose(
        np.unique(ax.collections[1].get_paths()[0].vertices[:, 1]), np.unique([band.lower, band.upper])
    )
    assert ax.get_legend().get_texts()[0].get_text() == "90% uniform band"
    assert len(model.plot(band=None).collections) == 1
    with pytest.raises(ValueError, match="band must be"):
        model.plot(band="wide")
    plt.close("all")


def test_a_selected_bandwidth_that_tail_rows_dragged_wide_is_narrowed_for_the_limits():
    generator, grid = np.random.default_rng([1177, 1]), np.linspace(0.2, 0.8, 61)
    x = generator.normal(0.5, 0.2, 300)

    def mean(x):
        return np.sin(8 * x) + np.exp(-64 * (x - 0.5) ** 2)

    y = mean(x) + generator.normal(0, 0.25, 300)
    selected = lf.fit(x, y, "cv")
    band, literal = (m.interval(grid, kind="uniform") for m in (selected, lf.fit(x, y, selected.bandwidth)))
    assert ((band.lower < mean(grid)) & (mean(grid) < band.upper)).all()
    assert ((literal.lower > mean(grid)) | (mean(grid) > literal.upper)).sum() > 10
    np.testing.assert_array_equal(band.estimate, literal.estimate)


def test_limits_in_a_wide_gap_allow_for_what_the_data_cannot_show():
    generator = np.random.default_rng(0)
    x = np.r_[generator.uniform(0, 1, 200), generator.uniform(2, 3, 200)]
    noise, gap = generator.normal(0, 0.05, 400), np.linspace(1.3, 1.7, 9)
    with pytest.warns(lf.WindowWarning):
        wavy, straight = [lf.fit(x, m + noise, 0.04).interval(gap) for m in (np.sin(12 * x), 5 * x)]
    assert (wavy.upper - wavy.corrected > 0.7).all()
    assert (wavy.upper - wavy.corrected > 10 * wavy.se).any()
    assert (straight.upper - straight.corrected < 4 * straight.se).all()
