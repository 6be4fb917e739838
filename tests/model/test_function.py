"""`model.function`: a fitted model as a JAX value."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")

X, Y = reference.sample(0, 120, 1)
TARGETS = np.array([0.1, 0.35, 0.6, 0.99, 1.4, np.nan])
MODELS = {
    "robust": lambda: lf.fit(X, Y, 0.05, robust=True),
    "widened": lambda: lf.fit(X, Y, 0.01, kernel="tricube"),
    "span": lambda: lf.fit(X, Y, span=0.2),
    "family": lambda: lf.fit(X, Y > 0, 0.1, family="binomial"),
    "responses": lambda: lf.fit(X, np.column_stack([Y, Y**2]), lf.PerResponse([0.05, 0.2])),
    "basis": lambda: lf.fit(X, Y, 0.2, basis=jax.tree_util.Partial(lambda a, x: jnp.sin(a * x), 2.0)),
    "prefit": lambda: lf.fit(X, Y, 0.1, basis="prefit"),
    "additive": lambda: lf.fit(X, Y, 0.3, basis="additive"),
}

apply = jax.jit(lambda function, targets: function(targets))


@pytest.mark.parametrize("name", MODELS)
def test_as_an_argument_it_equals_predict(name):
    model = MODELS[name]()
    assert_allclose(apply(model.function, TARGETS), model.predict(TARGETS), atol=1e-8)


def test_a_model_from_bid_has_one_too():
    generator = np.random.default_rng(0)
    x = generator.random((200, 3))
    model = lf.bid(x, np.sin(6 * x[:, 0]) + 2 * x[:, 1] + generator.normal(0, 0.1, 200))
    assert (model.nonlinear, model.linear) == ([0], [1])
    assert_allclose(apply(model.function, x[:6] + 0.01), model.predict(x[:6] + 0.01), atol=1e-8)


def test_values_and_slopes_follow_a_warp_into_its_tail():
    generator = np.random.default_rng(0)
    x = generator.lognormal(size=3000)
    model = lf.fit(x, np.log(x) + generator.normal(0, 0.2, 3000), 0.1, guard=True, method="exact")
    targets = np.array([0.02, 1.0, 0.9 * x.max(), 2 * x.max()])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda at: model.function(at))))(targets)
    assert_allclose(values, model.predict(targets), rtol=1e-9)
    assert_allclose(slopes, model.gradient(targets)[:, 0], rtol=1e-7)


def test_a_frame_is_encoded_first():
    days, levels = np.arange(120), np.tile(["b", "a", "c"], 40)
    frame = pd.DataFrame({"day": np.datetime64("2020-01-01") + days, "site": levels})
    model = lf.fit(frame, Y + (levels == "a"), [np.timedelta64(9, "D"), 0.3], guard=True)
    targets = frame[["site", "day"]][:3]
    encoded = model.encode(targets)
    assert_array_equal(encoded - [encoded[0, 0], 0], [[0, 1], [1, 0], [2, 2]])
    assert_allclose(model.function(encoded), model.predict(targets), atol=1e-9)
    with pytest.raises(ValueError, match=r"pass model\.encode"):
        model.function(targets)


def test_without_x64_targets_are_centred_before_they_are_rounded(x64_off):
    x = np.arange(10.0) + 1.7e12
    function = lf.fit(x, 2 * np.arange(10.0) + 1, 1.0).function
    estimate = function(1.7e12 + 2.25)
    assert (estimate.dtype, estimate) == (np.float32, pytest.approx(5.5, abs=1e-5))
    assert np.isnan(jax.jit(function)(1.7e12 + 2.25))


def test_a_kernel_that_is_a_function_follows_into_float32(x64_off):
    rates = np.array([3.0])
    model = lf.fit(X, Y, 0.1, kernel=lambda u: 1 / (1 + rates * u**2) ** 3)
    assert_allclose(model.function(TARGETS[:4]), model.predict(TARGETS[:4]), atol=1e-4)


def test_an_exported_call_needs_no_model():
    pytest.importorskip("flatbuffers")
    model = lf.fit(X, Y, 0.05)
    stored = jax.export.export(jax.jit(model.function))(TARGETS).serialize()
    assert_allclose(jax.export.deserialize(stored).call(TARGETS), model.predict(TARGETS), atol=1e-9)


@pytest.mark.parametrize("method", ["predict", "gradient", "interval"])
def test_the_methods_point_to_it_under_a_trace(method):
    with pytest.raises(ValueError, match=r"use model\.function"):
        jax.jit(getattr(lf.fit(X, Y, 0.05), method))(TARGETS)
