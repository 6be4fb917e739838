"""Evened-out coordinates for the kernel: windows widen where a column's values thin out."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ._arrays import Array, namespace, traced

_QUANTILES = 256
"""A column's shape is judged from this many of its values. More would cost time and change little."""

_CENTRES = np.linspace(0, 1, 9)
_SCALES = np.geomspace(0.03, 4, 15)
"""The c that are tried, as quantiles, and the s, in standard deviations. A tied value would draw s to 0."""

_POWER = 4
"""Columns are drawn toward the density exp(−u⁴). With a normal one in its place, the tails of a normal column
would keep the narrow windows of its middle. Held-out errors on real tables were alike from 2 to 4."""

_LEAST_GAIN = 0.01
"""In log-likelihood per row. With less, a column is left as it is, as an even one then nearly always is."""


class Warp(NamedTuple):
    """u = c + gain · s · asinh((x − c) / s) in each column: linear within s of c, and logarithmic beyond.

    The gain makes du/dx = 1 at the median, where a bandwidth in u is therefore one in the units of x.
    """

    centre: Array  # c, shape (d,)
    rate: Array  # 1 / (gain · s), which is 0 for a column that is left as it is
    gain: Array

    @classmethod
    def identity(cls, columns: int) -> "Warp":
        return cls(np.zeros(columns), np.zeros(columns), np.ones(columns))

    @classmethod
    def evening(cls, x: np.ndarray, numeric: np.ndarray) -> "Warp":
        """The warp under which each `numeric` column is most likely to have come from an even density."""
        warp, count = cls.identity(x.shape[1]), min(len(x), _QUANTILES)
        ranks = ((np.arange(count) + 0.5) * len(x) / count).astype(int)
        for j in np.flatnonzero(numeric):
            values = np.sort(x[:, j])[ranks]
            if values[-1] > values[0]:
                warp.centre[j], warp.rate[j], warp.gain[j] = _most_even(values)
        return warp

    @property
    def columns(self) -> np.ndarray:
        """The places of those that it changes."""
        return np.flatnonzero(self.rate)

    def column(self, j: int) -> "Warp":
        return Warp._make(part[j, None] for part in self)

    def __call__(self, x: Array) -> Array:
        """u at the rows of x."""
        xp = namespace(self, x)

        def warped(column: Array, centre: Array, rate: Array, gain: Array) -> Array:
            if not traced(rate) and rate == 0:
                return column
            u = centre + _arcsinh((column - centre) * (rate * gain)) / xp.where(rate > 0, rate, 1)
            return xp.where(rate > 0, u, column) if traced(rate) else u

        return xp.stack(list(map(warped, x.T, *self)), axis=1)

    def inverse(self, u: Array) -> Array:
        """x at the rows of u."""
        return self.centre[None] + self.steps(u - self.centre[None])[0] / self.gain[None]

    def in_units(self, origin: Array, unit: Array | float = 1.0) -> "Warp":
        """For x and u that have both become (x − origin) · unit."""
        return Warp((self.centre - origin) * unit, self.rate / unit, self.gain)

    def stretch(self, u: Array) -> Array:
        """dx/du at the rows of u."""
        return namespace(self, u).cosh(self._angle(u)) / self.gain[None]

    def bend(self, u: Array) -> Array:
        """With `steps`: x(u + t) − x(u) = stretch · (odd + bend · even)."""
        return namespace(self, u).tanh(self._angle(u))

    def steps(self, t: Array) -> tuple[Array, Array]:
        """sinh(rate · t) / rate and (cosh(rate · t) − 1) / rate, for offsets of shape (rows, d)."""
        xp, rate = namespace(self, t), self.rate[None]
        half, safe = xp.clip(t * rate, -_FARTHEST, _FARTHEST) / 2, xp.where(rate > 0, rate, 1)
        return xp.where(rate > 0, xp.sinh(2 * half) / safe, t), 2 * xp.sinh(half) ** 2 / safe

    def _angle(self, u: Array) -> Array:
        return namespace(self, u).clip((u - self.centre[None]) * self.rate[None], -_FARTHEST, _FARTHEST)


_FARTHEST = 30.0
"""This is 10¹³ times s from the centre, and keeps the square of a hyperbolic function finite in float32."""


def _arcsinh(z: Array) -> Array:
    """Twice as fast as NumPy's, whose further digits near 0 are of no use here."""
    if traced(z):
        return jnp.arcsinh(z)
    size = np.minimum(abs(z), 1e150)
    size += np.sqrt(size * size + 1)
    return np.copysign(np.log(size, out=size), z, out=size)


def _most_even(ordered: np.ndarray) -> tuple[float, float, float]:
    """The centre, rate and gain for one sorted column."""
    median, width = np.median(ordered), ordered[-1] - ordered[0]
    z = (ordered - median) / width
    centres, scales = (
        grid.reshape(-1, 1) for grid in np.meshgrid(np.quantile(z, _CENTRES), _SCALES * z.std())
    )

    def likelihood(u: np.ndarray) -> np.ndarray:
        squares = (u - u.mean(-1, keepdims=True)) ** 2
        return -np.log((squares ** (_POWER // 2)).mean(-1)) / _POWER

    offsets = z - centres
    gains = (
        likelihood(_arcsinh(offsets / scales)) - np.log(offsets**2 + scales**2).mean(1) / 2 - likelihood(z)
    )
    # Rounding must not decide between two that are equally good, or the units would matter.
    best = np.argmax(gains > gains.max() - 1e-7)
    if gains[best] < _LEAST_GAIN:
        return 0.0, 0.0, 1.0
    centre, scale = centres[best, 0], scales[best, 0]
    gain = np.hypot(1, centre / scale)
    return median + width * centre, 1 / (gain * scale * width), gain
