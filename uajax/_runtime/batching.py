"""Counting, selecting and joining the cases of a `Batch`, or the rows of any pytree."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from uajax._runtime.compiling import is_traced
from uajax.errors import UajaxError
from uajax.types import Batch, Measurements

_T = TypeVar("_T")


class Encoded(NamedTuple):
    """As a batch's x: what `encode_once` made of its `Measurements`, [N, members, ...]."""

    x: PyTree


def as_batch(cases: Any) -> Batch:
    """A `Batch` from one, from its fields as a tuple or a dictionary, from x, or from several."""
    is_list = isinstance(cases, list) and bool(cases)
    if is_list and isinstance(cases[0], Batch):
        parts = [as_batch(part) for part in cases]
        if len({(jax.tree.structure(part), np.shape(part.x)[1:]) for part in parts}) > 1:
            raise UajaxError("the batches differ in their fields or shapes; pad them alike")
        return concatenate(parts)
    if isinstance(cases, Mapping) and "x" in cases and cases.keys() <= set(Batch._fields):
        cases = Batch(**cases)
    elif type(cases) in (tuple, list) and len(cases) == 2 and (not is_list or _are_x_and_y(*cases)):
        cases = Batch(*cases)
    elif is_list or hasattr(cases, "__array__"):
        cases = Batch(_as_array(cases, whole=True))
    if not isinstance(cases, Batch):
        raise UajaxError(
            f"the cases are a {type(cases).__name__}; give uajax.Batch(x, y). A Dataset goes to "
            "uajax.train and run.predict"
        )
    return Batch(*map(_as_array, cases))


def _are_x_and_y(x: Any, y: Any) -> bool:
    """Or else they are two cases."""
    return getattr(x, "ndim", 0) > 0 and x.shape != np.shape(y) and x.shape[:1] == np.shape(y)[:1]


def _as_array(field: Any, *, whole: bool = False) -> Any:
    """Lists of numbers, and other libraries' arrays. A list of arrays may be a pytree of inputs."""
    if isinstance(field, np.ndarray | jax.Array | jax.core.Tracer):
        return field
    is_numbers = isinstance(field, list) and all(map(np.isscalar, jax.tree.leaves(field)))
    try:
        return np.asarray(field) if whole or is_numbers or hasattr(field, "__array__") else field
    except ValueError:
        raise UajaxError("the cases differ in length; pad them, and give Batch.mask") from None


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


def has_measurements(batch: Batch) -> bool:
    """Whether its x is a padded list for each case, and its mask therefore one of slots."""
    return isinstance(batch.x, Measurements)


def real_steps(batch: Batch) -> Any:
    """[N, T], True at the real steps; None if all are."""
    if not isinstance(batch.x, Measurements | Encoded):
        return batch.mask
    return None if batch.times is None else batch.times == batch.times  # which NaN is not


def real_slots(batch: Batch) -> np.ndarray:
    """[N, slots], True at the real `Measurements` of a batch that is not traced."""
    real = np.isfinite(batch.x.value) & np.isfinite(batch.x.time)
    return real if batch.mask is None else real & np.asarray(batch.mask, bool)


def steps_shape(batch: Batch) -> tuple[int, ...]:
    """[N, T]."""
    return np.shape(batch.times) if has_measurements(batch) else batch.x.shape[:2]


def check_times(batch: Batch) -> None:
    """Refuse times in hours or days, which a model would read as all at the window's end."""
    if batch.times is None or has_measurements(batch) or is_traced(batch):
        return
    real = True if batch.mask is None else np.asarray(batch.mask, bool)
    if np.any(real & (np.abs(np.asarray(batch.times) - 0.5) > 0.5)):
        raise UajaxError("Batch.times must lie between 0 and 1; divide them by the window's length")


def inputs_only(batch: Batch) -> Batch:
    """The fields that a prediction may depend on."""
    batch = with_ids(as_batch(batch))
    check_times(batch)
    return Batch(batch.x, mask=batch.mask, static=batch.static, times=batch.times, ids=batch.ids)
