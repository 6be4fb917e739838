"""Awkward input gets its right answer. Unless stated, the data is y = 2x + 1 at x = 0, 1, …, 9."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf

X = np.arange(10.0)
Y = 2 * X + 1
BENT = np.sin(X)


def warned_once(function):
    with pytest.warns(lf.WindowWarning) as record:
        result = function()
    assert len(record) == 1
    assert record[0].filename == __file__
    return result


@pytest.mark.parametrize("unit", [1e8, 1e-8, 1e100, 1e-100])
def test_units(unit):
    assert_allclose(lf.fit(X * unit, Y, unit).predict(2.25 * unit), 5.5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_offsets(dtype):
    assert_allclose(lf.fit(X + 1.7e12, Y, 1, dtype=dtype).predict(2.25 + 1.7e12), 5.5, rtol=1e-6)


@pytest.mark.parametrize(
    "days",
    [np.datetime64("2020-03-01") + np.arange(10), pd.date_range("2020-03-01", periods=10, tz="Asia/Tokyo")],
    ids=["naive", "zoned"],
)
def test_dates(days):
    model = lf.fit(days, Y, np.timedelta64(1, "D"))
    assert_allclose(model.predict(days[0]), 1)
    assert_allclose(model.gradient(days[:2]), 2)
    assert lf.fit(days, BENT).bandwidth.dtype.kind == "m"


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "convert",
    [lambda a: a.astype("uint8"), list, pd.Series, read_only, lambda a: a.repeat(2)[::2], jnp.asarray],
    ids=["uint8", "list", "series", "read-only", "strided", "jax"],
)
def test_types(convert):
    y = (X * 7) % 5
    found = lf.fit(convert(X), convert(y), 1).predict(convert(X[::-1]))
    assert_allclose(found, reference.smooth(X, y, X[::-1], 1), atol=1e-10)


def test_booleans_and_fortran_order():
    x, y = np.stack([X, X % 2], axis=1), BENT > 0
    expected = reference.smooth(x, 1.0 * y, x, 2)
    assert_allclose(lf.fit(np.asfortranarray(x), y, 2).fitted, expected, atol=1e-10)
    assert_allclose(lf.fit(X % 2 == 1, X, 1).predict([False, True]), [4, 5])


def test_shapes():
    vector, column = lf.fit(X, Y, 1), lf.fit(X, Y[:, None], 1)
    assert [np.shape(vector.predict(q)) for q in (2.0, [2.0], [], [[1], [2]])] == [(), (1,), (0,), (2,)]
    assert [np.shape(column.predict(q)) for q in (2.0, [2.0], [])] == [(1,), (1, 1), (0, 1)]
    assert [vector.gradient([]).shape, column.gradient(X).shape] == [(0, 1), (10, 1, 1)]
    assert [column.residuals.shape, column.sigma.shape] == [(10, 1), (1,)]
    assert [lf.smooth(X, Y, q, 1).shape for q in (2.0, [])] == [(), (0,)]


def test_a_far_target_is_extrapolated_and_marked():
    model = lf.fit(X, Y, 1)
    assert_allclose(warned_once(lambda: model.predict([50, 4])), [101, 9])
    assert_array_equal(model.status([50, 4]), [lf.Status.WIDENED, lf.Status.OK])


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_a_narrow_window_is_widened(kernel):
    model = lf.fit(X, Y, 0.01, kernel=kernel)
    assert_allclose(warned_once(lambda: model.predict(2.25)), 5.5)
    assert_allclose(warned_once(lambda: model.gradient(2.0)), 2)


def test_an_infinite_bandwidth_is_global_least_squares():
    assert_allclose(lf.fit(X, BENT, np.inf).fitted, np.polyval(np.polyfit(X, BENT, 1), X))
    x, y = reference.sample(0)
    assert_allclose(lf.fit(x, y, [0.1, np.inf]).fitted, reference.smooth(x, y, x, [0.1, np.inf]), atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_ties(seed):
    order = np.random.default_rng(seed).permutation(8)
    x, y = np.repeat([0, 1], 4)[order], np.array([1, 2, 3, 4, 11, 12, 13, 14])[order]
    assert_allclose(lf.fit(x, y, 0.4, kernel="tricube").predict([0, 1]), [2.5, 12.5])


@pytest.mark.parametrize("bandwidth", [1, "cv"])
def test_no_spread(bandwidth):
    model = lf.fit([5, 5, 5], [1, 2, 3], bandwidth)
    assert_allclose(warned_once(lambda: model.predict(6)), 2)
    assert model.status(6) == lf.Status.REDUCED


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_very_few_rows(rows):
    assert_allclose(lf.fit(X[:rows], Y[:rows]).fitted, Y[:rows])


@pytest.mark.parametrize(("setting", "allowed"), [("cv", 1e-4), ("auto", 1e-3)])
def test_useless_columns(setting, allowed):
    x, y = reference.sample(1, columns=1)
    alone = lf.fit(x, y, setting)
    assert_allclose(lf.fit(np.hstack([x, 0 * x + 3]), y, setting).fitted, alone.fitted, atol=1e-4)
    assert_allclose(lf.fit(np.hstack([x, x]), y, setting).fitted, alone.fitted, atol=allowed)
    assert_allclose(lf.fit(np.hstack([x, x]), y, 0.1).fitted, lf.fit(x, y, 0.1 / np.sqrt(2)).fitted)


def test_a_weight_counts_a_row_that_many_times():
    weights = np.array([1, 2, 0, 1, 1, 1, 3, 1, 1, 0])
    weighted, repeated = (
        lf.fit(X, BENT, 1, weights=weights),
        lf.fit(X.repeat(weights), BENT.repeat(weights), 1),
    )
    assert_allclose(weighted.fitted, repeated.predict(X))


def test_frames_are_matched_by_name():
    x, y = reference.sample(0)
    frame = pd.DataFrame(x, columns=["a", "b"])
    model = lf.fit(frame, y, {"b": 0.3, "a": 0.1})
    assert_allclose(
        model.predict(frame.assign(c="text")[["c", "b", "a"]]), reference.smooth(x, y, x, [0.1, 0.3])
    )


@pytest.mark.parametrize("bad", [np.nan, None, np.inf])
@pytest.mark.parametrize("name", ["X", "y", "weights"])
def test_missing_values_are_named_or_dropped(name, bad):
    data = {"X": list(X), "y": list(BENT), "weights": [1] * 10}
    data[name][3] = data[name][7] = bad
    with pytest.raises(ValueError, match=f'{name} has missing.*: 2.*missing="drop"'):
        lf.fit(**data, bandwidth=1)
    fitted, kept = lf.fit(**data, bandwidth=1, missing="drop").fitted, ~np.isin(X, [3, 7])
    assert np.isnan(fitted[~kept]).all()
    assert_allclose(fitted[kept], lf.fit(X[kept], BENT[kept], 1).fitted)


def test_a_missing_date_is_named():
    days = np.datetime64("2020-03-01") + np.arange(10)
    days[4] = np.datetime64("NaT")
    with pytest.raises(ValueError, match="1 in column 'day'"):
        lf.fit(pd.DataFrame({"day": days}), Y)


@pytest.mark.parametrize("basis", [None, lambda x: jnp.log(x + 1)])
def test_a_missing_target_spoils_its_own_row_alone(basis):
    model = lf.fit(X, Y, 1, basis=basis)
    assert_allclose(model.predict([2, np.nan, 3]), [model.predict(2), np.nan, model.predict(3)])


def test_a_rebound_variable_reaches_new_fits_and_no_old_model():
    frequency = 1.0

    def basis(x):
        return jnp.sin(frequency * x)

    old = lf.fit(X, BENT, 3, basis=basis)
    frequency = 0.5
    assert_allclose(lf.fit(X, np.sin(X / 2), 3, basis=basis).predict(2.5), np.sin(1.25))
    assert_allclose(old.fitted, BENT, atol=1e-12)
    with pytest.raises(ValueError, match="basis has changed"):
        old.predict(2.5)


def test_changing_the_data_in_place_leaves_the_model_alone():
    x, y, h = X.copy(), BENT.copy(), np.ones(1)
    model = lf.fit(x, y, h)
    x[:], y[:], h[:] = 0, 0, 9
    assert_allclose(model.fitted, reference.smooth(X, BENT, X, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "bandwidth must be positive.*got 0"),
        ({"bandwidth": -1}, "bandwidth must be positive.*got -1"),
        ({"bandwidth": np.nan}, "bandwidth must be positive.*got nan"),
        ({"bandwidth": [1, 2]}, r"bandwidth must have shape.*\(1,\).*got shape \(2,\)"),
        ({"X": np.stack([X, X**2], 1), "bandwidth": [[1, 2], [2, 4]]}, "bandwidth matrix.*singular"),
        ({"bandwidth": "cvls"}, "bandwidth must be.*'cv', 'gcv', 'aicc'.*got 'cvls'"),
        ({"weights": -X}, "weights must be zero or positive, got -9"),
        ({"weights": 0 * X}, "weights are all zero"),
        ({"X": [], "y": []}, "X must.*not be empty"),
        ({"y": Y[1:]}, r"y must have shape \(10,\).*got shape \(9,\)"),
        ({"y": Y * 1j}, "y must be an array of real numbers"),
        ({"kernel": "normal"}, "kernel must be.*'gaussian'.*got 'normal'"),
        ({"kernel": lambda u: 1 - u @ u}, "kernel <lambda> must be finite, non-negative"),
        ({"degree": 1.5}, "degree must be an integer from 0 to 10, got 1.5"),
        ({"folds": 11}, "folds must be an integer from 2 to 10"),
        ({"bandwidth": "gcv", "folds": 3}, "folds and groups need the criterion 'cv'"),
        ({"groups": [1] * 10}, "groups has one label only"),
        ({"bounds": (2, 1)}, "bounds must have 0 ≤ lower ≤ upper"),
        ({"bandwidth": 1, "bounds": (1, 2)}, "bounds would have no effect"),
        ({"optimizer": "adam"}, "optimizer must be an optax optimiser"),
        ({"missing": "omit"}, "missing must be 'raise' or 'drop', got 'omit'"),
        ({"dtype": "float16"}, "dtype must be 'float32'"),
        ({"basis": lambda x: np.sin(x)}, "basis <lambda> cannot be traced.*jax.numpy"),
        ({"basis": lambda x: jnp.outer(x, x)}, r"basis <lambda> must map.*returned shape \(1, 1\)"),
        ({"basis": lambda x: x[1]}, "basis <lambda> failed on one point.*out of bounds"),
        ({"basis": lambda x: jnp.log(x - 2.5)}, "basis <lambda> is NaN or infinite at 3 of the rows"),
        ({"X": np.ones((10, 50)), "degree": 5}, "3,478,761 terms.*the limit is 256"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_settings_are_refused_with_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(**{"X": X, "y": Y} | options)
