"""`Model.function`: the fitted surface as a JAX value."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, finite_rows, namespace
from .._families import Family
from .._inputs.arrays import float_type, shaped_targets
from .._smoother.function import Function


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class ModelFunction:
    """A callable pytree, from targets as `Model.encode` gives them to the estimates of `Model.predict`."""

    estimates: Function  # on the link's scale
    stand_in: Array  # (1, d) a row of X, which takes the place of a missing target
    family: Family | None = field(metadata={"static": True})
    response_shape: tuple[int, ...] = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})

    def __call__(self, targets: Any) -> jax.Array:
        if hasattr(targets, "columns"):
            raise ValueError("model.function takes an array of numbers: pass model.encode(targets)")
        x, shape = shaped_targets(targets, self.stand_in.shape[1])
        dtype = float_type(targets, np.empty(0, self.dtype))
        if len(x) == 0:
            return jnp.zeros(shape + self.response_shape, dtype)
        known = finite_rows(x)[:, None]
        estimates = self.estimates(namespace(x, self.stand_in).where(known, x, self.stand_in))
        if self.family is not None:
            estimates = self.family.moments(estimates)[0]
        return jnp.where(known, estimates, jnp.nan).astype(dtype).reshape(shape + self.response_shape)

    def __repr__(self) -> str:
        return f"<model.function of {self.stand_in.shape[1]} column(s)>"
