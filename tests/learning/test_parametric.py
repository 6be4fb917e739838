from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from jax.tree_util import Partial
from surfaces import draw

import localfit as lf
from localfit._learning import folds, parametric
from localfit._paper import surface


@jax.tree_util.register_dataclass
@dataclass
class Waves:
    a: float
    b: float

    def __call__(self, x):
        return jnp.array([jnp.cos(self.a * x[0]), jnp.sin(self.b * x[1])])


def plain_waves(x):
    return np.cos(16 * x[:, 0]) + np.sin(12 * x[:, 1])


@pytest.mark.parametrize("start", [(12.8, 14.4), (19.2, 9.6)])
def test_the_frequencies_of_the_papers_surface_are_recovered(start):
    given = Waves(*start)
    found = lf.fit(*draw(0, rows=500, function=surface), basis=given).basis
    assert (found.a, found.b) == pytest.approx((16, 12), rel=0.03)
    assert (given.a, given.b) == start


def test_each_parameter_adds_a_degree_of_freedom():
    x, y = draw(1, function=plain_waves)
    model = lf.fit(x, y, basis=Waves(15.0, 13.0), bounds=(50, 100))
    assert ((model.bandwidth >= 50) & (model.bandwidth <= 100)).all()
    assert model.edf == pytest.approx(3 + 2, abs=0.4)


def test_another_optimiser_can_be_used():
    x, y = draw(1, function=plain_waves)
    found = lf.fit(x, y, basis=Waves(15.0, 13.0), optimizer=optax.adam(0.05), max_steps=15).basis
    assert (found.a, found.b) == pytest.approx((16, 12), rel=0.01)


def test_a_sample_of_large_data_is_searched_and_all_of_it_then_used(monkeypatch):
    monkeypatch.setattr(folds, "SMALL", 200)
    monkeypatch.setattr(parametric, "_SAMPLE", 120)
    found = lf.fit(*draw(2, rows=500, function=plain_waves), basis=Waves(14.0, 13.0)).basis
    assert (found.a, found.b) == pytest.approx((16, 12), rel=0.005)


def test_trials_outside_the_domain_are_passed_over():
    def logs(shift, x):
        return jnp.array([jnp.log(x[0] + shift - 1), x[1]])

    x, y = draw(3, noise=0.05, function=lambda x: np.log(x[:, 0] + 0.05))
    assert lf.fit(x, y, basis=Partial(logs, 1.2), bounds=(5, None)).basis.args[0] == pytest.approx(
        1.05, abs=0.01
    )


def test_a_given_bandwidth_leaves_the_parameters_alone():
    (x, y), basis = draw(0), Waves(3.0, 2.0)
    expected = reference.smooth(
        x, y, x[:5], 0.2, basis=lambda x: np.array([np.cos(3 * x[0]), np.sin(2 * x[1])])
    )
    np.testing.assert_allclose(lf.fit(x, y, 0.2, basis=basis).predict(x[:5]), expected)


def test_a_refusal_says_how_to_keep_the_parameters_fixed():
    with pytest.raises(ValueError, match=r"Waves.*bandwidth='aicc'.*lambda x: basis\(x\)"):
        lf.fit(*draw(0), "aicc", basis=Waves(3.0, 2.0))
    with pytest.raises(ValueError, match="at most 200"):
        lf.fit(*draw(0), basis=Partial(jnp.matmul, np.ones((150, 2))))
