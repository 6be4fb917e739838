"""How often `Model.interval` covers, with the bandwidth chosen by cross-validation in every draw.

python -m benchmarks.coverage                       # every case, 300 draws each
python -m benchmarks.coverage --columns 2 --noise t3 --draws 50
python -m benchmarks.coverage --record runs.jsonl   # can be interrupted, and goes on where it stopped
python -m benchmarks.coverage --time                # a band for a million rows, beside selection and fit
"""

import argparse
import itertools
import json
import time
import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import localfit as lf
from localfit import _paper

DESIGNS = ("uniform", "normal")
NOISES = ("normal", "unequal", "t5", "t3")
ROWS = {1: 300, 2: 961, 3: 500}
_STEPS = {1: 101, 2: 15, 3: 6}
_SIGMA, _SPREAD = 0.25, 0.2


class Case(NamedTuple):
    """A regression problem on, or around, the unit cube."""

    columns: int
    design: str
    noise: str

    def mean(self, x: np.ndarray) -> np.ndarray:
        if self.columns == 1:
            return np.sin(8 * x[:, 0]) + np.exp(-64 * (x[:, 0] - 0.5) ** 2)
        if self.columns == 2:
            return _paper.surface(x)
        return np.sin(6 * x[:, 0]) + np.cos(5 * x[:, 1]) * x[:, 2] + 2 * (x[:, 2] - 0.5) ** 2

    def observe(self, x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Unequal noise has a standard deviation that grows fourfold along the first column."""
        if self.noise in ("t5", "t3"):
            freedom = int(self.noise[1])
            errors = generator.standard_t(freedom, len(x)) * np.sqrt(1 - 2 / freedom)
        else:
            errors = generator.normal(size=len(x)) * (
                np.sqrt(0.16 + 2.4 * x[:, 0] ** 2) if self.noise == "unequal" else 1
            )
        return self.mean(x) + _SIGMA * errors

    def sample(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        shape = rows, self.columns
        return (
            generator.uniform(size=shape)
            if self.design == "uniform"
            else generator.normal(0.5, _SPREAD, shape)
        )

    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid, and which of its points are outermost.

        It fills the cube, faces and corners included, or is drawn in to fill the ball that holds 99% of a
        normal design.
        """
        axis = np.linspace(-1, 1, _STEPS[self.columns])
        grid = np.array(list(itertools.product(axis, repeat=self.columns)))
        shell = abs(grid).max(1, keepdims=True)
        if self.design == "normal":
            radius = _SPREAD * stats.chi(self.columns).ppf(0.99)
            grid *= 2 * radius * shell / np.maximum(np.linalg.norm(grid, axis=1, keepdims=True), 1e-12)
        return 0.5 + grid / 2, shell[:, 0] == 1


def trial(case: Case, seed: int, bandwidth: str = "auto") -> dict[str, float]:
    """One data set: the share of targets that each kind of interval covers, and its median width over σ."""
    generator = np.random.default_rng(
        [seed, case.columns, DESIGNS.index(case.design), NOISES.index(case.noise)]
    )
    x, (targets, outermost) = case.sample(ROWS[case.columns], generator), case.targets()
    model, truth = lf.fit(x, case.observe(x, generator), bandwidth), case.mean(targets)
    new = np.array([case.observe(targets, generator) for _ in range(10)])
    result = {}
    for kind, wanted in ("pointwise", truth), ("uniform", truth), ("prediction", new):
        with warnings.catch_warnings(action="ignore", category=lf.WindowWarning):
            interval = model.interval(targets, kind=kind)
        covered = (interval.lower <= wanted) & (wanted <= interval.upper)
        result[kind] = float(covered.all() if kind == "uniform" else covered.mean())
        result[f"{kind} width"] = float(np.median(interval.upper - interval.lower) / _SIGMA)
        if kind == "pointwise":
            result["outermost"] = float(covered[outermost].mean())
    return result


def table(results: dict[Case, list[dict[str, float]]]) -> str:
    """The means over the draws, in Markdown."""
    kinds = ["pointwise", "outermost", "uniform", "prediction"]
    widths = ["pointwise width", "uniform width", "prediction width"]
    lines = [["d", "design", "noise", "draws", *kinds, *widths], ["---"] * 11]
    for case, trials in results.items():
        means = {key: np.mean([each[key] for each in trials]) for key in trials[0]}
        figures = [f"{100 * means[key]:.1f}" for key in kinds] + [f"{means[key]:.2f}" for key in widths]
        lines.append([*map(str, case), str(len(trials)), *figures])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def simulate(cases: list[Case], draws: int, record: Path | None, bandwidth: str = "auto") -> str:
    """Run the draws that are not yet on record, and report on all that are."""
    done: dict[Case, dict[int, dict[str, float]]] = defaultdict(dict)
    for line in record.read_text().splitlines() if record and record.exists() else ():
        case, seed, result = json.loads(line)
        done[Case(*case)][seed] = result
    for seed, case in itertools.product(range(draws), cases):
        if seed not in done[case]:
            done[case][seed] = trial(case, seed, bandwidth)
            if record:
                with record.open("a") as file:
                    print(json.dumps([case, seed, done[case][seed]]), file=file)
    return table({case: list(done[case].values()) for case in cases})


def time_band(rows: int = 1_000_000) -> None:
    """Each run starts from the raw data. The first includes compilation."""
    targets = np.array(list(itertools.product(np.linspace(0, 1, 50), repeat=2)))
    x, y = _paper.draw(0, rows)
    for _ in range(4):
        start = time.perf_counter()
        model = lf.fit(x, y, "cv")
        np.asarray(model.fitted)
        middle = time.perf_counter()
        model.interval(targets, kind="uniform")
        fit, band = middle - start, time.perf_counter() - middle
        print(f"selection and fit {fit:.2f} s, band {band:.2f} s, ratio {band / fit:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--columns", type=int, nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--design", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--noise", nargs="+", choices=NOISES, default=NOISES)
    parser.add_argument("--bandwidth", choices=("auto", "cv"), default="auto")
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--record", type=Path, help="a file that keeps each draw's result")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    if options.draws < 1:
        parser.error("--draws must be at least 1")
    if options.time:
        time_band()
    else:
        cases = [Case(*each) for each in itertools.product(options.columns, options.design, options.noise)]
        print(simulate(cases, options.draws, options.record, options.bandwidth))


if __name__ == "__main__":
    main()
