"""The pure functions compose with JAX's transformations and follow its dtype rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0, rows=60)
Q = np.random.default_rng(1).uniform(size=(5, 2))
H = np.array([0.2, 0.3])


def total(p, kernel="gaussian"):
    basis = jax.tree_util.Partial(lambda a, x: jnp.array([jnp.sin(a * x[0]), x[1]]), p["a"])
    return jnp.sin(
        lf.smooth(p["x"], p["y"], p["q"], p["h"], basis=basis, weights=p["w"], kernel=kernel)
    ).sum()


@pytest.mark.parametrize(("mode", "h"), [(jax.grad, H), (jax.jacfwd, H), (jax.grad, [[0.3, 0.1], [0, 0.2]])])
def test_derivatives_in_every_argument_match_finite_differences(mode, h):
    point = {"x": X, "y": Y, "q": Q, "h": np.array(h), "a": np.array(1.3), "w": 1 + X[:, 0]}
    derivatives = jax.jit(mode(total))(point)
    for name, value in point.items():
        direction = np.random.default_rng(0).normal(size=value.shape)
        expected = reference.central_difference(lambda v, k=name: total(point | {k: v}), value, direction)
        assert_allclose((derivatives[name] * direction).sum(), expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube", "triangular"])
def test_gradients_are_finite_at_tied_points_and_beside_failed_windows(kernel):
    x = np.round(X, 1)
    targets = np.concatenate([x[:4], [[np.nan, 0], [1e3, 1e3]]])

    def loss(x, h):
        return jnp.nansum(lf.smooth(x, Y, targets, h, kernel=kernel))

    by_x, by_h = jax.jit(jax.grad(loss, (0, 1)))(x, np.array([0.43, 0.47]))
    assert np.isfinite(by_x).all()
    expected = reference.central_difference(lambda h: loss(x, h), np.array([0.43, 0.47]), np.ones(2))
    assert_allclose(by_h.sum(), expected, rtol=1e-5)


def test_vmap_over_data_sets_and_bandwidths_equals_a_loop():
    xs, ys = map(np.array, zip(*(reference.sample(seed, rows=60) for seed in range(3)), strict=True))
    hs = np.array([0.01, 0.2, 3.0])
    batched = jax.jit(jax.vmap(lambda x, y, h: lf.smooth(x, y, Q, h, degree=0)))(xs, ys, hs)
    expected = [lf.smooth(x, y, Q, h, degree=0) for x, y, h in zip(xs, ys, hs, strict=True)]
    assert_allclose(batched, expected, atol=1e-10)


def test_vmap_of_grad_over_single_targets_is_the_models_gradient():
    slopes = jax.vmap(jax.grad(lambda target: lf.smooth(X, Y, target, H)))(Q)
    assert_allclose(slopes, lf.fit(X, Y, H).gradient(Q), atol=1e-9)


def test_the_cv_error_has_second_derivatives():
    def score(h):
        return lf.cv_error(X, Y, h)

    gradient, direction = jax.jit(jax.grad(score)), np.array([0.6, -0.8])
    assert_allclose(gradient(H) @ direction, reference.central_difference(score, H, direction), rtol=1e-6)
    expected = reference.central_difference(gradient, H, direction)
    assert_allclose(jax.jit(jax.hessian(score))(H) @ direction, expected, rtol=1e-5)


def test_bad_values_under_a_trace_give_nan_and_no_error():
    fit = jax.jit(lambda x, h: lf.local_fit(x, Y, Q, h))
    for x, h in (X, -0.2), (X, 0.0), (np.where(X > 0.99, np.nan, X), 0.2):
        assert np.isnan(fit(x, h).estimate).all()
        assert (fit(x, h).status == lf.Status.INVALID).all()


def test_the_selected_bandwidth_is_differentiated_implicitly():
    x, y = reference.sample(3, rows=60, columns=1)
    point, unravel = ravel_pytree((x, y))

    def chosen(flat):
        return lf.select_bandwidth(*unravel(flat)).bandwidth[0]

    value, gradient = jax.jit(jax.value_and_grad(chosen))(point)
    direction = np.random.default_rng(0).normal(size=point.shape) * np.repeat([0.05, 1], 60)
    assert_allclose(value, chosen(point), rtol=1e-4)
    assert_allclose(
        gradient @ direction, reference.central_difference(chosen, point, direction, 3e-3), rtol=0.02
    )


@pytest.mark.slow
def test_selection_can_be_vmapped():
    xs, ys = map(np.array, zip(*(reference.sample(seed, 60, 1) for seed in range(3)), strict=True))
    batched = jax.vmap(lf.select_bandwidth)(xs, ys)
    assert_allclose(batched.score, [lf.select_bandwidth(x, y).score for x, y in zip(xs, ys, strict=True)])
    assert batched.converged.all()


def test_float32_input_gives_float32_under_strict_promotion():
    x, y, q = (jnp.asarray(a, "float32") for a in (X, Y, Q))
    with jax.numpy_dtype_promotion("strict"):
        value, gradient = jax.jit(jax.value_and_grad(lambda x: lf.smooth(x, y, q, 0.2).sum()))(x)
        assert value.dtype == gradient.dtype == lf.cv_error(x, y, 0.2).dtype == "float32"
    assert_allclose(value, reference.smooth(X, Y, Q, 0.2).sum(), rtol=1e-4)


def test_a_large_offset_is_removed_before_rounding_to_float32(x64_off):
    x = np.arange(10.0)
    estimate = lf.smooth(x + 1.7e12, 2 * x + 1, 2.25 + 1.7e12, 1)
    assert estimate.dtype == "float32"
    assert_allclose(estimate, 5.5, rtol=1e-6)


def test_the_model_leaves_the_x64_flag_alone(x64_off):
    assert lf.fit(X, Y, H).predict(Q).dtype == "float64"
    assert jnp.ones(1).dtype == "float32"


@pytest.mark.slow
def test_a_search_of_fixed_rows_is_mapped_over_its_response_or_its_bounds():
    x, y = reference.sample(0, 80, 1)
    responses, bounds = np.stack([y, y**2]), np.array([0.01, 0.3])
    found = jax.vmap(lambda y: lf.select_bandwidth(x, y).bandwidth)(responses)
    np.testing.assert_allclose(found, [lf.select_bandwidth(x, y).bandwidth for y in responses], rtol=1e-3)
    found = jax.vmap(lambda low: lf.select_bandwidth(x, y, bounds=(low, None)).bandwidth)(bounds)
    expected = [lf.select_bandwidth(x, y, bounds=(low, None)).bandwidth for low in bounds]
    np.testing.assert_allclose(found, expected, rtol=1e-3)
