"""BID, RODEO and the plug-in bandwidth by simulation.

python -m benchmarks.sparse bid --record runs.jsonl   # roles, risk and coverage; can be interrupted
python -m benchmarks.sparse rates rodeo plugin speed
"""

import argparse
import json
import time
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.model_selection import ParameterGrid

import localfit as lf
from localfit import _bid, _paper
from localfit._inputs.sample import read_sample
from localfit._sparse.partial import PartialFit
from localfit._sparse.structure import Structure
from localfit._sums.devices import computing_on, device_of

from .sparse_cases import CASES, DEVELOPED, LINEAR, Case
from .timing import in_new_process, warm

_PILOT = 999


def show(*lines: Any) -> None:
    for i, line in enumerate(lines):
        print(
            "| " + " | ".join(map(str, line)) + " |" + ("\n" + "|---" * len(line) + "|") * (i == 0),
            flush=True,
        )


def error(case: Case, model: Any, new: np.ndarray) -> float:
    return float(np.mean((model.predict(new) - case.mean(new.T)) ** 2))


def knowing_the_roles(case: Case, x: np.ndarray, y: np.ndarray) -> lf.SparseModel:
    """The same final fit, on the true terms. θ starts from a fit with narrow windows."""
    sample = read_sample(x, y, None, "raise")
    structure = Structure.closed(case.nonlinear, list(case.varying), list(case.constant))
    with computing_on(device_of()):
        rows, narrow = _bid.distinct_rows(sample)[0], np.full(len(case.nonlinear), 0.1)
        guess = PartialFit(rows, structure, narrow).constants.values[: len(structure.constant)]
        return _bid.sparse_model(sample, structure, PartialFit.tuned(rows, structure, guess).bandwidth, None)


@cache
def tuned_peers(name: str) -> list[Any]:
    """The settings with the least true error on a further draw, which no user could find by cross-validation."""
    case = CASES[name]
    x, y, new = case.draw(_PILOT)
    boosted, truth = [], case.mean(new.T)
    for settings in ParameterGrid(
        {"max_depth": [1, 2, 3, 5], "min_samples_leaf": [5, 20], "max_features": [0.3, 1.0]}
    ):
        model = HistGradientBoostingRegressor(max_iter=500, random_state=0, **settings).fit(x, y)
        errors = [np.mean((each - truth) ** 2) for each in model.staged_predict(new)]
        boosted.append((min(errors), model.set_params(max_iter=int(np.argmin(errors)) + 1)))
    grid = ParameterGrid({"min_samples_leaf": [2, 5, 15], "max_features": [0.3, 0.6, 1.0]})
    forests = [RandomForestRegressor(random_state=0, **settings) for settings in grid]
    return [
        min(boosted, key=lambda pair: pair[0])[1],
        min(forests, key=lambda f: error(case, f.fit(x, y), new)),
    ]


def our_trial(name: str, seed: int) -> dict[str, float]:
    case = CASES[name]
    x, y, new = case.draw(seed)
    model, targets = lf.bid(x, y), new[:200]
    right = (tuple(model.nonlinear), tuple(model.linear)) == (case.nonlinear, case.linear)
    result = {"roles": right, "bid": error(case, model, new)}
    result["known"] = error(case, knowing_the_roles(case, x, y), new)
    for kind in "pointwise", "uniform":
        limits, truth = model.interval(targets, kind=kind), case.mean(targets.T)
        covered = (limits.lower <= truth) & (truth <= limits.upper)
        result[kind] = covered.all() if kind == "uniform" else covered.mean()
    return {key: float(value) for key, value in result.items()}


def their_trial(name: str, seed: int) -> dict[str, float]:
    x, y, new = CASES[name].draw(seed)
    boosting, forest = (error(CASES[name], peer.fit(x, y), new) for peer in tuned_peers(name))
    return {"boosting": boosting, "forest": forest}


def bid(options: argparse.Namespace) -> None:
    record, done = options.record, {}
    for line in record.read_text().splitlines() if record and record.exists() else ():
        *key, result = json.loads(line)
        done[*key] = result
    show(
        [
            "case",
            "n",
            "d",
            "roles right",
            "MSE",
            "÷ roles known",
            "÷ boosting",
            "÷ forest",
            "pointwise",
            "band",
        ]
    )
    for name in options.cases:
        results = []
        for seed in range(options.first, options.first + options.draws):
            for trial in our_trial, their_trial:
                if (key := (name, seed, trial.__name__)) not in done:
                    done[key] = trial(name, seed)
                    if record:
                        with record.open("a") as file:
                            print(json.dumps([*key, done[key]]), file=file)
            results.append(done[name, seed, "our_trial"] | done[name, seed, "their_trial"])
        mean = {key: np.mean([each[key] for each in results]) for key in results[0]}
        ratios = [f"{mean['bid'] / mean[key]:.2f}" for key in ("known", "boosting", "forest")]
        cells = [name, *CASES[name][:2], f"{100 * mean['roles']:.0f}", f"{mean['bid']:.2g}", *ratios]
        print(
            "|",
            " | ".join(map(str, cells)),
            f"| {100 * mean['pointwise']:.1f} | {100 * mean['uniform']:.0f} |",
            flush=True,
        )


