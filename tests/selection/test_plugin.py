"""The inflation and deflation selector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import localfit as lf

generator = np.random.default_rng(0)
X, NOISE = generator.uniform(size=(1500, 2)), generator.normal(0, 0.3, 1500)


def test_it_nears_the_asymptotic_optimum_and_ignores_a_linear_column():
    # For sin(ωx) on the unit interval the MISE is h⁴ω⁴/8 + σ²/(2√π·n·h).
    best = (0.3**2 / (np.sqrt(np.pi) * 1500 * (4 * np.pi) ** 4)) ** 0.2
    model = lf.fit(X, np.sin(4 * np.pi * X[:, 0]) + 3 * X[:, 1] + NOISE, "plugin")
    assert 0.9 * best < model.bandwidth[0] < 1.45 * best  # The second column's slope adds variance.
    assert model.bandwidth[1] > 0.5
    assert model.selection.score == pytest.approx(model.cv_error, rel=0.05)


def test_distant_clusters_do_not_hide_the_curvature():
    x, y = X[:, 0], np.sin(6 * X[:, 0]) + NOISE
    apart, near = (lf.fit(each, y, "plugin").bandwidth[0] for each in (x + 100 * (X[:, 1] > 0.5), x))
    assert apart == pytest.approx(near * 2**0.2, rel=0.25)


def test_units_bounds_and_responses():
    y = np.sin(9 * X[:, 0]) * np.cos(5 * X[:, 1]) + NOISE
    found = lf.fit(X, y, "plugin").bandwidth
    assert_allclose(lf.fit(X * [1e6, 1e-6] + 5, 1e-8 * y, "plugin").bandwidth, found * [1e6, 1e-6], rtol=0.02)
    assert_allclose(lf.fit(X, y, "plugin", bounds=([0.2, 0], None)).bandwidth, [0.2, found[1]])
    both = lf.fit(X, np.column_stack([y, np.full(1500, 7.0)]), "plugin").bandwidth
    assert_allclose(both[0], found)
    assert (both[1] > 100).all()


@pytest.mark.parametrize("options", [{"matrix": True}, {"folds": 5}, {"max_steps": 3}, {"basis": "prefit"}])
def test_options_of_a_search_are_refused(options):
    with pytest.raises(ValueError, match="plug"):
        lf.fit(X, NOISE, "plugin", **options)
