"""Looping over a prediction's weight draws, a vmapped chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax.batching import check_times, take, with_ids
from uajax.compiling import on_cpu
from uajax.devices import ways
from uajax.errors import UajaxError
from uajax.sampling import draw_batch, for_prediction
from uajax.types import Batch, Hyper, Model, Output, TrainState

Members = tuple[Any, Hyper]


class Plan(NamedTuple):
    """Each member makes `chunks` vmapped sets of `width` weight draws.

    Without `chunks` their number is traced, so one compiled program serves any number of draws.
    """

    chunks: int | None
    width: int
    noise_samples: int


def inputs_only(batch: Batch) -> Batch:
    """The fields that a prediction may depend on."""
    batch = with_ids(batch)
    check_times(batch)
    return Batch(batch.x, mask=batch.mask, static=batch.static, times=batch.times, ids=batch.ids)


def as_members(state: TrainState) -> Members:
    """Parameters and hyperparameters with a leading member axis."""
    step = jnp.shape(state.step)
    members = (state.params, Hyper(*(_spread(rate, step) for rate in state.hyper)))
    return members if step else take(members, None)


def _spread(rate: Any, shape: tuple[int, ...]) -> Any:
    """On the host where it can be, since each new operation on a device is compiled first."""
    xp = jnp if isinstance(rate, jax.core.Tracer) else np
    return xp.broadcast_to(xp.asarray(rate, "float32"), shape)


def make_plan(
    samples: Any, noise_samples: int, members: Members, *, fixed: bool
) -> tuple[Plan, Any]:
    """The plan, and each member's share of the weight draws. A `fixed` plan can keep its draws
    and be differentiated; the other kind need not be compiled anew for another number."""
    if noise_samples < 1 or (not isinstance(samples, jax.core.Tracer) and samples < 1):
        raise UajaxError("the number of samples must be at least 1")
    each = -(-samples // len(members[1].dropout))
    widest = (6 if on_cpu() else 32) * ways("samples")
    if not fixed:
        return Plan(None, widest, noise_samples), each
    width = max(w for w in range(1, widest + 1) if each % w == 0)
    return Plan(int(each) // width, width, noise_samples), each


def default_chunk(cases: int) -> int:
    """Few sizes, so few compilations; on a CPU, small enough to stay in the cache."""
    return ways("batch") * (8 if cases <= 8 else 64 if on_cpu() or cases <= 64 else 1024)


def cases_third(leaf: Any) -> Any:
    """[N, S, R, ...] → [S, R, N, ...]."""
    return leaf.transpose(1, 2, 0, *range(3, leaf.ndim))


def scan_draws(
    step: Callable[[Any, Output, Array, Array], tuple[Any, Any]],
    start: Callable[[Output], Any],
    key: Array,
    model: Model,
    members: Members,
    batch: Batch,
    plan: Plan,
    each: Any,
) -> tuple[Any, Any]:
    """Fold `step(carry, outputs [W, R, N, ...], member, its draws so far)` over all chunks.

    A member's last chunk may run past its `each` draws. `start` makes the first carry from a
    chunk of zeros. What `step` keeps under a fixed plan is given as [N, S, R, ...].
    """
    chunks = plan.chunks or -(-each // plan.width)

    @jax.jit  # traced once, for the shapes and for the loop
    def outputs(member: Array, done: Array) -> Output:
        params, hyper = take(members, member)
        numbers = member * each + done + jnp.arange(plan.width)
        hyper = for_prediction(model, hyper)
        return draw_batch(key, model, params, batch, hyper, numbers, plan.noise_samples)

    def body(carry: Any, chunk: Array) -> tuple[Any, Any]:
        place = (jnp.int32(chunk // chunks), jnp.int32(chunk % chunks * plan.width))
        return step(carry, outputs(*place), *place)

    shapes = jax.eval_shape(outputs, jnp.int32(0), jnp.int32(0))
    first = start(jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes))
    count = len(members[1].dropout) * chunks
    if plan.chunks is None:
        return jax.lax.fori_loop(0, count, lambda i, carry: body(carry, i)[0], first), None
    carry, kept = jax.lax.scan(body, first, jnp.arange(count))
    return carry, jax.tree.map(lambda x: jnp.moveaxis(jax.lax.collapse(x, 0, 2), 2, 0), kept)
