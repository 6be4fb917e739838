"""What each picture and table shows."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peers.data import NEW, D

import localfit as lf

NAMES = {"a": "$a_$", "b": "_<b>x</b>"}
TWO = D[["a", "b"]].rename(columns=NAMES)


@pytest.fixture(autouse=True)
def drawn():
    """Every figure must render."""
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_slices_hold_the_other_columns():
    model = lf.fit(D[["a", "g", "o"]], D.y, [1.5, 0.3, 0.4])
    axes = model.plot(at={"g": "red", "o": 2})
    assert [ax.get_xlabel() for ax in axes] == ["a", "g", "o"]
    assert [text.get_text() for text in axes[1].get_xticklabels()] == ["blue", "green", "red"]
    grid, curve = axes[0].lines[0].get_data()
    assert_allclose(curve, model.predict(pd.DataFrame({"a": grid, "g": "red", "o": 2})))
    assert texts(axes[0]) == ["95% uniform band"]
    with pytest.raises(ValueError, match="3 panel"):
        model.plot(axes[0])
    with pytest.raises(ValueError, match="no column 'z'"):
        model.plot(columns="z")


def test_a_surface_is_blank_far_from_the_data():
    x = np.random.default_rng(0).uniform(size=(500, 2))
    x = x[x.sum(1) < 1]
    ax = lf.fit(x, x[:, 0], 0.3).plot()
    vertices = np.concatenate([path.vertices for path in ax.collections[0].get_paths()])
    assert 1 < vertices.sum(1).max() < 1.2
    solid = plt.figure().add_subplot(projection="3d")
    assert lf.fit(TWO, D.y, [2, 0.3]).plot(solid).get_zlabel() == "fitted y"


def test_the_score_is_drawn_with_the_path_of_its_search():
    model = lf.fit(D.a, D.y, "cv", guard=True)
    curve, path, end = model.plot_selection().lines
    assert_allclose(curve.get_ydata()[3], lf.fit(D.a, D.y, curve.get_xdata()[3], guard=True).cv_error)
    assert_allclose(path.get_xydata(), np.column_stack([model.selection.path, model.selection.path_scores]))
    assert_allclose(end.get_xydata(), [[model.bandwidth[0], model.cv_error]])
    assert lf.fit(TWO, D.y, [2, 0.3]).plot_selection().get_ylabel() == "bandwidth of _<b>x</b>"
    profiles = lf.fit(TWO.assign(w=D.w), D.y, [2, 0.3, 1]).plot_selection()
    assert texts(profiles) == [*NAMES.values(), "w"]


def test_the_score_of_large_data_comes_from_one_lattice():
    x = np.random.default_rng(0).uniform(size=6000)
    model = lf.fit(x, np.sin(9 * x) + np.random.default_rng(1).normal(0, 0.3, 6000), 0.02)
    assert model.plot_selection().lines[-1].get_ydata()[0] == pytest.approx(model.cv_error, rel=1e-3)


def test_the_equivalent_kernel_gives_the_estimate():
    model = lf.fit(D.a, D.y, span=0.5, kernel="tricube", weights=D.w)
    places, weights = model.plot_kernel(0.5).collections[0].get_offsets().T
    assert weights @ D.y.set_axis(D.a)[places.data] == pytest.approx(model.predict(0.5))
    assert lf.fit(TWO, D.y, [2, 0.3]).plot_kernel([1, 0.5]).get_xlabel() == "$a_$"


def test_residuals_and_a_basis():
    model = lf.fit(D.a, D.y, 2, basis=lambda x: x**2)
    against_fit, _, quantiles = model.plot_residuals()
    assert_allclose(
        against_fit.collections[0].get_offsets(), np.column_stack([model.fitted, model.residuals])
    )
    assert quantiles.collections[0].get_offsets()[-1, 1] == model.residuals.max()
    basis, fit = model.plot_basis()
    assert_allclose(basis.lines[0].get_ydata(), basis.lines[0].get_xdata() ** 2)
    assert_allclose(fit.lines[0].get_ydata(), model.predict(fit.lines[0].get_xdata()))


def test_roles_and_paths():
    X, y = TWO.assign(w=D.w), 3 * np.cos(D.a) + 9 * D.b + D.y / 3
    model, paths = lf.bid(X, y), lf.rodeo(X, y, X[:2])
    labels = [text.get_text() for text in model.plot_roles().get_yticklabels()]
    assert labels == ["$a_$: nonlinear", "_<b>x</b>: linear", "w: irrelevant"]
    assert [ax.get_xlabel() for ax in model.plot(slices=True, band=None)] == list(NAMES.values())
    assert paths.plot(target=1).lines[0].get_ydata()[-1] == (paths.bandwidth / paths.path[:, 0])[1].min()


def test_too_few_rows_for_a_band_still_plot():
    assert lf.fit([0, 1, 2], [1, 2, 4], 1).plot().get_legend() is None


def test_the_summary_has_what_r_users_expect():
    model = lf.fit(D.a, D.y, np.inf)
    assert model.r_squared == pytest.approx(np.corrcoef(D.a, D.y)[0, 1] ** 2)
    labels = [label for label, _ in model.summary().lines]
    assert labels == [
        "rows",
        "basis",
        "kernel",
        "bandwidth",
        "edf",
        "sigma",
        "R²",
        "held-out R²",
        "held-out RMSE",
        "cv error (RSE)",
        "engine",
    ]


def test_intervals_are_tables_and_frames():
    model = lf.fit(D[["a", "g", "o"]].rename(columns={"a": "<i>"}), D.y, [1.5, 0.3, 0.4])
    limits = model.interval(NEW.rename(columns={"a": "<i>"}))
    frame = limits.to_frame()
    assert list(frame) == ["<i>", "g", "o", *limits._fields]
    assert_array_equal(frame[["<i>", "g"]], NEW[["a", "g"]])
    assert_array_equal(limits.to_frame("polars")["upper"], limits.upper)
    assert "&lt;i&gt;" in limits._repr_html_()
    assert len(repr(model.interval()).splitlines()) == 13
    several = lf.fit(D.a, D[["y", "count"]], 1).interval([1, 2, np.nan], gradient=True)
    assert_array_equal(several.to_frame().query("response == 'count'").se, several.se[:, 0, 1])
    assert "invalid" in repr(several)
