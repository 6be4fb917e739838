"""BID: the roles that it finds, and its fit against least squares and a plain NumPy version."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf
from benchmarks.sparse_cases import CASES, LINEAR, Case
from localfit._sparse.roles import RoleSearch, standardised
from localfit._sparse.structure import Structure

PRODUCTS = CASES["products"]
X, Y, NEW = PRODUCTS.draw(0)


@pytest.fixture(scope="module")
def model():
    return lf.bid(X, Y)


def structure_of(x, y):
    search = RoleSearch(standardised(x)[0], standardised(y)[0], np.ones(len(y)))
    return Structure.of(search.solved.working.blocks)


@pytest.mark.parametrize("name", CASES)
def test_the_search_finds_the_roles(name):
    case = CASES[name]
    found = [structure_of(*case.draw(seed)[:2]) for seed in range(3)]
    assert sum((each.nonlinear, each.linear) == (case.nonlinear, case.linear) for each in found) >= 2


def test_pure_interactions_are_found():
    case = Case(750, 12, "uniform", 0.3, lambda x: 20 * (x[:3] - 0.5).prod(0) + np.cos(6.28 * x[5:7]).prod(0))
    found = structure_of(*case.draw(0)[:2])
    assert (found.nonlinear, found.linear) == ((5, 6), (0, 1, 2))


def test_one_far_row_of_a_skewed_column_does_not_hide_its_curve():
    assert structure_of(*CASES["skewed and two-valued"].draw(24)[:2]).nonlinear == (0,)


def test_a_large_block_gives_way_to_the_product_that_it_imitates():
    found = structure_of(*CASES["correlation 0.8, t₅ noise"].draw(85)[:2])
    assert (found.nonlinear, found.linear) == ((1,), (2, 6, 7, 9))


def test_a_gross_outlier_hides_no_role():
    assert structure_of(X, np.r_[1e5, Y[1:]]) == structure_of(X, Y)


def test_the_fit_is_speckmans_with_a_local_basis(model):
    assert (model.nonlinear, model.linear, model.varying) == ([0], [2, 3], [2])
    ranks, (centre, scale) = model._state.fit.ranks[0], model._state.scaling

    def smoother(targets):
        def basis(x):
            return np.column_stack([np.ones(len(x)), x[:, 0], x[:, 2], x[:, 0] * x[:, 2]])

        rows, at = (ranks((x[:, 0] - centre[0]) / scale[0]) for x in (X, targets))
        roots = np.exp(-(((rows - at[:, None]) / model.rank_bandwidth) ** 2) / 4)
        pairs = zip(basis(targets), roots, strict=True)
        return np.array([row @ np.linalg.pinv(basis(X) * root[:, None]) * root for row, root in pairs])

    def terms(x):
        return np.column_stack([x[:, 3], x[:, 2] * x[:, 3]])

    own = smoother(X)
    theta = np.linalg.lstsq(terms(X) - own @ terms(X), Y - own @ Y)[0]
    assert_allclose([model.coefficients[3], model.coefficients[2, 3]], theta, rtol=1e-7)
    expected = terms(NEW[:20]) @ theta + smoother(NEW[:20]) @ (Y - terms(X) @ theta)
    assert_allclose(model.predict(NEW[:20]), expected, atol=1e-8)
    assert_allclose(model.fitted, model.predict(X), atol=1e-10)
    assert model.edf == pytest.approx(own.trace() + 2)


def test_the_gradient_matches_differences(model):
    steps = 1e-5 * np.eye(10)
    differences = [(model.predict(NEW[:5] + step) - model.predict(NEW[:5] - step)) / 2e-5 for step in steps]
    assert_allclose(model.gradient(NEW[:5]), np.transpose(differences), atol=1e-5)


def test_intervals_cover_and_the_search_does_not_compile_again(model, compilations):
    model.interval(NEW[:100], kind="uniform")
    compilations.clear()
    covered = []
    for seed in range(1, 11):
        x, y, new = PRODUCTS.draw(seed)
        truth, fitted = PRODUCTS.mean(new[:100].T), lf.bid(x, y)
        if (fitted.nonlinear, fitted.varying) == ([0], [2]):
            limits = [fitted.interval(new[:100], kind=kind) for kind in ("pointwise", "uniform")]
            covered.append([(each.lower < truth) & (truth < each.upper) for each in limits])
    assert 0.92 < np.mean(covered, axis=(0, 2))[0] < 0.98
    assert np.all(covered, axis=2)[:, 1].sum() >= 8
    assert len(compilations) <= 3  # Those are careful passes, for a draw with a thin window.


def test_a_linear_model_is_least_squares():
    x, y, new = LINEAR.draw(0)
    weights = np.random.default_rng(0).uniform(0.8, 1.25, len(y))
    found, plain = (
        lf.bid(x, y, weights=weights),
        sm.WLS(y, sm.add_constant(x[:, :5]), weights).fit(cov_type="HC3"),
    )
    keys = [(), *range(5)]
    assert (found.nonlinear, found.linear, found.bandwidth.shape) == ([], keys[1:], (0,))
    assert_allclose([found.coefficients[key] for key in keys], plain.params, rtol=1e-9)
    assert_allclose([found.standard_errors[key] for key in keys], plain.bse, rtol=1e-7)
    limits, expected = found.interval(new[:50]), plain.get_prediction(sm.add_constant(new[:50, :5]))
    assert_allclose(limits.corrected, expected.predicted_mean, atol=1e-9)
    assert_allclose(limits.se, expected.se_mean, rtol=0.12)
    assert (found.edf, found.sigma) == pytest.approx((6, np.sqrt(plain.scale / weights.mean())))


def test_units_names_copies_and_missing_rows_change_nothing(model):
    units, names = 10.0 ** np.arange(-5, 5), [f"<{letter}>" for letter in "abcdefghij"]
    frame = pd.DataFrame(np.vstack([X, X, X[:1] * np.nan]) * units + 100 * units, columns=names)
    found = lf.bid(frame.assign(same=1.0, again=frame["<d>"]), np.r_[Y, Y, 0] * 1e8, missing="drop")
    assert found.nonlinear == ["<a>"]
    assert found.linear in (["<c>", "<d>"], ["<c>", "again"])
    assert_allclose(found.fitted[:750], model.fitted * 1e8, rtol=1e-5, atol=1e3)
    assert_allclose(found.bandwidth, model.bandwidth * units[0], rtol=1e-4)
    assert_array_equal(np.isnan(found.fitted), np.arange(1501) == 1500)
    assert found.evidence["<a>"][1] < 1e-10 < found.evidence["same"][0]
    html = found.summary()._repr_html_()
    assert "&lt;a&gt;" in html
    assert "<a>" not in html


def test_exact_data_needs_no_noise():
    assert lf.bid(X, np.full(750, 7.0)).coefficients == {(): pytest.approx(7)}
    line = lf.bid(X, 1 + 2 * X[:, 0] - X[:, 4] * X[:, 5])
    assert line.coefficients == pytest.approx({(): 1, 0: 2, 4: 0, 5: 0, (4, 5): -1}, abs=1e-9)


def test_what_it_cannot_do_is_refused(model):
    with pytest.raises(ValueError, match="one response"):
        lf.bid(X, X)
    with pytest.raises(ValueError, match="at least 20 rows"):
        lf.bid(X[:5], Y[:5])
    with pytest.raises(ValueError, match="2,001 columns; the limit is 2,000"):
        lf.bid(np.zeros((30, 2001)), Y[:30])
    with pytest.raises(ValueError, match="no intervals for its gradient"):
        model.interval(NEW[:2], gradient=True)
