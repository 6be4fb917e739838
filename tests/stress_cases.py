"""Seeded draws of options, dtypes and awkward designs, with the reference's answer for each."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import reference
from scipy.special import expit

DESIGNS = {
    "uniform": lambda g, x: x,
    "skewed": lambda g, x: np.exp(4 * x) / 20,
    "clustered": lambda g, x: 0.1 * x + g.integers(3, size=(len(x), 1)) / 2,
    "rounded": lambda g, x: x.round(1),
    "half zeros": lambda g, x: np.maximum(x - 0.5, 0),
    "correlated": lambda g, x: x[:, :1] + 0.02 * x,
    "copied column": lambda g, x: x[:, np.r_[0, : x.shape[1] - 1]],
    "constant column": lambda g, x: x * (np.arange(x.shape[1]) != 1),
    "outlier": lambda g, x: x * np.where(np.arange(len(x)) == 3, 1e4, 1)[:, None],
    "sorted": lambda g, x: np.sort(x, axis=0) + 0.3 * x * (np.arange(x.shape[1]) > 0),
}

CONTAINERS = (
    lambda a: a,
    np.asfortranarray,
    lambda a: a.tolist(),
    lambda a: a.repeat(2, axis=0)[::2],
    lambda a: a.astype(">f8"),
    jnp.asarray,
)


class Case(NamedTuple):
    design: str
    x: np.ndarray
    y: np.ndarray
    targets: np.ndarray
    options: dict
    container: object


def draw(seed, rows, columns, *, kernel="gaussian", degree=1, family="gaussian", dtype="float64", span=False):
    """The keywords are compiled for; all else is drawn."""
    g = np.random.default_rng([seed, columns, degree])
    design, rows = list(DESIGNS)[seed % len(DESIGNS)], int(g.integers(*rows))
    x = DESIGNS[design](g, g.uniform(size=(rows, columns)))
    signal = np.sin(5 * x[:, 0]) + x[:, -1].clip(-2, 2)
    y = {
        "gaussian": (signal + g.normal(0, g.choice([0, 0.3]), rows)) * 10.0 ** g.choice([-9, 0, 9]),
        "binomial": g.binomial(1, expit(signal - 0.5)),
        "poisson": g.poisson(np.exp(signal)),
    }[family].astype(float)
    inside = x[g.integers(rows, size=12)]
    targets = np.vstack([inside[:6], inside[6:] + g.normal(0, 0.03, (6, columns)), x[3], x.min(0) - 0.3])
    unit = 10.0 ** g.choice([-7, 0, 0, 7], columns)
    shift = g.choice([0, 0, 1e4], columns)
    width = (
        g.choice([0.3, 1, 1, 3])
        * (40 * (degree + 1) / rows) ** (1 / columns)
        / (3 if kernel == "gaussian" else 1.3)
    )
    options = {"kernel": kernel, "degree": degree, "family": family, "dtype": dtype}
    if span:
        options["span"] = g.choice([0.05, 0.2, 0.75, 1.0, 2.0])
    else:
        options["bandwidth"] = width * unit * g.choice([0.7, 1, 1.5, np.inf], columns, p=[0.3, 0.3, 0.3, 0.1])
    if g.random() < 0.5:
        options["weights"] = g.choice([0, 0.5, 1, 20], rows) * 10.0 ** g.choice([-12, 0, 12])
    container = CONTAINERS[g.integers(len(CONTAINERS))]
    return Case(design, (x + shift) * unit, y, (targets + shift) * unit, options, container)


def expected(case, target):
    """The estimate by least squares or Newton's method in NumPy; None where the window hardly determines it."""
    options, weights = case.options, case.options.get("weights", np.ones(len(case.y)))
    x, y, weights = (array[weights > 0] for array in (case.x, case.y, weights / weights.max()))
    h = options.get("bandwidth")
    if h is None:
        trim = int(np.ceil(0.1 * len(x)))
        scale = np.sort(x, axis=0)[trim:-trim].std(0, ddof=1)
        scale = np.where(np.ptp(x, axis=0) > 0, scale, 1)
        distance = np.sort(np.linalg.norm((x - target) / scale, axis=1))
        radius = (
            distance[min(int(len(x) * options["span"] + 1e-5), len(x)) - 1] * max(options["span"], 1) ** 0.5
        )
        h = max(radius, 1e-9) * scale / (2.5 if options["kernel"] == "gaussian" else 1)
    size = np.linalg.norm((x - target) / h, axis=1)
    if options["kernel"] == "uniform" and (abs(size - 1) < 1e-5).any() and "span" not in options:
        return None
    weights = weights * reference.SHAPES[options["kernel"]](np.where(abs(size - 1) < 1e-12, 1, size))
    design = reference.terms((x - target)[weights > 0], options["degree"])
    y, weights = y[weights > 0], weights[weights > 0]
    if weights.sum() < 1e-100:
        return None
    design = design[:, abs(design).max(0) > 0]
    design = design / np.sqrt(weights @ design**2 / weights.sum() + 1e-300)
    _, sizes, turn = np.linalg.svd(design * np.sqrt(weights)[:, None], full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    if (
        sizes[kept][-1] < (1e-4 if options["dtype"] == "float64" else 0.03) * sizes[0]
        or (turn[kept, 0] ** 2).sum() < 1 - 1e-9
    ):
        return None
    design, row = design @ turn[kept].T, turn[kept, 0]
    if options["family"] == "gaussian":
        return row @ np.linalg.lstsq(design * np.sqrt(weights)[:, None], y * np.sqrt(weights))[0]
    mean = expit if options["family"] == "binomial" else lambda eta: np.exp(eta.clip(-50, 50))
    coefficients = np.zeros(len(row))
    for _ in range(25):
        mu = mean(design @ coefficients)
        information = (
            design.T * (weights * (mu * (1 - mu) if options["family"] == "binomial" else mu)) @ design
        )
        if np.linalg.cond(information) > 1e7:
            return None
        coefficients += (step := np.linalg.solve(information, design.T @ (weights * (y - mu))))
        if abs(step).max() < 1e-9:
            return mean(row @ coefficients) if abs(row @ coefficients) < 8 else None
    return None
