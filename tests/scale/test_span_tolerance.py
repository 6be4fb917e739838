"""A span on the lattice keeps its tolerance where the fit depends most on the radius."""

import numpy as np
import pytest

import localfit as lf


@pytest.mark.parametrize(("seed", "span"), [(0, 0.05), (7, 0.05), (0, 0.2)])
def test_beside_a_step(seed, span):
    x = np.random.default_rng(seed).uniform(size=20_000)
    y, targets = 1.0 * (x > 0.5), np.linspace(0.5 - span, 0.5 + span, 1500)
    model, exact = (lf.fit(x, y, span=span, kernel="tricube", method=method) for method in ("auto", "exact"))
    assert model.on_lattice(targets).mean() > 0.9
    assert abs(model.predict(targets) - exact.predict(targets)).max() <= 1e-3 * y.std()
