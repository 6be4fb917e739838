"""Tied rows and targets of large data are merged, which changes no result."""

import numpy as np
import reference
from numpy.testing import assert_allclose

import localfit as lf


def test_rounded_rows_give_the_reference_and_its_variance():
    x, y = reference.sample(0, 9000, 1)
    x, weights = x.round(2), np.random.default_rng(0).choice([0, 1, 3.0], len(y))
    model, used = lf.fit(x, y, 0.02, weights=weights, method="exact"), weights > 0
    hat = reference.hat(x[used], values := np.unique(x), 0.02, weights=weights[used])
    hat = hat[np.searchsorted(values, x[used, 0])]
    assert_allclose(model.fitted[used], hat @ y[used], atol=1e-10)
    assert_allclose(model.edf, hat.trace())
    shares = weights[used] / weights[used].mean()
    freedom = used.sum() - 2 * hat.trace() + shares @ hat**2 @ (1 / shares)
    assert_allclose(model.sigma**2, shares @ model.residuals[used] ** 2 / freedom)


def test_repeated_and_missing_targets_keep_their_places():
    x, y = reference.sample(0, 100, 1)
    model, targets = lf.fit(x, y, 0.1), np.tile([0.2, np.nan, 0.7], 1000)
    assert_allclose(model.predict(targets), np.tile(model.predict(targets[:3]), 1000))
    assert_allclose(model.predict(np.broadcast_to(0.2, 3000)), model.predict(0.2))
