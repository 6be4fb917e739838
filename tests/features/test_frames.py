"""Data frames of three libraries, with categories and times."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peers.data import NEW, D

import localfit as lf
from localfit._saving.models import _restored

X, H = D[["a", "g", "o"]], {"a": 1.5, "g": 0.3, "o": 0.4}
SIZES = ["small", "medium", "large", "huge"]


@pytest.fixture(scope="module")
def model():
    return lf.fit(X, D.y, H)


def test_every_library_and_any_labels_give_the_same_fit(model):
    sizes, colours = [SIZES[code] for code in D.o.cat.codes], D.g.map({"red": "1", "green": "z", "blue": "A"})
    ordered = pd.DataFrame(
        {"a": D.a, "g": colours.astype("category"), "o": pd.Categorical(sizes, SIZES, True)}
    )
    frames = [
        ordered,
        pa.Table.from_pandas(ordered),
        pl.DataFrame({"a": D.a.to_numpy(), "g": list(colours), "o": pl.Series(sizes, dtype=pl.Enum(SIZES))}),
        pl.DataFrame({"a": D.a.to_numpy(), "g": list(colours), "o": sizes}).cast(
            {"g": pl.Categorical, "o": pl.Enum(SIZES)}
        ),
    ]
    for frame in frames:
        fitted = lf.fit(frame, D.y, H)
        assert fitted.bandwidth == H
        for targets in frames:
            assert_allclose(fitted.predict(targets), model.fitted, atol=1e-10)
    assert_allclose(
        model.predict([4.0, "red", 2]), model.predict(pd.DataFrame({"o": [2], "g": "red", "a": 4}))[0]
    )


def test_selection_finds_nps_smoothing():
    # npregbw(y ~ a + b + g + o, d, regtype = "ll", nmulti = 10) gives $bw and, as the mean square, $fval.
    model = lf.fit(D[["a", "b", "g", "o"]], D.y, "cv")
    assert_allclose(model.bandwidth, [1.70807, 0.454024, 0.0611221, 0.213572], rtol=0.02, atol=2e-3)
    assert model.cv_error**2 * np.mean(D.y**2) == pytest.approx(0.189551, rel=1e-4)
    assert_allclose(lf.fit(D[["a", "b", "g", "o"]], D.y, model.bandwidth).fitted, model.fitted, atol=1e-9)
    assert "g: λ = " in str(model)


def test_no_smoothing_fits_each_level_alone_and_full_smoothing_ignores_them():
    red, targets = D[D.g == "red"], NEW.assign(g="red")
    for kernel in "gaussian", "tricube":
        alone, pooled = (
            lf.fit(D[["a", "g"]], D.y, [4, each], kernel=kernel).predict(targets) for each in (0, 2 / 3)
        )
        assert_allclose(alone, lf.fit(red.a, red.y, 4, kernel=kernel).predict(NEW.a), atol=1e-9)
        assert_allclose(pooled, lf.fit(D.a, D.y, 4, kernel=kernel).predict(NEW.a), atol=1e-9)


def test_gradients_and_intervals_with_categories(model):
    slopes = model.gradient(NEW)
    differences = (
        model.predict(NEW.assign(a=NEW.a + 1e-5)) - model.predict(NEW.assign(a=NEW.a - 1e-5))
    ) / 2e-5
    assert_allclose(slopes[:, 0], differences, rtol=1e-6)
    assert np.isnan(slopes[:, 1:]).all()
    exact = D.a**2 + 5 * (D.g == "red") + D.o.cat.codes**2
    limits = lf.fit(X, exact, H).interval(X)
    assert abs(limits.estimate - exact).max() > 1
    assert_allclose(limits.corrected, exact, atol=1e-6)


def test_missing_and_unseen_levels(model):
    holed = X.assign(g=X.g.where(X.index != 4), o=X.o.where(X.index != 9))
    with pytest.raises(ValueError, match="1 in column 'g', 1 in column 'o'"):
        lf.fit(holed, D.y, H)
    for values in lf.fit(holed, D.y, H, missing="drop").fitted, model.predict(holed):
        assert_array_equal(np.flatnonzero(np.isnan(values)), [4, 9])
    with pytest.raises(ValueError, match="column 'g' of targets has the level 'pink'"):
        model.predict(NEW.assign(g="pink"))


def test_a_level_without_weight_is_absent():
    extra = pd.concat([D, D[:5].assign(g="pink")], ignore_index=True)
    model = lf.fit(extra[["a", "g"]], extra.y, [1.5, 0.3], weights=extra.g != "pink")
    assert_allclose(model.predict(NEW), lf.fit(D[["a", "g"]], D.y, [1.5, 0.3]).predict(NEW))
    with pytest.raises(ValueError, match="pink"):
        model.predict(extra)


def test_a_series_is_matched_by_its_index(model, tmp_path):
    assert model.predict(NEW.iloc[1, ::-1]) == pytest.approx(model.predict(NEW)[1])
    lf.fit(X, D.y, pd.Series(H)[::-1]).save(tmp_path / "model")
    assert_array_equal(lf.load(tmp_path / "model").fitted, model.fitted)
    with pytest.raises(ValueError, match="must have the keys"):
        lf.fit(X, D.y, pd.Series(H).rename({"a": "A"}))


def test_durations_are_given_and_shown_as_durations():
    start = datetime.datetime(2024, 3, 30, tzinfo=datetime.UTC)
    frame = pl.DataFrame({"when": [start + datetime.timedelta(hours=i) for i in range(48)]})
    frame = frame.with_columns(pl.col("when").dt.convert_time_zone("Europe/Berlin"))
    model = lf.fit(frame, np.arange(48.0), {"when": datetime.timedelta(hours=3)})
    assert "when: 3 hours" in str(model)
    assert_allclose(model.predict(frame.to_pandas()), np.arange(48), atol=1e-9)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (X, {"bandwidth": 0.3}, "one entry per column"),
        (X, {"bandwidth": [1, 0.9, 0.3]}, "column 'g' must be a λ from 0 to 0.666"),
        (X, {"basis": "additive"}, "does not combine"),
        (X.assign(a="id" + X.a.astype(str)), {}, "column 'a' of X has 90 categories in 90 rows"),
        (pl.LazyFrame({"a": D.a.to_numpy()}), {}, "collect"),
    ],
)
def test_what_categories_cannot_do_is_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(frame, D.y, **options)


ORDERED = pd.Categorical.from_codes(D.o.cat.codes, SIZES, ordered=True)


@pytest.mark.parametrize(
    "column",
    [
        ORDERED,
        pd.CategoricalIndex(ORDERED),
        pa.array(ORDERED),
        pd.arrays.ArrowExtensionArray(pa.array(ORDERED)),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
        pd.DataFrame({"o": pd.arrays.ArrowExtensionArray(pa.array(ORDERED))}),
        pd.cut(5.0 * ORDERED.codes, [-1, 2, 7, 12, 20]),
    ],
    ids=lambda column: type(column).__name__,
)
def test_a_bare_column_keeps_its_order(column):
    weights = 0.4 ** abs(np.subtract.outer(ORDERED.codes, ORDERED.codes))
    assert_allclose(lf.fit(column, D.y, 0.4).predict(column), weights @ D.y.to_numpy() / weights.sum(1))


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean", "string", "int64[pyarrow]", "category"])
def test_a_bare_column_keeps_its_missing_values(dtype):
    series = pd.Series(["u", "v", None, "v"] * 3 if dtype == "string" else [0, 1, None, 1] * 3, dtype=dtype)
    for column in series.values, pd.Index(series), pa.array(series):
        with pytest.raises(ValueError, match="X has missing or infinite values: 3 in column"):
            lf.fit(column, np.arange(12), 0.3)
        expected = lf.fit(series, np.arange(12), 0.3, missing="drop").fitted
        assert_array_equal(lf.fit(column, np.arange(12), 0.3, missing="drop").predict(column), expected)


def test_the_pure_functions_see_what_a_nullable_array_lacks():
    assert_allclose(lf.smooth([0, 1, 2], [0, 2, 4], pd.array([1, None]), 1), [2, np.nan])
    with pytest.raises(ValueError, match="y has missing or infinite values: 1"):
        lf.smooth([0, 1, 2], pd.array([0, None, 4]), 1, 1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([str(year) for year in range(1980, 2020)], "numbers written as text, such as '1980'"),
        (["1.5", "-2", "3e4", "n/a"], r"numbers written as text.*beside \['n/a'\]"),
        ([1.5, 2, 3, "n/a"], r"numbers written as text.*beside \['n/a'\]"),
        (["?", 1.5, 2, 3], r"numbers written as text.*beside \['\?'\]"),
        (["1,200", "$30", " 4,5", "7%"], "numbers written as text"),
        (["2024-01-31", "2024-02-01T10:00:00Z", "2024-03"], "dates or times written as text"),
        (["31.01.2024", "1/2/24", "Jan 5, 2024", "9:30"], "dates or times written as text"),
    ],
)
def test_numbers_and_dates_as_text_are_refused_unless_declared_as_levels(values, message):
    column, y = pd.Series(3 * values), np.tile(np.arange(len(values)), 3)
    for given in column, column.tolist(), pl.Series(column.astype(str).tolist()):
        with pytest.raises(ValueError, match=f"of X has .*{message}.*categorical dtype"):
            lf.fit(given, y, 0.0)
    with pytest.raises(ValueError, match=f"of y has .*{message}"):
        lf.fit(y, column, 1)
    assert_allclose(lf.fit(column.astype("category"), y, 0.0).fitted, y, atol=1e-12)


@pytest.mark.parametrize("values", [["18-24", "25-34", "65+"], ["Jan", "Feb", "Mar"], ["1st", "2nd", "3"]])
def test_text_with_digits_may_be_levels(values):
    assert_allclose(lf.fit(2 * values, 2 * [1, 5, 2], 0.0).predict(values), [1, 5, 2])


NAIVE = pd.Series(pd.date_range("2024-03-30", periods=48, freq="h"), name="when")
ZONED = NAIVE.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
HOURS, WIDTH = np.arange(48.0), datetime.timedelta(hours=3)


@pytest.mark.parametrize("convert", [pd.Series, pd.DataFrame, pd.Index, list, pa.array, pl.from_pandas])
def test_times_with_and_without_a_zone_do_not_mix(convert):
    naive, zoned = (lf.fit(convert(times), HOURS, WIDTH) for times in (NAIVE, ZONED))
    assert_allclose(zoned.predict(convert(ZONED.dt.tz_convert("Asia/Tokyo"))), HOURS, atol=1e-9)
    for targets in convert(NAIVE), NAIVE[0], NAIVE.to_numpy(), datetime.date(2024, 3, 31):
        with pytest.raises(ValueError, match="targets has no time zone, and the times of the fit had one"):
            zoned.predict(targets)
    for targets in convert(ZONED), ZONED[0]:
        with pytest.raises(ValueError, match="targets has a time zone, and the times of the fit had none"):
            naive.predict(targets)
    assert np.isnan(zoned.predict([pd.NaT, None])).all()


def test_a_column_of_mixed_times_is_refused():
    with pytest.raises(ValueError, match="mixes times that have a time zone with times that have none"):
        lf.fit([NAIVE[0], ZONED[1]], [0, 1], WIDTH)
    with pytest.raises(ValueError, match=r"mixes times such as .* with values such as 3"):
        lf.fit([NAIVE[0], 3], [0, 1], WIDTH)


def test_the_zone_is_saved_and_a_record_without_it_takes_either(tmp_path):
    model = lf.fit(ZONED, HOURS, WIDTH)
    model.save(tmp_path / "model")
    for again in lf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        with pytest.raises(ValueError, match="has no time zone"):
            again.predict(NAIVE)
    record = model._origin.record(model._sample)
    del record["columns"]["zoned"]
    for targets in NAIVE, ZONED:
        assert_allclose(_restored(record, None, None).predict(targets), HOURS, atol=1e-9)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_the_frame_of_an_interval_keeps_the_zone(backend):
    model = lf.fit(ZONED, np.sin(HOURS), WIDTH)
    assert_allclose(model.predict(model.interval(ZONED[:5]).to_frame(backend)), model.fitted[:5])


@pytest.mark.parametrize("frequency", ["D", "M", "Q", "Y"])
def test_periods_are_their_starts(frequency):
    periods, width = pd.period_range("2001", periods=48, freq=frequency), datetime.timedelta(days=400)
    expected = lf.fit(periods.to_timestamp(), np.sin(HOURS), width).fitted
    for given in periods, periods.to_frame(), list(periods):
        model = lf.fit(given, np.sin(HOURS), width)
        assert_allclose(model.predict(periods.to_timestamp()), expected)
        assert_allclose(model.predict([periods[3], pd.NaT]), [expected[3], np.nan])


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series, pa.array])
def test_times_of_day_are_durations_since_midnight(convert):
    model = lf.fit(convert([datetime.time(hour, 30) for hour in range(24)]), HOURS[:24], WIDTH)
    assert_allclose(model.predict([datetime.time(9), datetime.timedelta(hours=9), None]), [8.5, 8.5, np.nan])
