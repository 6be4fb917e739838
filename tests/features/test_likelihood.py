"""Local likelihood against statsmodels' GLM at each target."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import localfit as lf

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
Q = np.linspace(0.05, 0.95, 10)


def truth(family, x):
    return expit(2 * np.sin(7 * x)) if family == "binomial" else np.exp(1 + 1.5 * np.sin(7 * x))


def draw(family, seed, rows=400):
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=rows)
    return x, generator.binomial(1, truth(family, x)) if family == "binomial" else generator.poisson(
        truth(family, x)
    )


def glm(family, x, y, target, h, weights=1.0):
    weights = weights * np.exp(-(((x - target) / h) ** 2) / 2)
    return (
        sm.GLM(y, sm.add_constant(x - target), FAMILIES[family], var_weights=weights).fit(tol=1e-13).params[0]
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fit_its_gradient_and_its_score_are_a_glms(family):
    x, y = draw(family, 0, 80)
    model, mean = lf.fit(x, y, 0.15, family=family), FAMILIES[family].link.inverse
    expected = np.array([glm(family, x, y, target, 0.15) for target in Q])
    assert_allclose(model.predict(Q, link=True), expected, atol=1e-9)
    assert_allclose(model.predict(Q), mean(expected), rtol=1e-9)
    differences = (model.predict(Q + 1e-5) - model.predict(Q - 1e-5)) / 2e-5
    assert_allclose(model.gradient(Q)[:, 0], differences, rtol=1e-5, atol=1e-6)
    left_out = [glm(family, np.delete(x, i), np.delete(y, i), x[i], 0.15) for i in range(80)]
    deviances = [FAMILIES[family].deviance(y, mu) for mu in (mean(np.array(left_out)), np.full(80, y.mean()))]
    assert model.cv_error == pytest.approx(np.sqrt(deviances[0] / deviances[1]), rel=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_selection_minimises_the_deviance_and_intervals_cover(family):
    x, y = draw(family, 0)
    model = lf.fit(x, y, "cv", family=family)
    assert model.cv_error <= min(lf.fit(x, y, h, family=family).cv_error for h in np.geomspace(0.02, 0.3, 12))
    covered = []
    for seed in range(40):
        fitted = lf.fit(*draw(family, seed), model.bandwidth, family=family)
        limits = [fitted.interval(Q, kind=kind) for kind in ("pointwise", "uniform")]
        covered.append([(each.lower < truth(family, Q)) & (truth(family, Q) < each.upper) for each in limits])
    assert 0.92 < np.mean(covered, axis=(0, 2))[0] < 0.985
    assert np.all(covered, axis=2)[:, 1].mean() >= 0.875
    on_link, mapped = model.interval(Q, link=True), model.interval(Q)
    assert_allclose(FAMILIES[family].link.inverse(on_link.upper), mapped.upper)
    assert_allclose(on_link.upper - on_link.corrected, 1.96 * on_link.se, rtol=0.01)


def test_proportions_with_trials_are_their_rows():
    x, y = draw("binomial", 1)
    values, trials = np.unique(x.round(1), return_counts=True)
    shares = np.array([y[x.round(1) == value].mean() for value in values])
    grouped = lf.fit(values, shares, 0.15, family="binomial", trials=trials)
    assert_allclose(grouped.predict(Q), lf.fit(x.round(1), y, 0.15, family="binomial").predict(Q), rtol=1e-9)


def test_rare_events_in_many_trials():
    x, events = np.linspace(0, 1, 20), np.r_[[0] * 10, 10, 8, 12, 9, 11, 10, 13, 7, 10, 10]
    shares = lf.fit(x, events / 1000, 0.02, family="binomial", trials=1000)
    rates = [lf.fit(x, unit * events, 0.02, family="poisson") for unit in (1, 1e-6)]
    with pytest.warns(lf.WindowWarning, match="separated"):
        limits, *means = shares.interval([0.1]), *(model.predict(Q) for model in rates)
    assert limits.lower[0] < 1e-9 < limits.estimate[0] < 0.005
    assert_allclose(means[1], 1e-6 * means[0], rtol=1e-6)
    # The same trials as a table of 0/1 rows with counts.
    counts = np.r_[events + 100, 900 - events]
    table = lf.fit(np.tile(x, 2), np.repeat([1, 0], 20), np.inf, family="binomial", trials=counts)
    plain = sm.GLM(counts.reshape(2, -1).T, np.vander(x - 0.5, 3), sm.families.Binomial()).fit()
    assert table.interval(0.5, link=True).se == pytest.approx(plain.bse[2], rel=0.03)


def test_a_far_target_is_not_taken_for_separation():
    x, y = draw("binomial", 0)
    model = lf.fit(x, y, np.inf, family="binomial")
    with pytest.warns(lf.WindowWarning, match="^2 of 2 targets have too few rows"):
        estimates = model.predict([-100, 100], link=True)
    assert_allclose(estimates, [glm("binomial", x, y, at, np.inf) for at in (-100, 100)])


def test_the_scale_of_weights_changes_no_interval_and_trials_do():
    x, y = draw("binomial", 0)
    counts = np.random.default_rng(0).integers(990, 1010, len(x))
    options = {}, {"weights": counts}, {"weights": 1.0001 * counts}, {"trials": counts}
    plain, whole, scaled, trials = (
        lf.fit(x, y, 0.1, family="binomial", **each).interval(Q, link=True).se for each in options
    )
    assert_allclose(whole, scaled, rtol=1e-9)
    assert_allclose(whole, plain, rtol=0.01)
    assert_allclose(trials, plain / 1000**0.5, rtol=0.01)


def test_rows_with_no_trials_or_missing_ones_are_left_out():
    (x, y), trials = draw("binomial", 0), np.r_[0, np.nan, np.full(398, 2)]
    model = lf.fit(x, np.r_[np.nan, y[1:]], 0.1, family="binomial", trials=trials, missing="drop")
    assert_allclose(
        model.interval(Q).upper, lf.fit(x[2:], y[2:], 0.1, family="binomial", trials=2).interval(Q).upper
    )


def test_huge_and_overdispersed_counts():
    x, y = draw("poisson", 2)
    model, scaled = (lf.fit(x, counts, 0.04, family="poisson") for counts in (y, 1e6 * y))
    assert_allclose(scaled.predict(Q), 1e6 * model.predict(Q), rtol=1e-8)
    assert_allclose(scaled.interval(Q, link=True).se, model.interval(Q, link=True).se, rtol=1e-5)
    assert model.sigma == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("family", "y"), [("binomial", np.arange(20) > 9), ("poisson", np.zeros(20))])
def test_separation_gives_a_finite_marked_answer(family, y):
    model = lf.fit(np.arange(20), y, 2, family=family)
    with pytest.warns(lf.WindowWarning, match="separated") as caught:
        estimates = model.predict([0, 9.5, 19], link=True)
    assert len(caught) == 1
    assert (model.status([0, 19]) == lf.Status.SEPARATED).all()
    assert -20 < estimates[0] < -3
    assert_allclose(
        estimates,
        lf.fit(np.arange(20), y, 2, family=family, guard=True).predict([0, 9.5, 19], link=True),
        atol=1e-6,
    )
    assert_allclose(estimates[0], estimates[2] * (-1 if y.any() else 1))


def test_large_data_is_within_the_tolerance():
    x, y = draw("binomial", 3, 20_000)
    model = lf.fit(x, y, 0.03, family="binomial")
    assert model.method == "lattice"
    assert_allclose(model.predict(Q), [expit(glm("binomial", x, y, target, 0.03)) for target in Q], atol=5e-4)


def test_bad_settings_are_refused():
    x, y = draw("poisson", 0)
    for response, options, message in [
        (y, {"family": "binomial"}, "from 0 to 1"),
        (-y, {"family": "poisson"}, "negative"),
        (y, {"family": "poisson", "trials": 2}, "trials would have no effect"),
        (y > 2, {"family": "binomial", "trials": -1}, "trials must be finite and not negative"),
        (y > 2, {"family": "binomial", "trials": [1, 2]}, r"trials must be a number or have shape \(400,\)"),
        (y, {"family": "gamma"}, "family must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            lf.fit(x, response, **options)
    with pytest.raises(ValueError, match="'prediction' is not available"):
        lf.fit(x, y, 0.1, family="poisson").interval(Q, kind="prediction")
