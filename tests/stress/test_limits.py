"""Input past a limit is refused before it takes memory, repeated fits leak none, and threads do not interfere."""

import gc
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

UNDER_A_CAP = """
import resource
import jax.numpy as jnp, numpy as np, localfit as lf

def huge(*shape):
    return np.broadcast_to(np.float32(0.5), shape)

x = np.linspace(0, 1, 50)
many = lf.fit(x, huge(50, 10**4), 0.1)
held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (held + 2**29,) * 2)
for call in [
    lambda: lf.fit(huge(10**10), huge(10**10)),
    lambda: lf.fit(huge(50, 5_000), x, 1, degree=0),
    lambda: lf.fit(huge(50, 50), x, 1, degree=5),
    lambda: lf.fit(x, x, 1, basis=lambda p: jnp.tile(p, 10**9)),
    lambda: lf.fit(x, x, max_steps=10**10),
    lambda: lf.smooth(x, x, huge(10**10), 1),
    lambda: many.predict(huge(10**6)),
    lambda: lf.theory.equivalent_kernel(np.arange(1e5), np.arange(1e5), 1),
    lambda: lf.bid(huge(10**8, 100), huge(10**8)),
]:
    try:
        call()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_input_past_a_limit_is_refused_under_a_memory_cap():
    printed = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP], check=True, capture_output=True, text=True
    ).stdout
    causes = (
        "X would",
        "5,000 columns",
        "terms",
        "basis at the rows",
        "max_steps",
        "targets would",
        "result",
        "result",
        "X would",
    )
    for line, cause in zip(printed.splitlines(), causes, strict=True):
        assert cause in line


def test_new_lambdas_and_sizes_compile_nothing_and_leave_nothing_behind(compilations):
    def fits(sizes):
        for rows in sizes:
            x, y = reference.sample(rows, rows, 1)
            basis, kernel = (lambda p, a=rows / 100: jnp.sin(a * p)), (lambda u: 1 / (1 + u**4))
            lf.fit(x, y, 0.2, basis=basis, kernel=kernel).predict([0.5])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    fits(range(50, 55))
    compilations.clear()
    tracemalloc.start()
    before, after = fits(range(55, 65)), fits(range(65, 125))
    tracemalloc.stop()
    assert compilations == []
    assert after[0] - before[0] < 60 * 5_000
    assert after[1] <= before[1]


@pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
def test_threads_agree_with_one_thread_and_keep_its_precision(x64_off):
    shared = lf.fit(*reference.sample(0, 9_000, 1), 0.02)

    def work(seed):
        x, y = reference.sample(seed, 100 + seed, 1)
        model = lf.fit(x, y)
        return model.bandwidth, model.fitted, model.interval(x[:5]).upper, shared.predict(3 * x - 1)

    with ThreadPoolExecutor(4) as pool:
        together, in_turn = list(pool.map(work, range(8))), list(map(work, range(8)))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-12), together, in_turn)
    assert not jax.enable_x64.value


def test_a_dropped_model_frees_its_rows_at_once():
    model = lf.fit(*reference.sample(0, 9_000, 1), 0.02)
    model.predict([0.5])
    rows = weakref.ref(model._state.training.smoother.dataset)
    del model
    assert rows() is None