def rates(options: argparse.Namespace) -> None:
    """n·MSE on a linear model; and the MSE of a nonlinear one, without and with ten linear columns."""
    wavy = Case(0, 20, "uniform", 1, lambda x: 2 * np.sin(6 * x[0]))
    plus = wavy._replace(mean=lambda x: wavy.mean(x) + 1.5 * x[1:11].sum(0))
    sizes, lines = (1000, 4000, 16_000), []
    for label, case in ("linear", LINEAR), ("one curve", wavy), ("one curve and ten linear columns", plus):
        means = np.array([_mean_error(case._replace(rows=rows), options.draws) for rows in sizes])
        slope = np.polyfit(np.log(sizes), np.log(means), 1)[0]
        lines.append([label, *(f"{value:.1f}" for value in means * sizes), f"{slope:.2f}"])
    show(["n·MSE", *(f"n = {n:,}" for n in sizes), "slope of log MSE"], *lines)


def _mean_error(case: Case, draws: int) -> float:
    return np.mean([error(case, lf.bid(x, y), new) for x, y, new in map(case.draw, range(draws))])


def rodeo(options: argparse.Namespace) -> None:
    """How often it narrows exactly the nonlinear columns, at the centre of the cube."""
    lines = []
    for name in "squares", "cubic and sine":
        case, found = DEVELOPED[name], []
        for seed in range(options.first, options.first + options.draws):
            x, y, _ = case.draw(seed)
            local = lf.rodeo(x, y, np.full(case.columns, 0.5))
            pooled = lf.rodeo(x, y, np.full(case.columns, 0.5), shared=True, sigma=local.sigma)
            right = [tuple(np.flatnonzero(each.narrowed)) == case.nonlinear for each in (local, pooled)]
            found.append([*right, local.sigma / case.noise])
        local, pooled, ratio = np.mean(found, axis=0)
        lines.append([name, f"{100 * local:.0f}", f"{100 * pooled:.0f}", f"{ratio:.2f}"])
    show(["case", "local", "shared", "σ̂ ÷ σ"], *lines)


def plugin(options: argparse.Namespace) -> None:
    """The mean risk at the rows, over that of each draw's best bandwidth, which a search on the truth finds."""
    surfaces = {
        "a curve": (1, lambda x: np.sin(8 * x[:, 0]) + np.exp(-64 * (x[:, 0] - 0.5) ** 2)),
        "the paper's surface": (2, _paper.surface),
        "a bump": (2, lambda x: 2 * np.exp(-10 * ((x - 0.4) ** 2).sum(1))),
        "three columns, one linear": (3, lambda x: np.sin(6 * x[:, 0]) * np.cos(3 * x[:, 1]) + x[:, 2]),
    }
    sizes, lines = (500, 4000, 32_000), []
    for label, (columns, mean) in surfaces.items():
        ratios = []
        for rows in sizes:
            risks = []
            for seed in range(options.first, options.first + max(options.draws // 10, 1)):
                generator = np.random.default_rng([seed, rows])
                x = generator.uniform(size=(rows, columns))
                risks.append(_risks(x, mean(x), generator.normal(0, 0.25, rows)))
            ratios.append(np.divide(*np.mean(risks, axis=0)))
        lines.append([label, *(f"{ratio:.3f}" for ratio in ratios)])
    show(["risk ÷ best", *(f"n = {n:,}" for n in sizes)], *lines)


def _risks(x: np.ndarray, truth: np.ndarray, noise: np.ndarray) -> tuple[float, float]:
    @cache
    def risk(steps: tuple[int, ...]) -> float:
        model = lf.fit(x, truth + noise, np.minimum(found, 3) * 1.08 ** np.array(steps))
        return np.mean((model.predict(x[:4000]) - truth[:4000]) ** 2)

    found, best = lf.fit(x, truth + noise, "plugin").bandwidth, np.zeros(x.shape[1], int)
    first = risk(tuple(best))
    for length in 4, 1:
        moves = length * np.vstack([0 * best, np.eye(len(best), dtype=int), -np.eye(len(best), dtype=int)])
        while choice := np.argmin([risk(tuple(best + move)) * (1 + 1e-3 * move.any()) for move in moves]):
            best = best + moves[choice]
    return first, risk(tuple(best))


def speed(_: argparse.Namespace) -> None:
    lines = []
    for name in "Friedman", "cubic and sine", "linear":
        x, y, _ = CASES[name]._replace(rows=1000, columns=20).draw(0)
        start = time.perf_counter()
        lf.bid(x, y).fitted  # noqa: B018
        first, ours = time.perf_counter() - start, warm(lambda x=x, y=y: lf.bid(x, y).fitted)[0]
        theirs = warm(lambda x=x, y=y: RandomForestRegressor().fit(x, y))[0]
        lines.append([name, f"{first:.1f} s", f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"])
    show(["n = 1,000, d = 20", "first call", "warm", "default forest", "ratio"], *lines)
    seconds, printed = in_new_process(
        "from benchmarks.timing import peak_megabytes\n"
        "import localfit as lf; from benchmarks.sparse_cases import FRIEDMAN\n"
        "model = lf.bid(*FRIEDMAN._replace(rows=100_000, columns=50).draw(0)[:2]); model.fitted\n"
        "print(model.nonlinear, model.linear, round(peak_megabytes()), 'MB')"
    )
    print(f"Friedman, n = 100,000, d = 50, in a new process: {seconds:.0f} s; {printed}")


def main() -> None:
    jobs = {job.__name__: job for job in (bid, rates, rodeo, plugin, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=list(jobs))
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--record", type=Path, help="a file that keeps each draw's result")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=lf.WindowWarning):
        for name in options.jobs:
            jobs[name](options)


if __name__ == "__main__":
    main()
