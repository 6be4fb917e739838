"""A user's basis and kernel are not stored. Their values at a few points are, to check what is passed again."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._inputs.arrays import float_type
from .._inputs.terms import function_name
from .._learning.parametric import parameters, with_parameters


def fingerprint(function: Callable[..., Any], points: np.ndarray) -> dict[str, Any]:
    values = _values(function, points)
    return {
        "name": function_name(function),
        "points": points,
        "values": values,
        "parameters": parameters(function),
    }


def matching(role: str, given: Any, saved: dict[str, Any] | None, tuned: bool = False) -> Any:
    """The function that was given, once checked. If it was `tuned`, with the parameters that it started from."""
    if saved is None:
        if given is not None:
            raise ValueError(
                f"{role} would have no effect: this model was not fitted with a function as its {role}"
            )
        return None
    if not callable(given):
        raise ValueError(
            f"this model was fitted with the {role} {saved['name']}: pass it, as in lf.load(path, {role}=…)"
        )
    if tuned and len(parameters(given)) == len(saved["parameters"]):
        given = with_parameters(given, saved["parameters"])
    now, then = _values(given, saved["points"]), saved["values"]
    if (
        now.shape != then.shape
        or (abs(now - then) > 1e-6 * np.ptp(then, axis=0) + 1e-12 * abs(then).max(0)).any()
    ):
        raise ValueError(
            f"{role} {function_name(given)} is not the one that this model was fitted with, {saved['name']}:"
            " their values differ"
        )
    return given


def _values(function: Callable[..., Any], points: np.ndarray) -> np.ndarray:
    values = jax.vmap(lambda point: jnp.asarray(function(point)))(jnp.asarray(points, float_type()))
    return np.asarray(values, float).reshape(len(points), -1)
