"""Drawn combinations give the reference's answer, or mark the target; never a silent NaN or wrong number."""

import numpy as np
import pytest
import stress_cases

import localfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")

SMALL, LARGE = (30, 500), (6_500, 12_000)


def check(case):
    """Gives how many targets were compared."""
    model = lf.fit(case.container(case.x), case.container(case.y), **case.options)
    found, marks = model.predict(case.container(case.targets)), model.status(case.targets)
    assert np.isfinite(found).all()
    rough = model.on_lattice(case.targets) | (case.options["dtype"] == "float32")
    compared = 0
    for target, value, mark, allowed in zip(
        case.targets, found, marks, np.where(rough, 1e-3, 1e-6), strict=True
    ):
        if (answer := stress_cases.expected(case, target)) is not None:
            assert mark in (lf.Status.OK, lf.Status.THIN)
            assert abs(value - answer) <= allowed * (
                case.y.std()
                + abs(answer - case.y.mean()) * (allowed < 1e-3 or case.options["dtype"] == "float32")
            )
            compared += 1
    return compared


@pytest.mark.parametrize(
    ("rows", "columns", "options"),
    [
        (SMALL, 1, {}),
        (SMALL, 2, {}),
        (SMALL, 2, {"dtype": "float32"}),
        (SMALL, 2, {"span": True, "kernel": "tricube"}),
        (SMALL, 1, {"family": "binomial"}),
        (LARGE, 1, {}),
    ],
    ids=str,
)
def test_drawn_data_and_options_give_the_reference(rows, columns, options):
    seeds = range(30 if rows == SMALL else 10)
    assert sum(check(stress_cases.draw(seed, rows, columns, **options)) for seed in seeds) > 5 * len(seeds)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_so_do_drawn_kernels_degrees_and_families(seed):
    g = np.random.default_rng(seed)
    options = {
        "kernel": str(g.choice(["gaussian", "tricube", "epanechnikov", "uniform"])),
        "degree": int(g.integers(3)),
        "family": str(g.choice(["gaussian", "gaussian", "binomial", "poisson"])),
        "dtype": str(g.choice(["float64", "float64", "float32"])),
        "span": g.random() < 0.4,
    }
    rows, columns = SMALL if seed % 3 else LARGE, int(g.choice([1, 2, 3]))
    assert sum(check(stress_cases.draw(10 * seed + i, rows, columns, **options)) for i in range(10)) > 0
