"""The engines on whichever device JAX finds, checked against float64 on the CPU. It needs no peers."""

import argparse
from functools import partial

import jax
import numpy as np

import localfit as lf
from localfit._paper import draw

from .timing import warm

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


def main() -> None:
    device = jax.devices()[0]
    small = device.platform == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=24_576 if small else 393_216, help="for the exact engine")
    parser.add_argument("--many", type=int, default=10**6 if small else 10**8, help="for selection and fit")
    arguments = parser.parse_args()
    precisions = ["float32"] + ["float64"] * (device.platform != "tpu")
    print(f"{device.device_kind} ({device.platform}), jax {jax.__version__}")

    (x, y), h = draw(0, arguments.rows), np.full(2, 0.3)
    expected = _reference(x, y, h)
    for dtype in precisions:
        seconds, fitted = warm(
            partial(lambda dtype: lf.fit(x, y, h, method="exact", dtype=dtype).fitted, dtype)
        )
        rate, error = len(x) ** 2 / seconds, abs(fitted[:CHECKED] - expected).max() / y.std()
        print(f"exact, {dtype}, n = {len(x):,}, nothing skipped: {rate:.2e} pairs/s, error {error:.0e} sd")

    x, y = draw(0, arguments.many)
    for dtype in precisions:

        def selected(dtype: str = dtype) -> tuple[np.ndarray, np.ndarray]:
            model = lf.fit(x, y, "cv", dtype=dtype)
            return model.bandwidth, model.fitted

        seconds, (bandwidth, fitted) = warm(selected)
        error = abs(fitted[:CHECKED] - _reference(x, y, bandwidth)).max() / y.std()
        print(f"selection and fit, {dtype}, n = {len(x):,}: {seconds:.3g} s, error {error:.0e} sd")


if __name__ == "__main__":
    main()
