"""The pure functions give the solution of (3)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.nonparametric.kernel_regression import KernelReg

import localfit as lf

X, Y = reference.sample(0)
Q = np.random.default_rng(1).uniform(size=(12, 2))


def waves(x):
    return jnp.array([jnp.cos(3 * x[0]), jnp.sin(2 * x[1]) * (1 + x[0])])


@pytest.mark.parametrize(("columns", "degree"), [(1, 0), (1, 1), (1, 5), (2, 0), (2, 2), (2, 3), (5, 1)])
def test_polynomials_match_least_squares(columns, degree):
    x, y = reference.sample(degree, columns=columns)
    h = np.linspace(0.15, 0.3, columns)
    expected = reference.smooth(x, y, x[:15], h, degree=degree)
    assert_allclose(lf.smooth(x, y, x[:15], h, degree=degree), expected, atol=1e-9)


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", reference.SHAPES)
def test_kernels_match_least_squares(name, product):
    expected = reference.smooth(X, Y, Q, [0.3, 0.4], kernel=name, product=product)
    assert_allclose(lf.smooth(X, Y, Q, [0.3, 0.4], kernel=lf.Kernel(name, product)), expected, atol=1e-10)


def test_a_users_kernel_is_used_with_its_current_variables():
    for power in 2, 3:
        found = lf.smooth(X, Y, Q, 0.2, kernel=lambda u: (1 + u @ u) ** -power)  # noqa: B023
        expected = reference.smooth(X, Y, Q, 0.2, kernel=lambda u, p=power: (1 + u**2) ** -p)
        assert_allclose(found, expected, atol=1e-10)


def test_a_users_kernel_may_give_factors_and_a_radius():
    kernel = lf.Kernel(lambda u: 1 - u**2, radius=1)
    expected = reference.smooth(X, Y, Q, 0.3, kernel="epanechnikov", product=True)
    assert_allclose(lf.smooth(X, Y, Q, 0.3, kernel=kernel), expected, atol=1e-10)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_a_matrix_scales_offsets_by_its_inverse(kernel):
    matrix = np.array([[0.4, 0.1], [-0.25, 0.35]])
    expected = reference.smooth(X, Y, Q, matrix, kernel=kernel)
    assert_allclose(lf.smooth(X, Y, Q, matrix, kernel=kernel), expected, atol=1e-10)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("basis", [None, waves])
def test_coefficients_are_those_of_equation_3(basis, degree):
    weights = np.random.default_rng(2).uniform(0.1, 5, len(X))
    options = {"basis": basis, "degree": degree, "weights": weights}
    fit = lf.local_fit(X, 7 * Y, Q, 0.2, **options)
    expected = [reference.operator(X, target, 0.2, **options) @ (7 * Y) for target in Q]
    assert_allclose(fit.coefficients, expected, rtol=1e-7, atol=1e-8)
    assert_array_equal(fit.estimate, fit.coefficients[:, 0])
    assert_array_equal(fit.status, lf.Status.OK)


def test_a_basis_may_be_a_pytree_with_one_value():
    basis = jax.tree_util.Partial(lambda a, x: jnp.sin(a @ x), jnp.array([1.0, 0.5]))
    expected = reference.smooth(X, Y, Q, 0.2, basis=lambda x: [np.sin(x[0] + 0.5 * x[1])])
    assert_allclose(lf.smooth(X, Y, Q, 0.2, basis=basis), expected, atol=1e-10)


def test_responses_share_a_bandwidth_or_have_their_own():
    y = np.stack([Y, 1e6 * X[:, 0] ** 2, -Y], axis=1)
    assert_allclose(lf.smooth(X, y, Q, 0.2), reference.smooth(X, y, Q, 0.2), rtol=1e-9)
    each = np.stack([reference.smooth(X, y[:, k], Q, h) for k, h in enumerate([0.1, 0.2, 0.3])], axis=1)
    assert_allclose(lf.smooth(X, y, Q, lf.PerResponse([0.1, 0.2, 0.3])), each, rtol=1e-9)


def test_targets_may_have_their_own_bandwidths():
    h = np.linspace(0.1, 0.5, 24).reshape(12, 2)
    expected = [reference.smooth(X, Y, [target], own)[0] for target, own in zip(Q, h, strict=True)]
    assert_allclose(lf.smooth(X, Y, Q, lf.PerTarget(h)), expected, atol=1e-10)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("kind", "degree"), [("lc", 0), ("ll", 1)])
def test_fits_and_scores_match_statsmodels(kind, degree):
    h = np.array([0.12, 0.2])
    peer = KernelReg(Y, X, "cc", kind, bw=h)
    assert_allclose(lf.smooth(X, Y, Q, h, degree=degree), peer.fit(Q)[0], atol=1e-9)
    assert_allclose(lf.cv_error(X, Y, h, degree=degree) ** 2 * np.mean(Y**2), peer.cv_loo(h, peer.est[kind]))


@pytest.mark.parametrize("seed", range(10))
def test_anything_in_the_span_of_the_basis_is_reproduced(seed):
    generator = np.random.default_rng(seed)
    x, coefficients = generator.normal(size=(200, 2)), generator.normal(size=3)
    truth = coefficients[0] + coefficients[1:] @ waves(x.T)
    h = 10 ** generator.uniform(-0.3, 2, 2)
    assert_allclose(lf.smooth(x[20:], truth[20:], x[:20], h, basis=waves), truth[:20], atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_row_order_shift_and_scale_change_nothing(seed):
    generator = np.random.default_rng(seed)
    order, scale = generator.permutation(len(X)), 10 ** generator.uniform(-8, 8, 3)
    shift = 100 * scale * generator.normal(size=3)
    x, q = (a * scale[:2] + shift[:2] for a in (X, Q))
    moved = lf.smooth(x[order], Y[order] * scale[2] + shift[2], q, 0.15 * scale[:2], degree=2)
    assert_allclose((moved - shift[2]) / scale[2], lf.smooth(X, Y, Q, 0.15, degree=2), atol=1e-9)


def test_collinear_basis_functions_are_no_failure():
    doubled = lf.local_fit(X, Y, Q, 0.2, basis=lambda x: jnp.array([x[0], 2 * x[0] + 1, x[1]]))
    assert_allclose(doubled.estimate, reference.smooth(X, Y, Q, 0.2), atol=1e-10)
    assert_array_equal(doubled.coefficients[:, 2], 0)


def test_failed_windows_are_nan_with_their_status():
    x = np.arange(10.0)
    fit = lf.local_fit(x, 2 * x + 1, [4.0, 4.5, 4.1, 50, np.nan], 0.6, kernel="epanechnikov")
    assert_allclose(fit.estimate, [9, 10, np.nan, np.nan, np.nan])
    assert [lf.Status(int(code)).name for code in fit.status] == [
        "OK",
        "OK",
        "UNIDENTIFIED",
        "EMPTY",
        "INVALID",
    ]


def test_rse_is_equation_17():
    assert_allclose(lf.rse(Y + 0.1, Y), 0.1 * np.sqrt(len(Y)) / np.linalg.norm(Y))
    assert_allclose(
        lf.rse(1e200 * np.array([[3, 1], [4.5, 0]]), 1e200 * np.array([[3, 1], [4, 0]])), [0.1, 0]
    )
    assert lf.rse(np.zeros(3), np.zeros(3)) == 0
