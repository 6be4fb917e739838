"""A large search finds structure that is fine beside the data, wherever it lies."""

import numpy as np
import pandas as pd
import pytest

import localfit as lf
from localfit._sums.reach import RangeIndex

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")


def hourly(rows, share):
    """The hours, and a trend with a daily cycle in the last `share` of them."""
    hours = np.arange(rows, dtype=float)
    return hours, hours / rows + np.sin(2 * np.pi * hours / 24) * (hours > (1 - share) * rows)


def noise(rows):
    return np.random.default_rng(1).normal(0, 0.3, rows)


@pytest.mark.parametrize("setting", ["cv", "auto"])
def test_ripples_at_one_end_of_one_column(setting):
    x = np.random.default_rng(0).uniform(size=(5001, 2))
    truth = x[:, 0] + 3 * np.sin(500 * x[:, 0]) * (x[:, 0] > 0.7)
    assert np.mean((lf.fit(x, truth + noise(5001), setting).fitted - truth) ** 2) < 0.025


def test_weak_ripples_whose_basin_lies_between_the_points_of_the_scan():
    x = np.random.default_rng(0).uniform(size=(5001, 2))
    y = np.sin(4 * x[:, 0]) + 0.7 * np.sin(300 * x[:, 1]) * (x[:, 1] > 0.9) + noise(5001)
    assert lf.fit(x, y, "cv").bandwidth == pytest.approx([0.09, 0.003], rel=0.25)


def test_a_daily_cycle_in_the_last_of_many_rows():
    hours, truth = hourly(200_000, 0.3)
    assert lf.fit(hours, truth + noise(len(hours)), "cv").bandwidth == pytest.approx(2.15, rel=0.1)


def test_a_daily_cycle_with_folds():
    hours, truth = hourly(20_000, 0.1)
    assert lf.fit(hours, truth + noise(20_000), "cv", folds=5).bandwidth == pytest.approx(2.8, rel=0.15)


def test_a_daily_cycle_with_a_category():
    hours, truth = hourly(20_000, 0.1)
    level = np.random.default_rng(0).integers(3, size=20_000)
    frame = pd.DataFrame({"hour": hours, "level": pd.Categorical(level)})
    model = lf.fit(frame, truth + 0.3 * level + noise(20_000), "cv")
    assert model.selection.bandwidth[0] == pytest.approx(3.5, rel=0.15)


def test_a_daily_cycle_in_counts():
    hours, truth = hourly(20_000, 1)
    counts = np.random.default_rng(0).poisson(np.exp(1 + truth))
    assert lf.fit(hours, counts, "cv", family="poisson").bandwidth == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("rows", [1500, 6000])
def test_a_daily_cycle_with_a_span(rows):
    hours, truth = hourly(rows, 0.2)
    assert rows * lf.fit(hours, truth + noise(rows), span="cv").selection.bandwidth == pytest.approx(
        12, abs=3
    )


def test_rare_events_are_not_taken_for_structure():
    generator = np.random.default_rng(0)
    x = generator.uniform(size=6000)
    y = generator.uniform(size=6000) < 1 / (1 + np.exp(4 - np.sin(6 * x)))
    assert lf.fit(x, y, "cv", family="binomial").bandwidth == pytest.approx(0.087, rel=0.2)


@pytest.mark.parametrize("fixed", [0.5, 1e9])
def test_equal_bounds_fix_one_column_and_leave_the_other_to_the_search(fixed):
    x = np.random.default_rng(0).uniform(size=(5001, 2))
    y = np.sin(500 * x[:, 0]) * (x[:, 0] > 0.7) + noise(5001)
    model = lf.fit(x, y, "cv", bounds=([0, fixed], [np.inf, fixed]))
    assert model.bandwidth[0] == pytest.approx(0.0011, rel=0.15)
    assert model.bandwidth[1] == fixed


@pytest.mark.parametrize("columns", [1, 2, 5])
def test_a_draw_holds_every_row_in_a_small_box_and_stands_for_all_in_a_large_one(columns):
    x = np.random.default_rng(0).lognormal(size=(4000, columns))
    low, high = np.stack([x[0] - 0.05, x.min(0)]), np.stack([x[0] + 0.05, x.max(0)])
    rows, stands_for = RangeIndex(x, 500).draw(low, high, 500)
    assert set(np.flatnonzero((abs(x - x[0]) <= 0.05).all(1))) <= set(rows[0, stands_for[0] == 1])
    assert len(set(rows[1])) == 500
    assert stands_for[1].sum() == 4000
