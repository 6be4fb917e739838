"""A batch gives what its members would give one by one."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

XS, YS = zip(*(reference.sample(seed, rows, 1) for seed, rows in enumerate([40, 120, 77, 100])), strict=True)
Q = np.linspace(0.1, 0.9, 7)


def test_data_sets_of_unequal_length_are_tuned_as_by_fit():
    weights = [None, 1 + XS[1][:, 0], None, None]
    batch = lf.fit_many(XS, YS, "cv", weights=weights)
    models = [lf.fit(x, y, "cv", weights=w) for x, y, w in zip(XS, YS, weights, strict=True)]
    assert_allclose(batch.bandwidth, [model.bandwidth for model in models], rtol=1e-3)
    assert_allclose(batch.cv_error, [model.cv_error for model in models])
    assert_allclose(batch.predict(Q), [model.predict(Q) for model in models], atol=1e-4)
    for member, fitted, x, y, w in zip(batch, batch.fitted, XS, YS, weights, strict=True):
        assert_allclose(fitted, reference.smooth(x, y, x, member.bandwidth, weights=1.0 if w is None else w))


def test_a_bad_data_set_does_not_spoil_the_others():
    ys = [YS[0], np.append(YS[1][:-1], np.nan), YS[2] * 0, YS[3]]
    with pytest.warns(lf.BatchWarning, match="1 of 4 data sets"):
        batch = lf.fit_many(XS, ys)
    assert list(batch.errors) == [1]
    assert [bool(member) for member in batch] == [True, False, True, True]
    predictions = batch.predict(Q)
    assert np.isnan(predictions[1]).all()
    assert_allclose(predictions[2], 0)
    assert_allclose(predictions[3], lf.fit(XS[3], YS[3]).predict(Q), atol=1e-4)
    with pytest.raises(ValueError, match="data set 1 was not fitted: y has missing"):
        batch[1].predict(Q)


def test_a_far_target_is_widened_as_by_the_model():
    x = np.arange(10.0)
    with pytest.warns(lf.WindowWarning):
        assert_allclose(lf.fit_many(np.array([x, x]), np.array([x, 2 * x]), 1).predict(50), [50, 100])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((XS, YS[:2]), "ys must have an entry"), (([], []), "at least one"), ((XS, YS, -1), "must be positive")],
)
def test_mistakes_that_concern_every_data_set_are_raised(arguments, message):
    with pytest.raises(ValueError, match=message):
        lf.fit_many(*arguments)


def test_many_responses_equal_each_by_itself():
    x, y = XS[1], np.random.default_rng(0).normal(size=(120, 40))
    targets = np.append(Q, 1.25)
    with pytest.warns(lf.WindowWarning, match="1 of 8 targets have too few rows"):
        assert_allclose(lf.fit(x, y, 0.04).predict(targets), reference.smooth(x, y, targets, 0.04), atol=1e-8)


def test_a_bandwidth_by_name_is_gathered():
    assert list(lf.fit_many(XS, YS, {"x": 0.1}).bandwidth) == [{"x": 0.1}] * 4
