"""Measure the learnt bases: accuracy and speed beside R's mgcv, honesty on pure noise, and coverage."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import localfit as lf
from localfit._paper import surface

from .report import heading, row, run_parts
from .timing import once


class Case(NamedTuple):
    """A regression function of the columns, observed at uniform points on the unit cube."""

    function: Callable
    columns: int
    rows: int
    noise: float

    def truth(self, x):
        return self.function(*x.T)

    def draw(self, seed):
        generator = np.random.default_rng(seed)
        x = generator.uniform(size=(self.rows, self.columns))
        return x, self.truth(x) + generator.normal(0, self.noise, self.rows)

    def rse(self, estimate, x):
        return np.linalg.norm(estimate - self.truth(x)) / np.linalg.norm(self.truth(x))


def franke(a, b):
    a, b = 9 * a, 9 * b
    hills = np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4) + np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
    return (
        0.75 * hills
        + 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def peak(a, b):
    a, b = a - 0.4, b - 0.6
    return 1 / (1 + 60 * (a**2 + b**2 + 0.8 * a * b))


def friedman(a, b, c, d, e):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


CASES = {
    "paper": Case(lambda *columns: surface(np.stack(columns, axis=1)), 2, 961, 0.25),
    "spike": Case(lambda a: np.sin(8 * a - 4) + 2 * np.exp(-30 * (4 * a - 2) ** 2), 1, 400, 0.3),
    "franke": Case(franke, 2, 961, 0.1),
    "oblique": Case(lambda a, b: np.sin(8 * a + 6 * b), 2, 961, 0.3),
    "peak": Case(peak, 2, 961, 0.08),
    "checkers": Case(lambda a, b: np.sin(2 * np.pi * a) * np.cos(2 * np.pi * b), 2, 500, 0.3),
    "plane": Case(lambda a, b, c: 1 + 2 * a - b + 0.5 * c, 3, 600, 0.5),
    "additive": Case(
        lambda a, b, c, _: np.sin(2 * np.pi * a) + np.exp(2 * b) / 3 + 2 * abs(c - 0.4), 4, 600, 0.4
    ),
    "friedman": Case(friedman, 5, 600, 1.0),
}
PAPER = CASES["paper"]


def waves(frequencies, x):
    return jnp.array([jnp.cos(frequencies[0] * x[0]), jnp.sin(frequencies[1] * x[1])])


def fit(name, x, y, seed=0):
    """The parametric basis starts 20% off, in a direction that depends on the seed."""
    if name == "parametric":
        return lf.fit(
            x, y, basis=Partial(waves, np.array([(12.8, 19.2)[seed % 2], (9.6, 14.4)[seed // 2 % 2]]))
        )
    if name == "rule":
        return lf.fit(x, y, 2 * lf.fit(x, y, "cv").bandwidth, basis="prefit")
    return lf.fit(x, y, "cv", basis=None if name == "linear" else name)


def fitted(name, x, y):
    return fit(name, x, y).fitted


def mgcv(data, method):
    """The two fits to each draw, (draws, 2, n), and the seconds that both took."""
    if shutil.which("Rscript") is None:
        raise SystemExit("This part needs Rscript on the PATH, with the package mgcv.")
    table = np.vstack([np.column_stack([np.full(len(y), seed), y, x]) for seed, (x, y) in enumerate(data)])
    header = ",".join(["draw", "y", *(f"x{j + 1}" for j in range(table.shape[1] - 2))])
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "data.csv"), Path(folder, "fitted.txt")
        np.savetxt(source, table, delimiter=",", header=header, comments="")
        command = ["Rscript", Path(__file__).with_suffix(".R"), source, target, method]
        seconds = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
        return np.loadtxt(target).reshape(len(data), -1, 2).swapaxes(1, 2), np.array(seconds, float)


def methods(names, draws):
    """Each method on the paper's surface."""
    heading("Method", "Mean RSE", "sd", "Median seconds")
    data = [PAPER.draw(seed) for seed in range(draws or 20)]
    for name in names or ("linear", "rule", "prefit", "additive", "auto", "parametric"):
        seconds, models = zip(
            *(once(partial(fit, name, *each, seed)) for seed, each in enumerate(data)), strict=True
        )
        errors = [PAPER.rse(model.fitted, x) for model, (x, _) in zip(models, data, strict=True)]
        row(name, np.mean(errors), np.std(errors), f"{np.median(seconds):.2f}")
        if name == "parametric":
            found = np.array([model.basis.args[0] for model in models])
            print(f"\nFrequencies from {found.min(0).round(2)} to {found.max(0).round(2)}")


