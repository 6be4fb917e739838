"""`span`, `robust` and `family` in the pure functions, which give the numbers of the textbook `lf.fit`."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0, 120, 1)
SPIKED, EVENTS = Y + 8 * (np.arange(120) % 15 == 0), 1.0 * (Y > 0)
WEIGHTS, TARGETS = np.arange(120.0) % 4, np.linspace(0.05, 0.95, 7)
CASES = {
    "span": (Y, {"span": 0.3, "kernel": "tricube"}),
    "robust": (SPIKED, {"bandwidth": 0.05, "robust": True}),
    "loess": (SPIKED, {"span": 0.3, "kernel": "tricube", "robust": "loess"}),
    "binomial": (EVENTS, {"bandwidth": 0.1, "family": "binomial"}),
}


@pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
@pytest.mark.parametrize("name", CASES)
def test_estimates_and_scores_are_those_of_the_model(name):
    y, options = CASES[name]
    model = lf.fit(X, y, weights=WEIGHTS, **options)
    assert_allclose(lf.smooth(X, y, TARGETS, weights=WEIGHTS, **options), model.predict(TARGETS), atol=1e-9)
    assert_allclose(lf.cv_error(X, y, weights=WEIGHTS, **options), model.cv_error, rtol=1e-9)


@pytest.mark.parametrize("name", ["robust", "binomial"])
def test_traced_data_gives_the_same_estimates(name):
    y, options = CASES[name]

    def smooth(x, y, weights):
        return lf.smooth(x, y, TARGETS, weights=weights, **options)

    assert_allclose(jax.jit(smooth)(X, y, WEIGHTS), smooth(X, y, WEIGHTS), atol=1e-7)


def test_a_traced_span_reaches_its_share_of_the_rows():
    smooth = jax.jit(lambda x, span: lf.smooth(x, Y, TARGETS, span=span, kernel="tricube"))
    radii = np.sort(abs(X - TARGETS[None]), axis=0)[35]
    expected = [
        reference.smooth(X, Y, [at], h, kernel="tricube")[0] for at, h in zip(TARGETS, radii, strict=True)
    ]
    assert_allclose(smooth(X, 0.3), expected, rtol=1e-9)
    assert np.isnan(smooth(X, -0.3)).all()


def test_a_separated_window_is_marked_and_has_a_penalised_estimate():
    fit = lf.local_fit(X, X[:, 0] > 0.5, [0.1, 0.9], 0.05, family="binomial")
    assert (fit.status == lf.Status.SEPARATED).all()
    assert_allclose(fit.estimate, [0, 1], atol=0.02)


def test_each_response_has_its_own_outliers():
    both = lf.smooth(X, np.column_stack([SPIKED, Y]), TARGETS, 0.05, robust=True)
    assert_allclose(
        both.T, [lf.fit(X, y, 0.05, robust=True).predict(TARGETS) for y in (SPIKED, Y)], atol=1e-9
    )


@pytest.mark.parametrize(("y", "options"), [(SPIKED, {"robust": True}), (EVENTS, {"family": "binomial"})])
def test_the_selected_bandwidth_is_that_of_the_model(y, options):
    expected = lf.fit(X, y, "cv", **options).bandwidth
    assert_allclose(lf.select_bandwidth(X, y, **options).bandwidth, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a bandwidth or a span"),
        ({"bandwidth": 0.1, "span": 0.3}, "give only one of them"),
        ({"span": "cv"}, "span must be a positive number, got 'cv'"),
        ({"span": 0}, "span must be a positive number, got 0"),
        ({"span": 0.3, "robust": "yes"}, "robust must be True, False or 'loess'"),
        ({"span": 0.3, "family": "binomial"}, "y must lie from 0 to 1"),
        ({"bandwidth": lf.PerTarget(TARGETS), "robust": True}, "need a bandwidth at each row"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lf.smooth(X, Y, TARGETS, **options)
