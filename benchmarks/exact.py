"""The exact engine and its bandwidth search, beside kerneljax and R's np. All in float64."""

from functools import partial

import jax
import jax.numpy as jnp
import kerneljax
import numpy as np

import localfit as lf
from localfit._paper import draw, surface

from .timing import in_new_process, in_r, report, run, warm

jax.config.update("jax_enable_x64", True)


def _kerneljax(x: np.ndarray, y: np.ndarray, h: float | None = None) -> np.ndarray:
    none = jnp.zeros(0)
    bandwidth = "cv_ls" if h is None else kerneljax.Bandwidth(jnp.full(x.shape[1], h), none, none)
    return np.asarray(kerneljax.local_poly(x, y, bandwidth, degree=1, chunk=128).mean)


def _ours(x: np.ndarray, y: np.ndarray, bandwidth: float | str = "cv") -> np.ndarray:
    return lf.fit(x, y, bandwidth, method="exact").predict(x)


def fixed() -> None:
    for columns, h, target in (2, 0.022, "10×"), (5, 0.15, "5×"):
        x, y = draw(0, 10_000)
        x = np.column_stack([x, np.random.default_rng(1).uniform(size=(len(x), columns - 2))])
        (ours, a), (theirs, b) = (warm(partial(fit, x, y, h)) for fit in (_ours, _kerneljax))
        job = f"exact, n = 10,000, d = {columns}, h = {h}"
        report(job, ours, "kerneljax", theirs, target, f"differ by {abs(a - b).max():.0e}")


def selection() -> None:
    x, y = draw(0)
    ours, fitted = warm(partial(_ours, x, y))
    call = 'fitted(npreg(npregbw(xdat = data.frame(x), ydat = y, regtype = "ll", nmulti = 1)))'
    for peer, target, (theirs, other) in [
        ("kerneljax", "30×", warm(partial(_kerneljax, x, y))),
        ("R np, one start", "2×", in_r("np", call, x, y)),
    ]:
        errors = f"RSE {lf.rse(fitted, surface(x)):.4f}, peer {lf.rse(other, surface(x)):.4f}"
        report("selection and fit, n = 961", ours, peer, theirs, target, errors)


def cold() -> None:
    data = (
        "import numpy as np; r = np.random.default_rng(0); x = r.uniform(size=(961, 2));"
        " m = (1 - x[:, 0]) * np.sin(12 * x[:, 1]) + x[:, 0] ** 2 * np.cos(16 * x[:, 0]);"
        " y = m + r.normal(0, 0.25, 961); {}; print(np.linalg.norm(np.asarray(fit) - m) / np.linalg.norm(m))"
    )
    programs = [
        "import localfit; fit = localfit.fit(x, y).predict(x)",
        "import jax; jax.config.update('jax_enable_x64', True); import kerneljax;"
        " fit = kerneljax.local_poly(x, y, 'cv_ls', degree=1, chunk=128).mean",
    ]
    (ours, a), (theirs, b) = (sorted(in_new_process(data.format(p)) for _ in range(3))[1] for p in programs)
    report(
        "the same in a new process",
        ours,
        "kerneljax",
        theirs,
        "3×",
        f"RSE {float(a):.4f}, peer {float(b):.4f}",
    )


def gradient() -> None:
    (x, y), h = draw(0, 20_000), np.full(2, 0.02)
    both = jax.jit(jax.value_and_grad(lambda h: lf.cv_error(x, y, h)))
    ours, (_, slope) = warm(lambda: jax.block_until_ready(both(h)))
    step = np.array([1e-6, 0])
    difference = (both(h + step)[0] - both(h - step)[0]) / 2e-6
    _, memory = in_new_process(
        "from benchmarks.timing import peak_megabytes;"
        " import jax, numpy as np, localfit as lf; from localfit._paper import draw;"
        " jax.config.update('jax_enable_x64', True); x, y = draw(0, 20_000);"
        " both = jax.jit(jax.value_and_grad(lambda h: lf.cv_error(x, y, h)));"
        " jax.block_until_ready(both(np.full(2, 0.02))); print(peak_megabytes())"
    )
    buffers = both.lower(h).compile().memory_analysis().temp_size_in_bytes / 2**20
    error = f"{abs(slope[0] / difference - 1):.0e} from differences;"
    error += f" buffers {buffers:.0f} MB, process {float(memory):.0f} MB"
    report(
        "CV value and gradient, n = 20,000",
        ours,
        "our fit",
        warm(partial(_ours, x, y, 0.02))[0],
        "0.33×, 500 MB",
        error,
    )


def recompilation() -> None:
    names: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, fun_name="", **__: names.append(fun_name) if "backend_compile" in event else None
    )
    _ours(*draw(0))
    names.clear()
    _ours(*draw(1, 1009))
    x, y = draw(0)
    lf.fit(x, y, "cv", basis=lambda x: jnp.array([jnp.cos(16 * x[0]), x[1]])).predict(x)
    engine = [name for name in names if any(part in name for part in ("fit_", "loss", "step"))]
    print(f"\n5% more rows, then a new basis: {len(engine)} compilations of the engine")


if __name__ == "__main__":
    run(__doc__, fixed, selection, cold, gradient, recompilation)
