"""How costs grow: with the rows, with the number of fits, and on import."""

import json
import warnings

import jax.numpy as jnp
import numpy as np

import localfit as lf

from ..timing import brief, in_new_process, peak_megabytes
from .data import simulated

_FITS = {
    "fit": lambda data: {"bandwidth": data.bandwidth},
    "cv": lambda data: {"bandwidth": "cv"},
    "span": lambda data: {"span": data.span, "kernel": "tricube"},
}


def measure(name: str, design: str, rows: int, columns: int) -> None:
    """Print the warm time of a fit, and the memory that it adds to this process, its data included."""
    warnings.simplefilter("ignore", lf.WindowWarning)
    before, data = peak_megabytes(), simulated(design, rows, columns)
    options = _FITS[name](data)
    lf.fit(data.x, data.y, **options).fitted  # noqa: B018
    print(json.dumps([brief(lambda: lf.fit(data.x, data.y, **options).fitted), peak_megabytes() - before]))


def rows() -> None:
    print("| Job | 10⁵ rows | 10⁶ rows | Time | Memory |\n|---|---|---|---|---|")
    for name, design, columns in (
        ("fit", "skewed", 1),
        ("fit", "clustered", 2),
        ("cv", "skewed", 2),
        ("span", "skewed", 1),
    ):
        calls = (f"measure({name!r}, {design!r}, {count}, {columns})" for count in (10**5, 10**6))
        few, many = (
            json.loads(in_new_process(f"from {__name__} import measure; {call}")[1]) for call in calls
        )
        cells = [f"{seconds:.2g} s, {memory:,.0f} MB" for seconds, memory in (few, many)]
        cells += [f"{more / less:.1f}×" for less, more in zip(few, many, strict=True)]
        print(f"| {name}, {design}, d = {columns} | {' | '.join(cells)} |")


def fits() -> None:
    generator, held = np.random.default_rng(0), []
    for i, count in enumerate(generator.integers(50, 3000, 1000)):
        x = generator.uniform(size=(count, 2))
        lf.fit(x, x[:, 0], 0.3, basis=lambda p, a=1 + i / 100: jnp.sin(a * p)).predict(x[:5])
        if i + 1 in (100, 500, 1000):
            held.append(f"{peak_megabytes():,.0f} MB after {i + 1:,}")
    print(f"\nFits of differing sizes with new lambdas: {', '.join(held)}")


def importing() -> None:
    code = (
        "import time; a = time.perf_counter(); import jax, optax; b = time.perf_counter(); import localfit;"
        " print((time.perf_counter() - b) / (b - a))"
    )
    print(
        f"\nImporting adds {np.median([float(in_new_process(code)[1]) for _ in range(7)]):.0%} to JAX and optax"
    )


def main() -> None:
    rows()
    print(in_new_process(f"from {__name__} import fits; fits()")[1], end="")
    importing()
