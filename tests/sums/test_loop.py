"""The skipping loop agrees with the dense computation under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from localfit._sums.loop import sparse_map, sparse_sum

ACTIVE = np.array([True, False, True, True, False])


def sparse(v):
    items, scale = v[:10].reshape(5, 2), v[10]
    inner = sparse_map(lambda a: sparse_sum(lambda b: jnp.sin(scale * a @ b), ACTIVE, items), ~ACTIVE, items)
    return (inner**2).sum()


def dense(v):
    items, scale = v[:10].reshape(5, 2), v[10]
    return (jnp.sin(scale * items[~ACTIVE] @ items[ACTIVE].T).sum(1) ** 2).sum()


@pytest.mark.parametrize(
    "transform",
    [jax.jit, jax.grad, jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.grad(f))],
    ids=["jit", "grad", "jacfwd", "hessian", "reverse twice"],
)
def test_nested_loops_match_dense_arrays(transform):
    points = np.random.default_rng(0).normal(size=(3, 11))
    found, expected = (jax.jit(jax.vmap(transform(function)))(points) for function in (sparse, dense))
    assert_allclose(found, expected, atol=1e-10)
