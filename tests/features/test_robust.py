"""A robust fit judges each residual against the noise near it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import localfit as lf
from localfit._sums.devices import computing_on, device_of


def windows(bandwidth):
    return [{"bandwidth": bandwidth}, {"span": 0.15}, {"bandwidth": "cv"}]


def unequal(seed, rows=500, columns=1):
    """sin 6x₁, with noise of 0.02 up to x₁ = 0.7 and of 1 beyond."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(rows, columns))
    return x, np.sin(6 * x[:, 0]) + np.where(x[:, 0] > 0.7, 1, 0.02) * generator.normal(size=rows)


def mostly_constant(rows):
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 10, rows)
    return x, (x > 7) * (3 * (x - 7) + 0.3 * generator.normal(size=rows))


@pytest.mark.parametrize(("rows", "options"), [(100, {"bandwidth": 0.4})] + [(500, w) for w in windows(0.4)])
def test_a_mostly_constant_y_keeps_the_rest(rows, options):
    limits = lf.fit(*mostly_constant(rows), robust=True, **options).interval([8, 9])
    assert_allclose(limits.estimate, [3, 6], atol=3 / rows**0.5)
    assert_allclose(limits.se * rows**0.5, 1, atol=0.7)


def test_large_data_keeps_it_too():
    model = lf.fit(*mostly_constant(100_000), 0.1, robust=True)
    assert_allclose(model.predict([2, 8, 9]), [0, 3, 6], atol=0.02)
    assert np.mean(model.robustness == 0) < 0.001


@pytest.mark.parametrize("options", windows(0.04))
def test_a_noisy_part_keeps_its_rows(options):
    assert np.mean(lf.fit(*unequal(0), robust=True, **options).robustness == 0) < 0.005


def test_the_rule_of_loess_rejects_the_noisy_part():
    state = lf.fit(*unequal(0), 0.04)._state
    with computing_on(device_of()):
        assert np.mean(state.training.robustness(state.window, local=False) == 0) == pytest.approx(
            0.27, abs=0.04
        )


def test_intervals_cover_in_the_noisy_part_and_in_the_quiet_one():
    targets, covered = np.linspace([0.1, 0.75], [0.6, 0.95], 9), []
    for seed in range(30):
        limits = lf.fit(*unequal(seed), 0.05, robust=True).interval(targets.ravel())
        covered.append(abs(limits.corrected - np.sin(6 * targets.ravel())) < limits.upper - limits.corrected)
    assert_allclose(np.reshape(covered, (-1, 2)).mean(0), 0.95, atol=0.04)


@pytest.mark.parametrize("columns", [1, 2])
def test_an_outlier_in_a_small_quiet_part_is_rejected(columns):
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(2000, columns))
    x[0] = 0.05
    y = np.where(x[:, 0] > 0.45, 1, 0.02) * generator.normal(size=2000) + 0.3 * (np.arange(2000) == 0)
    assert np.flatnonzero(lf.fit(x, y, 0.2, robust=True).robustness == 0).tolist() == [0]


@pytest.mark.parametrize(("share", "burst"), [(0.05, 0), (0.2, 0), (0, 14)])
@pytest.mark.parametrize("size", [4, 1000])
def test_gross_outliers_and_short_bursts_are_rejected(share, burst, size):
    generator = np.random.default_rng(0)
    x, wild = np.linspace(0, 1, 300), generator.uniform(size=300) < share
    wild[100 : 100 + burst] = True
    model = lf.fit(x, np.sin(6 * x) + generator.normal(0, 0.2, 300) + size * wild, 0.04, robust=True)
    assert not model.robustness[wild].any()
    assert np.mean(model.robustness[~wild] == 0) < 0.01
    assert_allclose(model.fitted, np.sin(6 * x), atol=0.2)


@pytest.mark.parametrize("size", [1e-6, 1e6])
@pytest.mark.parametrize("level", [0, 7])
def test_a_spike_of_any_size_on_a_constant_is_rejected(level, size):
    x = np.arange(40.0)
    model = lf.fit(x, level + size * (x == 11), 1.5, robust=True)
    assert model.robustness[11] == 0
    assert_allclose(model.fitted, level, atol=1e-9 * size)


@pytest.mark.parametrize(("rows", "digits"), [(500, 1), (500, 9), (20_000, 1)])
def test_units_and_the_order_of_rows_do_not_matter(rows, digits):
    (x, y), order = unequal(0, rows, 2), np.random.default_rng(1).permutation(rows)
    x, units = x.round(digits), np.array([1e6, 1e-3])
    expected = lf.fit(x, y, 0.1, robust=True).robustness[order]
    found = lf.fit(x[order] * units + 5, 1e-5 * y[order], 0.1 * units, robust=True).robustness
    assert_allclose(found, expected, atol=1e-6)


def test_each_level_has_its_own_noise_whatever_its_label():
    generator = np.random.default_rng(0)
    x, codes = generator.uniform(size=600), np.arange(600) % 4
    y = x + np.where(codes == 1, 1, 0.02) * generator.normal(size=600) + 0.5 * (np.arange(600) == 0)
    first, second = (
        lf.fit(
            pd.DataFrame({"x": x, "g": np.array(list(labels))[codes]}), y, [0.2, 0.0], robust=True
        ).robustness
        for labels in ("abcd", "zaxb")
    )
    assert np.flatnonzero(first == 0).tolist() == [0]
    assert_allclose(first, second, atol=1e-8)
