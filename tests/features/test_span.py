"""Nearest-neighbour bandwidths and robust fits, alone and with the other features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import localfit as lf
from localfit._sums.neighbours import kth_nearest

generator = np.random.default_rng(0)
X = np.sort(generator.beta(2, 4, 300))
Y = np.sin(9 * X) + generator.normal(0, 0.2, 300)
WILD = Y + np.where(np.arange(300) % 15 == 7, generator.choice([-1e3, 8, 30], 300), 0)
Q = np.linspace(0.1, 0.65, 12)


@pytest.mark.parametrize("seed", range(6))
def test_the_kth_neighbour_is_a_trees(seed):
    generator = np.random.default_rng(seed)
    rows = np.exp(generator.normal(size=(3000, 1 + seed % 3))).round(seed)
    targets, k = np.vstack([rows[:700], 9 * rows[:30]]), int(generator.choice([1, 7, 200, 3000]))
    expected = KDTree(rows).query(targets, [k])[0][:, 0]
    assert_allclose(np.linalg.norm(kth_nearest(rows, targets, k) - targets, axis=1), expected, rtol=1e-12)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_ties(kernel):
    x, y, order = np.repeat([0, 1], 4), np.array([1, 2, 3, 4, 11, 12, 13, 14]), generator.permutation(8)
    assert_allclose(lf.fit(x[order], y[order], span=0.4, kernel=kernel).predict([0, 1]), [2.5, 12.5])


def test_a_span_is_a_bandwidth_per_target_with_its_own_gradient():
    model, radius = lf.fit(X * 1e6 + 1e9, Y, span=0.2), np.sort(abs(X - Q[:, None]))[:, 59]
    at = Q * 1e6 + 1e9
    assert_allclose(model.predict(at), lf.smooth(X, Y, Q, lf.PerTarget(radius / 2.5)), atol=1e-9)
    differences = (model.predict(at + 0.1) - model.predict(at - 0.1)) / 0.2
    assert_allclose(model.gradient(at)[:, 0], differences, rtol=1e-4)
    assert (model.span, model.bandwidth) == (0.2, None)


def test_the_selected_span_has_about_the_least_leave_one_out_error():
    def score(count):
        radius, residuals = np.sort(abs(X - X[:, None]))[:, count - 1], []
        for i in range(300):
            root = np.exp(-((2.5 * (X - X[i]) / radius[i]) ** 2) / 4) * (np.arange(300) != i)
            residuals.append(Y[i] - np.polyfit(X - X[i], Y, 1, w=root)[1])
        return np.linalg.norm(residuals) / np.linalg.norm(Y)

    model = lf.fit(X, Y, span="cv")
    assert model.cv_error == pytest.approx(score(round(300 * model.span)), rel=1e-8)
    assert model.cv_error < 1.002 * min(map(score, range(10, 100, 6)))
    assert_array_equal(lf.fit(X, Y, span=model.span).fitted, model.fitted)


def test_a_spike_is_ignored_and_a_step_stays_symmetric():
    x = np.arange(30.0)
    for options in {"span": 0.4, "kernel": "tricube"}, {"bandwidth": 1}:
        spiked = lf.fit(x, 2 * x + 1 + 100 * (x == 11), robust=True, **options)
        assert_allclose(spiked.fitted, 2 * x + 1, atol=1e-6)
        assert spiked.robustness[11] == 0
    step = lf.fit(x, np.sign(x - 14.5), span=0.6, kernel="tricube", robust=True).fitted
    assert_allclose(step, -step[::-1], atol=1e-9)
    assert_allclose(lf.fit(x, 0 * x + 7, 1, robust=True).fitted, 7)


def test_a_huge_outlier_does_not_shield_the_others():
    assert not lf.fit(X, np.r_[1e12, WILD[1:]], 0.03, robust=True).robustness[7::15].any()


@pytest.mark.parametrize("options", [{}, {"span": "cv"}])
def test_outliers_do_not_sway_a_robust_search_or_its_intervals(options):
    model, clean = lf.fit(X, WILD, robust=True, **options), lf.fit(X, Y, **options)
    assert abs(model.predict(Q) - clean.predict(Q)).max() < 0.07
    assert model.sigma == pytest.approx(0.2, rel=0.15)
    band = model.interval(Q, kind="uniform")
    assert ((band.lower < np.sin(9 * Q)) & (np.sin(9 * Q) < band.upper)).all()
    assert np.median(band.se / clean.interval(Q).se) == pytest.approx(1.1, abs=0.3)


def test_large_data_is_within_the_tolerance():
    generator = np.random.default_rng(1)
    x = generator.normal(size=(30_000, 2))
    y, outermost = (
        np.sin(2 * x[:, 0]) * x[:, 1] + generator.normal(0, 0.3, 30_000),
        abs(x).max(1).argsort()[-300:],
    )
    model, exact = (lf.fit(x, y, span=0.3, kernel="tricube", method=method) for method in ("auto", "exact"))
    targets = x[np.r_[outermost, :700]]
    assert model.on_lattice(targets).mean() > 0.5
    assert_allclose(model.predict(targets), exact.predict(targets), atol=1e-3 * y.std())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"span": 0}, "span must be"),
        ({"span": "plugin"}, "span must be"),
        ({"span": 0.5, "bandwidth": 1}, "only one"),
        ({"span": "cv", "bounds": (0, 1)}, "bounds would have no effect"),
        ({"span": 0.5, "basis": "auto"}, "span does not combine"),
        ({"robust": 3}, "robust must be"),
        ({"robust": True, "basis": "prefit"}, "robust does not combine"),
    ],
)
def test_what_does_not_combine_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(X, Y, **options)
