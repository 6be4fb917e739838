"""The kernels' moments, against closed forms and plain sums on a fine grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import stats

import localfit as lf
from localfit import theory

OBLIQUE = np.array([[0.1, 0.04], [-0.06, 0.15]])


@pytest.mark.parametrize(
    ("kernel", "columns", "mu2", "nu0"),
    [
        ("gaussian", 1, 1, 1 / (2 * np.sqrt(np.pi))),
        ("gaussian", 6, 1, (4 * np.pi) ** -3),
        ("epanechnikov", 1, 1 / 5, 3 / 5),
        ("epanechnikov", 2, 1 / 6, 4 / (3 * np.pi)),
        ("epanechnikov", 3, 1 / 7, 15 / (14 * np.pi)),
        (lf.Kernel("epanechnikov", product=True), 2, 1 / 5, 0.36),
        ("biweight", 1, 1 / 7, 5 / 7),
        ("triweight", 1, 1 / 9, 350 / 429),
        ("tricube", 1, 35 / 243, 175 / 247),
        ("triangular", 1, 1 / 6, 2 / 3),
        ("uniform", 2, 1 / 4, 1 / np.pi),
        (lambda u: jnp.exp(-abs(u)), 1, 2, 1 / 4),
        (lambda u: jnp.maximum(1 - u**2, 0), 2, 1 / 5, 0.36),
    ],
)
def test_mu2_and_nu0_have_their_closed_forms(kernel, columns, mu2, nu0):
    assert_allclose(theory.kernel_moments(kernel, columns), (mu2, nu0), rtol=1e-7)


def summed(x, inside, name, product):
    """M_x and N_x by the midpoint rule, on a grid in X whose cells' edges follow the unit square."""
    axis = np.arange(-1.1, 1.1, 0.002) + 0.001
    z = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    u, shape = np.linalg.solve(OBLIQUE, (z - x).T).T, reference.SHAPES[name]
    weights = shape(u).prod(1) if product else shape(np.linalg.norm(u, axis=1))
    v, weights = np.c_[np.ones(len(u)), u], inside(z.T) * weights / weights.sum()
    return (v.T * weights) @ v, (v.T * weights**2) @ v * np.linalg.det(OBLIQUE) / 0.002**2


def square(z):
    return (z[0] >= 0) & (z[0] <= 1) & (z[1] >= 0) & (z[1] <= 1)


def disc(z):
    return (z[0] - 0.5) ** 2 + z[1] ** 2 <= 0.25


@pytest.mark.parametrize(("name", "product"), [("gaussian", False), ("tricube", False), ("triangular", True)])
@pytest.mark.parametrize(("inside", "support"), [(square, (0, 1)), (disc, disc)], ids=["box", "indicator"])
def test_boundary_moments_are_integrals_over_the_support(name, product, inside, support):
    x = np.array([0.02, 0.05])
    found = theory.moment_matrices(x, OBLIQUE, kernel=lf.Kernel(name, product=product), support=support)
    assert_allclose(found[:2], summed(x, inside, name, product), atol=1e-3)


@pytest.mark.parametrize(("columns", "tolerance"), [(1, 1e-9), (3, 1e-7), (5, 1e-3)])
def test_a_gaussian_in_a_box_has_the_truncated_normals_moments(columns, tolerance):
    x = np.linspace(0, 0.2, columns)
    M = theory.moment_matrices(x, 0.1, support=(0, np.inf)).M
    assert_allclose(M[0, 0], stats.norm.cdf(x / 0.1).prod(), rtol=tolerance)
    assert_allclose(M[0, 1:] / M[0, 0], stats.truncnorm(-x / 0.1, np.inf).mean(), atol=tolerance)


def test_moments_can_be_differentiated_in_the_point():
    slope = jax.grad(lambda x: theory.moment_matrices(x, 0.1, support=(0, 1)).M[0, 0])(0.05)
    assert_allclose(slope, stats.norm.pdf(0.05, scale=0.1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.kernel_moments(lambda u: 1 / (1 + u**2)), "too heavy"),
        (lambda: theory.kernel_moments(lambda u: jnp.exp(-((u - 1) ** 2))), "must be centred"),
        (lambda: theory.moment_matrices(1.5, 0.1, support=(0, 1)), "must lie in the support"),
        (lambda: theory.moment_matrices([1.05, 0], 0.1, support=disc), "must lie in the support"),
        (lambda: theory.moment_matrices(0.5, 0.1, support=(1, 0)), "lower < upper"),
        (lambda: theory.moment_matrices(0.5, 0.1, support=([0, 0], 1)), "one per column"),
        (lambda: theory.moment_matrices(0.5, np.inf), "bandwidth must be finite"),
        (lambda: theory.moment_matrices(0.5, -1), "bandwidth must be positive"),
    ],
)
def test_unusable_kernels_and_supports_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
