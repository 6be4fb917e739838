"""Spans, robust fits, categories and local likelihood, beside fastloess and R's np and locfit."""

from functools import partial

import fastloess
import numpy as np
import pandas as pd
from scipy.special import expit

import localfit as lf
from localfit._paper import draw, surface

from .timing import in_r, report, run, warm


def _ours(x: np.ndarray, y: np.ndarray, **options: object) -> np.ndarray:
    return lf.fit(x, y, **options).fitted


def _fastloess(x: np.ndarray, y: np.ndarray, span: float, mode: str, robust: bool = False) -> np.ndarray:
    settings = {"iterations": 3 * robust, "boundary_policy": "noboundary", "surface_mode": mode}
    return fastloess.Loess(span, dimensions=2, **settings).fit(x.ravel(), y).y


def _both(ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> str:
    return f"RSE {lf.rse(ours, truth):.4f}, peer {lf.rse(theirs, truth):.4f}"


def exact_span() -> None:
    for rows, span, target in (10**4, 0.012, "1×"), (10**5, 0.006, "2×"):
        x, y = draw(0, rows)
        seconds, ours = warm(partial(_ours, x, y, span=span, kernel="tricube", method="exact"))
        peer, theirs = warm(partial(_fastloess, x, y, span, "direct"))
        report(
            f"exact span, n = {rows:,}",
            seconds,
            "fastloess direct",
            peer,
            target,
            _both(ours, theirs, surface(x)),
        )


def large_span() -> None:
    x, y = draw(0, 10**6)
    for robust in False, True:
        peer, theirs = warm(partial(_fastloess, x, y, 0.002, "interpolation", robust))
        for kernel in "tricube", "gaussian":
            options = {"span": 0.002, "kernel": kernel, "robust": robust and "loess"}
            model, (seconds, ours) = lf.fit(x, y, **options), warm(partial(_ours, x, y, **options))
            exact = _exact_at(x, y, np.arange(2000), kernel, model.robustness)
            errors = f"{_both(ours, theirs, surface(x))}; {abs(ours[:2000] - exact).max() / y.std():.0e} sd from exact"
            report(
                f"span, {kernel}, n = 1,000,000" + ", robust" * robust,
                seconds,
                "fastloess",
                peer,
                "2×",
                errors,
            )


def _exact_at(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, kernel: str, weights: np.ndarray | None
) -> np.ndarray:
    """A row of weight 0 would not count as a neighbour."""
    weights = None if weights is None else np.maximum(weights, 1e-12)
    return lf.fit(x, y, span=0.002, kernel=kernel, weights=weights, method="exact").predict(x[rows])


def categories() -> None:
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.uniform(size=(500, 3)), generator.integers([3, 5], size=(500, 2))])
    truth = np.sin(6 * x[:, 0]) + 2 * x[:, 1] ** 2 * x[:, 2] + 0.5 * (x[:, 3] == 1) + 0.2 * x[:, 4]
    y = truth + generator.normal(0, 0.25, 500)
    frame = pd.DataFrame(x[:, :3]).assign(g=pd.Categorical(x[:, 3]), o=pd.Categorical(x[:, 4], ordered=True))
    seconds, ours = warm(partial(_ours, frame, y, bandwidth="cv"))
    call = """d <- data.frame(x[, 1:3], g = factor(x[, 4]), o = ordered(x[, 5]))
              fitted(npreg(npregbw(d, y, regtype = "ll", nmulti = 1)))"""
    peer, theirs = in_r("np", call, x, y)
    report(
        "selection, 3 numeric and 2 categorical, n = 500",
        seconds,
        "R np, one start",
        peer,
        "10×",
        _both(ours, theirs, truth),
    )


def binomial() -> None:
    """Against locfit's default tree, with the same window."""
    x = draw(0, 10**5)[0]
    truth = expit(2 * (surface(x) - surface(x).mean()))
    y = np.random.default_rng(1).binomial(1, truth).astype(float)
    seconds, ours = warm(partial(_ours, x, y, bandwidth=0.025, family="binomial"))
    call = """predict(locfit.raw(lp(x[, 1], x[, 2], h = 2.5 * 0.025, deg = 1), y, family = "binomial",
               kern = "gauss", ev = rbox(cut = 0.8), maxk = 20000), x)"""
    peer, theirs = in_r("locfit", call, x, y)
    report("binomial, n = 100,000", seconds, "R locfit", peer, "2×", _both(ours, theirs, truth))


if __name__ == "__main__":
    run(__doc__, exact_span, large_span, categories, binomial)
