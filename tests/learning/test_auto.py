import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from surfaces import TARGETS, draw, error, truth

import localfit as lf
from localfit._learning import auto, folds


@pytest.fixture(scope="module")
def model():
    return lf.fit(*draw(0), basis="auto")


def weight(model, word):
    return sum(each.weight for each in model.candidates if word in each.name)


def test_an_interaction_of_a_curve_and_a_column_is_learnt(model):
    x, y = draw(0)
    assert weight(model, "additive") > 0.5
    assert error(model, x) < 0.8 * error(lf.fit(x, y), x)


def test_an_oblique_ridge_gets_a_matrix():
    def ridge(x):
        return np.sin(7 * x[:, 0] + 5 * x[:, 1])

    x, y = draw(1, function=ridge)
    found = lf.fit(x, y, basis="auto")
    matrix = next(each.bandwidth for each in found.candidates if "matrix" in each.name)
    along = np.linalg.svd(matrix)[0][:, 0]
    assert abs(along @ [7, 5]) < 0.1 * np.hypot(7, 5)
    assert error(found, x, ridge) < 0.7 * error(lf.fit(x, y), x, ridge)


def test_a_plane_is_fitted_about_as_well_as_by_least_squares():
    def plane(x):
        return 1 + x @ [2, -1]

    data = [draw(seed, function=plane) for seed in range(6)]
    ours = sum(error(lf.fit(x, y, basis="auto"), x, plane) for x, y in data)
    assert ours < 1.3 * sum(error(lf.fit(x, y, np.inf), x, plane) for x, y in data)


@pytest.mark.parametrize("seed", range(5))
def test_the_weights_minimise_the_charged_error(model, seed):
    generator, like = np.random.default_rng(seed), model._state.average.candidates[0]
    residuals = generator.normal(size=240) + generator.normal(0, 0.2, (5, 240))
    tuned = generator.integers(0, 4, 5)
    charges = auto._CHARGE * (residuals**2).mean(1).min() * tuned
    total = {"type": "eq", "fun": lambda w: w.sum() - 1}
    expected = minimize(
        lambda w: ((w @ residuals) ** 2).sum() + charges @ w,
        np.full(5, 0.2),
        bounds=[(0, 1)] * 5,
        constraints=total,
    )
    found = auto.stack([like._replace(residuals=r, tuned=t) for r, t in zip(residuals, tuned, strict=True)])
    np.testing.assert_allclose(found, expected.x, atol=2e-3)


def test_cv_error_is_the_error_of_the_whole_procedure_on_rows_it_never_saw():
    (x, y), groups = draw(2), np.arange(240) % 2
    residuals = [
        y[groups == k] - lf.fit(x[groups != k], y[groups != k], basis="auto").predict(x[groups == k])
        for k in (0, 1)
    ]
    expected = np.linalg.norm(residuals) / np.linalg.norm(y)
    assert lf.fit(x, y, basis="auto", groups=groups).cv_error == pytest.approx(expected)


def test_the_summary_shows_the_comparison(model):
    assert weight(model, "") == pytest.approx(1)
    for each in model.candidates:
        assert f"weight {each.weight:.2f}, score {each.score:.4g}" in repr(model)
    assert lf.fit(*draw(0), 0.1).candidates == ()


def test_units_and_offsets_change_nothing(model):
    x, y = draw(0)
    moved = lf.fit(x * [1e8, 1e-8] + [1.7e12, 0], 1e-9 * y + 1e-6, basis="auto")
    np.testing.assert_allclose((moved.fitted - 1e-6) * 1e9, model.fitted, atol=1e-4)


def test_copied_rows_are_learnt_from_once(model):
    x, y = draw(0)
    doubled = lf.fit(np.tile(x, (2, 1)), np.tile(y, 2), basis="auto")
    np.testing.assert_allclose(doubled.fitted, np.tile(model.fitted, 2), atol=1e-8)
    assert doubled.edf == pytest.approx(model.edf)


def test_missing_rows_and_rows_of_no_weight_are_absent(model):
    x, y = draw(0)
    frame = pd.DataFrame(np.vstack([x, [[np.nan, 0.5], [0.5, 0.5]]]), columns=["a", "b"])
    weights = np.append(np.ones(241), 0)
    found = lf.fit(frame, np.append(y, [0, 99]), basis="auto", weights=weights, missing="drop")
    np.testing.assert_allclose(found.fitted, [*model.fitted, np.nan, model.predict([0.5, 0.5])], atol=1e-8)
    assert model.status([[np.nan, 0], [0.5, 0.5]]).tolist() == [lf.Status.INVALID, lf.Status.OK]
    assert model.predict(np.empty((0, 2))).shape == (0,)


@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_constant_is_fitted_exactly(level):
    found = lf.fit(draw(0)[0], np.full(240, level), basis="auto")
    np.testing.assert_allclose(found.predict(TARGETS), level, atol=1e-12)


@pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
@pytest.mark.slow
def test_an_outlying_x_does_not_spoil_the_rest(model):
    x, y = draw(0)
    found = lf.fit(np.vstack([x, [1e6, 0.5]]), np.append(y, 0), basis="auto")
    assert error(found, x) < 1.3 * error(model, x)


@pytest.mark.parametrize("basis", ["prefit", "additive", "auto"])
@pytest.mark.slow
def test_the_path_for_large_data_is_as_accurate(monkeypatch, basis):
    x, y = draw(4)
    small = lf.fit(x, y, basis=basis)
    monkeypatch.setattr(folds, "SMALL", 100)
    large = lf.fit(x, y, basis=basis)
    assert error(large, x) < 1.25 * error(small, x)
    assert large.cv_error == pytest.approx(np.linalg.norm(y - truth(x)) / np.linalg.norm(y), rel=0.12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "splines"}, "one of 'prefit', 'additive', 'auto', got 'splines'"),
        ({"basis": "auto", "bandwidth": 0.1}, "a given bandwidth"),
        ({"basis": "prefit", "bandwidth": "gcv"}, "bandwidth='gcv'"),
        ({"basis": "prefit", "degree": 2}, "degree"),
        ({"basis": "additive", "kernel": "tricube"}, "kernel"),
        ({"basis": "additive", "bounds": (0.1, 1)}, "bounds"),
        ({"basis": "auto", "matrix": True}, "matrix"),
        ({"basis": "auto", "max_steps": 3}, "max_steps"),
        ({"basis": "auto", "y": np.ones((240, 2))}, "several responses"),
        ({"basis": "auto", "weights": np.arange(240) < 9}, "at least 16 distinct rows, got 9"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    x, y = draw(0)
    with pytest.raises(ValueError, match=message):
        lf.fit(**{"X": x, "y": y} | options)


def test_a_batch_refuses_to_learn():
    x, y = draw(0)
    with pytest.raises(ValueError, match="each data set"):
        lf.fit_many([x], [y], basis="auto")
