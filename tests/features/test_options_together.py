"""Options that are used together give what each gives alone, or what a direct computation gives."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import localfit as lf

generator = np.random.default_rng(0)
X, Q = generator.uniform(size=200), np.linspace(0.05, 0.95, 10)
MEANS = np.exp(1.5 + np.sin(np.outer(X, [11, 3])))
COUNTS = generator.poisson(MEANS)
WILD = COUNTS + 80 * (np.arange(200)[:, None] % 25 == [3, 11])

FRAME = pd.DataFrame({"a": X, "g": generator.choice(list("pqr"), 200), "b": generator.uniform(size=200)})
SHIFTED = np.sin(6 * X + 6 * FRAME.b.to_numpy()) + (FRAME.g == "p").to_numpy() + generator.normal(0, 0.2, 200)


def results(model):
    limits = model.interval(Q)
    fits = model.fitted, model.predict(Q), model.gradient(Q), limits.lower, limits.upper, limits.sigma
    return *fits, model.edf, model.sigma, model.r_squared, model.cv_error


@pytest.mark.parametrize(
    "options", [{"robust": True}, {"family": "poisson", "bandwidth": "cv"}, {"span": "cv"}], ids=str
)
def test_each_response_is_fitted_as_it_is_alone(options, tmp_path):
    y = WILD if "robust" in options else COUNTS
    model = lf.fit(X, y, **options)
    for j in range(2):
        alone = lf.fit(X, y[:, j], **options)
        for both, one in zip(results(model), results(alone), strict=True):
            assert_allclose(both[..., j], one, rtol=1e-9)
        assert_array_equal((model.span or model.bandwidth)[j], alone.span or alone.bandwidth)
        assert alone.robustness is None or (model.robustness[:, j] == alone.robustness).all()
        held_out = [
            next(text for name, text in each.summary().lines if "held" in name) for each in (model, alone)
        ]
        assert held_out[0].split(", ")[j] == held_out[1]
    model.save(tmp_path / "model")
    given = options | (
        {"span": model.span} if model.span else {"bandwidth": model.bandwidth, "guard": "robust" in options}
    )
    for again in lf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), lf.fit(X, y, **given):
        assert_allclose(again.predict(Q), model.predict(Q), rtol=1e-12)


def test_such_a_model_is_drawn_and_traced_like_any_other():
    model, alone = (lf.fit(X, y, span="cv") for y in (COUNTS, COUNTS[:, 1]))
    assert_allclose(jax.jit(lambda f: f(Q))(model.function), model.predict(Q), rtol=1e-9)
    for plot in lambda m, j: m.plot_selection(response=j), lambda m, j: m.plot(response=j, band=None):
        assert_allclose(*(plot(*each).lines[0].get_xydata() for each in ((model, 1), (alone, 0))))
    pyplot.close("all")


@pytest.mark.parametrize("setting", ["bandwidth", "span"])
def test_a_shared_window_has_the_least_mean_log_score(setting):
    def score(value):
        return np.prod([lf.fit(X, y, family="poisson", **{setting: value}).cv_error for y in COUNTS.T])

    model = lf.fit(X, COUNTS, family="poisson", shared=True, **{setting: "cv"})
    best = model.span or model.bandwidth
    assert model.cv_error.prod() == pytest.approx(score(best), rel=1e-8)
    assert score(best) < min(score(0.85 * best), score(1.15 * best))


def test_a_shared_robust_bandwidth_is_that_of_the_rows_that_are_kept():
    model = lf.fit(X, WILD, "cv", robust=True, shared=True)
    assert not model.robustness[WILD > COUNTS].any()
    assert_allclose(lf.select_bandwidth(X, WILD, robust=True, shared=True).bandwidth, model.bandwidth)

    def score(h):
        kept = (model.robustness > 0).T
        return np.prod(
            [reference.linear_cv_errors(X[k], y[k], [h]) for y, k in zip(WILD.T, kept, strict=True)]
        )

    assert score(model.bandwidth) < min(score(0.95 * model.bandwidth), score(1.05 * model.bandwidth))


@pytest.mark.parametrize("criterion", ["gcv", "aicc"])
def test_a_likelihoods_criteria_charge_its_deviance_for_its_degrees_of_freedom(criterion):
    x, y, poisson = X[:60], COUNTS[:60, 0], sm.families.Poisson()
    means, edf = [], 0
    for target in x:
        weights = np.exp(-(((x - target) / 0.06) ** 2) / 2)
        fit = sm.GLM(y, sm.add_constant(x - target), poisson, var_weights=weights).fit(tol=1e-12)
        means.append(np.exp(fit.params[0]))
        edf += means[-1] * fit.cov_params()[0, 0]
    deviance, null = (poisson.deviance(y, mean) for mean in (np.array(means), np.full(60, y.mean())))
    charge = (1 - edf / 60) ** -2 if criterion == "gcv" else np.exp((60 + edf) / (58 - edf) - 1)
    expected = np.sqrt((deviance + (charge - 1) * max(deviance, 60)) / null)
    assert lf.cv_error(x, y, 0.06, family="poisson", criterion=criterion) == pytest.approx(expected, rel=1e-6)


def test_gcv_does_not_interpolate_rare_events():
    y = np.random.default_rng(1).poisson(0.1, 200)
    model = lf.fit(X, y, "gcv", family="poisson")
    assert model.edf < 8
    assert model.selection.score == pytest.approx(
        lf.cv_error(X, y, model.bandwidth, family="poisson", criterion="gcv")
    )


def test_a_likelihoods_plug_in_bandwidth_is_near_the_best():
    def loss(bandwidth):
        fitted = lf.fit(X, COUNTS[:, 0], bandwidth, family="poisson").fitted
        return sm.families.Poisson().deviance(MEANS[:, 0], fitted)

    assert loss("plugin") < 1.25 * min(map(loss, np.geomspace(0.02, 0.1, 8)))


def test_a_robust_likelihood_sets_wild_counts_aside_and_keeps_rare_ones():
    wild = WILD[:, 0] > COUNTS[:, 0]
    model = lf.fit(X, WILD[:, 0], 0.04, family="poisson", robust=True)
    clean = lf.fit(X[~wild], COUNTS[~wild, 0], 0.04, family="poisson")
    assert_array_equal(model.robustness == 0, wild)
    assert_allclose(model.predict(Q), clean.predict(Q), rtol=0.02)
    assert_allclose(model.interval(Q).se, clean.interval(Q).se, rtol=0.1)
    assert_allclose(lf.smooth(X, WILD[:, 0], Q, 0.04, family="poisson", robust=True), model.predict(Q))
    crowded = lf.fit(X, COUNTS[:, 0] + 80 * (np.arange(200) % 8 == 0), 0.04, family="poisson", robust=True)
    assert not crowded.robustness[::8].any()
    rare = np.random.default_rng(1).poisson(0.15, 200)
    for unit in 1, 1e-3:
        fits = (
            lf.fit(X, unit * rare, 0.2, family="poisson", robust=each).fitted.mean() for each in (True, False)
        )
        assert next(fits) == pytest.approx(next(fits), rel=0.03)


def by_level(target, smoothing):
    return np.where(FRAME.g == target.g, 1 - smoothing, smoothing / 2)


def test_a_span_finds_neighbours_by_the_numeric_columns():
    model, x = lf.fit(FRAME, SHIFTED, span=0.15), FRAME[["a", "b"]].to_numpy()
    scale, smoothing = np.sort(x, axis=0)[20:-20].std(0, ddof=1), model.bandwidth["g"]
    targets = FRAME[:5].assign(a=Q[:5])
    for target, found in zip(targets.itertuples(), model.predict(targets), strict=True):
        at = np.array([target.a, target.b])
        h = np.sort(np.linalg.norm((x - at) / scale, axis=1))[29] * scale / 2.5
        assert found == pytest.approx(
            reference.smooth(x, SHIFTED, [at], h, weights=by_level(target, smoothing))[0]
        )
    scores = [
        lf.fit(FRAME, SHIFTED, {"g": each}, span=0.15).cv_error for each in (smoothing, 0, 0.01, 0.1, 2 / 3)
    ]
    assert model.cv_error == pytest.approx(scores[0])
    assert model.cv_error < 1.005 * min(scores)
    assert lf.fit(FRAME, SHIFTED, span="cv").cv_error < 1.005 * model.cv_error
    above, below = (model.predict(targets.assign(a=targets.a + step)) for step in (1e-6, -1e-6))
    assert_allclose(model.gradient(targets)[:, 0], (above - below) / 2e-6, rtol=1e-5)


def test_a_matrix_mixes_the_numeric_columns():
    model, x = lf.fit(FRAME, SHIFTED, "cv", matrix=True), FRAME[["a", "b"]].to_numpy()
    matrix, smoothing = model.bandwidth[::2, ::2], model.bandwidth[1, 1]
    assert not model.bandwidth[[0, 1, 1, 2], [1, 0, 2, 1]].any()
    assert model.cv_error < 0.95 * lf.fit(FRAME, SHIFTED, "cv").cv_error
    expected = [
        reference.smooth(x, SHIFTED, [at], matrix, weights=by_level(target, smoothing))[0]
        for target, at in zip(FRAME[:9].itertuples(), x, strict=False)
    ]
    again = lf.fit(FRAME, SHIFTED, model.bandwidth)
    assert_allclose([model.fitted[:9], again.fitted[:9]], [expected] * 2, atol=1e-7)
    assert again.cv_error == pytest.approx(model.cv_error)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, COUNTS > 4, {"robust": True, "family": "binomial"}, "all 0 or 1"),
        (X, COUNTS, {"span": lf.PerResponse([0.3])}, "a value for each of the 2"),
        (FRAME[["g"]], SHIFTED, {"span": 0.3}, "no distances"),
        (FRAME, SHIFTED, {"span": 0.3, "bandwidth": {"a": 1}}, "a dict of λ"),
        (FRAME, SHIFTED, {"bandwidth": "plugin"}, "levels have none"),
        (FRAME, SHIFTED, {"bandwidth": np.tri(3) / 2}, "no direction to mix"),
    ],
)
def test_what_has_no_meaning_is_refused(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        lf.fit(x, y, **options)
