"""The one place where localfit starts threads. XLA does not share a small tile among a CPU's cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax

from .._arrays import staged


@contextmanager
def background() -> Iterator[Callable[..., Future[Any]]]:
    """Gives a function that starts a call on another thread. An interrupt drops the calls that have not begun."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):  # Another thread does not inherit these.
            return function(*arguments)

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        yield lambda *work: pool.submit(call, *work)
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], wanted: bool = True) -> Iterator[Any]:
    """`map`, on a thread for each core if that is `wanted`."""
    if len(items) < 2 or not wanted or staged(items):
        yield from map(function, items)
        return
    with background() as start:
        yield from (future.result() for future in [start(function, item) for item in items])
