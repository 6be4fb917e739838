"""Large samples on awkward designs, scaled so that a bandwidth of 0.03 is reasonable for each."""

import numpy as np

DESIGNS = {
    "uniform": lambda r, shape: r.uniform(size=shape),
    "normal": lambda r, shape: r.normal(0.5, 0.13, shape),
    "log-normal": lambda r, shape: r.lognormal(-2.5, 0.6, shape),
    "gap": lambda r, shape: (lambda u: 0.8 * u + 0.2 * (u > 0.6))(r.uniform(size=shape)),
    "clusters": lambda r, shape: r.integers(3, size=shape) * 0.4 + r.normal(0, 0.03, shape),
    "ties": lambda r, shape: r.integers(26, size=shape) / 25,
    "outlying": lambda r, shape: r.uniform(size=shape) * np.where(np.arange(shape[0]) < 3, 1e4, 1)[:, None],
}


def sample(design, rows=8000, columns=2, seed=0):
    """A surface with a step in it, and noise with heavy tails."""
    generator = np.random.default_rng(seed)
    x = DESIGNS[design](generator, (rows, columns))
    return x, np.sin(9 * x[:, 0]) + (x[:, -1] > 0.3) + 0.2 * generator.standard_t(3, rows)


def targets(x, count=300):
    """The outermost rows, some other rows, and points in and around the unit cube."""
    outermost = x[np.argsort(abs(x - np.median(x, axis=0)).max(1))[-count // 3 :]]
    around = np.random.default_rng(1).uniform(-0.15, 1.15, (count // 3, x.shape[1]))
    return np.concatenate([outermost, x[10 : 10 + count // 3], around])
