"""Running one compiled program on several inputs at once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MAX_THREADS = 8


def on_cpu() -> bool:
    """Whether computations run on a CPU by default."""
    return jax.default_backend() == "cpu"


def map_in_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`function` on each item, with results on the host.

    XLA spreads a small model's operations poorly over a CPU's cores; whole calls spread well.
    The first call runs alone, so that the program is compiled once.
    """

    def call(item: _Item) -> _Result:
        return jax.device_get(function(item))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MAX_THREADS, len(items)) if on_cpu() else 1
    if threads < 2:
        return [call(item) for item in items]
    first = function(items[0])  # returns once compiled and dispatched
    with ThreadPoolExecutor(threads) as pool:
        try:
            rest = list(pool.map(call, items[1:]))
        finally:
            pool.shutdown(cancel_futures=True)
    return [jax.device_get(first), *rest]
