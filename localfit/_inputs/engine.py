"""The arguments that say how a fit is computed: `method`, `tolerance`, `devices` and `plan`."""

from numbers import Real
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .._backends.plan import Plan
from .._kernels import LATTICE_COLUMNS
from .._smoother.smoother import EXACT, Engine
from .._sums.devices import AXIS
from .arrays import Data

METHODS = ("auto", "exact", "lattice")


def checked_engine(method: Any, tolerance: Any, devices: Any, columns: int) -> Engine:
    """The settings of the model's engines."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, got {method!r}")
    if method == "lattice" and columns > LATTICE_COLUMNS:
        raise ValueError(
            f"the lattice takes at most {LATTICE_COLUMNS} columns, and X has {columns}: use the exact engine"
        )
    if not isinstance(tolerance, Real) or not 0 < float(tolerance) < 1:
        raise ValueError(f"tolerance is a share of sd(y), and must lie between 0 and 1, got {tolerance!r}")
    return Engine(method, float(tolerance), checked_mesh(devices))


def checked_mesh(devices: Any) -> Mesh | None:
    """The devices as a mesh of one axis."""
    if devices is None:
        return None
    listed = np.ravel(devices.devices if isinstance(devices, Mesh) else np.array(devices, object)).tolist()
    if (
        not listed
        or not all(isinstance(each, jax.Device) for each in listed)
        or len(set(listed)) < len(listed)
    ):
        raise ValueError(
            f"devices must be a list of distinct devices, such as jax.devices(), got {devices!r}"
        )
    return Mesh(np.array(listed), (AXIS,))


def checked_plan(plan: Any, data: Data) -> Engine | Plan:
    """The engine of a pure function."""
    if plan is None:
        return EXACT
    if not isinstance(plan, Plan):
        raise ValueError(f"plan must be None or the result of lf.plan(X, bandwidth), got {plan!r}")
    if (plan.rows, len(plan.lattice.shape)) != data.x.shape:
        raise ValueError(
            f"plan was made for X of shape {(plan.rows, len(plan.lattice.shape))}, but X has shape {data.x.shape}"
        )
    return plan
