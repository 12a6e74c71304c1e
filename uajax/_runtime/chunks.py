"""The one way in which rows are cut into chunks, be they cases, members or queries.

Chunks have one size, so that a program compiles once. `chunked` numbers their rows and marks the
padding with −1. `filled` puts a real row there, whose result is dropped or gets no weight.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from uajax._runtime.batching import concatenate, size, take
from uajax._runtime.compiling import is_traced, tuned
from uajax._runtime.devices import has_mesh, ways
from uajax._runtime.threads import map_in_threads, usable_threads
from uajax._runtime.tuning import tuning
from uajax.errors import UajaxError
from uajax.types import Batch

_Rows = TypeVar("_Rows", np.ndarray, Array)


def chunked(
    rows: Int[np.ndarray, " rows"], chunk: int, count: int | None = None
) -> Int[np.ndarray, "count chunk"]:
    """`rows` in `count` chunks, by default as few as hold them."""
    count = count or -(-len(rows) // chunk)
    padded = np.pad(rows.astype(np.int32), (0, count * chunk - len(rows)), constant_values=-1)
    return padded.reshape(count, chunk)


def filled(rows: _Rows) -> _Rows:
    """Chunks whose padding points at their own first row."""
    xp = rows.__array_namespace__()
    return xp.where(rows >= 0, rows, xp.maximum(rows[..., :1], 0))


def take_weighted(batch: Batch, rows: Int[Array, " chunk"], spare: Array | None = None) -> Batch:
    """One chunk of a batch that has weights. Those of the padding, `spare` rows if given, are 0."""
    chunk = take(batch, filled(rows) if spare is None else jnp.where(rows >= 0, rows, spare))
    return chunk._replace(weights=jnp.where(rows >= 0, chunk.weights, 0))


def prediction_chunk(cases: int) -> int:
    """How many of these cases to predict at a time. Few sizes mean few compilations."""
    fitting = 8 if cases <= 8 else max(1 << (cases - 1).bit_length(), 64)
    return ways("batch") * min(fitting, tuning().cases)


def gradient_chunk(cases: int, samples: int) -> int | None:
    """How many cases of a step to differentiate at a time, or None for all.

    What the backward pass keeps grows with samples × cases, and a chunk's share stays in the cache.
    """
    draws = tuning().gradient_draws
    if draws is None or samples == 1 or cases * samples <= 2 * draws or has_mesh():
        return None
    return max(draws // samples, 1)


def map_chunks(
    function: Callable[..., PyTree],
    shared: tuple[PyTree, ...],
    batch: Batch,
    chunk: int,
    *,
    then: Callable[[PyTree], PyTree] | None = None,
) -> Any:
    """`function(*shared, cases)` on `chunk` cases at a time; its results have cases first.

    Concrete data stays where it is and moves to the device a chunk at a time. `then` reduces each
    chunk's result on the host.
    """
    if chunk < 1:
        raise UajaxError(f"the batch size is {chunk}; it must be at least 1")
    cases, traced = size(batch), then is None and is_traced((shared, batch))
    batch = jax.tree.map(jnp.asarray if traced else np.asarray, batch)
    rows = filled(chunked(np.arange(cases), chunk))

    def one(numbers: np.ndarray) -> PyTree:
        return function(*shared, take(batch, numbers))

    if traced:
        results = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), jax.lax.map(one, rows))
    else:
        results = concatenate(map_in_threads(one, list(rows), then))
    return take(results, slice(cases))


def sum_chunks(
    kernel: Callable[..., tuple[PyTree, PyTree]],
    shared: PyTree,
    cases: int,
    most: int,
    **static: object,
) -> tuple[PyTree, PyTree]:
    """Run `kernel(shared, rows, **static)` on even chunks of at `most` so many cases.

    It gives a pair, whose first part is summed over the chunks and whose second is stacked.
    """
    traced = is_traced(shared)
    threads = 1 if traced else min(usable_threads(), cases)
    count = threads * -(-cases // (threads * most))
    rows = chunked(np.arange(cases), -(-cases // count), count)
    scan = partial(tuned(_scan_chunks, brief=False, each=kernel, **static), shared)
    if traced:
        return scan(rows)
    sums, stacks = zip(*map_in_threads(scan, np.split(rows, threads)), strict=True)
    return jax.tree.map(lambda *leaves: sum(leaves), *sums), concatenate(list(stacks))


def _scan_chunks(
    shared: PyTree, rows: Array, *, each: Callable[..., tuple[PyTree, PyTree]], **static: object
) -> tuple[PyTree, PyTree]:
    kernel = partial(each, shared, **static)

    def add(total: PyTree, numbers: Array) -> tuple[PyTree, PyTree]:
        summed, stacked = kernel(numbers)
        return jax.tree.map(jnp.add, total, summed), stacked

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(kernel, rows[0])[0])
    return jax.lax.scan(add, zeros, rows)
