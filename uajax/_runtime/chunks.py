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

from uajax._runtime.batching import concatenate, ragged_part, size, take
from uajax._runtime.compiling import is_traced, tuned
from uajax._runtime.devices import has_mesh, ways
from uajax._runtime.ragged import is_ragged
from uajax._runtime.threads import map_in_threads, usable_threads
from uajax._runtime.tuning import tuning
from uajax.errors import UajaxError
from uajax.types import Batch

_Rows = TypeVar("_Rows", np.ndarray, Array)
_LEAST_ROOM = 1024
_LONG = 16  # a row this many times the median does not count fully in the size of a chunk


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


def cut(batch: Batch, rows: Int[np.ndarray, " rows"], chunk: int) -> list[tuple[np.ndarray, int]]:
    """`chunked` rows, each chunk with the room that its flat list is padded to, if it has one.

    A chunk ends early when the list is full. A row too long for any goes alone, with more room.
    """
    if (ragged := ragged_part(batch)) is None:
        return [(own, 0) for own in chunked(rows, chunk)]
    counts = np.asarray(ragged.count, np.int64)
    usual = np.minimum(counts, _LONG * np.median(counts) + _LONG).mean()
    room = _rounded_up(max(1.05 * usual * min(chunk, len(counts)), _LEAST_ROOM, 2 * chunk))
    ends, chunks, done = np.cumsum(counts[rows]), [], 0
    while done < len(rows):
        fitting = np.searchsorted(ends, ends[done] - counts[rows[done]] + room, side="right") - done
        own, needed = rows[done : done + np.clip(fitting, 1, chunk)], room
        while needed < counts[own[0]]:
            needed *= 4
        chunks.append((chunked(own, chunk)[0], needed))
        done += len(own)
    return chunks


def _rounded_up(room: float) -> int:
    """To 4, 5, 6 or 7 times a power of two, so that like data shares a compiled program."""
    unit = 2 ** (int(room).bit_length() - 3)
    return int(-(-room // unit)) * unit


def take_chunk(batch: Batch, rows: Int[np.ndarray, " chunk"], room: int) -> Batch:
    """One of `cut`'s chunks, on the host. Its padding has no weight and no entries in a list."""
    chunk = jax.tree.map(
        lambda own: own.compact(rows >= 0, room) if is_ragged(own) else own,
        take(batch, filled(rows)),
        is_leaf=is_ragged,
    )
    return chunk if batch.weights is None else chunk._replace(weights=chunk.weights * (rows >= 0))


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
    if ragged_part(batch):
        return (
            function(*shared, batch) if traced else _map_lists(function, shared, batch, chunk, then)
        )
    rows = filled(chunked(np.arange(cases), chunk))

    def one(own: np.ndarray) -> PyTree:
        return function(*shared, take(batch, own))

    if traced:
        results = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), jax.lax.map(one, rows))
    else:
        results = concatenate(map_in_threads(one, list(rows), then))
    return take(results, slice(cases))


def _map_lists(
    function: Callable[..., PyTree],
    shared: tuple[PyTree, ...],
    batch: Batch,
    chunk: int,
    then: Callable[[PyTree], PyTree] | None,
) -> PyTree:
    """`map_chunks` for a flat list. A result has a row for each case, or for each entry."""

    def one(own: tuple[np.ndarray, int]) -> tuple[PyTree, dict[int, int]]:
        (rows, room), cases = own, take_chunk(batch, *own)
        real = {chunk: np.sum(rows >= 0), room: ragged_part(cases).count.sum()}  # type: ignore[union-attr]
        return function(*shared, cases), real

    def trimmed(result: tuple[PyTree, dict[int, int]]) -> PyTree:
        own = then(result[0]) if then else result[0]
        return jax.tree.map(lambda leaf: leaf[: result[1][len(leaf)]], own)

    shared = shared if has_mesh() else jax.device_put(shared)
    return concatenate(map_in_threads(one, cut(batch, np.arange(size(batch)), chunk), trimmed))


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
    scan = partial(tuned(_scan_chunks, each=kernel, **static), shared)
    if traced:
        return scan(rows)
    sums, stacks = zip(*map_in_threads(scan, np.split(rows, threads)), strict=True)
    return jax.tree.map(lambda *own: sum(own), *sums), concatenate(list(stacks))


def _scan_chunks(
    shared: PyTree, rows: Array, *, each: Callable[..., tuple[PyTree, PyTree]], **static: object
) -> tuple[PyTree, PyTree]:
    kernel = partial(each, shared, **static)

    def add(total: PyTree, own: Array) -> tuple[PyTree, PyTree]:
        summed, stacked = kernel(own)
        return jax.tree.map(jnp.add, total, summed), stacked

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(kernel, rows[0])[0])
    return jax.lax.scan(add, zeros, rows)
