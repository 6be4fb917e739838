"""The example of Einbeck (2002), section 4: the surface (16) and the bases of Table 1."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ._arrays import Array
from ._inputs.terms import Basis


class Row(NamedTuple):
    """A row of Table 1, with the paper's bandwidths and RSE."""

    label: str
    basis: Basis | None
    bandwidth: tuple[float, float]
    rse: float


def surface(x: np.ndarray) -> np.ndarray:
    """The regression function (16)."""
    return (1 - x[:, 0]) * np.sin(12 * x[:, 1]) + x[:, 0] ** 2 * np.cos(16 * x[:, 0])


def draw(seed: int, rows: int = 961) -> tuple[np.ndarray, np.ndarray]:
    """Uniform points on the unit square, and the surface there with noise of standard deviation 0.25."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(rows, 2))
    return x, surface(x) + generator.normal(0, 0.25, rows)


def _bump(x: Array, first: float, second: float) -> Array:
    return jnp.exp(-((x[0] - first) ** 2 + (x[1] - second) ** 2) / (2 * 0.15**2)) / (2 * jnp.pi * 0.15**2)


TABLE_1 = {
    "a": Row("x1, x2", None, (0.03, 0.04), 0.162),
    "b": Row("cos 16x1, x2", lambda x: jnp.array([jnp.cos(16 * x[0]), x[1]]), (0.14, 0.03), 0.132),
    "c": Row(
        "x1^2 cos 16x1, x2", lambda x: jnp.array([x[0] ** 2 * jnp.cos(16 * x[0]), x[1]]), (0.11, 0.03), 0.108
    ),
    "d": Row("x1, sin 12x2", lambda x: jnp.array([x[0], jnp.sin(12 * x[1])]), (0.03, 1.0), 0.080),
    "e": Row(
        "cos 16x1, sin 12x2",
        lambda x: jnp.array([jnp.cos(16 * x[0]), jnp.sin(12 * x[1])]),
        (0.04, 1.0),
        0.059,
    ),
    "f": Row(
        "x1^2 cos 16x1, (1-x1) sin 12x2",
        lambda x: jnp.array([x[0] ** 2 * jnp.cos(16 * x[0]), (1 - x[0]) * jnp.sin(12 * x[1])]),
        (1.0, 1.0),
        0.011,
    ),
    "g": Row(
        "two Gaussian bumps",
        lambda x: jnp.array([_bump(x, 0.33, 0.67), _bump(x, 0.67, 0.33)]),
        (0.04, 0.03),
        0.164,
    ),
}
