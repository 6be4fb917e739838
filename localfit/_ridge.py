"""The penalty that shrinks a local fit's slopes toward those of a global model.

For columns of unit spread, each slope's diagonal in (4) gains λ · h² / (1 + h²) · S / (1 + S), where S is the
number of rows in the window, counted by their kernel weights. A full window hardly notices that. In a thin one
it is what λ more rows, a bandwidth away and on the global slope, would add. The last factor keeps the penalty in
proportion as the weights of a distant window fade.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from . import _monomials as monomials
from ._arrays import Array, detach, namespace
from ._solve import dot
from ._warp import Warp
from ._window import Window

_WIDEST = 100.0
"""In standard deviations. A window far out in a warped tail counts as no wider, which keeps float32 in range."""


class Ridge(NamedTuple):
    """The penalty for one data set. Global polynomials are in (Φ − mean) / deviation."""

    strength: Array  # λ
    row: Array  # the mean weight of a row
    mean: Array  # (q,) of Φ
    deviation: Array
    widths: Array  # (d,) the standard deviation of each of the kernel's coordinates
    ratios: Array  # (d,) that over the standard deviation of the column of X, which is 1 unless it is warped
    varying: Array  # (q,) 1, or 0 for a basis function that is not to be penalised
    shares: Array  # (q, d) the part of each column in each basis function's bandwidth
    warp: Warp | None = None  # of the kernel's coordinates
    prior: Array = None  # (terms, k) the global model, unless it has been taken from y
    covariance: Array = None  # (terms, terms) of the global model's coefficients, if it was fitted
    level_ridges: Array = None  # (columns of categories, k) what shrinks their effects in that model

    @classmethod
    def of(
        cls, strength: Array, x: Array, u: Array, basis: Array, weight: Array, numeric: np.ndarray
    ) -> "Ridge":
        """For rows with the kernel's coordinates u. A basis function that is a `numeric` column has its bandwidth."""
        xp, row = namespace(x, basis, weight), weight.sum() / (weight > 0).sum(dtype=weight.dtype)
        weight, shares = weight / weight.sum(), np.eye(x.shape[1])
        middle, spread = mean, deviation = _moments(basis, weight)
        if basis is not x:
            middle, spread = _moments(x, weight)
            scores = weight[:, None] * (basis - mean[None]) / deviation[None]
            correlation = xp.einsum("nq,nd->qd", scores, (x - middle[None]) / spread[None])
            closeness = numeric[None] / xp.maximum(1 - correlation**2, 1e-12)
            shares = closeness / xp.maximum(closeness.sum(1, keepdims=True), 1)
        widths = spread if u is x else _moments(u, weight)[1]
        return cls(strength, row, mean, deviation, widths, widths / spread, np.ones(len(mean)), shares)

    def fractions(self, window: Window, stretch: Array) -> Array:
        """h² / (1 + h²) for each basis function, (q, M), at targets where dx/du is `stretch`, (d, M) or (d, 1).

        It is taken in the kernel's coordinates, and carried to those of X by the stretch.
        """
        precision = jnp.atleast_2d(window.precision).T

        def mix(matrix: Array, columns: Array) -> Array:
            return dot(matrix[:, None], columns.T[None])

        if window.whitening is None:
            squares = (precision * self.widths[:, None]) ** 2
        else:
            squares = mix((window.whitening.T * self.widths[:, None]) ** 2, precision**2)
        inverse = mix(self.shares, (1 + squares) / (stretch * self.ratios[:, None]) ** 2)
        return self.varying[:, None] / jnp.maximum(inverse, _WIDEST**-2)

    def at(self, u: Array, window: Window) -> Array:
        """Those fractions, (M, q), at targets with the kernel's coordinates u."""
        return self.fractions(window, (jnp.ones_like(u) if self.warp is None else self.warp.stretch(u)).T).T

    def in_units(self, origin: Array, unit: Array) -> "Ridge":
        """For a polynomial fit whose x, and with it Φ, has become (x − origin) · unit."""
        size = len(self.mean)
        return self._replace(
            mean=(self.mean - origin[:size]) * unit[:size],
            deviation=self.deviation * unit[:size],
            widths=self.widths * unit,
            warp=self.warp and self.warp.in_units(origin, unit),
        )

    def per_mass(self, mass: Array, peak: Array | float) -> Array:
        """S / (1 + S) rows, as a share of a window's `mass`, on whose scale the kernel's peak is `peak`."""
        return self.row / (self.row + mass / jnp.where(peak > 0, peak, 1))

    def slopes(self, fractions: Array, unit: Array) -> Array:
        """The penalty on the slope of each function of Φ · unit, for one row."""
        return self.strength * fractions * (self.deviation * unit) ** 2

    def terms(self, fractions: Array, unit: Array, degree: int) -> Array:
        """The same for every term, from the constant's 0 on. A product of functions gets the product of theirs."""
        products = monomials.evaluate(fractions * (self.deviation * unit) ** 2, degree)
        return self.strength * products.at[0].set(0)

    def to_local_terms(self, centre: Array, unit: Array, degree: int) -> Array:
        """The matrix that rewrites a global polynomial in (Φ − centre) · unit."""
        scales = monomials.evaluate(1 / (self.deviation * unit), degree)
        return monomials.shift((centre - self.mean) * unit, degree) * scales[None]


def about_mean(diagonal: Array, mass: Array, size: int, degree: int) -> Array:
    """The matrix of a penalty on a polynomial's coefficients about the window's mean of Φ.

    `mass` starts with the window's sums of 1 and of the `size` basis functions. With the target in place of that
    mean, the penalty would differ between the targets that one node of a lattice serves.
    """
    shift = monomials.shift(mass[1 : size + 1] / jnp.where(mass[0] > 0, mass[0], 1), degree)
    return (shift[:, :, None] * diagonal[:, None, None] * shift[:, None]).sum(0)


def _moments(array: Array, weight: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, or 1 if it is constant, for weights that sum to 1."""
    xp, columns = namespace(array, weight), array.T
    # NumPy is several times faster with the rows along the last axis.
    z = np.array(columns, float, order="C") if xp is np else columns
    low, high = detach(z).min(1), detach(z).max(1)
    width = xp.where(high > low, high - low, 1)  # Dividing by it keeps the squares in range.
    z -= low[:, None]
    z /= width[:, None]
    mean = xp.einsum("jn,n->j", z, weight)
    z -= mean[:, None]
    variance = xp.einsum("jn,jn,n->j", z, z, weight)
    return low + width * mean, width * xp.sqrt(xp.where(variance > 0, variance, 1))
