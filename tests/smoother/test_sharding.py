"""The pure functions on a user's own mesh."""

import jax
import numpy as np
import pytest
import reference
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0, 64, 1)
TARGETS, SPLIT, WHOLE = np.linspace(0.1, 0.9, 8), PartitionSpec("i"), PartitionSpec()


def mesh_of(kind):
    return jax.make_mesh((4,), ("i",), (kind,))


def on_shards(function, *specs):
    return jax.shard_map(function, mesh=mesh_of(AxisType.Auto), in_specs=specs, out_specs=SPLIT)


def test_shards_of_targets_have_the_values_and_the_gradient_of_the_whole():
    smooth = on_shards(lambda targets, h: lf.smooth(X, Y, targets, h), SPLIT, WHOLE)
    value, slope = jax.jit(jax.value_and_grad(lambda h: smooth(TARGETS, h).sum()))(0.1)
    below, at, above = (reference.smooth(X, Y, TARGETS, h).sum() for h in (0.1 - 1e-6, 0.1, 0.1 + 1e-6))
    assert_allclose([value, slope], [at, (above - below) / 2e-6], rtol=1e-7)


def test_each_shard_selects_a_bandwidth_for_its_own_rows():
    select = on_shards(lambda x, y: lf.select_bandwidth(x, y).bandwidth, SPLIT, SPLIT)
    parts = [reference.sample(seed, 64, 1) for seed in range(4)]
    found = jax.jit(select)(*map(np.concatenate, zip(*parts, strict=True)))
    for (x, y), h in zip(parts, np.asarray(found), strict=True):
        assert reference.cv_error(x, y, h) < min(reference.cv_error(x, y, h * by) for by in (0.95, 1.05))


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_rows_and_targets_may_be_sharded(kind):
    x, y, targets = jax.device_put((X, Y, TARGETS), NamedSharding(mesh_of(kind), SPLIT))
    with jax.set_mesh(mesh_of(kind)):
        estimates = jax.jit(lf.smooth)(x, y, targets, 0.1)
    assert_allclose(estimates, reference.smooth(X, Y, TARGETS, 0.1), rtol=1e-9)


def test_a_batch_may_be_sharded_along_an_explicit_axis():
    widths = np.array([0.05, 0.1, 0.2, 0.4])
    sharded = jax.device_put(widths, NamedSharding(mesh_of(AxisType.Explicit), SPLIT))
    scores = jax.jit(jax.vmap(lambda h: lf.cv_error(X, Y, h)))(sharded)
    assert_allclose(scores, [reference.cv_error(X, Y, h) for h in widths], rtol=1e-9)
