"""The lattice stays within its tolerance of the exact fit, or leaves a target to the exact engine."""

import designs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
X, Y = designs.sample("uniform")
Q = designs.targets(X)


def assert_near_exact(x, y, h, tolerance=1e-3, **options):
    model = lf.fit(x, y, h, tolerance=tolerance, **{"method": "lattice"} | options)
    exact, targets = lf.fit(x, y, h, **options | {"method": "exact", "dtype": None}), designs.targets(x)
    assert (abs(model.predict(targets) - exact.predict(targets)) <= tolerance * y.std(0)).all()
    assert model.on_lattice().mean() > 0.5
    return model, exact


@pytest.mark.parametrize(
    ("design", "columns", "h"),
    [(design, 1, 0.025) for design in designs.DESIGNS]
    + [(design, 2, 0.04) for design in ["normal", "gap", "clusters"]],
)
def test_every_target_is_within_the_tolerance(design, columns, h):
    model, exact = assert_near_exact(*designs.sample(design, columns=columns), h)
    assert_array_equal(model.status(), exact.status())
    assert_allclose(model.fitted, exact.fitted, atol=1e-3 * 0.8)


def test_the_lattice_agrees_with_least_squares_at_each_target():
    inside = Q[100:130]
    assert_allclose(
        lf.fit(X, Y, 0.04, method="lattice").predict(inside), reference.smooth(X, Y, inside, 0.04), atol=8e-4
    )


