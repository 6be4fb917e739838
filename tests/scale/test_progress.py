"""Long work shows a bar, short work does not, and an interrupt leaves nothing broken."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import localfit as lf

X, Y = reference.sample(0, 400, 1)
MANY = np.linspace(0, 1, 1500)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("localfit._progress.PATIENCE", 0)


def test_short_work_is_quiet(capfd):
    lf.fit(X, Y, 0.1).predict(MANY[:5])
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("impatient")
def test_a_log_gets_no_bar(capfd):
    lf.fit(X, Y, "cv").predict(MANY)
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(("shell", "shown"), [(SimpleNamespace(kernel=None), True), (None, False)])
def test_a_notebook_gets_a_bar_though_it_is_no_terminal(shell, shown, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    lf.fit(X, Y, 0.1).predict(MANY)
    assert ("/1500" in capsys.readouterr().err) == shown


@pytest.mark.usefixtures("impatient")
def test_long_work_shows_a_bar_in_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    lf.fit(X, Y, "cv").predict(MANY)
    shown = capsys.readouterr().err
    assert "selecting a bandwidth" in shown
    assert "/1500" in shown


@pytest.mark.usefixtures("impatient")
def test_an_interrupt_stops_the_work_and_leaves_the_model_usable(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model = lf.fit(X, Y, 0.1)
    with monkeypatch.context() as patch:
        patch.setattr("tqdm.std.tqdm.update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.predict(MANY)
    assert capsys.readouterr().err.endswith("\r")
    assert_allclose(model.predict(MANY)[::100], reference.smooth(X, Y, MANY[::100], 0.1))
