"""`ridge=` in the pure functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0, 60)
Q, H = np.random.default_rng(1).uniform(-0.3, 1.3, (15, 2)), np.array([0.06, 0.1])


def test_the_fit_and_its_score_follow_the_definition():
    assert_allclose(lf.smooth(X, Y, Q, H, ridge=0.7), reference.ridge_hat(X, Q, H, 0.7) @ Y, atol=1e-8)
    assert_allclose(lf.local_fit(X, Y, X, 0.3, ridge=0).estimate, reference.smooth(X, Y, X, 0.3), atol=1e-10)
    fits = [reference.ridge_hat(X, X[i, None], H, 0.7, kept=np.arange(60) != i)[0] @ Y for i in range(60)]
    assert lf.cv_error(X, Y, H, ridge=0.7) == pytest.approx(np.linalg.norm(Y - fits) / np.linalg.norm(Y))
    found = lf.select_bandwidth(X, Y, ridge=0.7)
    assert found.score == pytest.approx(lf.cv_error(X, Y, found.bandwidth, ridge=0.7))
    assert found.score < min(lf.cv_error(X, Y, found.bandwidth * factor, ridge=0.7) for factor in (0.9, 1.1))


def test_derivatives_in_everything_are_finite_differences():
    def loss(point):
        x, h, ridge, weights = point[:120].reshape(60, 2), point[120:122], point[122], point[123:]
        return lf.smooth(x, Y, Q, h, ridge=ridge, weights=weights, basis=jnp.sin).sum()

    point = np.r_[X.ravel(), H, 0.5, 1 + X[:, 0]]
    direction = np.random.default_rng(2).normal(size=len(point)) / 10
    expected = float(reference.central_difference(loss, point, direction))
    assert jax.jit(jax.grad(loss))(point) @ direction == pytest.approx(expected, rel=1e-5)


@pytest.mark.usefixtures("x64_off")
def test_a_window_of_one_row_gives_that_row_and_a_finite_gradient():
    x, y = np.column_stack([np.arange(10.0), np.zeros(10)]), np.arange(10.0) ** 2
    value, slopes = jax.jit(
        jax.value_and_grad(lambda *at: lf.smooth(at[0], y, [3.2, 1], at[1], ridge=0.5), (0, 1))
    )(x, 0.1)
    assert value == pytest.approx(9, abs=1e-4)
    assert_allclose(np.append(*slopes), 0, atol=1e-2)


def test_an_empty_compact_window_is_still_nan_and_a_bad_ridge_is_refused():
    assert np.isnan(lf.smooth(X, Y, [5, 5], H, ridge=0.5, kernel="biweight"))
    for ridge in -1, np.inf, [1, 2]:
        with pytest.raises(ValueError, match="ridge must be one finite number"):
            lf.smooth(X, Y, Q, H, ridge=ridge)