@pytest.mark.parametrize(
    "options",
    [
        {"degree": 0},
        {"degree": 2},
        {"basis": lambda x: jnp.array([jnp.sin(12 * x[0]), x[1], 2 * x[1]])},
        {"kernel": "tricube"},
        {"weights": np.where(X[:, 0] > 0.95, 0, np.exp(6 * X[:, 1]))},
        {"dtype": "float32"},
        {"tolerance": 2e-5},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_keep_the_tolerance(options):
    assert_near_exact(X, Y, 0.25 if "kernel" in options else 0.1, **options)


@pytest.mark.slow
def test_a_matrix_three_columns_and_many_responses_keep_the_tolerance():
    assert_near_exact(X, Y, np.array([[0.1, 0], [0.08, 0.1]]))
    assert_near_exact(*designs.sample("uniform", columns=3), 0.15)
    assert_near_exact(X[:, :1], np.sin(X[:, :1] * np.arange(1, 33)), 0.01)


def test_the_scores_and_the_gradient_are_those_of_the_exact_fit():
    model, exact = assert_near_exact(*designs.sample("normal"), 0.04)
    for name in "cv_error", "edf", "sigma":
        assert_allclose(getattr(model, name), getattr(exact, name), rtol=2e-3)
    assert_allclose(model.gradient(Q[100:200]), exact.gradient(Q[100:200]), atol=1e-2 / 0.04)


def test_few_targets_are_fitted_from_the_rows_in_reach_alone():
    x, y = designs.sample("log-normal", 60_000, 1)
    model, _ = assert_near_exact(x, y, 0.002, method="auto")
    assert not model.on_lattice(x.max())
    assert_array_equal(model.predict(x[:5]), model.fitted[:5])


def test_discrete_columns_are_fitted_once_for_each_value():
    x, y = designs.sample("ties", 40_000, 1)
    means = np.bincount(np.rint(25 * x[:, 0]).astype(int), y) / np.unique(x, return_counts=True)[1]
    assert_allclose(lf.fit(x, y, 0.005).fitted, means[np.rint(25 * x[:, 0]).astype(int)], atol=1e-3 * y.std())


def test_distant_clusters_get_a_lattice_each():
    x, y = designs.sample("uniform", 120_000, 1)
    x[::2] += 1e7
    model, _ = assert_near_exact(x, y, 0.02, method="auto")
    assert model.on_lattice().mean() > 0.99


def test_auto_is_exact_up_to_5000_rows_and_says_what_ran():
    small, large = lf.fit(X[:5000, 0], Y[:5000], 0.01), lf.fit(X[:, 0], Y, 0.01)
    assert_array_equal(small.fitted, lf.fit(X[:5000, 0], Y[:5000], 0.01, method="exact").fitted)
    assert (small.method, large.method) == ("exact", "lattice")
    assert "lattice" in str(large.summary())
    assert "lattice" not in str(small.summary())
    assert np.isnan(large.predict([0.5, np.nan])).tolist() == [False, True]
    assert large.predict([]).shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, "method must be one of"),
        ({"tolerance": 0}, "tolerance"),
        ({"devices": ["cpu"]}, "devices must be"),
        ({"method": "lattice"}, "at most 3 columns"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(np.eye(4), np.arange(4), 1, **options)


def test_a_kernel_that_jumps_is_fitted_exactly():
    assert lf.fit(X[:, 0], Y, 0.01, kernel="uniform").method == "exact"
    with pytest.raises(ValueError, match="uniform kernel"):
        lf.fit(X, Y, 0.1, kernel="uniform", method="lattice")


class TestPlan:
    x, y = designs.sample("normal", columns=1)
    plan = lf.plan(x, 0.01)

    @pytest.mark.parametrize("h", [0.02, 0.001], ids=["as planned", "too narrow"])
    def test_a_plan_works_under_jit(self, h):
        targets = designs.targets(self.x)
        fit = _planned_fit(self.x, self.y, targets, h, self.plan)
        exact = lf.local_fit(self.x, self.y, targets, h)
        assert_array_equal(fit.status, exact.status)
        assert_allclose(fit.estimate, exact.estimate, atol=1e-3 * self.y.std())

    def test_the_cv_error_is_differentiable_in_the_bandwidth(self):
        value, slope = jax.jit(jax.value_and_grad(lambda h: lf.cv_error(self.x, self.y, h, plan=self.plan)))(
            0.03
        )
        exact = reference.central_difference(lambda h: lf.cv_error(self.x, self.y, h), 0.03, 1)
        assert_allclose([value, slope], [lf.cv_error(self.x, self.y, 0.03), exact], rtol=1e-3)

    def test_a_plan_works_eagerly_even_if_it_is_loose_and_far_too_coarse(self):
        x, y, targets = X[:, 0], np.sin(900 * X[:, 0]), np.linspace(0.2, 0.8, 50)
        fit = lf.smooth(x, y, targets, 0.002, degree=0, plan=lf.plan(x, 0.3, tolerance=0.02))
        assert_allclose(fit, reference.smooth(x, y, targets, 0.002, degree=0), atol=0.02 * y.std())
        assert_allclose(lf.smooth(x, x, targets, 0.3, plan=lf.plan(x, 0.3)), targets, atol=3e-4)

    def test_a_plan_for_other_data_is_refused(self):
        with pytest.raises(ValueError, match="plan was made for X of shape"):
            lf.smooth(X, Y, Q, 0.1, plan=self.plan)
        with pytest.raises(ValueError, match="would not fit in memory"):
            lf.plan(designs.sample("uniform", columns=3)[0], 0.02, tolerance=1e-8)

    @pytest.mark.parametrize("platform", ["cuda", "tpu"])
    def test_it_lowers_with_full_precision_products(self, platform):
        plan = lf.plan(X, 0.1)
        function = jax.jit(
            jax.grad(
                lambda y, h: lf.smooth(X.astype("float32"), y, Q.astype("float32"), h, plan=plan).sum(),
                (0, 1),
            )
        )
        arguments = (jax.ShapeDtypeStruct(shape, "float32") for shape in [Y.shape, (2,)])
        text = jax.export.export(function, platforms=[platform])(*arguments).mlir_module()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert "scatter" in text
        assert all("HIGHEST, HIGHEST" in line for line in products)


@jax.jit
def _planned_fit(x, y, targets, h, plan):
    return lf.local_fit(x, y, targets, h, plan=plan)
