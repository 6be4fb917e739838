"""The search for large data ends where the exact search does."""

import designs
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import localfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("uniform", {}),
        ("outlying", {}),
        ("uniform", {"bandwidth": "gcv"}),
        ("uniform", {"folds": 3}),
        ("uniform", {"basis": lambda x: jnp.sin(9 * x)}),
    ],
    ids=["uniform", "outlying", "gcv", "folds", "basis"],
)
def test_the_score_is_that_of_the_exact_search(design, options):
    x, y = designs.sample(design, 5500, 1)
    options = {"bandwidth": "cv", **options}
    model, exact = lf.fit(x, y, **options), lf.fit(x, y, method="exact", **options)
    assert model.selection.converged
    assert model.cv_error <= 1.002 * exact.cv_error
    assert len(model.selection.path) == model.selection.steps + 1


def test_a_few_rows_in_thin_tails_do_not_drag_the_bandwidth():
    x, y = designs.sample("normal", 5500, 1)
    truth = np.sin(9 * x[:, 0]) + (x[:, 0] > 0.3)
    errors = [lf.rse(lf.fit(x, y, h).fitted, truth) for h in ["cv", *np.geomspace(0.003, 0.02, 6)]]
    assert errors[0] <= 1.05 * min(errors)


@pytest.mark.slow
def test_two_columns_of_which_one_is_irrelevant():
    x, _ = designs.sample("uniform", 20_000)
    y = np.sin(20 * x[:, 0]) + np.random.default_rng(3).normal(0, 0.3, len(x))
    model = lf.fit(x, y, "cv")
    assert model.bandwidth[1] > 10 * model.bandwidth[0]
    assert lf.rse(model.fitted, np.sin(20 * x[:, 0])) < 0.035


@pytest.mark.slow
def test_structure_too_fine_for_the_first_lattice_is_found():
    generator = np.random.default_rng(0)
    x = generator.uniform(size=100_000)
    truth = np.sin(5 * x) + np.sin(2 * np.pi * 9000 * x)
    assert lf.rse(lf.fit(x, truth + generator.normal(0, 0.2, len(x)), "cv").fitted, truth) < 0.35


def test_many_columns_are_scored_on_a_subset(monkeypatch):
    monkeypatch.setattr("localfit._selection.large._PAIRS", 1e6)
    x, y = reference.sample(0, 5500, 4)
    model = lf.fit(x, y, "cv")
    assert min(model.bandwidth[1:3]) > 3 * max(model.bandwidth[[0, 3]])
    assert model.cv_error <= 1.01 * lf.cv_error(x, y, [0.05, np.inf, np.inf, 0.07])


@pytest.mark.slow
def test_data_without_noise_is_not_scored_by_the_lattice():
    x = designs.sample("uniform", 5500, 1)[0]
    y = np.sin(8 * x[:, 0])
    assert lf.fit(x, y, "cv").cv_error <= 1.01 * lf.fit(x, y, "cv", method="exact").cv_error


def test_one_constant_column_leaves_no_row_for_the_lattice():
    y = np.random.default_rng(0).normal(size=40)
    np.testing.assert_allclose(lf.fit(np.ones(40), y, "cv", method="lattice").fitted, y.mean())


def test_a_cluster_of_codes_for_missing_values_does_not_hide_the_curve():
    x, y = reference.sample(0, 7000, 1)
    clean = lf.fit(x, y, "cv").bandwidth
    x[:20] = 9999
    assert lf.fit(x, y, "cv").bandwidth == pytest.approx(clean, rel=0.2)
