"""In float32 an answer is right, or it is marked."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import localfit as lf


@pytest.mark.parametrize("guard", [False, True])
def test_far_targets_of_a_large_fit_are_right_or_marked(guard):
    generator = np.random.default_rng(0)
    x = generator.uniform(size=50_000)
    y, targets = np.sin(6 * x) + generator.normal(0, 0.3, len(x)), 1 + np.geomspace(1e-3, 5, 60)
    single, double = (lf.fit(x, y, 0.015, guard=guard, dtype=dtype) for dtype in ("float32", "float64"))
    trusted = single.status(targets) == lf.Status.OK
    assert trusted[targets < 1.03].all()
    assert_allclose(single.predict(targets[trusted]), double.predict(targets[trusted]), atol=1e-3)


@pytest.mark.usefixtures("x64_off")
def test_times_that_jit_has_rounded_too_coarsely_give_nan():
    seconds = np.sort(np.random.default_rng(0).uniform(0, 3600, 200))
    y, fit = (
        np.sin(seconds / 200),
        jax.jit(lambda t, y, h: (lf.local_fit(t, y, t[:5], h), lf.cv_error(t, y, h))),
    )
    coarse, score = fit(1.7e9 + seconds, y, 100.0)
    assert np.isnan([*coarse.estimate, score]).all()
    assert (coarse.status == lf.Status.INVALID).all()
    assert np.isnan(lf.select_bandwidth(np.float32(1.7e9 + seconds), y).bandwidth).all()
    # The same times are fine without their offset, and so are whole numbers that float32 holds exactly.
    for t, h in (seconds, 100.0), (1e7 + np.arange(200.0), 2.0):
        assert_allclose(fit(t, y, h)[0].estimate, lf.smooth(t, y, t[:5], h), atol=1e-4)
