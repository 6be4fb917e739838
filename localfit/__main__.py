"""`python -m localfit`: Table 1 of Einbeck (2002), with the bandwidths chosen by cross-validation."""

import argparse
import time
from importlib.util import find_spec

import numpy as np

from . import Model, fit, rse
from ._paper import TABLE_1, draw, surface


def main() -> None:
    """Print the table, and save a picture of the fits if matplotlib is installed."""
    parser = argparse.ArgumentParser(prog="python -m localfit", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the simulated data (default: 0)")
    parser.add_argument("--picture", default="localfit-table1.png", help="where to save the picture")
    arguments = parser.parse_args()

    x, y = draw(arguments.seed)
    print("Einbeck (2002), Table 1: surface (16), n = 961, noise sd 0.25, bandwidths at most 1.")
    print("The paper picks bandwidths with the true surface in hand, on its own draw of the data.\n")
    print(f"{'':35}{'by cross-validation':>21}{'in the paper':>24}")
    print(f"{'   basis':35}{'h1':>7}{'h2':>7}{'RSE':>7}{'h1':>10}{'h2':>7}{'RSE':>7}{'seconds':>10}")
    models = {}
    for name, row in TABLE_1.items():
        start = time.perf_counter()
        model = fit(x, y, "cv", basis=row.basis, bounds=(None, 1.0))
        error = float(rse(model.fitted, surface(x)))
        models[f"{name}) {row.label}\nRSE {error:.3f}"] = model
        ours, theirs = "{:7.3f}{:7.3f}".format(*model.bandwidth), "{:10.2f}{:7.2f}".format(*row.bandwidth)
        print(
            f"{name}) {row.label:32}{ours}{error:7.3f}{theirs}{row.rse:7.3f}{time.perf_counter() - start:10.2f}"
        )
    print("\nTimes include compilation, which is nearly all of the longer ones.")
    if find_spec("matplotlib") is None:
        print("Install matplotlib for a picture of the fits.")
    else:
        _save_picture(models, arguments.picture)
        print(f"Saved a picture of the fits as {arguments.picture}")


def _save_picture(models: dict[str, Model], path: str) -> None:
    from matplotlib.figure import Figure

    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 80)] * 2), axis=-1).reshape(-1, 2)
    panels = {"the true surface (16)": surface(grid)} | {
        title: m.predict(grid) for title, m in models.items()
    }
    figure = Figure(figsize=(12, 6.2), layout="constrained")
    axes = figure.subplots(2, 4, sharex=True, sharey=True)
    for ax, (title, values) in zip(axes.flat, panels.items(), strict=True):
        image = ax.imshow(
            values.reshape(80, 80), origin="lower", extent=(0, 1, 0, 1), cmap="RdBu_r", vmin=-1.4, vmax=1.4
        )
        ax.set_title(title, fontsize=10)
        ax.set(xlabel="x1", ylabel="x2", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        ax.label_outer()
    figure.colorbar(image, ax=axes, shrink=0.7)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()
