"""First calls in a new process with nothing cached, beside another version of localfit in the same run."""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .report import heading, row

REPEATS = 3


def _uniform(rows: int, columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng([seed, rows, columns])
    x = generator.random((rows, columns))
    return x, np.sin(5 * x).sum(1) + generator.normal(0, 0.3, rows)


def _jobs() -> dict[str, dict[str, Callable[[], object]]]:
    """Each group runs in a process of its own, one job after another."""
    import matplotlib.pyplot
    import scipy.spatial
    import scipy.special  # noqa: F401  Imports are not timed.

    import localfit as lf

    def analysis(rows: int) -> None:
        for columns in 1, 2, 3:
            x, y = _uniform(rows, columns)
            model = lf.fit(x, y)
            _ = model.interval(x[:20]), model.plot(), model.summary()
        matplotlib.pyplot.close("all")

    def skewed() -> np.ndarray:
        generator = np.random.default_rng(0)
        logs = generator.normal(size=(50_000, 2))
        return lf.fit(np.exp(logs), np.sin(2 * logs).sum(1) + generator.normal(0, 0.3, 50_000)).fitted

    def ten_fits(columns: int) -> Callable[[], object]:
        return lambda: [lf.fit(*_uniform(200, columns, seed)).fitted for seed in range(10)]

    return {
        "small": {
            "fit, interval, plot and summary of 200 rows, in 1, 2 and 3 columns": lambda: analysis(200),
            "then the same for 330 rows": lambda: analysis(330),
            **{f"then ten default fits of 200 rows, d = {d}": ten_fits(d) for d in (1, 2, 3)},
        },
        "skewed": {"default fit of 50,000 log-normal rows, d = 2": skewed},
        "auto": {'`basis="auto"`, 300 rows, d = 2': lambda: lf.fit(*_uniform(300, 2), basis="auto").fitted},
    }


def _measure(group: str) -> dict[str, tuple[float, int]]:
    """Seconds and compiled programs."""
    import jax

    events, results = list[str](), {}
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    warnings.simplefilter("ignore")
    for name, job in _jobs()[group].items():
        events.clear()
        start = time.perf_counter()
        job()
        results[name] = time.perf_counter() - start, sum("backend_compile" in event for event in events)
    return results


def _in_new_process(group: str, package: Path) -> dict[str, tuple[float, int]]:
    code = f"import sys; from benchmarks import start; sys.path.insert(0, {str(package)!r}); start.report({group!r})"
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    settings |= {"MPLBACKEND": "agg", "TQDM_DISABLE": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=settings))


def report(group: str) -> None:
    print(json.dumps(_measure(group)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a folder that holds the other version's localfit/")
    parser.add_argument("--repeats", type=int, default=REPEATS, help="the least time of these is shown")
    arguments = parser.parse_args()
    heading("Job", "Time", "Programs", "The other's time", "Its programs", "Ratio")
    for group in "small", "skewed", "auto":
        packages = Path(__file__).parents[1], arguments.other.resolve()
        runs = [[_in_new_process(group, each) for each in packages] for _ in range(arguments.repeats)]
        for name in runs[0][0]:
            (ours, count), (theirs, their_count) = (min(run[i][name] for run in runs) for i in (0, 1))
            row(name, f"{ours:.3g} s", count, f"{theirs:.3g} s", their_count, f"{theirs / ours:.1f}×")


if __name__ == "__main__":
    main()
