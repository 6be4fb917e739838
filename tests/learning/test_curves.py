import numpy as np
import pytest
import reference

from localfit._learning import curves, products


@pytest.mark.parametrize("seed", range(5))
def test_a_curve_is_exact_for_a_parabola_inside_and_a_line_outside(seed):
    generator = np.random.default_rng(seed)
    grid = curves.grid(generator.lognormal(size=300), 32)
    inner = generator.uniform(grid.nodes[1], grid.nodes[-2], 50)
    outer = np.array([-50.0, grid.nodes[0], 1e3])
    np.testing.assert_allclose(grid.curve(grid.nodes**2 - grid.nodes, inner), inner**2 - inner, atol=1e-10)
    np.testing.assert_allclose(grid.curve(2 * grid.nodes + 1, outer), 2 * outer + 1)


def test_nodes_are_values_of_the_column_and_span_it():
    column = np.random.default_rng(0).standard_t(2, 500)
    nodes = curves.grid(column, 32).nodes
    assert np.isin(nodes, column).all()
    assert (nodes[0], nodes[-1]) == (column.min(), column.max())
    assert curves.grid(np.array([3.0, 1, 3, 2]), 32).nodes.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("place", "degree"), [(0, 1), (1, 3), (2, 5)])
def test_the_smoothers_are_local_polynomial_fits(place, degree):
    nodes, mass = np.linspace(0, 1, 32), np.random.default_rng(0).uniform(2, 9, 32)
    ladder = curves.ladder(nodes, 32)
    found = np.asarray(curves.smoothers(ladder, mass))[1 + 3 * 3 + place] * mass
    expected = reference.hat(nodes, nodes, 1 / ladder.precision[3, 0], degree=degree, weights=mass)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_the_true_product_is_chosen_and_none_from_noise(seed):
    generator = np.random.default_rng(seed)
    x, noise = generator.uniform(-1, 1, (400, 3)), generator.normal(0, 0.1, 400)
    atoms, rest = np.hstack([x, np.cos(5 * x)]), (np.ones(400), np.full(3, 6.0))
    assert products.choose(atoms, x[:, 0] * atoms[:, 5] + noise, *rest).tolist() == [[0, 5]]
    assert len(products.choose(atoms, atoms.sum(1) + noise, *rest)) == 0
