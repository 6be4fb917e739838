"""Work shared among devices, and among processes, gives the one-device answer."""

import socket
import subprocess
import sys

import designs
import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
X, Y = designs.sample("normal", 2000, 1)
Q = np.append(np.linspace(0, 1, 40), 1.2)


@pytest.mark.parametrize("count", [3, 4])
def test_targets_are_shared_out(count):
    model, alone = lf.fit(X, Y, 0.02, devices=jax.devices()[:count]), lf.fit(X, Y, 0.02)
    assert_allclose(model.fitted, alone.fitted, atol=1e-10)


def test_sources_too_big_for_one_device_are_shared_out(monkeypatch):
    monkeypatch.setattr("localfit._estimator.local.memory", lambda: 1)
    jax.clear_caches()
    model, alone = lf.fit(X, Y, 0.02, devices=jax.devices()), lf.fit(X, Y, 0.02)
    assert_allclose(model.predict(Q), alone.predict(Q), atol=1e-8)
    assert_allclose(model.gradient(Q[10:30]), alone.gradient(Q[10:30]), atol=1e-8)
    jax.clear_caches()


@pytest.mark.slow
def test_the_search_on_a_lattice_is_shared_out():
    method = "lattice"
    x, y = reference.sample(0, 2000, 1)
    model, alone = lf.fit(x, y, method=method, devices=jax.devices()), lf.fit(x, y, method=method)
    assert_allclose(model.bandwidth, alone.bandwidth, rtol=1e-6)
    assert_allclose(model.predict(Q), alone.predict(Q), atol=1e-6)


def test_a_batch_is_shared_out():
    xs, ys = zip(*(reference.sample(seed, 60, 1) for seed in range(5)), strict=True)
    batch = lf.fit_many(xs, ys, devices=jax.devices())
    assert_allclose(
        batch.predict(Q[:40]), [lf.fit(x, y).predict(Q[:40]) for x, y in zip(xs, ys, strict=True)], atol=1e-4
    )


WORKER = """
import sys, jax, numpy as np, localfit as lf
address, rank, folder = sys.argv[1:]
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
x, y = np.load(f"{folder}/data.npy")
fits = [lf.fit(x, y, h, method=m, devices=jax.devices()).fitted for h, m in [("auto", "exact"), (0.02, "lattice")]]
np.save(f"{folder}/{rank}.npy", fits)
"""


def test_two_processes_both_get_the_whole_answer(tmp_path):
    x, y = reference.sample(0, 2000, 1)
    np.save(tmp_path / "data.npy", [x[:, 0], y])
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, address, rank, tmp_path]) for rank in "01"]
    try:
        assert [worker.wait(timeout=240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    alone = [lf.fit(x, y).fitted, lf.fit(x, y, 0.02, method="lattice").fitted]
    for rank in "01":
        assert_allclose(np.load(tmp_path / f"{rank}.npy"), alone, atol=1e-6)
