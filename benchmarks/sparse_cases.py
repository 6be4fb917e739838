"""Regression problems with many columns, of which few matter. Columns count from 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

Terms = tuple[tuple[int, ...], ...]


class Case(NamedTuple):
    """m is a smooth function of the `nonlinear` columns, plus one times each product of columns in `varying`,
    plus a constant times each in `constant`. `mean` and `noise` take the columns as rows."""

    rows: int
    columns: int
    design: str
    noise: float | Callable[[np.ndarray], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    nonlinear: tuple[int, ...] = ()
    varying: Terms = ()
    constant: Terms = ()
    freedom: float = 1e12  # of the noise's t distribution: by default, normal

    @property
    def linear(self) -> tuple[int, ...]:
        return tuple(sorted({j for term in self.varying + self.constant for j in term} - {*self.nonlinear}))

    def sample(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        if self.design == "uniform":
            return generator.uniform(size=(rows, self.columns))
        steps = np.arange(self.columns)
        correlation = (0.8 if self.design == "tight" else 0.5) ** abs(steps[:, None] - steps)
        x = generator.normal(size=(rows, self.columns)) @ np.linalg.cholesky(correlation).T
        if self.design == "mixed":  # Skewed, two-valued and uniform in turn, all correlated.
            x[:, 0::3], x[:, 1::3], x[:, 2::3] = (
                np.exp(0.6 * x[:, 0::3]),
                x[:, 1::3] > 0.3,
                stats.norm.cdf(x[:, 2::3]),
            )
        return x

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X and y, and 1,000 new rows to judge a fit on."""
        generator = np.random.default_rng([seed, self.rows, self.columns])
        x, new = self.sample(self.rows, generator), self.sample(1000, generator)
        errors = stats.t(self.freedom).rvs(self.rows, generator) * np.sqrt(1 - 2 / self.freedom)
        return x, self.mean(x.T) + errors * (self.noise(x.T) if callable(self.noise) else self.noise), new


def _friedman(x: np.ndarray) -> np.ndarray:
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def _each(*columns: int) -> Terms:
    return tuple((j,) for j in columns)


FRIEDMAN = Case(1000, 10, "uniform", 1, _friedman, (0, 1, 2), (), _each(3, 4))
LINEAR = Case(750, 20, "uniform", 1, lambda x: [3, -2, 1.5, 1, -1] @ x[:5], (), (), _each(*range(5)))
SQUARES = Case(750, 10, "uniform", 0.5, lambda x: 5 * x[0] ** 2 * x[1] ** 2, (0, 1))

DEVELOPED = {
    "squares": SQUARES,
    "cubic and sine": Case(
        750, 20, "uniform", 1, lambda x: 2 * (x[0] + 1) ** 3 + 2 * np.sin(10 * x[1]), (0, 1)
    ),
    "Friedman": FRIEDMAN,
    "products": Case(
        750,
        10,
        "uniform",
        0.5,
        lambda x: 4 * x[2] * x[3] + 3 * x[2] * np.sin(2 * np.pi * x[0]),
        (0,),
        _each(2),
        ((2, 3),),
    ),
    "linear": LINEAR,
    "pure noise": Case(750, 20, "uniform", 1, lambda x: 0 * x[0]),
    "correlated": Case(
        750,
        10,
        "normal",
        1,
        lambda x: 2 * np.sin(1.5 * x[0]) + x[1] + 0.7 * x[2] ** 2 + x[4] * x[5],
        (0, 2),
        (),
        ((1,), (4, 5)),
    ),
    "Friedman, d = 100": FRIEDMAN._replace(columns=100),
    "squares, low noise": SQUARES._replace(noise=0.02),
}
"""The procedure was developed on these, with seeds from 1,000 on."""

HELD_OUT = {
    "skewed and two-valued": Case(
        800,
        12,
        "mixed",
        0.5,
        lambda x: 2 * np.log(x[0]) + x[1] + 0.8 * x[3] + 2 * x[4] * x[5],
        (0,),
        (),
        ((1,), (3,), (4, 5)),
    ),
    "unequal noise": Case(
        1000,
        15,
        "uniform",
        lambda x: 0.2 + 1.2 * x[2] ** 2,
        lambda x: 3 * np.exp(-12 * (x[0] - 0.4) ** 2) * x[1] + 2 * x[2],
        (0,),
        _each(1),
        _each(2),
    ),
    "correlation 0.8, t₅ noise": Case(
        1000,
        10,
        "tight",
        0.7,
        lambda x: 2 * np.tanh(2 * x[1]) - x[2] + 0.5 * x[6] * x[7] * x[9],
        (1,),
        (),
        ((2,), (6, 7, 9)),
        freedom=5,
    ),
}
"""These were not, but a first run of them led to two repairs."""

CASES = DEVELOPED | HELD_OUT
