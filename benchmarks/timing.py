"""What the speed benchmarks share: timers, other processes, and the table."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

RERUN_SECONDS = 2.0


def warm(function: Callable[[], Any]) -> tuple[float, Any]:
    """The median time of calls after the first, over two seconds but at least one, and the result."""
    function()
    times: list[float] = []
    while sum(times) < RERUN_SECONDS:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def brief(function: Callable[[], Any]) -> float:
    """The median time of calls over a third of a second, but at least one. Nothing is warmed up."""
    times: list[float] = []
    while sum(times) < 0.3:
        times.append(once(function)[0])
    return float(np.median(times))


def once(function: Callable[[], Any]) -> tuple[float, Any]:
    """The time of one call, for a slow peer that has nothing to warm up."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def in_new_process(code: str) -> tuple[float, str]:
    """The wall time of a Python process, and what it printed."""
    return once(
        lambda: (
            subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout
        )
    )


def peak_megabytes() -> float:
    """The most memory that this process has held, on Linux."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def in_r(library: str, call: str, x: np.ndarray, y: np.ndarray, runs: int = 3) -> tuple[float, np.ndarray]:
    """The time of an R expression in `x` and `y`, as the median of any `runs` after the first; and its values."""
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([y, x]).tofile(Path(folder, "data"))
        script = f"""
            suppressMessages(library({library})); options(np.messages = FALSE)
            data <- matrix(readBin("data", "double", {len(y) + x.size}), {len(y)}, byrow = TRUE)
            x <- data[, -1]; y <- data[, 1]; run <- function() {{ {call} }}
            timed <- function() {{ start <- Sys.time(); result <<- run(); as.numeric(Sys.time()) - as.numeric(start) }}
            seconds <- timed(); if ({runs}) seconds <- median(replicate({runs}, timed()))
            writeBin(c(seconds, as.numeric(result)), "result")
        """
        subprocess.run(["Rscript", "-e", script], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:]


def report(job: str, ours: float, peer: str, theirs: float, target: str, error: str) -> None:
    """Print one row of the table."""
    cells = job, f"{ours:.3g} s", f"{peer} {theirs:.3g} s", f"{theirs / ours:.3g}×", target, error
    print("| " + " | ".join(cells) + " |", flush=True)


def run(description: str | None, *jobs: Callable[[], None]) -> None:
    """Run the jobs that the command line names, by default all."""
    names = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="*", metavar="job", help=f"any of: {', '.join(names)}")
    chosen = parser.parse_args().jobs or list(names)
    if unknown := set(chosen) - set(names):
        parser.error(f"no such job: {', '.join(unknown)}")
    print("| Job | localfit | Peer | Ratio | Target | Error |\n|---|---|---|---|---|---|")
    for name in chosen:
        names[name]()
