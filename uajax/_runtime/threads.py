"""Running one compiled program on several inputs at once."""

import operator
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import jax

from uajax._runtime.devices import has_mesh
from uajax._runtime.tuning import tuning

_Item = TypeVar("_Item")
_LARGE = 2**24


def usable_threads() -> int:
    """One for each core of a CPU. A context such as `jax.enable_x64` holds in its own thread
    only, so under one there is no other."""
    if has_mesh():
        return 1
    with ThreadPoolExecutor(1) as pool:
        if pool.submit(lambda: jax.config.values).result() != jax.config.values:
            return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, tuning().threads)


def blas_threads(entries: int) -> AbstractContextManager[object]:
    """A context for host algebra on a matrix of this size. BLAS's idle threads spin, which beside
    any other work makes a small factorisation fifty times slower than on one thread."""
    return _libraries().limit(limits=None if entries >= _LARGE else 1, user_api="blas")


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be limited
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def side_by_side(jobs: Sequence[Callable[[], _Item]], entries: int) -> list[_Item]:
    """The results of jobs that each do host algebra on a matrix of this size. If it is small, each
    core takes whole jobs. If it is large, BLAS uses the cores, and one matrix is held at a time."""
    if len(jobs) < 2 or entries >= _LARGE or (threads := usable_threads()) < 2:
        return [job() for job in jobs]
    with blas_threads(0), ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(operator.call, jobs))
        finally:
            pool.shutdown(cancel_futures=True)


def map_in_threads(
    function: Callable[[_Item], Any],
    items: Sequence[_Item],
    then: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """`function` on each item, with results on the host, where `then` may reduce them.

    The first call runs alone, so that the program is compiled once.
    """

    def fetch(result: Any) -> Any:
        result = jax.device_get(result)
        return then(result) if then else result

    threads = min(usable_threads(), len(items)) if len(items) > 1 else 1
    if threads < 2:
        return [fetch(function(item)) for item in items]
    first = function(items[0])  # returns once compiled and dispatched
    with ThreadPoolExecutor(threads) as pool:
        try:
            head = pool.submit(fetch, first)
            rest = list(pool.map(lambda item: fetch(function(item)), items[1:]))
            return [head.result(), *rest]
        finally:
            pool.shutdown(cancel_futures=True)
