import jax
import numpy as np
import pytest
import reference
from surfaces import TARGETS, draw, error

import localfit as lf
from localfit._selection.objective import Score

H = np.array([0.15, 0.3])


def two_stages(x, y, targets, first=H, second=H, degree=1):
    """Section 5, by one least-squares problem per target."""
    values, at_targets = (reference.smooth(x, y, points, first, degree=degree) for points in (x, targets))
    roots = np.exp(-(((x[None] - targets[:, None]) / second) ** 2).sum(2) / 4)
    designs = (
        np.stack(np.broadcast_arrays(1.0, values[None] - at_targets[:, None]), axis=2) * roots[..., None]
    )
    return np.array([np.linalg.lstsq(a, root * y)[0][0] for a, root in zip(designs, roots, strict=True)])


def held_out_residuals(x, y, fold, **options):
    residuals = y.copy()
    for held in (fold == k for k in np.unique(fold)):
        residuals[held] -= two_stages(x[~held], y[~held], x[held], **options)
    return residuals


@pytest.fixture(scope="module")
def rule():
    x, y = draw(0, rows=60)
    return x, y, lf.fit(x, y, H, basis="prefit")


@pytest.fixture(scope="module")
def jacobian(rule):
    """Of the fit at the rows and then the targets, in y."""
    x, y, _ = rule
    points = np.vstack([x, TARGETS[:10]])
    start = two_stages(x, y, points)
    return np.stack(
        [(two_stages(x, y + 1e-6 * row, points) - start) / 1e-6 for row in np.eye(len(y))], axis=1
    )


def test_a_given_bandwidth_serves_both_stages_as_in_the_paper(rule):
    x, y, model = rule
    np.testing.assert_allclose(model.predict(TARGETS), two_stages(x, y, TARGETS), atol=1e-9)
    np.testing.assert_array_equal(model.bandwidth, H)


def test_the_first_fit_is_a_differentiable_basis_function(rule):
    x, y, model = rule
    point, direction = TARGETS[0], np.array([0.6, 0.8])

    def first(point):
        return reference.smooth(x, y, [point], H)[0]

    value, slope = jax.jit(lambda point: jax.jvp(model.basis, (point,), (direction,)))(point)
    assert value[0] == pytest.approx(first(point))
    assert slope[0] == pytest.approx(reference.central_difference(first, point, direction), rel=1e-6)


def test_the_gradient_passes_through_both_stages(rule):
    x, y, model = rule
    expected = reference.central_difference(lambda at: two_stages(x, y, at), TARGETS, np.array([1.0, 0]))
    np.testing.assert_allclose(model.gradient(TARGETS)[:, 0], expected, atol=1e-6)


def test_cv_error_leaves_each_group_out_of_both_stages(rule):
    x, y, _ = rule
    groups = np.arange(len(y)) % 5
    expected = np.linalg.norm(held_out_residuals(x, y, groups)) / np.linalg.norm(y)
    assert lf.fit(x, y, H, basis="prefit", groups=groups).cv_error == pytest.approx(expected)


def test_the_search_descends_on_a_score_that_leaves_each_fold_out_of_both_stages():
    x, y = draw(1, rows=100)
    folded = lf.fit(x, y, H, basis="prefit")._state.average.folded
    point, direction = np.log([0.2, 0.5, 0.15, 0.4]), np.array([0.5, -0.3, 0.7, 0.4])

    def residuals(point):
        second, first = np.exp(point).reshape(2, 2) * np.ptp(x, axis=0)
        return held_out_residuals(x, y, folded.fold, first=first, second=second, degree=2)

    crossfit = folded.crossfit
    bases = crossfit.first_stage(2, lf._window.Window(np.exp(-point[2:]) / np.ptp(x, axis=0)))
    found = crossfit.residuals(crossfit.on_bases(bases), point[:2])
    np.testing.assert_allclose(found, residuals(point), atol=1e-8)
    slope = reference.central_difference(lambda at: np.log(np.linalg.norm(residuals(at))), point, direction)
    gradient = Score(crossfit.on_first_stage(2), crossfit.width)(point[None], True)[1][0]
    assert gradient @ direction == pytest.approx(slope, rel=1e-4)


def test_edf_counts_what_the_first_stage_took_from_y(rule, jacobian):
    _, _, model = rule
    fixed = model._state.at_rows().leverage.sum()
    assert model.edf == pytest.approx(np.trace(jacobian), rel=0.08)
    assert fixed < 0.85 * np.trace(jacobian)


def test_standard_errors_are_those_of_both_stages_with_the_residuals_fitted_again(rule, jacobian):
    _, y, model = rule
    own, new = jacobian[: len(y)], jacobian[len(y) :]
    found = model.interval(TARGETS[:10], equal_variance=True)
    expected = found.sigma * np.linalg.norm(2 * new - new @ own, axis=1)
    np.testing.assert_allclose(found.se, expected, rtol=0.2)
    assert np.median(abs(-found.bias - new @ (y - model.fitted)) / found.se) < 0.1


def test_tuning_both_stages_beats_local_linear():
    def ripples(x):
        return np.cos(8 * np.hypot(x[:, 0] - 0.5, x[:, 1] - 0.5))

    data = [draw(seed, rows=400, function=ripples) for seed in range(3)]
    plain, prefit = (sum(error(lf.fit(x, y, basis=b), x, ripples) for x, y in data) for b in (None, "prefit"))
    assert prefit < 0.9 * plain
