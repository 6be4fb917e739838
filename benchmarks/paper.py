"""Reproduce Einbeck (2002): Table 1, the figures of section 5, and the comparison of Figure 4.

As in the paper, bandwidths are at most 1 and minimise the true RSE, which no user could do.
"""

import argparse
from itertools import product

import jax
import numpy as np
from scipy.optimize import minimize

import localfit as lf
from localfit._inputs.terms import basis_values
from localfit._kernels import Weighting
from localfit._paper import TABLE_1, draw, surface
from localfit._smoother.smoother import Points, prepare
from localfit._smoother.widening import fit_widening
from localfit._window import Window

SECTION_5 = {
    "second fit on the optimal local linear fit": ("0.29, 0.20", 0.143),
    "local linear at twice its optimum": ("0.06, 0.08", 0.318),
    "second fit on that": ("", 0.122),
}
"""The paper's bandwidths and RSE."""


def rse(estimate, x):
    return np.linalg.norm(estimate - surface(x)) / np.linalg.norm(surface(x))


def best_fit(x, y, values):
    """The best bandwidth for a basis with these values at the rows, and its RSE."""
    points = Points(x, values)
    smoother = prepare(points, y[:, None], np.ones(len(y)), Weighting("gaussian"), 1, np.dtype(float), None)

    def error(logs):
        return rse(fit_widening(smoother, points, Window(np.exp(-logs))).estimate[:, 0], x)

    start = np.array(
        min(product(np.log([0.03, 0.1, 0.3, 1.0]), repeat=2), key=lambda logs: error(np.array(logs)))
    )
    options = {"initial_simplex": start - [[0, 0], [0.3, 0], [0, 0.3]], "xatol": 0.02, "fatol": 1e-5}
    found = minimize(error, start, method="Nelder-Mead", bounds=[(np.log(0.01), 0)] * 2, options=options)
    return np.exp(found.x), found.fun


def table_1(x, y):
    return [best_fit(x, y, basis_values(row.basis, x, "rows")) for row in TABLE_1.values()]


def section_5(x, y):
    optimal = best_fit(x, y, x)[0]
    first, doubled = (lf.fit(x, y, factor * optimal).fitted for factor in (1, 2))
    return [best_fit(x, y, first[:, None]), (2 * optimal, rse(doubled, x)), best_fit(x, y, doubled[:, None])]


def figure_4(x, y):
    optimal, error = best_fit(x, y, x)
    return error, rse(lf.fit(x, y, 2 * optimal, basis="prefit").fitted, x)


def show(title, paper, results):
    """`results` has a bandwidth and an RSE for each draw and each of the paper's rows."""
    print(
        f"\n| {title} | Paper's h | Median h | Paper's RSE | Mean RSE ± sd | Range |\n|---|---|---|---|---|---|"
    )
    for (label, (bandwidth, value)), row in zip(paper.items(), zip(*results, strict=True), strict=True):
        bandwidths, errors = map(np.array, zip(*row, strict=True))
        ours = "{:.3f}, {:.3f}".format(*np.median(bandwidths, axis=0))
        spread = f"{errors.mean():.3f} ± {errors.std():.3f} | {errors.min():.3f} to {errors.max():.3f}"
        print(f"| {label} | {bandwidth} | {ours} | {value:.3f} | {spread} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("--draws", type=int, default=20, help="for Table 1 and section 5 (default: 20)")
    parser.add_argument("--boxplot-draws", type=int, default=200, help="for Figure 4 (default: 200)")
    options = parser.parse_args(arguments)
    data = [draw(seed) for seed in range(options.draws)]
    rows = {
        f"{key}) {row.label}": ("{:.2f}, {:.2f}".format(*row.bandwidth), row.rse)
        for key, row in TABLE_1.items()
    }
    with jax.enable_x64(True):
        show("Table 1", rows, [table_1(*each) for each in data])
        show("Section 5", SECTION_5, [section_5(*each) for each in data])
        errors = np.array([figure_4(*draw(seed)) for seed in range(options.boxplot_draws)])
    print(
        "\n| Figure 4 | Least | Lower quartile | Median | Upper quartile | Greatest |\n|---|---|---|---|---|---|"
    )
    for label, column in zip(("local linear at its optimum", "pre-fit at twice that"), errors.T, strict=True):
        print(f"| {label} |", *(f"{value:.3f} |" for value in np.quantile(column, [0, 0.25, 0.5, 0.75, 1])))
    print(f"\nThe pre-fit is better in {(errors[:, 1] < errors[:, 0]).sum()} of {len(errors)} draws.")


if __name__ == "__main__":
    main()