def surfaces(names, draws):
    """Mean RSE of "auto", beside local linear and mgcv with REML."""
    heading(
        "Surface",
        "d",
        "n",
        "σ",
        "Local linear",
        "mgcv s(…)",
        "mgcv s + ti",
        "auto",
        "÷ better mgcv",
        "÷ local linear",
    )
    ratios = []
    for name in names or CASES:
        case = CASES[name]
        data = [case.draw(seed) for seed in range(draws or 20)]
        errors = [
            [case.rse(each, x) for each in (fitted("linear", x, y), *splines, fitted("auto", x, y))]
            for (x, y), splines in zip(data, mgcv(data, "fREML")[0], strict=True)
        ]
        linear, *splines, auto = np.mean(errors, axis=0)
        ratios.append((auto / min(splines), auto / linear))
        row(name, *map(str, case[1:]), linear, *splines, auto, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    row("geometric mean", *[""] * 7, *(f"{ratio:.3f}" for ratio in np.exp(np.log(ratios).mean(0))))


def speed(names, draws):
    """Median seconds for the fitted values, after a first call."""
    heading("Surface", "auto, first call", "auto", "mgcv, REML", "mgcv, GCV")
    for name in names or ("paper", "franke"):
        data = [CASES[name].draw(seed) for seed in range(1 + (draws or 10))]
        ours = [once(partial(fitted, "auto", *each))[0] for each in data]
        medians = (np.median(each[1:]) for each in (ours, mgcv(data, "REML")[1], mgcv(data, "GCV.Cp")[1]))
        row(name, *(f"{seconds:.2f}" for seconds in (ours[0], *medians)))


def noise(names, draws):
    """`cv_error` on pure noise, over that of the leave-one-out mean."""
    heading("Method", "Mean ratio", "Its standard error")
    case = Case(lambda a, _: 0 * a, 2, 200, 1.0)
    for name in names or ("prefit", "additive", "auto", "parametric"):
        ratios = []
        for seed in range(draws or 20):
            x, y = case.draw(seed)
            constant = np.linalg.norm(y - y.mean()) / np.linalg.norm(y) * len(y) / (len(y) - 1)
            ratios.append(fit(name, x, y, seed).cv_error / constant)
        row(name, np.mean(ratios), np.std(ratios) / np.sqrt(len(ratios)))


def coverage(names, draws):
    """Of nominal 95% limits at 15 × 15 targets, with the whole fit redone on each draw. Name surface:method."""
    heading("Surface", "Method", "Pointwise", "Uniform", "Prediction", "Mean width", "edf")
    targets = np.stack(np.meshgrid(*[np.linspace(0.05, 0.95, 15)] * 2), axis=-1).reshape(-1, 2)
    defaults = [f"paper:{name}" for name in ("linear", "prefit", "additive", "auto", "parametric")]
    for name in names or (*defaults, "franke:auto", "oblique:auto"):
        (title, method), results = name.split(":"), []
        case = CASES[title]
        for seed in range(draws or 40):
            model, truth = fit(method, *case.draw(seed), seed), case.truth(targets)
            new = truth + np.random.default_rng([1, seed]).normal(0, case.noise, len(truth))
            limits = [model.interval(targets, kind=kind) for kind in ("pointwise", "uniform", "prediction")]
            hits = [(i.lower <= v) & (v <= i.upper) for i, v in zip(limits, (truth, truth, new), strict=True)]
            results.append(
                (
                    hits[0].mean(),
                    hits[1].all(),
                    hits[2].mean(),
                    np.mean(limits[0].upper - limits[0].lower),
                    model.edf,
                )
            )
        row(title, method, *(f"{value:.3f}" for value in np.mean(results, axis=0)))


def large(names, draws):
    """The paper's surface with a million rows, compilation included."""
    heading("Method", "RSE", "Seconds")
    x, y = PAPER._replace(rows=10**6).draw(0)
    for name in names or ("linear", "prefit"):
        seconds, values = once(partial(fitted, name, x, y))
        row(name, PAPER.rse(values, x), f"{seconds:.1f}")


if __name__ == "__main__":
    run_parts("bases", __doc__, [methods, surfaces, speed, noise, coverage, large])
