import jax
import numpy as np
import pytest
from surfaces import TARGETS, draw, error, truth

import localfit as lf


def additive(x):
    return np.sin(7 * x[:, 0]) + np.exp(2 * x[:, 1]) / 3


def test_each_basis_function_is_its_columns_component():
    x, y = draw(0, rows=400, noise=0.05, function=additive)
    found = np.asarray(jax.jit(jax.vmap(lf.fit(x, y, basis="additive").basis))(TARGETS))
    expected = np.column_stack([np.sin(7 * TARGETS[:, 0]), np.exp(2 * TARGETS[:, 1]) / 3])
    np.testing.assert_allclose(found - found.mean(0), expected - expected.mean(0), atol=0.03)


def test_the_basis_has_no_interactions_even_if_the_surface_has():
    slopes = np.asarray(jax.jit(jax.jacfwd(lf.fit(*draw(0), basis="additive").basis))(TARGETS[0]))
    assert slopes[0, 0] != 0
    assert slopes[0, 1] == slopes[1, 0] == 0


def test_the_model_is_the_local_fit_on_its_basis():
    x, y = draw(1)
    model = lf.fit(x, y, [0.3, 0.2], basis="additive")
    values, at_targets = np.split(
        np.asarray(jax.jit(jax.vmap(model.basis))(np.vstack([x, TARGETS]))), [len(x)]
    )
    for target, centre, found in zip(TARGETS, at_targets, model.predict(TARGETS), strict=True):
        root = np.exp(-(((x - target) / [0.3, 0.2]) ** 2).sum(1) / 4)
        design = np.column_stack([np.ones(len(x)), values - centre]) * root[:, None]
        assert found == pytest.approx(np.linalg.lstsq(design, root * y)[0][0])


def test_correlated_columns_are_told_apart():
    x, noise = draw(2, noise=0.1, function=lambda x: 0)
    x[:, 1] = 0.75 * x[:, 0] + 0.25 * x[:, 1]
    assert error(lf.fit(x, additive(x) + noise, basis="additive"), x, additive) < 0.035


def test_errors_shared_within_groups_are_not_taken_for_signal():
    generator, groups = np.random.default_rng(0), np.arange(300) // 10
    x = generator.uniform(size=(30, 2))[groups] + generator.normal(0, 0.01, (300, 2))
    y = x[:, 0] + generator.normal(0, 0.3, 30)[groups] + generator.normal(0, 0.1, 300)
    naive, grouped = (
        lf.fit(x, y, np.inf, basis="additive", groups=g).fitted - x[:, 0] for g in (None, groups)
    )
    assert grouped.std() < 0.7 * naive.std()


def test_edf_is_the_covariance_of_fit_and_noise():
    x, y = draw(3, function=additive)
    model = lf.fit(x, y, [0.4, 0.4], basis="additive")
    noises = np.random.default_rng(0).normal(0, 0.2, (60, len(y)))
    moves = [lf.fit(x, additive(x) + e, [0.4, 0.4], basis="additive").fitted - additive(x) for e in noises]
    assert model.edf == pytest.approx(np.mean((moves * noises).sum(1)) / 0.04, rel=0.2)
    assert model.sigma == pytest.approx(np.std(y - additive(x)), rel=0.04)


def test_cv_error_is_honest_on_pure_noise():
    ratios = []
    for seed in range(6):
        x, y = draw(seed, rows=100, function=lambda x: 0)
        constant = np.linalg.norm(y - y.mean()) / np.linalg.norm(y) * len(y) / (len(y) - 1)
        ratios.append(lf.fit(x, y, basis="additive").cv_error / constant)
    assert 0.99 < np.mean(ratios) < 1.1


def test_intervals_cover_the_surface_its_gradient_and_new_rows():
    hits, generator = [], np.random.default_rng(1)
    slopes = np.column_stack([6 * np.cos(6 * TARGETS[:, 0]) * (1 + TARGETS[:, 1]), np.sin(6 * TARGETS[:, 0])])
    for seed in range(6):
        model = lf.fit(*draw(seed), basis="additive")
        found = [model.interval(TARGETS, kind=kind) for kind in ("pointwise", "uniform", "prediction")]
        found.append(model.interval(TARGETS, gradient=True))
        values = truth(TARGETS), truth(TARGETS), truth(TARGETS) + generator.normal(0, 0.2, 40), slopes
        hits.append([np.mean((i.lower < v) & (v < i.upper)) for i, v in zip(found, values, strict=True)])
        assert (found[1].upper > found[0].upper).all()
        assert np.mean(found[0].upper - found[0].lower) < 0.3
    assert (np.mean(hits, axis=0) > [0.85, 0.97, 0.9, 0.75]).all()
