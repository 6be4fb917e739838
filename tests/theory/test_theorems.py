"""Theorems 1, 3 and 4 against the exact bias and variance, and those against the estimator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import localfit as lf
from localfit import theory

PRODUCT = lf.Kernel("epanechnikov", product=True)
SHAPE = np.array([[1, 0.3], [-0.4, 1.5]])
UNIT = {"n": 1, "density": 1, "sigma": 1}
SQUARE = ([0, 0], [1, 1])


def mean(x):
    return jnp.sin(2 * x[0] + 1) * (1 + x[1]) ** 2


def basis(x):
    return jnp.array([jnp.exp(2 * x[0]), jnp.log(1 + x[1])])


def sigma(x):
    return 1 + x[0] + x[1] / 2


def patch(x, reach):
    """A regular design on the unit square as far as it is in reach of x, and its rows per unit area."""
    low, high = np.maximum(x - reach, 0), np.minimum(x + reach, 1)
    middles = (np.arange(200) + 0.5) / 200
    grid = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 2)
    return low + grid * (high - low), len(grid) / (high - low).prod()


@pytest.mark.parametrize(
    "options",
    [{}, {"basis": basis, "degree": 2, "kernel": "tricube", "weights": np.linspace(0, 2, 150)}],
    ids=["plain", "general"],
)
def test_the_exact_results_follow_from_the_estimators_own_weights(options):
    X, Q = reference.sample(0)[0], np.array([[0.3, 0.6], [0, 0], [1, 0.5]])
    hat, h = reference.hat(X, Q, 0.4 * SHAPE, **options), 0.4 * SHAPE
    assert_allclose(theory.equivalent_kernel(X, Q, h, **options), hat, atol=1e-10)
    assert_allclose(theory.exact_bias(mean, X, Q, h, **options), hat @ mean(X.T) - mean(Q.T), atol=1e-10)
    for given in sigma, sigma(X.T):
        assert_allclose(theory.exact_variance(X, Q, h, sigma=given, **options), hat**2 @ sigma(X.T) ** 2)


def test_exact_weights_survive_offsets_and_thin_windows(x64_off):
    x = np.arange(10.0)
    weights = theory.equivalent_kernel(x + 1.7e12, np.array([2.5, 2.25, np.nan]) + 1.7e12, 0.01)
    assert_allclose(weights[0], 0.5 * (abs(x - 2.5) < 1), atol=1e-6)
    assert np.isnan(weights[1:]).all()


@pytest.mark.parametrize(("kernel", "reach"), [("gaussian", 9), ("biweight", 1.6), (PRODUCT, 1.9)], ids=str)
@pytest.mark.parametrize(
    ("anchor", "offset"),
    [([0.4, 0.6], [0, 0]), ([0, 0.6], [0.3, 0]), ([1, 0], [0, 0])],
    ids=["interior", "edge", "corner"],
)
def test_the_exact_bias_and_variance_approach_the_theorems(kernel, reach, anchor, offset):
    errors = []
    for h in 0.03, 0.001:
        x, options = anchor + h * np.array(offset), {"bandwidth": h * SHAPE, "kernel": kernel}
        X, n = patch(x, reach * h)
        exact = [
            theory.exact_bias(mean, X, x, basis=basis, **options),
            theory.exact_variance(X, x, sigma=sigma, basis=basis, **options),
        ]
        asymptotic = [
            theory.bias(mean, basis, x, support=(0, 1), **options),
            theory.variance(basis, x, n=n, density=1, sigma=sigma, support=(0, 1), **options),
        ]
        errors.append(abs(np.divide(exact, asymptotic) - 1))
    assert (errors[1] < 0.01).all()
    assert (errors[1] < np.maximum(errors[0] / 5, 0.002)).all()


def test_formula_8_needs_the_bandwidth_beside_the_gradients():
    x, h, options = np.array([0, 0.5]), np.array([0.01, 0.04]), {"kernel": PRODUCT}
    X, n = patch(x, h)
    exact = n * theory.exact_variance(X, x, h, sigma=1, basis=jnp.sum, **options)
    assert_allclose(theory.variance(jnp.sum, x, h, support=(0, 1), **UNIT, **options), exact, rtol=1e-3)
    M, N, _ = theory.moment_matrices(x, h, support=(0, 1), **options)
    change = np.array([[1.0, 0], [0, 1], [0, 1]])
    row = change @ np.linalg.inv(change.T @ M @ change)[0]
    assert row @ N @ row / h.prod() > 1.5 * exact


def test_theorem_1_is_refused_where_it_is_false():
    x = np.array([0.5, 0.5])
    X, n = patch(x, 0.01)
    quadratic = n * theory.exact_variance(X, x, 0.01, sigma=1, degree=2, kernel=PRODUCT)
    assert quadratic > 3 * theory.variance(None, x, 0.01, kernel=PRODUCT, **UNIT)
    with pytest.raises(ValueError, match=r"q ≤ d.*exact_variance"):
        theory.variance(lambda x: jnp.append(x, x**2), x, 0.01, **UNIT)


@pytest.mark.parametrize(
    ("bad", "density", "message"),
    [
        (lambda x: jnp.array([x.sum(), jnp.exp(x.sum())]), 1, "collinear"),
        (lambda x: ((x - 0.5) ** 2).sum(), 1, "vanishing gradient"),
        (None, lambda x: x[0] - 0.5, "density must be positive"),
    ],
)
def test_the_variances_conditions_are_checked(bad, density, message):
    def variance(x):
        return theory.variance(bad, x, 0.1, n=10, density=density, sigma=1)

    with pytest.raises(ValueError, match=message):
        variance(np.array([0.5, 0.5]))
    assert np.isnan(jax.jit(variance)(np.array([0.5, 0.5])))


def test_the_identity_gives_the_classical_formulas():
    x, B = np.array([0.4, 0.6]), 0.1 * SHAPE
    bias = np.trace(B @ B.T @ jax.hessian(mean)(x)) / 2 / 5
    variance = 0.36 * sigma(x) ** 2 / (100 * 2 * np.linalg.det(B))
    design = {"n": 100, "density": 2, "sigma": sigma, "kernel": PRODUCT}
    assert_allclose(theory.bias(mean, lambda x: x, x, B, kernel=PRODUCT), bias)
    assert_allclose(theory.variance(None, x, B, **design), variance)
    assert_allclose(theory.mse(mean, None, x, B, **design), bias**2 + variance)
    # At the end of an interval, a uniform kernel fits a line to u² on (0, 1).
    assert_allclose(theory.bias(jnp.square, None, 0, 1, kernel="uniform", support=(0, 9)), -1 / 6)
    assert_allclose(theory.variance(None, 0, 1, kernel="uniform", support=(0, 9), **UNIT), 4)


def test_the_function_itself_as_the_basis_removes_the_bias():
    def bias(basis):
        return jax.vmap(lambda x: theory.bias(jnp.sin, basis, x, 0.1, support=(0.5, 1)))(
            np.linspace(0.5, 1, 4)
        )

    assert abs(bias(jnp.sin)).max() < 1e-12 * abs(bias(None)).min()


@pytest.mark.slow
def test_the_integrated_error_is_the_integral_of_the_pointwise_one():
    design = {"n": 500, "density": lambda x: 0.5 + x[0], "sigma": sigma}
    grid = patch(np.zeros(2), 1)[0]
    errors = jax.jit(jax.vmap(lambda x: theory.mse(mean, basis, x, 0.1 * SHAPE, **design)))(grid)
    found = theory.mise(mean, basis, 0.1 * SHAPE, support=SQUARE, **design)
    assert_allclose(found, (errors * (0.5 + grid[:, 0])).mean(), rtol=1e-4)


@pytest.mark.parametrize("matrix", [False, True])
def test_no_search_improves_on_the_optimal_bandwidth(matrix):
    design = {"n": 500, "density": 1, "sigma": sigma, "support": SQUARE}
    best = theory.optimal_bandwidth(mean, basis, matrix=matrix, **design)

    def bandwidth(entries):
        return jnp.array([[entries[0], 0], [entries[2], entries[1]]]) if matrix else entries

    risk = jax.jit(lambda entries: theory.mise(mean, basis, bandwidth(entries), **design))
    search = minimize(risk, [0.1, 0.1, 0][: 2 + matrix], method="Nelder-Mead", options={"xatol": 1e-8})
    assert_allclose(best, bandwidth(search.x), atol=1e-6)


def test_the_optimal_bandwidth_has_the_textbook_form_and_rate():
    def best(n):
        return theory.optimal_bandwidth(lambda x: x**3, None, n=n, density=1, sigma=0.5, support=(0, 1))[0]

    value, slope = jax.jit(jax.value_and_grad(best))(800.0)
    assert_allclose(value, (0.25 / (2 * np.sqrt(np.pi) * 12 * 800)) ** 0.2)
    assert_allclose(slope, -value / (5 * 800))


@pytest.mark.parametrize(
    ("m", "phi", "message"),
    [
        (lambda x: x[0] ** 2 + x[1], None, "no finite bandwidth"),
        (lambda x: x[0] ** 2 - 3 * x[1] ** 2, None, "no finite bandwidth"),
        (mean, lambda x: jnp.cos(16 * x), "vanishing gradient"),
    ],
    ids=["linear", "saddle", "turning basis"],
)
def test_there_may_be_no_optimal_bandwidth(m, phi, message):
    with pytest.raises(ValueError, match=message):
        theory.optimal_bandwidth(m, phi, support=SQUARE, **UNIT)
