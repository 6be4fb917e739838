"""What is timed: each feature on its data sets, through each interface that has it."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import localfit as lf
from localfit.sklearn import LocalRegression

from . import peers
from .data import Data, diamond_frame, diamonds, elevation, simulated

Call = Callable[[], Any]


class Job(NamedTuple):
    """Without a peer, a job is ranked against the plain fit to its data."""

    feature: str
    data: Data
    model: Call | None
    peer: peers.Peer | None = None
    sklearn: Call | None = None
    pure: Call | None = None


def plain(data: Data) -> lf.Model:
    return lf.fit(data.x, data.y, data.bandwidth)


def _fitting(feature: str, data: Data, peer: Any = None, pure: Any = None, **options: Any) -> Job:
    """A fit and its estimates at all the rows."""
    x, y = options.pop("X", data.x), data.outcomes(options["family"]) if "family" in options else data.y
    wrapped = LocalRegression(**options)
    return Job(
        feature,
        data,
        lambda: lf.fit(x, y, **options).fitted,
        peer,
        lambda: wrapped.fit(x, y).predict(x),
        pure,
    )


def _pure(data: Data, function: Callable[..., Any]) -> Call:
    """`function(y, plan)` under jit, with a plan where one would pay. It is made on the first call."""
    planned, compiled, plans = len(data.x) > 5000 and data.x.shape[1] < 3, jax.jit(function), []

    def call() -> Any:
        if not plans:
            plans.append(lf.plan(data.x, data.bandwidth) if planned else None)
        return jax.block_until_ready(compiled(data.x, data.y, plans[0]))

    return call


def _using(feature: str, data: Data, use: Callable[[lf.Model], Any], peer: Any = None, **more: Any) -> Job:
    """A new model each time, so that nothing is kept from the last call."""
    return Job(feature, data, lambda: use(plain(data)), peer, **more)


def _fits(data: Data) -> Iterator[Job]:
    h, model, wrapped = data.bandwidth, plain(data), LocalRegression(data.bandwidth).fit(data.x, data.y)
    smooth = _pure(data, lambda x, y, plan: lf.smooth(x, y, x, h, plan=plan))
    spanned = (
        len(data.x) < 10**5 or data.x.shape[1] < 3
    )  # Else no one lattice holds it, and a call takes minutes.
    yield _fitting("fit", data, peers.fit, smooth if spanned else None, bandwidth=h)
    at = data.targets
    yield Job("predict 1,000", data, lambda: model.predict(at), peers.predict, lambda: wrapped.predict(at))
    if len(data.x) > 10**5:
        yield Job("predict 1", data, lambda: model.predict(at[:1]), None, lambda: wrapped.predict(at[:1]))


def _gradient(data: Data) -> Job:
    def slopes(x: Any, y: Any, plan: Any) -> Any:
        return jax.grad(lambda at: jnp.nansum(lf.smooth(x, y, at, data.bandwidth, plan=plan)))(x)

    pure = _pure(data, slopes) if len(data.x) < 10**5 else None
    return _using("gradient", data, lambda model: model.gradient(data.x), pure=pure)


def _selector(name: str, data: Data) -> Job:
    if name == "plugin":
        return _fitting(name, data, peers.plugin if data.x.shape[1] == 1 else None, bandwidth=name)

    def select() -> Any:
        plan = lf.plan(data.x, data.bandwidth / 2) if len(data.x) > 5000 else None
        return jax.block_until_ready(lf.select_bandwidth(data.x, data.y, criterion=name, plan=plan))

    pure = select if len(data.x) < 1000 or (data.name == "elevation" and name == "cv") else None
    return _fitting(name, data, peers.selection if len(data.x) < 10**5 else None, pure, bandwidth=name)


def _interval(kind: str, data: Data) -> Job:
    """Pointwise limits at the rows, which is where the peer gives them; a band at 1,000 targets."""
    if kind == "uniform":
        return _using("uniform band", data, lambda model: model.interval(data.targets, kind=kind))
    peer = peers.loess(intervals={"confidence" if kind == "pointwise" else kind: 0.95})
    waited_for = len(data.x) < 10**5  # With a million rows the peer takes many minutes.
    return _using(
        f"{kind} intervals", data, lambda model: model.interval(kind=kind), peer if waited_for else None
    )


def _span(data: Data, robust: bool = False, span: float | None = None) -> Job:
    peer, span = partial(peers.loess, iterations=3 * robust), span or data.span
    name = f"span {span:g}" + ", robust" * robust
    return _fitting(name, data, peer(fraction=span), span=span, kernel="tricube", robust=robust and "loess")


def _categories(rows: int) -> Job:
    frame, data = diamond_frame(rows)[["carat", "cut", "color"]], diamonds(rows, 1)
    return _fitting("2 more columns of categories", data, X=frame, bandwidth=[data.bandwidth[0], 0.1, 0.1])


def _theory(data: Data) -> Job:
    def m(x: Any) -> Any:
        return jnp.sin(x[0]) * jnp.cos(x[-1] / 9)

    def errors(x: Any, *_: Any) -> Any:
        mse = partial(lf.theory.mse, m, None, bandwidth=data.bandwidth, n=len(x), density=1.0, sigma=0.3)
        return jax.vmap(mse)(data.targets), lf.theory.exact_bias(m, x, data.targets[:100], data.bandwidth)

    return Job("theory", data, None, pure=_pure(data, errors))


def _drawn(model: lf.Model) -> None:
    for axes in model.plot(), model.plot_residuals():
        (figure := np.ravel(axes)[0].figure).canvas.draw()
        plt.close(figure)


def _reloaded(model: lf.Model) -> lf.Model:
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.npz")
        return lf.load(f"{folder}/model.npz")


def _shared(data: Data) -> Iterator[Job]:
    """The features that are timed at every size."""
    yield _gradient(data)
    yield _interval("pointwise", data)
    yield _interval("uniform", data)
    yield _span(data, robust=True)
    yield _using("plot and residuals", data, _drawn)
    yield _using("save and load", data, _reloaded)
    yield Job("RODEO at 4 targets", data, lambda: lf.rodeo(data.x, data.y, data.targets[:4]))


def _family(name: str, data: Data) -> Job:
    peer = peers.likelihood(name) if len(data.x) < 10**5 else None
    return _fitting(name, data, peer, bandwidth=data.bandwidth, family=name)


def _bid(data: Data) -> Job:
    return Job(
        "BID", data, lambda: lf.bid(data.x, data.y).fitted, peers.forest if len(data.x) < 10**5 else None
    )


def _sized(rows: int) -> Iterator[Job]:
    one, two, three, six = sets = [diamonds(rows, columns) for columns in (1, 2, 3, 6)]
    others = [elevation(rows), simulated("clustered", rows, 2)] if rows > 1000 else []
    for data in *sets, *others:
        yield from _fits(data)
        yield _span(data)
        yield _selector("cv", data)
    yield from _shared(two)
    yield from (_selector(name, two) for name in ("gcv", "aicc", "plugin"))
    yield from (_selector("plugin", one), _interval("prediction", two), _interval("pointwise", one))
    yield from (
        _span(two, span=0.75),
        _fitting("span by cv", two, peers.selection, span="cv", kernel="tricube"),
    )
    yield from (_fitting(f"basis {name}", two, basis=name) for name in ("prefit", "additive", "auto"))
    yield from (
        _family("binomial", two),
        _family("poisson", one),
        *(_family("binomial", data) for data in others[1:]),
        _categories(rows),
        _theory(three),
        _bid(six),
    )


def _million() -> Iterator[Job]:
    clustered, skewed = simulated("clustered", 10**6, 2), simulated("skewed", 10**6, 1)
    for data in skewed, clustered, simulated("skewed", 10**6, 2), simulated("clustered", 10**6, 3):
        yield from _fits(data)
    for data in skewed, clustered:
        yield from (_span(data), _selector("cv", data), _selector("plugin", data))
    yield from _shared(clustered)
    yield from (_family("binomial", clustered), _fitting("basis additive", clustered, basis="additive"))


def jobs() -> Iterator[Job]:
    yield from _sized(200)
    yield from _sized(20_000)
    yield from _million()
