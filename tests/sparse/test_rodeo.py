"""RODEO's statistic against autodiff and simulation, and what the procedure finds."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf
from localfit._sparse import greedy

generator = np.random.default_rng(0)
X = generator.uniform(size=(500, 4))
MEAN = 4 * np.cos(6 * X[:, 0] - 3) + 2 * X[:, 1]
Y = MEAN + generator.normal(0, 0.5, 500)
WEIGHTS = generator.uniform(0.3, 3, 500)
TARGETS = np.array([[0.5, 0.5, 0.5, 0.5], [0.45, 0.1, 0.9, 0.3]])
H = np.array([[0.2, 0.5, 0.3, 0.9], [0.1, 0.4, 0.6, 0.5]])


def test_the_statistic_is_the_derivative_of_the_fit_in_each_bandwidth():
    reading = greedy.read(greedy.PaddedRows.of(X, Y, WEIGHTS, 0.5), TARGETS, H)

    def fit(h):
        return lf.smooth(X, Y, TARGETS, lf.PerTarget(h), weights=WEIGHTS)

    estimate, pull = jax.vjp(fit, H)
    assert_allclose(reading.estimate, estimate, rtol=1e-10)
    assert_allclose(reading.change / H, pull(np.ones(2))[0], rtol=1e-7)


def test_its_standard_deviation_matches_simulation():
    draws = MEAN + np.random.default_rng(1).normal(0, 0.5, (600, 500)) / np.sqrt(WEIGHTS)
    readings = [greedy.read(greedy.PaddedRows.of(X, y, WEIGHTS, 0.5), TARGETS, H) for y in draws]
    assert_allclose(np.std([each.change for each in readings], axis=0), readings[0].deviation, rtol=0.1)


@pytest.mark.parametrize("shared", [False, True])
def test_only_the_curved_column_is_narrowed(shared):
    found = lf.rodeo(X, Y, TARGETS, shared=shared)
    assert_array_equal(found.narrowed, [[True, False, False, False]] * 2)
    assert found.sigma == pytest.approx(0.5, rel=0.1)
    assert_allclose(found.estimate, 4 * np.cos(6 * TARGETS[:, 0] - 3) + 2 * TARGETS[:, 1], atol=0.4)
    assert_array_equal(found.path[:, -1], found.bandwidth)
    steps = found.path[:, 1:] / found.path[:, :-1]
    assert (np.isclose(steps, 1) | np.isclose(steps, 0.8)).all()
    assert (found.statistic[:, :-1][steps < 1] > 1).all()


def test_units_names_and_missing_or_far_targets():
    plain, units = lf.rodeo(X, Y, TARGETS), np.array([1e6, 1, 1e-6, 3])
    frame = pd.DataFrame(X * units + 7 * units, columns=list("abcd"))
    targets = np.vstack([TARGETS, [np.nan, 0, 0, 0], [0.5, 30, 0.5, 0.5]]) * units + 7 * units
    found = lf.rodeo(frame, 1e-9 * Y, pd.DataFrame(targets, columns=list("abcd"))[list("dcba")])
    assert_allclose(found.bandwidth[:2], plain.bandwidth * units, rtol=1e-9)
    assert_allclose(found.estimate[:2], 1e-9 * plain.estimate, rtol=1e-7)
    assert_array_equal(np.isnan(found.estimate), [False, False, True, False])
    assert "narrowed a at" in repr(found)
    assert lf.rodeo(X, Y, TARGETS[0]).bandwidth.shape == (4,)
    assert lf.rodeo(X, Y, TARGETS[:0]).estimate.shape == (0,)


def test_constant_and_copied_columns():
    found = lf.rodeo(X * [1, 1, 1, 0], Y, TARGETS)
    assert_array_equal(found.estimate, lf.rodeo(X * [1, 1, 1, 0], Y, TARGETS * [1, 1, 1, 0]).estimate)
    with pytest.warns(lf.WindowWarning, match="1 of 2 targets"):
        assert_array_equal(np.isnan(lf.rodeo(X[:, [0, 1, 2, 2]], Y, TARGETS).estimate), [False, True])


def test_exact_lines_and_constants_narrow_nothing():
    for y in X @ [1, 2, 3, 4], np.full(500, 7.0):
        found = lf.rodeo(X, y, X[:3])
        assert not found.narrowed.any()
        assert_allclose(found.estimate, y[:3], rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"factor": 1}, "factor must"), ({"sigma": 0}, "sigma must"), ({"start": "wide"}, "start must")],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        lf.rodeo(X, Y, **options)
