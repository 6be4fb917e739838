"""Every kind of model survives a file and a pickle, and files of every format still open."""

import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peers.data import NEW, D

import localfit as lf
from localfit._saving import file as archive

FILES = Path(__file__).parent / "formats"
DATED = D.assign(
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta((24 * D.a).round(), "h"), y=D.y.where(D.index != 5)
)


def wave(x):
    return jnp.sin(x / 2)


def bell(u):
    return 1 / (1 + u**4)


def tuned(frequency, x):
    return jnp.sin(frequency * x)


KINDS = {
    "selected": lambda: lf.fit(D.a, D[["y", "count"]], groups=D.g),
    "guarded": lambda: lf.fit(D[["a", "g", "o"]], D.wild, {"g": 0.3}, robust=True),
    "frame": lambda: lf.fit(
        DATED[["day", "g", "o"]], DATED.y, {"day": pd.Timedelta(36, "h"), "g": 0.3, "o": 0.4}, missing="drop"
    ),
    "functions": lambda: lf.fit(D.a, D.y, 2, basis=wave, kernel=lf.Kernel(bell, radius=3), weights=D.w),
    "robust-span": lambda: lf.fit(D.a, D.wild, span="cv", robust=True),
    "likelihood": lambda: lf.fit(D.a, D.event, 2, family="binomial"),
    "trials": lambda: lf.fit(D.a, D.event, 1.5, family="binomial", trials=D["count"] + 1),
    "bid": lambda: lf.bid(D[["a", "b", "w"]], 3 * np.sin(D.a) + 9 * D.b + D.y),
    "auto": lambda: lf.fit(D.a, D.y, basis="auto"),
    "prefit": lambda: lf.fit(D.a, D.y, 1.5, basis="prefit"),
    "parameters": lambda: lf.fit(D.a, D.y, basis=jax.tree_util.Partial(tuned, 0.4)),
}
AGAIN = {
    "functions": {"basis": wave, "kernel": bell},
    "parameters": {"basis": jax.tree_util.Partial(tuned, 9.0)},
}
TARGETS = DATED.loc[NEW.index]


def predictions(name, model):
    return model.predict(TARGETS if name in ("frame", "bid", "guarded") else TARGETS.a)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in ("auto", "parameters"))) for name in KINDS],
)
def test_a_model_comes_back_the_same(name, tmp_path):
    model = KINDS[name]()
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for again in lf.load(tmp_path / "model", **AGAIN.get(name, {})), pickle.loads(pickle.dumps(model)):
        assert type(again) is type(model)
        assert repr(again) == repr(model)
        assert_array_equal(again.fitted, model.fitted)
        assert_array_equal(predictions(name, again), predictions(name, model))
        assert type(again.bandwidth) is type(model.bandwidth)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, name)
        for version in range(1, archive.FORMAT + 1)
        for name in KINDS
        if (version, name) != (1, "guarded")
    ],
)
def test_files_of_every_format_open(version, name):
    model = lf.load(FILES / str(version) / f"{name}.npz", **AGAIN.get(name, {}))
    expected = json.loads((FILES / str(version) / "predictions.json").read_text())[name]
    assert_allclose(predictions(name, model), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("trials", [0.042215414, 0.040324503, 0.072701548]),
        ("robust-span", [0.41155618, 0.39558471, 0.37521832]),
    ],
)
def test_the_first_formats_counts_and_robust_fits_keep_their_intervals(name, errors):
    assert_allclose(lf.load(FILES / "1" / f"{name}.npz").interval(TARGETS.a).se, errors, rtol=1e-6)


def test_functions_must_be_passed_again_and_be_the_same():
    for options, message in [
        ({"kernel": bell}, "basis wave: pass it"),
        ({"basis": wave}, "kernel bell: pass it"),
        ({"basis": jnp.sin, "kernel": bell}, "basis sin is not the one"),
        ({"basis": wave, "kernel": lambda u: 1 / (1 + u**2)}, "kernel <lambda> is not the one"),
    ]:
        with pytest.raises(ValueError, match=message):
            lf.load(FILES / "1" / "functions.npz", **options)
    with pytest.raises(ValueError, match="basis would have no effect"):
        lf.load(FILES / "1" / "selected.npz", basis=wave)


def test_a_damaged_or_newer_file_is_refused(tmp_path, monkeypatch):
    whole, path = (FILES / "1" / "selected.npz").read_bytes(), tmp_path / "model"
    middle = len(whole) // 4
    for content in (
        b"",
        b"text",
        whole[:-40],
        whole[:middle] + b"\1\2\3" + whole[middle + 3 :],
        pickle.dumps(D),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            lf.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", 99)
        lf.fit(D.a, D.y, 1).save(path)
    with pytest.raises(ValueError, match="has format 99"):
        lf.load(path)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    lf.fit(D.a, D.y, 1).save(tmp_path / "model")

    def full(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="no space"):
        lf.fit(D.a, D.y, 2).save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert lf.load(tmp_path / "model").bandwidth == 1
