"""Selecting, padding and chunking the cases of a `Batch`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from uajax._runtime.compiling import is_traced
from uajax._runtime.threads import map_in_threads
from uajax.errors import UajaxError
from uajax.types import Batch

_T = TypeVar("_T")


def size(batch: Batch) -> int:
    """The number of cases, which every field must agree on."""
    sizes = {
        name: np.shape(leaf)[:1]
        for name, field in batch._asdict().items()
        for leaf in jax.tree.leaves(field)
    }
    if len(set(sizes.values())) != 1 or sizes["x"] in ((), (0,)):
        raise UajaxError(
            f"a Batch's fields must be arrays with one row for each case, and at least one case; "
            f"their first axes are {sizes}"
        )
    return int(sizes["x"][0])


def with_ids(batch: Batch) -> Batch:
    """The batch, with positions as ids if it has none."""
    cases = size(batch)
    return batch if batch.ids is not None else batch._replace(ids=np.arange(cases, dtype=np.uint32))


def take(tree: _T, index: Any) -> _T:
    """Index the first axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: list[_T]) -> _T:
    """Join trees along a new first axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def concatenate(trees: list[_T]) -> _T:
    """Join trees along their first axis, on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def check_times(batch: Batch) -> None:
    """Refuse times in hours or days, which a model would read as all at the window's end."""
    if batch.times is None or is_traced(batch):
        return
    real = True if batch.mask is None else np.asarray(batch.mask, bool)
    if np.any(real & (np.abs(np.asarray(batch.times) - 0.5) > 0.5)):
        raise UajaxError("Batch.times must lie between 0 and 1; divide them by the window's length")


def map_chunks(
    function: Callable[..., Any],
    shared: Any,
    batch: Batch,
    chunk: int,
    *,
    then: Callable[[Any], Any] | None = None,
) -> Any:
    """`function(shared, cases)` on `chunk` cases at a time; its results have cases first.

    The last chunk is padded, so the function compiles once. Concrete data stays where it is and
    moves to the device a chunk at a time. `then` reduces each chunk's result on the host.
    """
    if chunk < 1:
        raise UajaxError(f"the batch size is {chunk}; it must be at least 1")
    cases = size(batch)
    chunks = -(-cases // chunk)
    rows = np.minimum(np.arange(chunks * chunk), cases - 1).reshape(chunks, chunk)
    if then is None and is_traced((shared, batch)):
        batch = jax.tree.map(jnp.asarray, batch)
        results = jax.lax.map(lambda index: function(shared, take(batch, index)), rows)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:cases], results)
    batch = jax.tree.map(np.asarray, batch)
    parts = map_in_threads(lambda index: function(shared, take(batch, index)), list(rows), then)
    return take(concatenate(parts), slice(cases))
