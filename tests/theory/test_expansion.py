"""The derivatives of a basis, and Theorem 2."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from localfit import theory

X = np.array([0.4, 0.7])


def mean(x):
    return jnp.sin(2 * x[0]) * x[1] ** 2


def basis(x):
    return jnp.array([jnp.exp(2 * x[0]), jnp.log(x[1])])


def test_the_matrices_are_those_worked_by_hand():
    (a, b), growth = X, np.exp(2 * X[0])
    assert_allclose(
        theory.basis_jacobian(lambda x: jnp.array([x[0] * x[1], x[0], 0]), X), [[b, 1, 0], [a, 0, 0]]
    )
    assert_allclose(theory.basis_slopes(basis, X), np.diag([2 * growth, 1 / b]))
    assert_allclose(theory.basis_curvatures(basis, X), np.diag([4 * growth, -1 / b**2]))
    sin, cos = np.sin(2 * a), np.cos(2 * a)
    hessian = np.array([[-4 * sin * b**2, 4 * cos * b], [4 * cos * b, 2 * sin]])
    assert_allclose(theory.modified_hessian(mean, None, X), hessian)
    assert_allclose(theory.modified_hessian(mean, basis, X), hessian - np.diag([4 * cos * b**2, -2 * sin]))


@pytest.mark.parametrize("order", range(5))
def test_the_remainder_is_of_the_next_order(order):
    steps = X + np.outer([0.008, 0.004], [1, 0.6])
    remainders = jax.vmap(lambda z: theory.taylor(mean, basis, X, z, order) - mean(z))(steps)
    assert np.log2(remainders[0] / remainders[1]) == pytest.approx(order + 1, abs=0.1)


def test_the_identity_gives_the_ordinary_series():
    assert_allclose(
        theory.taylor(jnp.exp, None, 0, 2, 6), sum(2**k / np.prod(range(1, k + 1)) for k in range(7))
    )


def test_a_polynomial_in_the_basis_is_its_own_expansion():
    def cubic(x):
        return basis(x)[0] * basis(x)[1] ** 2 - basis(x)[0]

    far = np.array([1.5, 3.0])
    assert_allclose(theory.taylor(cubic, basis, X, far, 3), cubic(far))


def test_the_second_order_is_formula_10():
    z = np.array([0.5, 0.9])
    step = np.linalg.solve(theory.basis_slopes(basis, X), basis(z) - basis(X))
    expected = mean(X) + step @ jax.grad(mean)(X) + step @ theory.modified_hessian(mean, basis, X) @ step / 2
    assert_allclose(theory.taylor(mean, basis, X, z, 2), expected)


@pytest.mark.parametrize(
    ("bad", "x", "message"),
    [
        (lambda x: jnp.array([x[0], x[0] * x[1]]), X, "without interactions"),
        (lambda x: jnp.array([x[0] + (x[1] - 0.7) ** 3, x[1]]), X, "without interactions"),
        (lambda x: jnp.array([x[0] ** 2, x[1]]), np.array([0, 0.5]), "vanishing gradient"),
        (lambda x: jnp.cos(16 * x), np.array([np.pi / 16, 0.5]), "vanishing gradient"),
        (basis, -X, "finite and differentiable"),
    ],
    ids=["product", "hidden at x", "flat", "flat to rounding", "outside the domain"],
)
def test_a_failed_condition_is_an_error_or_under_a_trace_nan(bad, x, message):
    for function in (
        lambda x: theory.modified_hessian(mean, bad, x),
        lambda x: theory.taylor(mean, bad, x, X, 1),
    ):
        with pytest.raises(ValueError, match=message):
            function(x)
        assert np.isnan(jax.jit(function)(x)).all()


def test_under_vmap_only_the_failing_point_is_nan():
    values = jax.vmap(lambda x: theory.modified_hessian(jnp.sin, jnp.square, x)[0, 0])(np.array([-1.0, 0, 1]))
    assert np.isnan(values).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.basis_slopes(lambda x: x[0], X), "one function for each"),
        (lambda: theory.basis_jacobian(np.sin, X), "jax.numpy"),
        (lambda: theory.basis_jacobian(basis, [X, X]), "one point"),
        (lambda: theory.modified_hessian(jnp.sin, basis, X), "to one number"),
        (lambda: theory.taylor(mean, basis, X, X, -1), "order must be"),
        (lambda: theory.taylor(mean, basis, X, 1.0, 1), "z must have the shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
