"""The engines on whichever device JAX finds, with their errors as a share of sd(y). It needs no peers."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import localfit as lf
from localfit._paper import draw

from .report import heading, row
from .timing import once, warm

CHECKED = 256


def _reference(x: np.ndarray, y: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
    """Local linear fits at the first rows, by NumPy."""
    fits = []
    for target in x[:CHECKED]:
        near = (abs(x - target) < 9 * bandwidth).all(1)
        design = np.column_stack([np.ones(near.sum()), (x[near] - target) / bandwidth])
        weighted = design.T * np.exp(-0.5 * (design[:, 1:] ** 2).sum(1))
        fits.append(np.linalg.solve(weighted @ design, weighted @ y[near])[0])
    return np.array(fits)


def _report(job: str, function: Callable[[], Any], error: Callable[[Any], float], pairs: int = 0) -> None:
    first, (seconds, result) = once(function)[0], warm(function)
    rate = f" ({pairs / seconds:.1e} pairs/s)" if pairs else ""
    row(job, f"{first:.1f} s", f"{seconds:.3g} s{rate}", f"{error(result):.0e}")


def _fitted(x: np.ndarray, y: np.ndarray, *arguments: Any, **options: Any) -> tuple[Any, np.ndarray]:
    model = lf.fit(x, y, *arguments, **options)
    return model.bandwidth, model.fitted[:CHECKED]


def exact(rows: int, dtype: str) -> None:
    """The bandwidth is so wide that no tile is skipped."""
    (x, y), h = draw(0, rows), np.full(2, 0.3)
    _report(
        f"exact fit, {rows:,} rows, {dtype}",
        partial(_fitted, x, y, h, method="exact", dtype=dtype),
        lambda result: abs(result[1] - _reference(x, y, h)).max() / y.std(),
        rows**2,
    )


def default(rows: int, dtype: str) -> None:
    """On this even design the guarded fit is checked against the exact engine, as that is against NumPy."""
    x, y = draw(0, rows)

    def error(result: tuple[Any, np.ndarray]) -> float:
        expected = lf.fit(x, y, result[0], guard=True, method="exact").predict(x[:CHECKED])
        return abs(result[1] - expected).max() / y.std()

    _report(f"default search and fit, {rows:,} rows, {dtype}", partial(_fitted, x, y, dtype=dtype), error)


def gradient(rows: int) -> None:
    """The error is relative, beside central differences of the score."""
    (x, y), h = (array.astype(np.float32) for array in draw(0, rows)), np.float32(0.3)
    step = jax.jit(jax.value_and_grad(lambda h, x, y: lf.cv_error(x, y, h)))
    x, y = jax.device_put((x, y))
    _report(
        f"CV score and gradient under jit, {rows:,} rows, float32",
        lambda: float(step(h, x, y)[1]),
        lambda slope: abs((step(h + 0.01, x, y)[0] - step(h - 0.01, x, y)[0]) / 0.02 / slope - 1),
        rows**2,
    )


def batch(count: int) -> None:
    xs, ys = zip(*(draw(seed, 200) for seed in range(count)), strict=True)
    _report(
        f"fit_many, {count:,} sets of 200 rows, float64",
        lambda: lf.fit_many(xs, ys).fitted,
        lambda fitted: abs(fitted[0] - lf.fit(xs[0], ys[0]).fitted).max() / ys[0].std(),
    )


def main() -> None:
    device = jax.devices()[0]
    small = device.platform == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=24_576 if small else 393_216, help="for the exact engine")
    parser.add_argument("--many", type=int, default=10**6 if small else 10**7, help="for the search and fit")
    parser.add_argument("--sets", type=int, default=100 if small else 1000, help="for fit_many")
    arguments = parser.parse_args()
    precisions = ["float32"] + ["float64"] * (device.platform != "tpu")
    print(f"{device.device_kind} ({device.platform}), jax {jax.__version__}\n")
    heading("Job", "First call", "Warm", "Error")
    for dtype in precisions:
        exact(arguments.rows, dtype)
    gradient(arguments.rows)
    default(1000, precisions[-1])
    for dtype in precisions:
        default(arguments.many, dtype)
    batch(arguments.sets)


if __name__ == "__main__":
    main()
