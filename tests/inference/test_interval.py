"""`Model.interval` against the hat matrix, and against nprobust."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import localfit as lf

X, Y = reference.sample(0, rows=200)
Q = np.vstack([np.random.default_rng(1).uniform(size=(8, 2)), [[0, 0], [1, 0.5]]])
H = np.array([0.12, 0.2])
WEIGHTS = 1e3 * (0.2 + X[:, 0])
MODEL = lf.fit(X, Y, H)
LINE = np.arange(10.0)
WOBBLE = 2 * LINE + 1 + 0.1 * np.cos(2.5 * LINE)


def wave(x):
    return jnp.array([jnp.sin(5 * x[0]), x[1]])


def wave_and_quadratics(x):
    return jnp.array([jnp.sin(5 * x[0]), x[0], x[1], x[0] ** 2, x[0] * x[1], x[1] ** 2])


def pooled_sigma(h, weights=1.0, **options):
    """From the residuals that keep more than 5% of their variance."""
    relative = np.ones(len(X)) * weights / np.mean(weights)
    rest = np.eye(len(X)) - reference.hat(X, X, h, weights=weights, **options)
    share = relative * (rest**2 / relative).sum(1)
    freedom = np.minimum(share, 1) * (share > 0.05)
    return np.sqrt(np.average(relative * (rest @ Y) ** 2 / share, weights=freedom)), freedom.sum()


@pytest.mark.parametrize(
    ("h", "options", "corrected"),
    [
        (H, {}, {"degree": 2}),
        (H, {"degree": 0}, {"degree": 2}),
        (2 * H, {"degree": 2}, {"degree": 4}),
        (H, {"weights": WEIGHTS}, {"degree": 2, "weights": WEIGHTS}),
        (3 * H, {"kernel": "tricube"}, {"degree": 2, "kernel": "tricube"}),
        (np.array([[0.12, 0], [0.05, 0.2]]), {}, {"degree": 2}),
        (H, {"basis": wave}, {"basis": wave_and_quadratics}),
    ],
    ids=["linear", "constant", "quadratic", "weights", "tricube", "matrix", "basis"],
)
def test_the_interval_follows_from_the_corrected_fits_hat_matrix(h, options, corrected):
    model, hat = lf.fit(X, Y, h, **options), reference.hat(X, Q, h, **corrected)
    result, (sigma, freedom) = model.interval(Q, 0.9, equal_variance=True), pooled_sigma(h, **corrected)
    weights = options.get("weights", np.ones(len(X)))
    assert_array_equal(result.estimate, model.predict(Q))
    assert_allclose(result.corrected, hat @ Y, atol=1e-7)
    assert_allclose(result.bias, result.estimate - hat @ Y, atol=1e-7)
    assert_allclose(result.sigma, sigma, rtol=1e-6)
    assert_allclose(result.se, sigma * np.sqrt(hat**2 @ (weights.mean() / weights)), rtol=1e-5)
    margin = stats.t.ppf(0.95, freedom) * result.se
    assert_allclose([result.lower, result.upper], [hat @ Y - margin, hat @ Y + margin], atol=1e-6)


def test_unequal_noise_enters_the_standard_error_row_by_row():
    y = Y + np.random.default_rng(2).normal(size=len(X)) * 2 * X[:, 0] ** 2
    model = lf.fit(X, y, H)
    sigma = model.interval().sigma
    assert sigma.max() > 2 * sigma.min()
    assert_allclose(
        model.interval(Q).se, np.sqrt(reference.hat(X, Q, H, degree=2) ** 2 @ sigma**2), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "corrected"),
    [({}, {"degree": 2}), ({"basis": wave}, {"basis": wave_and_quadratics})],
    ids=["linear", "basis"],
)
def test_the_gradients_standard_error_is_that_of_the_differentiated_weights(options, corrected):
    model = lf.fit(X, Y, H, **options)
    result = model.interval(Q, gradient=True, equal_variance=True)
    slopes = np.stack(
        [
            reference.central_difference(lambda q: reference.hat(X, q, H, **corrected), Q, axis, 1e-5)
            for axis in np.eye(2)
        ],
        axis=1,
    )
    assert_array_equal(result.estimate, model.gradient(Q))
    assert_allclose(result.corrected, slopes @ Y, atol=1e-4)
    assert_allclose(result.se, result.sigma[:, None] * np.linalg.norm(slopes, axis=2), rtol=1e-4)


def test_one_column_agrees_with_nprobust():
    nprobust = pytest.importorskip("nprobust")
    x, targets = X[:, 0], np.linspace(0, 1, 9)
    theirs = nprobust.lprobust(Y, x, eval=targets, p=1, h=0.25, rho=1, kernel="epa").Estimate
    ours = lf.fit(x, Y, 0.25, kernel="epanechnikov").interval(targets)
    assert_allclose(ours.estimate, theirs["tau.us"], atol=1e-10)
    assert_allclose(ours.corrected, theirs["tau.bc"], atol=1e-10)


def test_a_polynomial_basis_is_corrected_with_terms_that_it_lacks():
    x = X[:, 0]
    spelt_out = lf.fit(x, Y, 0.2, basis=lambda x: jnp.array([x[0], x[0] ** 2])).interval(Q[:, 0])
    assert_allclose(spelt_out.corrected, reference.smooth(x, Y, Q[:, 0], 0.2, degree=4), atol=1e-7)


def test_limits_are_nested_by_kind_and_by_level():
    uppers = [
        MODEL.interval(Q, *each).upper for each in [(0.5,), (0.95,), (0.95, "uniform"), (0.99, "uniform")]
    ]
    assert (np.diff(uppers, axis=0) > 0).all()
    assert (MODEL.interval(Q, kind="prediction").upper > uppers[1]).all()
    band, single = (MODEL.interval(Q, kind=kind, gradient=True) for kind in ("uniform", "pointwise"))
    assert (band.upper > single.upper).all()


def test_a_band_pays_for_a_selected_bandwidth():
    selected = lf.fit(X[:, 0], Y)
    given = lf.fit(X[:, 0], Y, selected.bandwidth)
    assert_allclose(
        selected.interval(Q[:, 0], 0.85, "uniform").upper, given.interval(Q[:, 0], 0.9, "uniform").upper
    )


def test_a_band_is_reproducible_and_its_seed_matters_little():
    first, again = (lf.fit(X, Y, H).interval(Q, kind="uniform") for _ in range(2))
    other = MODEL.interval(Q, kind="uniform", seed=1)
    assert_array_equal(first.upper, again.upper)
    assert (first.upper != other.upper).all()
    assert_allclose(other.upper - other.lower, first.upper - first.lower, rtol=0.1)


@pytest.mark.parametrize("kind", ["pointwise", "uniform", "prediction"])
def test_units_and_the_scale_of_the_weights_change_nothing(kind):
    y = Y + np.random.default_rng(2).normal(size=len(X)) * X[:, 0] ** 2
    unit, shift = np.array([1e-6, 1e8]), np.array([0, 1e12])
    plain = lf.fit(X, y, H, weights=WEIGHTS).interval(Q, kind=kind)
    model = lf.fit(X * unit + shift, 1e-9 * y + 1e-7, H * unit, weights=WEIGHTS * 1e-8)
    assert_allclose((model.interval(Q * unit + shift, kind=kind).upper - 1e-7) / 1e-9, plain.upper, atol=1e-5)


def test_a_new_observations_weight_scales_its_noise():
    model = lf.fit(X, Y, H, weights=WEIGHTS)
    fit, usual, light = (
        (each.upper - each.corrected) ** 2
        for each in [model.interval(Q)]
        + [model.interval(Q, kind="prediction", weights=w) for w in (None, WEIGHTS.mean() / 4)]
    )
    assert_allclose(light - fit, 4 * (usual - fit))


def test_copied_and_weightless_rows_add_no_confidence():
    expected = MODEL.interval(Q).upper
    assert_allclose(lf.fit(np.tile(X, (2, 1)), np.tile(Y, 2), H).interval(Q).upper, expected)
    padded = lf.fit(np.vstack([X, Q]), np.append(Y, Q[:, 0] + 50), H, weights=np.arange(210) < 200)
    assert_allclose(padded.interval(Q).upper, expected)


def test_each_response_gets_the_interval_that_it_has_alone():
    both = lf.fit(X, np.c_[Y, Y**2], lf.PerResponse(np.array([H, 2 * H]))).interval(Q, kind="uniform")
    assert_allclose(both.upper[:, 0], MODEL.interval(Q, kind="uniform").upper)
    assert_allclose(both.upper[:, 1], lf.fit(X, Y**2, 2 * H).interval(Q, kind="uniform").upper)


def test_results_are_shaped_like_the_targets():
    assert all(np.shape(part) == () for part in MODEL.interval(Q[0]))
    assert all(part.shape == (0,) for part in MODEL.interval(Q[:0], kind="uniform"))
    assert MODEL.interval(Q[0], gradient=True).se.shape == (2,)
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert_allclose(lf.fit(frame, Y, H).interval(frame[["b", "a"]]).upper, MODEL.interval().upper)


def test_a_missing_target_is_nan_and_no_part_of_the_band():
    result = MODEL.interval(np.vstack([Q, [np.nan, 0]]), kind="uniform")
    assert all(np.isnan(part[-1]) for part in result[:-1])
    assert result.status[-1] == lf.Status.INVALID
    assert_array_equal(result.upper[:-1], MODEL.interval(Q, kind="uniform").upper)


@pytest.mark.parametrize("kind", ["pointwise", "uniform", "prediction"])
@pytest.mark.parametrize("y", [0 * LINE, 2 * LINE + 1], ids=["zero", "line"])
def test_data_without_noise_have_intervals_without_width(y, kind):
    result = lf.fit(LINE, y, 1).interval([2.25, 9], kind=kind)
    assert_allclose([result.lower, result.upper], [np.interp([2.25, 9], LINE, y)] * 2, atol=1e-9)


@pytest.mark.parametrize(
    ("h", "target", "kernel"), [(0.01, 2.25, "gaussian"), (1, 50, "gaussian"), (0.3, 2.5, "epanechnikov")]
)
def test_windows_too_thin_for_the_correction_are_widened_and_marked(h, target, kernel):
    with pytest.warns(lf.WindowWarning, match="1 of 1 targets") as caught:
        result = lf.fit(LINE, WOBBLE, h, kernel=kernel).interval(target)
    assert len(caught) == 1
    assert result.status == lf.Status.WIDENED
    assert -np.inf < result.lower < 2 * target + 1 < result.upper < np.inf


@pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
@pytest.mark.parametrize("h", [0.15, 0.18, 0.2, 0.22, 0.25])
def test_rounding_in_narrow_windows_does_not_reach_the_standard_error(h):
    """Interpolating between three or four neighbours has between a half and all of one row's variance."""
    result = lf.fit(LINE, WOBBLE, h).interval(np.linspace(2, 7, 201), equal_variance=True)
    assert (abs((result.se / result.sigma) ** 2 - 0.75) < 0.26).all()


