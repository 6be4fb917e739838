import os

import jax
import matplotlib
import pytest
from jax.experimental.compilation_cache import compilation_cache

if jax.__version_info__ < (0, 11):
    # Compiling takes most of the time, and XLA's earlier code generator halves it. Later versions lack that one.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)
matplotlib.use("agg")


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory):
    """Compiling takes most of the time, so parallel workers reuse each other's results."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        compilation_cache.reset_cache()
        compilation_cache.set_cache_dir(str(tmp_path_factory.getbasetemp().parent / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture
def x64_off():
    """JAX as it is configured by default."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def compilations():
    """A list that gains the name of each function that XLA compiles."""
    names = []

    def record(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)
