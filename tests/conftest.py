import jax
import matplotlib
import pytest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)
matplotlib.use("agg")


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
