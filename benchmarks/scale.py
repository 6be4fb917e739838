"""Large data and batches, beside fastloess, fastlowess, R's locpoly and kerneljax. All in float64."""

import warnings
from functools import partial
from typing import Any

import fastloess
import fastlowess
import jax
import numpy as np

import localfit as lf
from localfit._paper import draw, surface

from .timing import in_new_process, in_r, once, report, run, warm

SPANS = {10**4: 0.012, 10**5: 0.006, 10**6: 0.002}
"""About the best for fastloess on the paper's surface."""

CANDIDATES = np.array([1 / 3, 2 / 3, 1, 5 / 3, 2.5, 4, 8])


def _design(name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, 2))
    if name == "uniform":
        return draw(0, rows)
    if name == "clustered":
        cluster = generator.integers(12, size=rows)
        x = generator.uniform(size=(12, 2))[cluster] + x * generator.uniform(0.02, 0.08, (12, 1))[cluster]
    else:
        x = 0.5 + 0.15 * x if name == "normal" else 0.25 * np.exp(0.5 * x)
    return x, surface(x) + generator.normal(0, 0.25, rows)


def _like(span: float) -> float:
    """The Gaussian bandwidth with the spread of a tricube window that holds this share of the unit square."""
    return 0.38 * np.sqrt(span / np.pi)


def _ours(x: np.ndarray, y: np.ndarray, bandwidth: Any = "cv") -> np.ndarray:
    return lf.fit(x, y, bandwidth).predict(x)


def _fastloess(x: np.ndarray, y: np.ndarray, span: float, choose: bool = False) -> np.ndarray:
    cv = {"method": "kfold", "k": 5, "fractions": list(span * CANDIDATES)} if choose else None
    loess = fastloess.Loess(span, iterations=0, boundary_policy="noboundary", dimensions=2, cv=cv, seed=0)
    return loess.fit(x.ravel(), y).y


def _errors(
    x: np.ndarray, y: np.ndarray, bandwidth: Any, ours: np.ndarray, theirs: np.ndarray, truth: Any
) -> str:
    """Both RSEs, and our largest departure from the exact fit over 2,000 rows, half of them the outermost."""
    outermost = np.argsort(abs(x - np.median(x, axis=0)).reshape(len(x), -1).max(1))[-1000:]
    rows = np.append(outermost, np.arange(1000))
    worst = abs(lf.fit(x, y, bandwidth, method="exact").predict(x[rows]) - ours[rows]).max() / y.std()
    return f"RSE {lf.rse(ours, truth):.4f}, peer {lf.rse(theirs, truth):.4f}; {worst:.0e} sd from exact"


def _fixed(design: str) -> None:
    for (rows, span), target in zip(SPANS.items(), ("2×", "5×", "10×"), strict=True):
        x, y = _design(design, rows)
        h = _like(span)
        (ours, a), (theirs, b) = warm(partial(_ours, x, y, h)), warm(partial(_fastloess, x, y, span))
        report(
            f"{design}, n = {rows:,}", ours, "fastloess", theirs, target, _errors(x, y, h, a, b, surface(x))
        )


def _selection(design: str) -> None:
    for rows, peer, target in (10**4, "fastloess, 7 spans", "4×"), (10**6, "fastloess, one fit", "2×"):
        x, y = _design(design, rows)
        (ours, a), (theirs, b) = (
            warm(partial(_ours, x, y)),
            warm(partial(_fastloess, x, y, SPANS[rows], rows < 10**6)),
        )
        errors = _errors(x, y, lf.fit(x, y, "cv").bandwidth, a, b, surface(x))
        report(f"selection and fit, {design}, n = {rows:,}", ours, peer, theirs, target, errors)


def uniform() -> None:
    _fixed("uniform")
    _selection("uniform")


def normal() -> None:
    _fixed("normal")
    _selection("normal")


def lognormal() -> None:
    _fixed("log-normal")
    _selection("log-normal")


def clustered() -> None:
    _fixed("clustered")
    _selection("clustered")


def one_column() -> None:
    generator = np.random.default_rng(0)
    for design, x in (
        ("uniform", generator.uniform(size=10**6)),
        ("normal", generator.normal(0.5, 0.15, 10**6)),
    ):
        truth, h = np.sin(12 * x), 0.004
        y = truth + generator.normal(0, 0.25, len(x))
        ours, a = warm(partial(_ours, x, y, h))
        call = f"fit <- locpoly(x, y, bandwidth = {h}, degree = 1); approx(fit$x, fit$y, x, rule = 2)$y"
        for peer, (theirs, b) in [
            ("fastlowess", warm(lambda x=x, y=y: fastlowess.Lowess(0.02, iterations=0).fit(x, y).y)),
            ("R locpoly", in_r("KernSmooth", call, x, y)),
        ]:
            report(f"d = 1, {design}, n = 1,000,000", ours, peer, theirs, "2×", _errors(x, y, h, a, b, truth))


def responses() -> None:
    x, span = draw(0, 2000)[0], 0.03
    truth = np.tile(surface(x)[:, None], 1000)
    y = truth + np.random.default_rng(1).normal(0, 0.25, truth.shape)
    columns = np.ascontiguousarray(y.T)
    ours, a = warm(partial(_ours, x, y, _like(span)))
    theirs, b = once(lambda: np.transpose([_fastloess(x, column, span) for column in columns]))
    errors = f"RSE {lf.rse(a, truth).mean():.4f}, peer {lf.rse(b, truth).mean():.4f}"
    report("1,000 responses, n = 2,000", ours, "fastloess", theirs, "20×", errors)


def data_sets() -> None:
    from .exact import _kerneljax

    xs, ys = zip(*(draw(seed, 300) for seed in range(1000)), strict=True)

    def mean_rse(fits: list[Any]) -> float:
        return np.mean(
            [
                np.linalg.norm(f - surface(x)) / np.linalg.norm(surface(x))
                for f, x in zip(fits, xs, strict=False)
            ]
        )

    ours, a = warm(lambda: lf.fit_many(xs, ys, "cv").fitted)
    theirs, b = once(lambda: [_fastloess(x, y, 0.06, choose=True) for x, y in zip(xs, ys, strict=True)])
    job = "1,000 data sets of 300 rows, each selected"
    report(job, ours, "fastloess, 7 spans", theirs, "2×", f"RSE {mean_rse(a):.4f}, peer {mean_rse(b):.4f}")
    theirs, b = warm(lambda: [_kerneljax(x, y) for x, y in zip(xs[:10], ys[:10], strict=True)])
    report(
        job,
        ours,
        "kerneljax, 100 × ten of them",
        100 * theirs,
        "2×",
        f"RSE {mean_rse(a[:10]):.4f}, peer {mean_rse(b):.4f}",
    )


def ten_million() -> None:
    _, printed = in_new_process(
        "import localfit as lf; from localfit._paper import draw, surface;"
        " from benchmarks.timing import peak_megabytes, warm;"
        " x, y = draw(0, 10**7); seconds, fit = warm(lambda: lf.fit(x, y, 'cv').predict(x));"
        " print(seconds, peak_megabytes(), lf.rse(fit, surface(x)))"
    )
    ours, memory, error = map(float, printed.split())
    smaller = warm(partial(_ours, *draw(0, 10**6)))[0]
    errors = f"RSE {error:.4f}; process {memory:,.0f} MB"
    report(
        "selection and fit, n = 10,000,000", ours, "ours at 1,000,000", smaller, "0.083×, 3,000 MB", errors
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", lf.WindowWarning)
    run(__doc__, uniform, normal, lognormal, clustered, one_column, responses, data_sets, ten_million)
