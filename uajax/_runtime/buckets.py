"""Cases of like length in chunks of a few shapes, so that memory follows the measurements and
little is compiled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PyTree

from uajax._runtime.batching import take
from uajax._runtime.chunks import chunked, filled
from uajax._runtime.devices import ways
from uajax._runtime.threads import map_in_threads
from uajax._runtime.tuning import tuning
from uajax.types import Batch

_FEWEST_SLOTS, _GROWTH = 32, 4
_STEP_COST = 16  # a prediction takes about the memory of this many slots
_SMALL = 2**19  # slots; padding so few costs less than compiling another shape


class Bucket(NamedTuple):
    """The `cases` that fit so many `slots` and `steps`, and how many of them make a chunk."""

    cases: Int[np.ndarray, " n"]
    slots: int
    steps: int
    chunk: int


def buckets(lengths: Int[np.ndarray, " N"], steps: Int[np.ndarray, " N"] | None) -> list[Bucket]:
    """For cases with so many measurements and, if there is a prediction at each step, steps."""
    sizes, per_step = lengths, 0
    if steps is not None:
        per_step = 2 ** int(np.log2(max(lengths.sum() / max(steps.sum(), 1), 1)) + 0.5)
        sizes = np.maximum(lengths, steps * per_step)
    rung = np.ceil(np.log(np.maximum(sizes / _FEWEST_SLOTS, 1)) / np.log(_GROWTH) - 1e-9)
    found: list[Bucket] = []
    for level in np.unique(rung)[::-1]:
        cases, slots = np.flatnonzero(rung == level), _FEWEST_SLOTS * _GROWTH ** int(level)
        if found and len(cases) * _cost(*found[-1][1:3]) <= _SMALL:
            found[-1] = found[-1]._replace(cases=np.r_[found[-1].cases, cases])
        else:
            found.append(Bucket(cases, slots, max(slots // per_step, 1) if per_step else 1, 0))
    return [
        bucket._replace(chunk=chunk_size(len(bucket.cases), bucket.slots, bucket.steps))
        for bucket in found
    ]


def _cost(slots: int, steps: int) -> int:
    return slots + _STEP_COST * steps


def chunk_size(cases: int, slots: int, steps: int) -> int:
    """A power of two, times the ways in which a mesh splits the cases."""
    fitting = max(tuning().slots // _cost(slots, steps), 1)
    needed = 1 if cases == 1 else 8 if cases <= 8 else max(64, 2 * cases - 1)
    return ways("batch") << min(fitting, needed).bit_length() - 1


def on_host_unless_traced(batch: Batch) -> Batch:
    """Then selecting and padding cases compiles nothing."""
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf), batch
    )


def buckets_of(batch: Batch, *, per_step: bool) -> list[Bucket]:
    """Those of padded `Measurements`. Where lengths are traced, there is one."""
    cases, slots = batch.x.value.shape
    real = batch.x.value if batch.mask is None else batch.mask
    steps = batch.times.shape[1] if per_step else 1
    if any(isinstance(leaf, jax.core.Tracer) for leaf in (real, batch.times)):
        chunk = min(chunk_size(cases, slots, steps), cases)
        return [Bucket(np.arange(cases), slots, steps, chunk)]
    real = np.isfinite(real) if batch.mask is None else np.asarray(real, bool)
    return buckets(_reach(real), _reach(np.isfinite(batch.times)) if per_step else None)


def _reach(real: np.ndarray) -> np.ndarray:
    """Up to each row's last real entry."""
    return (real.shape[1] - real[:, ::-1].argmax(axis=1)) * real.any(axis=1)


def resized(batch: Batch, bucket: Bucket, *, per_step: bool) -> Batch:
    """Cases of this bucket, with exactly its slots and steps."""

    def fitted(array: np.ndarray, width: int) -> np.ndarray:
        missing = [(0, 0), (0, max(width - array.shape[1], 0))] + [(0, 0)] * (array.ndim - 2)
        blank = np.nan if np.issubdtype(array.dtype, np.floating) else 0
        xp = array.__array_namespace__()
        return xp.pad(array[:, :width], missing, constant_values=blank)

    x, mask = jax.tree.map(lambda leaf: fitted(leaf, bucket.slots), (batch.x, batch.mask))
    if batch.mask is None and not np.issubdtype(batch.x.value.dtype, np.floating):
        x = x._replace(value=fitted(batch.x.value.astype("float32"), bucket.slots))
    names = ("times", "y", "label_mask") if per_step else ()
    of_steps = {name: getattr(batch, name) for name in names}
    return batch._replace(
        x=x, mask=mask, **jax.tree.map(lambda leaf: fitted(leaf, bucket.steps), of_steps)
    )


def padded_alike(batches: Sequence[Batch]) -> list[Batch]:
    """Batches of `Measurements`, with as many slots and labelled steps as the widest."""
    per_step = all(np.shape(batch.y)[:2] == np.shape(batch.times) != () for batch in batches)
    slots = max(batch.x.value.shape[1] for batch in batches)
    steps = max(batch.times.shape[1] for batch in batches) if per_step else 1
    widest = Bucket(np.arange(0), slots, steps, 0)
    return [resized(batch, widest, per_step=per_step) for batch in batches]


def map_buckets(
    function: Callable[[Batch], PyTree],
    batch: Batch,
    most: int,
    then: Callable[[PyTree, Batch, slice], PyTree],
    *,
    per_step: bool,
    traced: bool,
) -> list[tuple[Int[np.ndarray, " n"], PyTree]]:
    """`function` of chunks of at `most` so many cases; its results have cases first.

    Gives the numbers of some cases and what `then` makes of their chunk's results, that chunk, and
    its real part.
    """
    batch = on_host_unless_traced(batch)
    chunks = [
        (bucket, chunked(bucket.cases, min(bucket.chunk, most)))
        for bucket in buckets_of(batch, per_step=per_step)
    ]

    def one(item: tuple[Bucket, np.ndarray]) -> tuple[np.ndarray, PyTree]:
        bucket, rows = item
        cases = resized(take(batch, filled(rows).ravel()), bucket, per_step=per_step)
        if traced:
            stacked = jax.tree.map(lambda leaf: leaf.reshape(*rows.shape, *leaf.shape[1:]), cases)
            found = jax.tree.map(
                lambda leaf: jax.lax.collapse(leaf, 0, 2), jax.lax.map(function, stacked)
            )
        else:
            found = jax.device_get(function(cases))
        real = slice(np.sum(rows >= 0))
        return rows.ravel()[real], then(found, cases, real)

    if traced:
        return [one(item) for item in chunks]
    return map_in_threads(one, [(bucket, rows) for bucket, each in chunks for rows in each])


def with_steps(array: np.ndarray | Array, steps: int, axis: int) -> np.ndarray | Array:
    """Cut to so many steps, or padded with zeros."""
    missing = [(0, max(steps - array.shape[axis], 0) * (n == axis)) for n in range(array.ndim)]
    return array.__array_namespace__().pad(array, missing)[(*[slice(None)] * axis, slice(steps))]
