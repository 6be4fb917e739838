"""Data frames of three libraries, with categories and times."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peers.data import NEW, D

import localfit as lf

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
    model = lf.fit(D[["a", "b", "g", "o"]], D.y)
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
    assert model.predict(NEW.iloc[1, ::-1]) == model.predict(NEW)[1]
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
        (X, {"span": 0.5}, "does not combine"),
        (X, {"matrix": True}, "does not combine"),
        (X, {"basis": "additive"}, "does not combine"),
        (X.assign(a=X.a.astype(str)), {}, "column 'a' of X has 90 categories"),
        (pl.LazyFrame({"a": D.a.to_numpy()}), {}, "collect"),
    ],
)
def test_what_categories_cannot_do_is_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(frame, D.y, **options)
