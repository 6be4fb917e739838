"""Columns are matched by their names, and rows must not be out of line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from localfit._inputs.columns import read_columns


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
