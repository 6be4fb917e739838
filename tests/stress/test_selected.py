"""On awkward designs, every result of a selected fit is finite and agrees with the others, or is refused."""

import numpy as np
import pytest
import reference
import stress_cases
from numpy.testing import assert_allclose

import localfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")


def check(case, **options):
    options = {"weights": case.options.get("weights")} | options
    model, inside = lf.fit(case.x, case.y, **options), case.targets[:6]
    for values in model.fitted, model.cv_error, model.edf, model.r_squared, model.gradient(case.targets):
        assert np.isfinite(values).all()
    # A selected fit is never much worse than a straight line, which is among its choices.
    used = np.ones(len(case.y), bool) if options["weights"] is None else options["weights"] > 0
    assert np.median(abs(model.residuals[used])) <= 1.2 * case.y[used].std()
    limits = model.interval(case.targets)
    assert np.isfinite(limits.se).all()
    assert (limits.lower <= limits.upper).all()
    assert_allclose(limits.estimate[:6], model.predict(inside), atol=2e-3 * case.y.std())
    return model


@pytest.mark.parametrize("seed", range(10))
def test_a_selected_bandwidth_scores_as_the_reference_says(seed):
    case = stress_cases.draw(seed, (40, 200), 1)
    check(case)
    model = check(case, bandwidth="cv", weights=None)
    if case.design in ("uniform", "skewed", "clustered", "correlated"):
        assert_allclose(
            model.cv_error, reference.cv_error(case.x, case.y, model.bandwidth), rtol=1e-4, atol=1e-6
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": "cv"},
        {"bandwidth": "aicc", "degree": 2},
        {"bandwidth": "plugin"},
        {"matrix": True},
        {"span": "cv"},
        {"robust": True},
    ]
    + [{"basis": name} for name in ("prefit", "additive", "auto")],
    ids=str,
)
def test_every_procedure_copes(seed, options):
    check(stress_cases.draw(seed, (40, 300), 2), **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_the_search_of_large_data_does_as_well_as_that_of_a_part(seed):
    case = stress_cases.draw(seed, (6_500, 12_000), 2)
    whole, part = lf.fit(case.x, case.y), lf.fit(case.x[::5], case.y[::5])
    errors = [np.quantile(abs(model.predict(case.x[1::5]) - case.y[1::5]), 0.9) for model in (whole, part)]
    assert errors[0] <= 1.03 * errors[1] + 1e-3 * case.y.std()
