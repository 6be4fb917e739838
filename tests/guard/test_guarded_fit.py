"""The guarded fit against its definition, and the promises that it keeps with every option."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf
from localfit._warp import Warp

H = np.array([0.25, 0.12])


def skewed(seed, rows=90):
    """A log-normal column and a uniform one."""
    generator = np.random.default_rng(seed)
    x = np.column_stack([generator.lognormal(size=rows), generator.uniform(size=rows)])
    return x, np.log(x[:, 0]) + np.sin(5 * x[:, 1]) + generator.normal(0, 0.2, rows)


def evening(x):
    return Warp.evening(x, np.ones(x.shape[1], bool))


X, Y = skewed(0)
Q = skewed(1, 12)[0]
W = np.random.default_rng(2).uniform(0.3, 3, len(X))


@pytest.mark.parametrize(
    ("h", "options"),
    [(H, {}), (H, {"weights": W}), (H, {"degree": 2}), (H, {"degree": 0}), (5 * H, {"kernel": "biweight"})],
)
def test_the_fit_its_gradient_and_its_freedom_follow_the_definition(h, options):
    model = lf.fit(X, Y, h, guard=True, **options)

    def hat(targets):
        return reference.guarded_hat(X, targets, h, warp=evening(X), **options)

    assert_allclose(model.predict(Q), hat(Q) @ Y, atol=1e-7)
    slopes = [reference.central_difference(model.predict, Q, step[None]) for step in np.eye(2)]
    assert_allclose(model.gradient(Q), np.transpose(slopes), atol=1e-5)
    s, w = hat(X), options.get("weights", np.ones(len(X)))
    assert model.edf == pytest.approx(np.trace(s), rel=1e-7)
    freedom = len(X) - 2 * np.trace(s) + w @ s**2 @ (1 / w)
    assert model.sigma**2 == pytest.approx(w @ (Y - s @ Y) ** 2 / w.mean() / freedom, rel=1e-6)
    with jax.enable_x64(True):
        assert_allclose(model._state.equivalent_kernel(Q[:1], 0), hat(Q[:1])[0], atol=1e-7)


@pytest.mark.parametrize("groups", [None, np.arange(len(X)) % 4])
def test_a_scored_row_is_left_out_of_the_global_model_too(groups):
    x = np.random.default_rng(3).uniform(size=X.shape)
    labels, whole, errors = np.arange(len(x)) if groups is None else groups, reference.terms(x, 1), []
    for i, label in enumerate(labels):
        rest = labels != label
        residuals = Y - whole @ np.linalg.lstsq(whole[rest], Y[rest])[0]
        local = reference.ridge_hat(x, x[i, None], H / 3, 0.5, warp=evening(x), kept=rest)[0]
        errors.append(residuals[i] - local @ residuals)
    model = lf.fit(x, Y, H / 3, guard=True, groups=groups)
    assert model.cv_error == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(Y), rel=1e-7)


def test_the_default_is_guarded_and_its_bandwidth_gives_the_same_fit_again():
    model = lf.fit(X, Y)
    assert_allclose(lf.fit(X, Y, model.bandwidth, guard=True).predict(Q), model.predict(Q), rtol=1e-12)
    assert model.selection.score == pytest.approx(
        model.cv_error * np.exp(5 * model.edf / len(X) ** 1.5), rel=0.02
    )
    plain = lf.fit(X, Y, "cv", guard=True)
    assert plain.edf > model.edf
    assert_array_equal(lf.fit(X, Y, guard=False).bandwidth, lf.fit(X, Y, "cv").bandwidth)
    for factor in [1.2, 1], [1, 1.2], [0.8, 1], [1, 0.8]:
        assert plain.cv_error < lf.fit(X, Y, plain.bandwidth * factor, guard=True).cv_error
    assert "slopes lean on one fit to all the rows" in repr(model)
    assert "thin tails of x1;" in repr(model)
    assert "guard" not in repr(lf.fit(X, Y, H))


@pytest.mark.parametrize("rows", [90, 20_000])
def test_a_plane_is_reproduced(rows):
    x = skewed(4, rows)[0]
    model = lf.fit(x, 3 + x @ [2, -5], H, guard=True)
    assert_allclose(model.predict(Q), 3 + Q @ [2, -5], atol=1e-9)
    assert_allclose(model.gradient(Q), np.tile([2, -5], (len(Q), 1)), atol=1e-7)


def test_units_offsets_directions_and_the_order_of_rows_change_nothing():
    model, scale, shift = lf.fit(X, Y), np.array([[-1e6, 1e-7]]), np.array([[1e9, 3e-5]])
    other = lf.fit((X * scale + shift)[::-1], 50 * Y[::-1] + 1e4)
    assert_allclose(other.bandwidth, model.bandwidth * abs(scale[0]), rtol=1e-3)
    assert_allclose(other.predict(Q * scale + shift), 50 * model.predict(Q) + 1e4, atol=0.02)
    ours, theirs = (dict(each.summary().lines) for each in (model, other))
    assert ours["held-out R²"] == theirs["held-out R²"]
    assert float(theirs["held-out RMSE"]) == pytest.approx(50 * float(ours["held-out RMSE"]), rel=2e-3)


def test_the_held_out_measures_of_a_line_are_those_of_least_squares():
    x = np.linspace(0, 1, 40)
    y, terms = 100 + x + np.random.default_rng(0).normal(0, 0.2, 40), np.vander(x, 2)
    hat = terms @ np.linalg.pinv(terms)
    press = np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2)
    lines = dict(lf.fit(x, y, np.inf).summary().lines)
    assert float(lines["held-out RMSE"]) == pytest.approx(press**0.5, rel=1e-3)
    assert float(lines["held-out R²"]) == pytest.approx(1 - press / y.var(), rel=1e-3)


def test_the_identity_as_a_basis_a_diagonal_matrix_and_several_responses_are_the_plain_fit():
    expected = lf.fit(X, Y, H, guard=True).predict(Q)
    assert_allclose(lf.fit(X, Y, H, guard=True, basis=lambda x: 3 * x[::-1]).predict(Q), expected, atol=1e-8)
    assert_allclose(lf.fit(X, Y, np.diag(H), guard=True).predict(Q), expected, atol=1e-8)
    many = lf.fit(X, np.outer(Y, np.arange(40)), H, guard=True).predict(Q)
    assert_allclose(many, np.outer(expected, np.arange(40)), atol=1e-7)
    each = lf.fit(X, np.column_stack([Y, Y**2]))
    assert_allclose(each.predict(Q)[:, 1], lf.fit(X, Y**2).predict(Q), atol=1e-5)


def test_a_function_in_the_span_of_a_basis_is_reproduced():
    def basis(x):
        return jnp.array([jnp.log(x[0]), jnp.sin(5 * x[1])])

    model = lf.fit(X, np.log(X[:, 0]) + np.sin(5 * X[:, 1]), H, guard=True, basis=basis)
    assert_allclose(model.gradient(Q), np.column_stack([1 / Q[:, 0], 5 * np.cos(5 * Q[:, 1])]), atol=1e-7)


@pytest.mark.parametrize(
    ("columns", "h", "options"),
    [
        ([0, 1], [0.2, 0.08], {}),
        ([0], [0.002], {}),
        ([0], [0.2], {"degree": 2}),
        ([0, 1], [[0.3, 0.0], [0.03, 0.1]], {}),
        ([0, 1], [0.2, 0.08], {"basis": jnp.sqrt}),
        ([0], [0.1], {"family": "poisson"}),
    ],
)
def test_the_lattice_keeps_its_tolerance(columns, h, options):
    (x, y), targets = skewed(5, 30_000), skewed(6, 300)[0][:, columns]
    y = np.random.default_rng(0).poisson(np.exp(y / 3)) if "family" in options else y
    quick, exact = (
        lf.fit(x[:, columns], y, np.array(h), guard=True, method=method, **options)
        for method in ("lattice", "exact")
    )
    assert quick.on_lattice(targets).mean() > 0.8
    assert_allclose(quick.predict(targets), exact.predict(targets), atol=1e-3 * y.std())


def test_a_batch_is_its_single_fits():
    data = [skewed(seed, 60 + seed) for seed in range(3)]
    batch = lf.fit_many(*zip(*data, strict=True))
    assert_allclose(batch.predict(Q), [lf.fit(x, y).predict(Q) for x, y in data], atol=1e-3)


def test_columns_that_a_dict_leaves_out_are_selected():
    frame = pd.DataFrame(X, columns=["a", "b"])
    for width in 0.3, np.inf:
        model = lf.fit(frame, Y, {"b": width})
        assert model.bandwidth[1] == width
        assert "guard" in repr(model)
        assert model.selection.score <= 1.000001 * min(
            lf.fit(frame, Y, {"b": width}, bounds={"a": (h, h)}).selection.score
            for h in model.bandwidth[0] * np.array([0.8, 1.25])
        )
    assert "guard" not in repr(lf.fit(frame, Y, {"a": 1, "b": 0.3}))
    for bounds in ({"b": 0.4}, None), {"b": (0.4, None)}:
        for select in lf.fit, lf.select_bandwidth:
            assert float(select(frame, Y, bounds=bounds).bandwidth[1]) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guard": "yes"}, "guard must be True, False or None"),
        ({"guard": True, "basis": "prefit"}, "guard does not combine with a learnt"),
        ({"bandwidth": {"x1": -1}}, "bandwidth must be positive"),
        ({"bandwidth": {"x3": 1}}, "bandwidth must have keys among"),
        ({"bandwidth": {"x1": 1}, "matrix": True}, "matrix does not combine with a bandwidth for some"),
        ({"bounds": {"x1": 1}}, r"must each be \(lower, upper\)"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(X, Y, **options)
