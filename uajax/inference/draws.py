"""Looping over a prediction's weight draws, a vmapped chunk at a time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import subjaxprs

from uajax._runtime.batching import check_times, size, take, with_ids
from uajax._runtime.compiling import check_hashable, on_cpu
from uajax._runtime.devices import ways
from uajax.errors import UajaxError
from uajax.inference.sampling import apply_model, draw_batch, for_prediction
from uajax.models.retain import Retain
from uajax.types import Batch, Hyper, Keys, Model, Output, TrainState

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
    model: Model,
    members: Members,
    batch: Batch,
    samples: Any,
    noise_samples: int,
    batch_size: int | None,
    *,
    fixed: bool,
) -> tuple[Plan, Any, int]:
    """The plan, each member's share of the weight draws, and the cases in a chunk.

    A `fixed` plan can keep its draws and be differentiated; the other kind need not be compiled
    anew for another number.
    """
    if noise_samples < 1 or (not isinstance(samples, jax.core.Tracer) and samples < 1):
        raise UajaxError("the number of samples must be at least 1")
    each = -(-samples // len(members[1].dropout))
    room = max((2**28 if on_cpu() else 2**31) // (noise_samples * _bytes(model, members, batch)), 1)
    widest = min(6 if on_cpu() else 32, room)
    chunk = min(batch_size or default_chunk(size(batch)), room // widest * ways("batch"))
    widest *= ways("samples")
    if not fixed:
        return Plan(None, widest, noise_samples), each, chunk
    width = max(w for w in range(1, widest + 1) if each % w == 0)
    return Plan(int(each) // width, width, noise_samples), each, chunk


def _bytes(model: Model, members: Members, batch: Batch) -> int:
    """The largest array that one case makes in one draw, such as its attention scores."""
    check_hashable(model)
    if isinstance(model, Retain):  # always small, and tracing it would slow every command's start
        return 1
    leaves, tree = jax.tree.flatten((members, batch))
    shapes = (jax.ShapeDtypeStruct(leaf.shape[1:], jax.typeof(leaf).dtype) for leaf in leaves)
    return _largest(model, tree, tuple(shapes))


@lru_cache(64)
def _largest(model: Model, tree: Any, shapes: tuple[Any, ...]) -> int:
    def one(members: Members, case: Batch) -> Output:
        keys = Keys(*jax.random.split(jax.random.key(0)))
        return apply_model(model, members[0], keys, case, members[1])

    def within(jaxpr: Any) -> int:
        made = [out.aval for eqn in jaxpr.eqns for out in eqn.outvars]
        sizes = [aval.size * aval.dtype.itemsize for aval in made if hasattr(aval, "dtype")]
        return max([1, *sizes, *map(within, subjaxprs(jaxpr))])

    return within(jax.make_jaxpr(one)(*jax.tree.unflatten(tree, shapes)).jaxpr)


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
