"""Each criterion is its textbook formula."""

import numpy as np
import reference
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0, rows=80)
H = np.array([0.15, 0.25])


def test_leave_one_out_equals_refitting_without_each_row():
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X))
    assert_allclose(
        lf.cv_error(X, Y + 3, H, weights=weights), reference.cv_error(X, Y + 3, H, weights=weights)
    )


def test_leave_one_out_is_right_where_a_row_outweighs_all_others():
    x = np.array([0, 0.1, 0.2, 0.3, 9.0, 9.1, 20.0])
    y = np.arange(7.0) ** 2
    assert_allclose(lf.cv_error(x, y, 0.5, degree=0), reference.cv_error(x, y, 0.5, degree=0))


def test_groups_are_left_out_together():
    groups = np.array(list("abcdefgh") * 10)
    assert_allclose(lf.cv_error(X, Y, H, groups=groups), reference.cv_error(X, Y, H, groups=groups))


def test_folds_run_from_halves_to_single_rows_and_keep_groups_whole():
    groups = np.arange(80) // 10
    assert_allclose(lf.cv_error(X, Y, H, folds=80), lf.cv_error(X, Y, H))
    assert_allclose(lf.cv_error(X, Y, H, folds=8, groups=groups), lf.cv_error(X, Y, H, groups=groups))
    assert lf.cv_error(X, Y, H, folds=2) > lf.cv_error(X, Y, H)


def test_gcv_and_aicc_charge_for_the_trace_of_the_hat_matrix():
    hat, rows = reference.hat(X, X, H), len(X)
    plain, trace = np.linalg.norm(Y - hat @ Y) / np.linalg.norm(Y), np.trace(hat)
    assert_allclose(lf.cv_error(X, Y, H, criterion="gcv"), plain / (1 - trace / rows))
    assert_allclose(lf.cv_error(X, Y, H, criterion="aicc"), plain * np.exp((trace + 1) / (rows - trace - 2)))


def test_an_empty_window_scores_worse_than_any_fit():
    assert lf.cv_error(X, Y, 1e-3, kernel="tricube") > lf.cv_error(X, Y, np.inf, kernel="tricube")
    assert lf.cv_error(X, Y, 1e-3, criterion="gcv") > lf.cv_error(X, Y, np.inf, criterion="gcv")


def test_a_zero_response_scores_zero():
    assert_allclose(lf.cv_error(X, np.stack([0 * Y, Y], axis=1), H), [0, reference.cv_error(X, Y, H)])
