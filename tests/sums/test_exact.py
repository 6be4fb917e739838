"""Tiling, skipping and centring change no answer, and keep memory and compilation in bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf


@pytest.mark.parametrize(("kernel", "h"), [("gaussian", 0.02), ("gaussian", 0.3), ("tricube", 0.08)])
def test_many_tiles_give_the_answer_of_one(kernel, h):
    x, y = reference.sample(0, rows=3000)
    found = lf.smooth(x, y, x, h, kernel=kernel)
    assert_allclose(found[::100], reference.smooth(x, y, x[::100], h, kernel=kernel), atol=1e-9)


def test_distant_clusters_keep_their_digits():
    x, y = reference.sample(0, rows=3000)
    offsets = 1e6 * np.random.default_rng(0).integers(0, 5, x.shape)
    found = lf.smooth(x + offsets, y, x + offsets, 0.1)
    assert_allclose(found[::100], reference.smooth(x + offsets, y, (x + offsets)[::100], 0.1), atol=1e-8)


def test_a_window_far_from_all_data_does_not_underflow():
    x = np.array([0, 0.001, 0.002, 5.0])
    weights = np.exp(-0.5 * ((x[:3] + 50) ** 2 - 50**2))
    assert_allclose(lf.smooth(x, [1, 2, 4, 9], -50, 1, degree=0), weights @ [1, 2, 4] / weights.sum())


def test_float32_is_sound_at_a_narrow_bandwidth():
    x, y = (a.astype("float32") for a in reference.sample(0, rows=40_000))
    single, double = (lf.fit(x, y, 0.004, dtype=t).predict(x) for t in ("float32", "float64"))
    assert single.dtype == "float32"
    assert abs(single - double).max() < 1e-3 * y.std()


def test_the_cv_gradient_plans_no_array_of_all_pairs():
    rows = 20_000
    x, y, h = (jax.ShapeDtypeStruct(shape, "float64") for shape in [(rows, 2), (rows,), (2,)])
    compiled = jax.jit(jax.grad(lf.cv_error, (0, 1, 2))).lower(x, y, h).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < rows**2 / 4


def test_more_rows_or_a_new_basis_reuse_the_compiled_engine(compilations):
    lf.fit(*reference.sample(0, rows=400)).predict([0.5, 0.5])
    compilations.clear()
    lf.fit(*reference.sample(1, rows=420)).predict([0.5, 0.5])
    assert compilations == []
    lf.fit(*reference.sample(1, rows=420), basis=lambda x: jnp.arcsinh(x)).predict([0.5, 0.5])
    assert not any(part in name for name in compilations for part in ["fit_", "loss", "step"])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_fit_and_its_gradient_lower_with_full_precision_products(platform):
    x, y, h = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(2000, 2), (2000,), (2,)])
    function = jax.jit(jax.value_and_grad(lambda x, y, h: lf.smooth(x, y, x, h).sum(), (0, 1, 2)))
    text = jax.export.export(function, platforms=[platform])(x, y, h).mlir_module()
    products = [line for line in text.splitlines() if "dot_general" in line and "stablehlo" in line]
    assert products
    assert all("HIGHEST, HIGHEST" in line for line in products)


def test_float32_keeps_a_nearly_collinear_term():
    (x, y), targets = reference.sample(0, 6000, 1), np.linspace(0.01, 0.99, 298)
    options = {"basis": lambda p: jnp.array([p[0], jnp.sin(8 * p[0])]), "method": "exact"}
    single, double = (
        lf.fit(x, y, 0.02, dtype=dtype, **options).predict(targets) for dtype in ["float32", "float64"]
    )
    assert abs(single - double).max() <= 1e-3 * y.std()
