"""Kernels: the weights of a tile of sources at a tile of targets, and how far those weights reach.

Constant factors cancel in (4), so the kernels here are not normalised.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._arrays import Array
from ._solve import dot
from ._window import Window


def _root(square: Array) -> Array:
    """A square root whose derivative at a tied point is 0 rather than infinite."""
    positive = square > 0
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, square, 1)), 0)


PROFILES: dict[str, Callable[[Array], Array]] = {
    "epanechnikov": lambda square: 1 - square,
    "biweight": lambda square: (1 - square) ** 2,
    "triweight": lambda square: (1 - square) ** 3,
    "tricube": lambda square: (1 - square * _root(square)) ** 3,
    "triangular": lambda square: 1 - _root(square),
    "uniform": jnp.ones_like,
}
"""The compact kernels inside their support, as functions of u²."""

NAMES = ("gaussian", *PROFILES)

ORDERED = ("li-racine", "wang-van-ryzin")

LATTICE_COLUMNS = 3
"""The most that a lattice takes."""

CUTOFF = 45.0
"""A Gaussian weight below exp(−CUTOFF) times the window's own is lost in float64's rounding."""


@dataclass(frozen=True)
class Kernel:
    """A kernel with options. A plain name or function can be passed wherever this can.

    Args:
        shape: The name of a built-in kernel, or a non-negative `jax.numpy` function of the scaled offset
            u, shape (d,). The function returns the weight, or one factor per column to be multiplied.
        product: Multiply a named kernel over the columns rather than apply it to ‖u‖.
        radius: For a function: it is taken as zero wherever some |uⱼ| exceeds this, so that distant rows
            can be skipped.
        ordered: The kernel for ordered categories: "li-racine" or "wang-van-ryzin".

    Example:
        >>> Kernel("tricube", product=True)
        Kernel(shape='tricube', product=True, radius=inf, ordered='li-racine')
    """

    shape: str | Callable[[Array], Array]
    product: bool = False
    radius: float = math.inf
    ordered: str = "li-racine"

    @property
    def name(self) -> str:
        """How summaries call this kernel."""
        name = self.shape if isinstance(self.shape, str) else getattr(self.shape, "__name__", "custom")
        return f"{name} (product)" if self.product else name


@dataclass(frozen=True)
class Formula:
    """A user's kernel as traced now. Keyed by its text, so `jit` never serves a stale version of it."""

    code: Any  # of its function, which a new lambda from the same line shares
    text: str
    jaxprs: dict[bool, Any] = field(compare=False)  # by whether x64 is enabled


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Weighting:
    """A checked kernel, as the engines take it. `constants` are the arrays that a formula reads.

    If any column holds the codes of categories, `categories` has for each column None, "unordered" or one of
    `ORDERED`. Such a column's weight falls by exp(−1 / 2h²) for a mismatch, or for each step in the order.
    """

    shape: str | Formula = field(metadata={"static": True})
    product: bool = field(default=False, metadata={"static": True})
    radius: float = field(default=1.0, metadata={"static": True})
    constants: tuple[Array, ...] = ()
    categories: tuple[str | None, ...] = field(default=(), metadata={"static": True})

    @property
    def gaussian(self) -> bool:
        return self.shape == "gaussian"

    @property
    def compact(self) -> bool:
        """Whether the bandwidth is a half-width, rather than a scale such as a Gaussian's standard deviation."""
        return not self.gaussian and self.radius < math.inf

    @property
    def continuous(self) -> bool:
        """False for the uniform kernel, and for a user's, of which nothing is known."""
        return isinstance(self.shape, str) and self.shape != "uniform"

    @property
    def categorical(self) -> np.ndarray:
        """Which columns hold categories; False if none does."""
        return np.array([kind is not None for kind in self.categories] or False)

    def on_lattice(self, columns: int) -> bool:
        """Whether a lattice can serve this kernel, and estimate its own error."""
        return self.continuous and not self.categories and columns <= LATTICE_COLUMNS

    def weights(self, sources: Array, targets: Array, precision: Array, shift: Array | float = 0.0) -> Array:
        """K((Xᵢ − x) / h), shape (S, T), from sources (S, d), and targets and 1/h of shape (d, T).

        A Gaussian is multiplied by exp(shift), which keeps a distant window from underflowing.
        """
        if self.gaussian:
            return _exp2((shift - self.decay(sources, targets, precision)) * math.log2(math.e))
        if self.categories:
            numeric, mismatch = self._apart(sources, targets, precision)
            return replace(self, categories=()).weights(*numeric) * jnp.exp(-mismatch)
        if isinstance(self.shape, Formula):
            return self._custom(self.shape, _offsets(sources, targets, precision))
        if self.product:
            factors = [self._compact(self.shape, u**2) for u in _offsets(sources, targets, precision)]
            return reduce(operator.mul, factors)
        return self._compact(self.shape, _squared_distance(sources, targets, precision))

    def about_zero(self, offsets: Array, window: Window) -> Array:
        """The weights at offsets of shape (S, d)."""
        zero = np.zeros((offsets.shape[1], 1), offsets.dtype)
        return self.weights(window.scaled(offsets), zero, zero + 1)[:, 0]

    def separable(self, columns: int) -> bool:
        """Whether this is the same one-dimensional kernel in each column, multiplied."""
        return isinstance(self.shape, str) and (self.gaussian or self.product or columns == 1)

    def reach(self, window: Window, decay: Array = 0.0) -> Array:
        """How far rows count along each column; for a Gaussian, in a window whose weight is exp(−decay)."""
        reach = window.extent(self.product) * (
            (2 * (CUTOFF + decay)) ** 0.5 if self.gaussian else self.radius
        )
        return np.where(self.categorical, np.inf, reach) if self.categories else reach

    def decay(self, sources: Array, targets: Array, precision: Array) -> Array:
        """Minus the logarithm of `weights`, without underflow."""
        if self.gaussian:
            numeric, mismatch = self._apart(sources, targets, precision)
            return 0.5 * _squared_distance(*numeric) + mismatch
        return -jnp.log(self.weights(sources, targets, precision))

    def least_decay(self, gap: Array, precision: Array) -> Array:
        """A lower bound of `decay` over all offsets at least as large as the gaps, which have shape (N, d)."""
        if self.categories:
            gap = jnp.where(self.categorical[None], jnp.minimum(gap, 1 if self.gaussian else 0), gap)
        gap = gap * precision[None]
        square = (gap**2).max(1) if self.product else dot(gap, gap)
        if self.gaussian:
            return 0.5 * square
        return jnp.where(square <= self.radius**2 * 1.001, jnp.zeros_like(square), jnp.inf)

    def _apart(self, sources: Array, targets: Array, precision: Array) -> tuple[tuple[Array, ...], Any]:
        """The arguments for the numeric columns, or for one of zeros; and the decay from the other columns."""
        if not self.categories:
            return (sources, targets, precision), 0
        decay = jnp.zeros_like(sources[:, :1])
        for j in np.flatnonzero(self.categorical):
            steps = lax.stop_gradient(jnp.round(abs(sources[:, j, None] - targets[None, j])))
            differ, kind = jnp.minimum(steps, 1), self.categories[j]
            decay += 0.5 * precision[None, j] ** 2 * (differ if kind == "unordered" else steps)
            decay += differ * math.log(2) if kind == "wang-van-ryzin" else 0
        if not len(numeric := np.flatnonzero(~self.categorical)):
            return (sources[:, :1], targets[:1], 0 * precision[:1]), decay
        return (sources[:, numeric], targets[numeric], precision[numeric]), decay

    @staticmethod
    def _compact(name: str, square: Array) -> Array:
        # A row on the edge of the window gets the edge's exact weight, whichever way u was rounded.
        slack = 8 * float(jnp.finfo(square.dtype).eps)
        inside = square <= (1 + slack if name == "uniform" else 1 - slack)
        return jnp.where(inside, PROFILES[name](jnp.where(inside, square, 0)), 0)

    def _custom(self, formula: Formula, offsets: list[Array]) -> Array:
        jaxpr = formula.jaxprs[jax.enable_x64.value and True in formula.jaxprs]

        def weight(u: Array) -> Array:
            (factors,) = jax.core.eval_jaxpr(jaxpr, self.constants, u)
            return jnp.where(jnp.abs(u).max() <= self.radius, factors.astype(u.dtype).prod(), 0)

        return jax.vmap(jax.vmap(weight, 1), 1)(jnp.stack(offsets))


