"""Time every feature through each interface, first call and warm, and rank the gaps. All in float64."""

import argparse
import re
import subprocess
import warnings
from functools import cache, partial

import jax
import matplotlib

import localfit as lf

from ..timing import brief, once
from . import growth
from .data import Data
from .jobs import Call, jobs, plain


@cache
def _plain_fit(data: Data) -> tuple[str, float]:
    plain(data).fitted  # noqa: B018
    return "our plain fit", brief(lambda: plain(data).fitted)


def _first_and_warm(call: Call | None, cold: bool, warmed: bool = False) -> tuple[str, float | None]:
    """The first call compiles all that it needs, as in a new process."""
    if call is None:
        return "", None
    if cold:
        jax.clear_caches()
    first, seconds = 0 if warmed else once(call)[0], brief(call)
    return f"{first:.1f} / " * cold + f"{seconds:.2g}", seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run the jobs whose 'feature | data' matches this"
    )
    parser.add_argument("--warm", action="store_true", help="leave out first calls")
    arguments, gaps = parser.parse_args(), []
    print("| Feature | Data | Model | sklearn | Pure | Against | Ratio |\n|---|---|---|---|---|---|---|")
    for job in jobs():
        if not re.search(arguments.pattern, label := f"{job.feature} | {job.data}"):
            continue
        timed = partial(_first_and_warm, cold=not arguments.warm)
        # The wrapper compiles what the model has just compiled.
        cells, times = zip(
            timed(job.model), timed(job.sklearn, cold=False, warmed=True), timed(job.pure), strict=True
        )
        try:
            name, theirs = (job.peer or _plain_fit)(job.data)
        except subprocess.CalledProcessError:
            name, theirs = "R fails; our plain fit", _plain_fit(job.data)[1]
        ratio = theirs / next(filter(None, times))
        print(f"| {label} | {' | '.join(cells)} | {name} {theirs:.2g} | {ratio:.2g}× |", flush=True)
        if len(job.data.x) >= 20_000 and "plain" not in name and ratio < 1:
            gaps.append((ratio, label, name))
    print(
        *(f"\n{1 / ratio:.1f} times slower than {name}: {label}" for ratio, label, name in sorted(gaps)), "\n"
    )
    if re.search(arguments.pattern, "growth"):
        growth.main()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    matplotlib.use("agg")
    warnings.simplefilter("ignore", lf.WindowWarning)
    main()
