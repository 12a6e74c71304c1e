"""Running one compiled program on several inputs at once."""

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


def one_blas_thread() -> AbstractContextManager[object]:
    """A context for factorising matrices on a CPU. LAPACK's idle threads spin, which beside any
    other work makes a small factorisation fifty times slower than on one thread."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # JAX uses its LAPACK, which must be loaded to be limited
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def share_out(count: int) -> list[Sequence[int]]:
    """The numbers below `count`, in a run of neighbours for each thread."""
    threads = min(usable_threads(), count)
    return [range(count * n // threads, count * (n + 1) // threads) for n in range(threads)]


def map_in_threads(
    function: Callable[[_Item], Any],
    items: Sequence[_Item],
    then: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """`function` on each item, with results on the host, where `then` may reduce them.

    The first and the last item start together, so that two shapes compile side by side.
    """

    def fetch(item: _Item) -> Any:
        result = jax.device_get(function(item))
        return then(result) if then else result

    if len(items) < 2 or (threads := usable_threads()) < 2:
        return [fetch(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        try:
            last, *others = pool.map(fetch, [items[-1], *items[:-1]])
            return [*others, last]
        finally:
            pool.shutdown(cancel_futures=True)
