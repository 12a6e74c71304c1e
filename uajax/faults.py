"""Faults: functions of a key and a `Batch` that give a damaged copy of it.

`fit(..., faults=...)` damages each step's batch anew, and teaches σ to rise where it was damaged.
A fault of your own has the same form. Change an option with `functools.partial`. Sizes are in
standard deviations of each feature within the batch, and padding is left as it is.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from uajax._runtime.batching import as_batch
from uajax.errors import UajaxError
from uajax.types import Batch

__all__ = ["gaps", "noise", "spikes", "swaps"]

Fault: TypeAlias = Callable[[Array, Batch], Any]
Faults: TypeAlias = Fault | Sequence[Fault] | None

_INTACT_SIGMA = 0.3
_INTACT_CASES = 0.25


def gaps(key: Array, batch: Batch, *, share: float = 0.3) -> Batch:
    """Set a stretch of each case to 0, the usual value of what is missing. The stretches cover
    this `share` of the steps on average.

    Examples:
        >>> gaps(jax.random.key(0), Batch(jnp.ones((1, 4, 1))), share=0.5).x.min().item()
        0.0
    """
    batch, x, real = _parts(batch)
    start, length = jax.random.uniform(key, (2, len(x), 1), jnp.float32)
    rank = jnp.cumsum(real, axis=1, dtype=jnp.float32)
    steps = rank[:, -1:]
    length = jnp.minimum(jnp.ceil(2 * share * length * steps), steps)
    start = jnp.floor(start * (steps - length + 1))
    return _struck(batch, real & (rank > start) & (rank <= start + length), jnp.zeros_like(x))


def spikes(key: Array, batch: Batch, *, share: float = 0.2, size: float = 6.0) -> Batch:
    """In this `share` of the steps, move one value up or down by half of `size` to all of it."""
    batch, x, real = _parts(batch, "spikes")
    chance, place, amount = jax.random.uniform(key, (3, *real.shape), jnp.float32)
    amount = size * jnp.where(amount < 0.5, amount - 1, amount)
    width = x[0, 0].size
    shift = amount[..., None] * jax.nn.one_hot((place * width).astype(jnp.int32), width)
    return _struck(batch, real & (chance < share), _shifted(x, real, shift.reshape(x.shape)))


def swaps(key: Array, batch: Batch, *, share: float = 0.2) -> Batch:
    """Replace this `share` of the steps with the same step of another case."""
    batch, x, real = _parts(batch)
    chance, offset = jax.random.uniform(key, (2, *real.shape), jnp.float32)
    case, step = jnp.indices(real.shape, jnp.int32)
    other = (case + 1 + (offset * (len(x) - 1)).astype(jnp.int32)) % len(x)
    return _struck(batch, real & real[other, step] & (chance < share), x[other, step])


def noise(key: Array, batch: Batch, *, share: float = 0.3, size: float = 1.5) -> Batch:
    """Add Gaussian noise of this `size` to all values in this `share` of the steps."""
    batch, x, real = _parts(batch, "noise")
    where, what = jax.random.split(key)
    chosen = real & (jax.random.uniform(where, real.shape, jnp.float32) < share)
    shift = size * jax.random.normal(what, x.shape, jnp.float32)
    return _struck(batch, chosen, _shifted(x, real, shift))


def as_tuple(faults: Faults) -> tuple[Fault, ...]:
    """One fault, several or none, in the form that keys a compiled program."""
    found = (
        () if faults is None else tuple(faults) if isinstance(faults, list | tuple) else [faults]
    )
    if wrong := [fault for fault in found if not callable(fault)]:
        raise UajaxError(
            f"{wrong[0]!r} is no fault; give a function of a key and a batch, such as "
            "uajax.faults.spikes"
        )
    return tuple(found)  # type: ignore[arg-type]


def with_damage(key: Array, batch: Batch, faults: Sequence[Fault]) -> Batch:
    """The batch with a `damaged` copy, in which each case has one of the faults or none, and with
    a `sigma_prior` that grows with each step's distance from the intact one."""
    if batch.damaged is not None:
        raise UajaxError("give either `faults` or a Batch with a `damaged` copy, not both")
    batch, x, real = _parts(batch)
    choice, *keys = jax.random.split(key, 1 + len(faults))
    chance, damaged = jax.random.uniform(choice, (len(x), 1), jnp.float32), x
    family = jnp.floor((chance - _INTACT_CASES) / (1 - _INTACT_CASES) * len(faults))
    for number, (of_fault, fault) in enumerate(zip(keys, faults, strict=True)):
        result = fault(of_fault, batch)
        result = result.x if isinstance(result, Batch) else result
        if getattr(result, "shape", None) != x.shape:
            raise UajaxError(f"a fault must give the Batch with another x of shape {x.shape}")
        chosen = _over_values(real & (family == number), x)
        damaged = jnp.where(chosen, result.astype(x.dtype), damaged)
    change = (damaged != x).astype(jnp.float32)  # of tokens
    if jnp.issubdtype(x.dtype, jnp.floating):
        change = (damaged - x).astype(jnp.float32) / _spread(x, real)
    distance = jnp.linalg.norm(change.reshape(*real.shape, -1), axis=-1)
    prior = _INTACT_SIGMA + jnp.log1p(jnp.where(real, distance, 0))
    return batch._replace(damaged=damaged, sigma_prior=prior)


def _parts(batch: Batch, of_numbers: str | None = None) -> tuple[Batch, Array, Array]:
    """The batch, its x [N, T, ...] and its real steps."""
    batch = as_batch(batch)
    if getattr(batch.x, "ndim", 0) < 2:
        raise UajaxError("faults need a Batch whose x is one array [cases, steps, ...]")
    x = jnp.asarray(batch.x)
    if of_numbers and not jnp.issubdtype(x.dtype, jnp.floating):
        raise UajaxError(f"x is {x.dtype}, and {of_numbers} needs floats; for tokens use swaps")
    real = jnp.ones(x.shape[:2], bool) if batch.mask is None else jnp.asarray(batch.mask, bool)
    return batch._replace(x=x), x, real


def _over_values(steps: Array, x: Array) -> Array:
    return steps.reshape(*steps.shape, *[1] * (x.ndim - 2))


def _spread(x: Array, real: Array) -> Array:
    spread = jnp.std(x.astype(jnp.float32), (0, 1), keepdims=True, where=_over_values(real, x))
    return jnp.where(spread > 1e-6, spread, 1)


def _shifted(x: Array, real: Array, shift: Array) -> Array:
    return x + (shift * _spread(x, real)).astype(x.dtype)


def _struck(batch: Batch, steps: Array, values: Array) -> Batch:
    return batch._replace(x=jnp.where(_over_values(steps, values), values, batch.x))