def _offsets(sources: Array, targets: Array, precision: Array) -> list[Array]:
    return [(sources[:, j : j + 1] - targets[j : j + 1]) * precision[j : j + 1] for j in range(len(targets))]


def _squared_distance(sources: Array, targets: Array, precision: Array) -> Array:
    """‖u‖², with its value from differences and its derivatives from the expanded square.

    Differences keep the value accurate. The expansion, about the middle of the target tile, is a matrix
    product, so its reverse mode is one too, where that of the differences is a slow reduction per column.
    """
    exact = reduce(operator.add, [u**2 for u in _offsets(*lax.stop_gradient((sources, targets, precision)))])
    middle = lax.stop_gradient(targets[:, targets.shape[1] // 2, None])
    s, t, a = sources - middle.T, targets - middle, precision**2
    left = jnp.concatenate([s**2, s, jnp.ones_like(s[:, :1])], axis=1)
    right = jnp.concatenate([a, -2 * a * t, (a * t**2).sum(0, keepdims=True)])
    return _with_tangent(exact, jnp.matmul(left, right, precision="highest"))


@jax.custom_jvp
def _with_tangent(value: Array, twin: Array) -> Array:
    return value


_with_tangent.defjvp(lambda primals, tangents: (_with_tangent(*primals), tangents[1]))

_EXP2 = np.polynomial.Chebyshev.interpolate(np.exp2, 10, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial)


@jax.custom_jvp
def _exp2(x: Array) -> Array:
    """2ˣ, capped so that a row which is shifted up and then masked out cannot overflow.

    In float64 a polynomial that is good to 2e-15 takes half the time of XLA's general routine.
    """
    if x.dtype != jnp.float64:
        return jnp.exp2(jnp.minimum(x, 40))
    x = lax.clamp(-1023.0, x, 300.0)
    whole = lax.floor(x + 0.5)
    rest = x - whole
    square, terms = rest * rest, _EXP2.coef.tolist()
    even, odd = (reduce(lambda total, c: total * square + c, terms[start::-2]) for start in (10, 9))
    # Adding 2⁵² leaves the biased exponent in the low bits; the shift moves it into place.
    bits = lax.bitcast_convert_type(whole + (2.0**52 + 1023), jnp.int64) << 52
    return (even + odd * rest) * lax.bitcast_convert_type(bits, jnp.float64)


@_exp2.defjvp
def _exp2_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = _exp2(*primals)
    return value, tangents[0] * (value * math.log(2))
