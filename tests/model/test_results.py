"""What a fitted model reports."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0)
Q = np.random.default_rng(1).uniform(size=(8, 2))
H = np.array([0.12, 0.2])


@pytest.mark.parametrize("weights", [np.ones(len(X)), 1e5 * (0.2 + X[:, 0])], ids=["plain", "weighted"])
def test_results_follow_from_the_hat_matrix(weights):
    model, hat = lf.fit(X, Y, H, weights=weights), reference.hat(X, X, H, weights=weights)
    relative = weights / weights.mean()
    freedom = (relative[:, None] * (np.eye(len(X)) - hat) ** 2 / relative).sum()
    assert isinstance(model.fitted, np.ndarray)
    assert_allclose(model.fitted, hat @ Y, atol=1e-10)
    assert_allclose(model.residuals, Y - hat @ Y, atol=1e-10)
    assert_allclose(model.edf, np.trace(hat))
    assert_allclose(model.sigma, np.sqrt(relative @ (Y - hat @ Y) ** 2 / freedom))
    assert_allclose(model.cv_error, reference.cv_error(X, Y, H, weights=weights))


@pytest.mark.parametrize("basis", [None, lambda x: jnp.array([jnp.sin(2 * x[0]), x[0] * x[1]])])
def test_the_gradient_is_that_of_the_fitted_surface(basis):
    model = lf.fit(X, Y, H, basis=basis)
    expected = [
        reference.central_difference(lambda q: reference.smooth(X, Y, q, H, basis=basis), Q, axis)
        for axis in np.eye(2)
    ]
    assert_allclose(model.gradient(Q), np.transpose(expected), atol=1e-6)


@pytest.mark.parametrize("given", [0.2, [0.1, 0.3], {"x1": 0.1, "x2": 0.3}, [[0.2, 0], [0.1, 0.3]]], ids=str)
def test_a_given_bandwidth_is_reported_unchanged(given):
    assert lf.fit(X, Y, given).bandwidth == given


def test_the_repr_is_readable_and_computes_nothing(compilations):
    text = repr(lf.fit(X, Y, H, degree=4, kernel="biweight"))
    assert all(part in text for part in ["degree-4", "150", "biweight", "x1: 0.12, x2: 0.2"])
    assert compilations == []


def test_one_column_is_plotted_as_data_and_curve():
    model = lf.fit(X[:, 0], Y, 0.1)
    ax = model.plot()
    grid, curve = ax.lines[0].get_data()
    assert_allclose(curve, model.predict(grid))
    assert len(ax.collections[0].get_offsets()) == len(X)
    plt.close(ax.figure)


def test_names_stay_text_in_html_and_plots():
    model = lf.fit(pd.DataFrame(X, columns=["<b>x</b>", "$a_$"]), Y, H)
    html = model.summary()._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert "<b>" not in html
    figure, ax = plt.subplots()
    assert model.plot(ax) is ax
    figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("<b>x</b>", "$a_$")
    plt.close(figure)