def test_float32_gives_nearly_the_same_limits():
    single = lf.fit(X, Y, H, dtype="float32").interval(Q)
    assert single.upper.dtype == np.float32
    assert_allclose(single.upper, MODEL.interval(Q).upper, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be a number between 0 and 1"),
        ({"level": np.nan}, "level must be"),
        ({"kind": "band"}, "kind must be one of 'pointwise', 'uniform', 'prediction'"),
        ({"kind": "prediction", "gradient": True}, "never observed"),
        ({"kind": "uniform", "draws": 10}, "draws must be an integer from 19"),
        ({"draws": 500}, "draws would have no effect"),
        ({"weights": 2}, "weights would have no effect"),
        ({"kind": "prediction", "weights": 0}, "must be positive"),
        ({"kind": "prediction", "weights": [1, 2]}, r"shape \(10,\)"),
        ({"seed": -1}, "seed must be"),
    ],
    ids=str,
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        MODEL.interval(Q, **options)


def test_data_that_cannot_support_an_interval_are_refused():
    with pytest.raises(ValueError, match="3 rows are too few"):
        lf.fit(LINE[:3], WOBBLE[:3], 1).interval(1.0)
    wide = np.random.default_rng(0).uniform(size=(40, 22))
    with pytest.raises(ValueError, match="276 terms"):
        lf.fit(wide, wide[:, 0], 5, degree=0).interval(wide[0])
