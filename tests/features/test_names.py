"""Columns are matched by their names, and rows must not be out of line."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf
from localfit._inputs.columns import read_columns
from localfit._inputs.sample import read_sample
from localfit.sklearn import LocalRegression

generator = np.random.default_rng(0)
X = pd.DataFrame(generator.uniform(size=(40, 2)), columns=["a", "b"])
Y = X.a + 10 * X.b
BENT = np.sin(5 * X.a) + X.b**2
ROWS = {"X": X, "y": Y, "weights": 1 + X.a, "groups": pd.Series(np.arange(40) % 4)}


@pytest.mark.parametrize("kind", [dict, pd.Series])
@pytest.mark.parametrize("rest", [np.nan, 0.0, np.inf])
def test_columns_that_a_width_leaves_out_get_the_rest_unconverted(kind, rest):
    frame = pd.DataFrame({"a": [1.0, 2.0], "day": pd.date_range("2024", periods=2), "g": ["u", "v"]})
    widths_in = read_columns(frame, "X")[1].widths_in
    assert_array_equal(widths_in(kind({"a": 2.0}), "bounds", rest), [2, rest, rest])
    assert_array_equal(widths_in(kind({"day": pd.Timedelta(hours=12)}), "bounds", rest), [rest, 0.5, rest])
    assert_array_equal(widths_in(kind({"g": 0.5, "a": 3}), "bounds", rest), [3, rest, np.inf])
    assert_array_equal(widths_in({}, "bounds", rest), [rest] * 3)
    with pytest.raises(ValueError, match=r"bounds must have keys among \['a', 'day', 'g'\], got \['b'\]"):
        widths_in(kind({"b": 2.0}), "bounds", rest)
    with pytest.raises(ValueError, match="bounds must have the keys"):
        widths_in(kind({"a": 2.0}), "bounds")


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("function", [lf.fit, lf.cv_error, lf.select_bandwidth])
def test_rows_out_of_line_are_refused_with_both_remedies(function, name):
    options = {} if function is lf.select_bandwidth else {"bandwidth": 0.3}
    with pytest.raises(ValueError, match=r"same row labels.*\.loc\[X\.index\].*\.to_numpy\(\)") as error:
        function(**ROWS | {name: ROWS[name][::-1]}, **options)
    assert name in str(error.value).split()


@pytest.mark.parametrize(
    "call",
    [
        lambda y: lf.bid(X, y),
        lambda y: lf.rodeo(X, y),
        lambda y: lf.smooth(X, y, X, 0.3),
        lambda y: lf.rse(y, Y),
        lambda y: lf.fit_many([X], [y], 0.3),
        lambda y: lf.fit(X.to_numpy(), Y, 0.3, weights=y),
        lambda y: lf.fit(X, Y, 0.3).predict({"a": X.a, "b": y}),
        lambda y: lf.fit(X.set_axis(X.index // 2), y.set_axis(y.index // 2), 0.3),
        lambda y: lf.fit(
            X.set_index([X.index // 5, X.index % 5]), y.set_axis([y.index // 5, y.index % 5]), 1
        ),
        lambda y: lf.fit(X, Y, 0.3).interval(X, kind="prediction", weights=y),
        lambda y: read_sample(X, Y, None, "raise", trials=y),
    ],
)
def test_rows_out_of_line_are_refused_everywhere(call):
    with pytest.raises(ValueError, match="same row labels in different orders"):
        call(Y.sort_values())


def test_data_sets_out_of_line_are_refused():
    xs, ys = pd.Series({"p": X.a, "q": X.b}), pd.Series({"q": Y, "p": BENT})
    with pytest.raises(ValueError, match="Xs and ys have the same row labels"):
        lf.fit_many(xs, ys, 0.3)


def test_other_labels_go_by_position():
    for labels in Y.index + 1, Y.index.astype(str), pd.date_range("2024", periods=40):
        assert_allclose(lf.fit(X, Y.set_axis(labels), 0.3).fitted, Y)


def test_the_scikit_learn_wrapper_goes_by_position():
    y, weights = (each.set_axis(Y.index[::-1]) for each in (BENT, ROWS["weights"]))
    expected = lf.fit(X, BENT, 0.3, weights=ROWS["weights"]).fitted
    assert_allclose(LocalRegression(0.3).fit(X, y, sample_weight=weights).predict(X), expected)


@pytest.mark.parametrize("convert", [pa.RecordBatch.from_pandas, pa.table, pl.from_pandas, pd.DataFrame])
def test_swapped_columns_are_matched_by_name(convert):
    swapped = convert(X[["b", "a"]])
    assert_allclose(lf.fit(convert(X), Y, 0.3).predict(swapped), Y)
    assert_allclose(lf.smooth(convert(X), Y, swapped, 0.3), Y)


def test_the_pure_functions_match_widths_by_name_and_take_traced_targets():
    widths = pd.Series({"b": 0.9, "a": 0.2})
    assert lf.cv_error(X, BENT, widths) == lf.cv_error(X, BENT, [0.2, 0.9])
    assert_allclose(lf.select_bandwidth(X, BENT, bounds=(widths, widths)).bandwidth, [0.2, 0.9])
    traced = jax.jit(lambda at, h: lf.smooth(X, BENT, at, {"b": h, "a": 0.2}))(X.to_numpy(), 0.9)
    assert_allclose(traced, lf.fit(X, BENT, widths).fitted)


@pytest.mark.parametrize("names", [[1, 0], [2019, 2020], [1, "b"], [1, "1"]], ids=str)
def test_labels_need_not_be_text(names, tmp_path):
    frame, expected = X.set_axis(names, axis=1), lf.fit(X, BENT, [0.2, 0.9]).fitted
    swapped = frame.assign(other=7.0).iloc[:, ::-1]
    for kind in dict, pd.Series:
        model = lf.fit(frame, BENT, kind({names[1]: 0.9, names[0]: 0.2}))
        model.save(tmp_path / "model")
        assert_allclose(lf.load(tmp_path / "model").predict(swapped), expected)
    for row in frame.iloc[3, ::-1], swapped.iloc[3], swapped.iloc[3].to_dict():
        assert model.predict(row) == pytest.approx(expected[3])


def test_a_row_that_lacks_a_name_is_refused_unless_it_has_no_labels():
    for names, labels in (["a", "b"], ["b", "A"]), ([2019, 2020], [2020, 2021]), ([1, 2], None):
        model, row = lf.fit(X.set_axis(names, axis=1), Y, 0.3), pd.Series([0.5, 0.25], labels)
        if labels is None:
            assert model.predict(row) == pytest.approx(3)
        else:
            with pytest.raises(ValueError, match=rf"targets lacks the column\(s\) \['{names[0]}'\]"):
                model.predict(row)


@pytest.mark.parametrize("name", ["a", None])
def test_a_row_label_is_not_taken_for_the_only_column(name):
    model = lf.fit(X.a, 2 * X.a, 0.3)
    assert_allclose(model.predict(pd.Series([0.2, 0.4], ["z", "a"], name=name)), [0.4, 0.8])
    assert model.predict(X.iloc[3, ::-1]) == model.predict({"a": X.a[3]}) == pytest.approx(2 * X.a[3])
