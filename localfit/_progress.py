"""A progress bar that appears only once work has run for a while."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

PATIENCE = 3.0
"""Seconds of work before a bar appears."""

_LONGEST_STEP = 0.7
"""One step counts for no more than this, so that compiling a short job is no cause for a bar."""

_watcher = ContextVar[Callable[[int], None] | None]("watcher", default=None)


@contextmanager
def progress(label: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. Work inside watched work gets no bar of its own."""
    nested, done, waited, last, bar = _watcher.get() is not None, 0, 0.0, time.monotonic(), None

    def advance(amount: int) -> None:
        nonlocal done, waited, last, bar
        done, waited, last = (
            done + amount,
            waited + min(time.monotonic() - last, _LONGEST_STEP),
            time.monotonic(),
        )
        if bar is not None:
            bar.update(amount)
        elif not nested and done != total and waited >= PATIENCE and _watched():
            # It is slow to import, and in a notebook without widgets it warns before it falls back to text.
            with warnings.catch_warnings(action="ignore"):
                from tqdm.auto import tqdm

            bar = stack.enter_context(
                tqdm(desc=label, unit=f" {unit}", total=total, initial=done, leave=False)
            )

    with ExitStack() as stack:
        stack.callback(_watcher.reset, _watcher.set(advance if total is None else lambda _: None))
        yield advance


def _watched() -> bool:
    """Whether a bar would reach a terminal or a notebook, rather than a log, and is wanted."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    visible = hasattr(shell, "kernel") or getattr(sys.stderr, "isatty", bool)()
    return visible and not os.environ.get("TQDM_DISABLE")  # tqdm's notebook bar ignores this variable.


def tick() -> None:
    """Count one step of the watched work whose total is unknown."""
    if watcher := _watcher.get():
        watcher(1)
