"""The data stays on its device, and the branches for an accelerator give the CPU's answers."""

import types

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf
from localfit._selection import objective
from localfit._sums import devices

X, Y = reference.sample(0, 100, 1)


@pytest.fixture
def accelerator(request, monkeypatch):
    """A device of another platform, as far as localfit can tell. Programs are compiled for each default device."""
    real = jax.devices()[{"gpu": 2, "tpu": 3}[request.param]]
    fake = types.SimpleNamespace(platform=request.param, memory_stats=lambda: {"bytes_limit": 2**32})
    monkeypatch.setattr(devices, "device_in_use", lambda: fake)
    monkeypatch.setattr("localfit._fit.device_of", lambda *_, **__: real)
    monkeypatch.setattr("localfit._fit_many.device_of", lambda *_, **__: real)
    with jax.default_device(real):
        yield


@pytest.mark.parametrize(
    ("accelerator", "dtype"), [("gpu", "float64"), ("tpu", "float32")], indirect=["accelerator"]
)
def test_an_accelerators_tiles_and_precision_give_the_same_fit(accelerator, dtype):
    x, y = reference.sample(0, 2000, 1)
    fitted = lf.fit(x, y, 0.05).fitted
    assert fitted.dtype == dtype
    assert_allclose(fitted[:50], reference.smooth(x, y, x[:50], 0.05), atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("accelerator", ["gpu"], indirect=True)
def test_an_accelerator_fits_a_batch_all_at_once(accelerator):
    fitted = lf.fit_many([X, X], [Y, Y**2], 0.1).fitted
    assert_allclose(fitted, [reference.smooth(X, y, X, 0.1) for y in (Y, Y**2)], atol=1e-9)


def test_a_search_runs_where_the_data_is_and_moves_only_parameters_and_scores(monkeypatch):
    device, calls, evaluate = jax.devices()[1], [], objective._evaluate

    def watched(part, *arguments, **options):
        calls.append((jax.tree.leaves(part), arguments, evaluate(part, *arguments, **options)))
        return calls[-1][2]

    monkeypatch.setattr(objective, "_evaluate", watched)
    lf.fit(jax.device_put(X, device), Y)
    assert len(calls) > 3
    for leaves, arguments, result in calls:
        assert all(leaf is first for leaf, first in zip(leaves, calls[0][0], strict=True))
        assert {each for leaf in [*leaves, result] for each in leaf.devices()} == {device}
        assert max(array.size for array in [*arguments, result]) < len(X)
