"""The contract of a back end: wherever it vouches for a fit, that fit is the estimator's within the tolerance."""

from functools import partial

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf
from localfit._backends.binned import on_bins
from localfit._backends.interface import Query, in_turn
from localfit._backends.lattices import on_lattices
from localfit._backends.plan import on_plan
from localfit._estimator.target import Fit, Points
from localfit._smoother.smoother import in_user_units

X, Y = reference.sample(0, 1500, 1)
# The last two lie so far outside the data that only the careful pass can serve them.
TARGETS = np.append(np.linspace(0.02, 0.98, 40), [-0.75, 1.75])[:, None]
H = 0.05

BACKENDS = {
    "quick tiles": (lambda smoother: smoother.dataset.exact.quick, 1e-9, 40),
    "careful tiles": (lambda smoother: smoother.dataset.exact.careful, 1e-6, 42),
    "lattices": (lambda smoother: partial(on_lattices, smoother.dataset, False), 1e-3, 40),
    "nodes as rows": (lambda smoother: partial(on_bins, smoother.dataset, smoother.origin.x), 1e-3, 40),
    "plan": (lambda smoother: partial(on_plan, smoother.data, lf.plan(X, H)), 1e-3, 40),
}


@pytest.mark.parametrize("name", BACKENDS)
def test_what_a_back_end_vouches_for_is_within_its_tolerance(name):
    make, tolerance, served = BACKENDS[name]
    state = lf.fit(X, Y, H, method="lattice")._state
    smoother, points = state.training.smoother, Points(TARGETS, TARGETS)
    fit, vouched = make(smoother)(Query(points, np.ones(len(TARGETS), bool), state.window))

    assert_array_equal(vouched, np.arange(len(TARGETS)) < served)
    assert_array_equal(fit.status[vouched], lf.Status.OK)
    assert_array_equal(fit.rank[vouched], 2)
    estimate = in_user_units(fit, smoother, points).estimate[vouched, 0]
    assert_allclose(
        estimate, reference.smooth(X, Y, TARGETS[vouched], H), rtol=1e-6, atol=tolerance * Y.std()
    )
    weights = np.exp(-0.5 * ((X - TARGETS[20]) / H) ** 2)
    terms = np.column_stack([np.ones(len(X)), X - TARGETS[20]])
    assert_allclose(fit.leverage[20], np.linalg.inv(terms.T @ (weights * terms))[0, 0], rtol=100 * tolerance)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_each_target_gets_the_fit_of_the_first_back_end_that_vouches_for_it(transform):
    def below(limit, query):
        x = query.points.x
        return Fit(0 * x + limit, None, None, None), x[:, 0] < limit

    def estimates(x):
        backends = [lambda _: None, partial(below, 2.0), partial(below, 4.0), partial(below, 9.0)]
        return in_turn(backends, Query(Points(x, x), np.ones(4, bool), lf._window.Window(np.ones(1))))[
            0
        ].estimate

    assert_array_equal(transform(estimates)(np.array([[5.0], [1.0], [3.0], [0.0]]))[:, 0], [9, 2, 4, 2])
