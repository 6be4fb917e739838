"""A bandwidth as the engines take it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ._arrays import Array, namespace, take


class Window(NamedTuple):
    """Offsets are multiplied by `whitening`, then by `precision`."""

    precision: Array  # 1/h: (d,) or, per target, (M, d)
    whitening: Array | None = None  # B⁻¹: (d, d)
    span: Any = None  # a `Span`, by whose radius at each target the precision is still to be divided
    stretch: Array | None = None  # (M, d) the gradient of that radius's logarithm, once it has been

    def astype(self, dtype: Any) -> "Window":
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def scaled_by(self, factor: Array) -> "Window":
        """With 1/h multiplied by a factor, or by a column of one for each target."""
        return self._replace(precision=self.precision * factor)

    def scaled_along(self, factors: np.ndarray) -> "Window":
        """With 1/h multiplied by a factor along each column of X, even if the window is oblique."""
        if self.whitening is None:
            return self.scaled_by(factors)
        return self._replace(whitening=self.whitening * factors[None])

    def for_each(self, targets: int) -> "Window":
        """With a bandwidth per target. One form for all windows is one compilation."""
        return self._replace(precision=np.broadcast_to(self.precision, (targets, self.precision.shape[-1])))

    def take(self, index: Array) -> "Window":
        """For some of the targets."""
        if self.precision.ndim == 1:
            return self
        precision, stretch = jax.tree.map(lambda array: take(array, index), (self.precision, self.stretch))
        return self._replace(precision=precision, stretch=stretch)

    def at(self, x: np.ndarray, slopes: bool = False) -> "Window":
        """With any span turned into a bandwidth for each of these targets."""
        if self.span is None:
            return self
        precision = self.span.neighbours.stretched(self.precision, self.span.radius(x))
        return Window(precision, stretch=self.span.slopes(x) if slopes else None)

    @property
    def typical(self) -> "Window":
        """With any span turned into its bandwidth where the rows are dense."""
        if self.span is None:
            return self
        return Window(self.span.neighbours.stretched(self.precision, np.array([self.span.least]))[0])

    def usable(self) -> Array:
        """False where a traced bandwidth was not positive, or was singular."""
        finite = namespace(self).isfinite
        return finite(self.precision).all(-1) & (self.whitening is None or finite(self.whitening).all())

    def scaled(self, offsets: Array) -> Array:
        """u, for offsets of shape (rows, d); with a window per target, one offset for each."""
        if self.whitening is not None:
            offsets = (offsets[:, None] * self.whitening[None]).sum(2)
        return offsets * self.precision.reshape(-1, offsets.shape[1])

    @property
    def sharpness(self) -> Array:
        """How fast u changes along each column: 1/h, unless the window is oblique."""
        if self.whitening is None:
            return self.precision
        steps = self.precision[..., None] * self.whitening[(None,) * (self.precision.ndim - 1)]
        return (steps**2).sum(-2) ** 0.5

    def extent(self, corners: bool) -> Array:
        """The greatest offset along each column with ‖u‖ ≤ 1, or with all |uⱼ| ≤ 1 if `corners` count."""
        xp = namespace(self)
        widths = 1 / xp.maximum(self.precision, float(np.finfo(self.precision.dtype).tiny) ** 0.4)
        if self.whitening is None:
            return widths
        spans = xp.linalg.inv(self.whitening).reshape((1,) * (widths.ndim - 1) + self.whitening.shape)
        return xp.linalg.norm(spans * widths[..., None, :], 1 if corners else 2, axis=-1)
