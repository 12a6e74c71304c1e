"""The weight draws of a prediction or an explanation, which an ensemble's members share out."""

from collections.abc import Callable
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, PyTreeDef

from uajax._checks import checked_state
from uajax._runtime.batching import Encoded, inputs_only, size, take
from uajax._runtime.chunks import prediction_chunk
from uajax._runtime.compiling import tuned
from uajax._runtime.devices import split
from uajax._runtime.planning import Plan, largest_array, make_plan, plan_for_shared_noise
from uajax.core.contract import Resolved, resolve
from uajax.core.posteriors import Ensemble
from uajax.core.sampling import draw_batch
from uajax.errors import MOST_SAMPLES, UajaxError
from uajax.types import Batch, Keys, Model, Output, TrainState

_Carry = TypeVar("_Carry")
_T = TypeVar("_T")


def as_ensemble(state: TrainState) -> TrainState:
    """What a prediction needs of a state, `params` and `hyper`, with a leading member axis."""
    shape = jnp.shape(checked_state(state).step)

    def spread(rate: float | Array) -> np.ndarray | Array:
        # On the host where it can be, since each new operation on a device is compiled first.
        xp = jnp if isinstance(rate, jax.core.Tracer) else np
        return xp.broadcast_to(xp.asarray(rate, "float32"), shape)

    ensemble = TrainState(state.params, None, None, type(state.hyper)(*map(spread, state.hyper)))
    return ensemble if shape else take(ensemble, None)


def count_members(ensemble: TrainState) -> int:
    """The length of its member axis."""
    return len(ensemble.hyper.dropout)


@partial(jax.jit, static_argnames="model")
def encode_kernel(params: PyTree, batch: Batch, *, model: Model) -> Batch:
    """The batch as each member has `Encoded` it. What follows is then one program for cases of any
    length, and the longest part of it is compiled once."""
    encode, cases = resolve(model).encode_once, split(batch, "batch")
    assert encode is not None
    encoded = jax.lax.map(lambda member: jax.vmap(encode, (None, 0))(member, cases), params)
    return batch._replace(x=Encoded(jax.tree.map(lambda x: x.swapaxes(0, 1), encoded)), mask=None)


def after_encoding(kernel: Callable[..., _T], model: Model) -> Callable[..., _T]:
    """For a kernel of (key, ensemble, ..., batch): the same, by way of `encode_kernel`."""
    encode = tuned(encode_kernel, brief=True, model=model)

    def both(key: Array, ensemble: TrainState, *rest: PyTree) -> _T:
        *others, batch = rest
        encoded = encode(ensemble.params, batch._replace(y=None))
        return kernel(key, ensemble, *others, encoded._replace(y=batch.y))

    return both


def of_member(batch: Batch, member: int | Array) -> Batch:
    """The batch as this member is called with it."""
    is_encoded = isinstance(batch.x, Encoded)
    return batch._replace(x=take(batch.x.x, (slice(None), member))) if is_encoded else batch


def plan_draws(
    model: Model,
    ensemble: TrainState,
    batch: Batch,
    samples: int | Array,
    noise_samples: int,
    batch_size: int | None,
    *,
    fixed: bool,
    with_terms: bool = True,
) -> tuple[Plan, int | Array, int]:
    """The plan, each member's share of the weight draws, and the cases in a chunk."""
    if noise_samples < 1 or (not isinstance(samples, jax.core.Tracer) and samples < 1):
        raise UajaxError("the number of samples must be at least 1")
    if noise_samples > MOST_SAMPLES or (
        isinstance(samples, Integral) and int(samples) > MOST_SAMPLES
    ):
        raise UajaxError(f"the number of samples must be at most {MOST_SAMPLES:,}")
    each, resolved = -(-samples // count_members(ensemble)), resolve(model)
    draws = int(each) if fixed else None
    resolved.check_fitted(ensemble.params)
    draw_bytes = 4 * (resolved.classes or 1)  # of an encoded case, a draw makes the logits alone
    if with_terms or not resolved.encode_once:
        draw_bytes = _draw_bytes(resolved, *shapes_of_one(ensemble, batch))
    if width := resolved.shared_draws:
        options = {"draws": draws, "batch_size": batch_size}
        plan, chunk = plan_for_shared_noise(draw_bytes, noise_samples, width, **options)
        return (
            plan,
            each,
            min(chunk, prediction_chunk(size(batch))),
        )
    known = None if isinstance(each, jax.core.Tracer) else int(each)
    plan, chunk = make_plan(
        draw_bytes, size(batch), noise_samples, draws=draws, batch_size=batch_size, each=known
    )
    return plan, each, chunk


def shapes_of_one(ensemble: TrainState, batch: Batch) -> tuple[PyTreeDef, tuple[PyTree, ...]]:
    """Of one member and one case, flattened so that they can key a cache."""
    leaves, tree = jax.tree.flatten((ensemble, batch))
    return tree, tuple(jax.ShapeDtypeStruct(x.shape[1:], jax.typeof(x).dtype) for x in leaves)


def one_draw(model: Resolved, keys: Any, state: TrainState, case: Batch) -> Output:
    """One member's output for one case, from three keys."""
    weights = model.posterior.sample(keys[0], jnp.int32(0), state.params)
    return model.apply(weights, Keys(keys[1], keys[2]), case, state.hyper)


def output_shapes(model: Model, state: TrainState, batch: Batch) -> Output:
    """What a model that sees one case gives, without computing it."""
    inputs = jax.tree.unflatten(*shapes_of_one(as_ensemble(state), inputs_only(batch)))
    keys = jax.random.split(jax.random.key(0), 3)
    return jax.eval_shape(partial(one_draw, resolve(model)), keys, *inputs)


@lru_cache(64)
def _draw_bytes(model: Resolved, tree: PyTreeDef, shapes: tuple[PyTree, ...]) -> int:
    def one(state: TrainState, case: Batch) -> Output:
        return one_draw(model, jax.random.split(jax.random.key(0), 3), state, case)

    state, case = jax.tree.unflatten(tree, shapes)
    return model.draw_bytes(case) or largest_array(one, state, case)


def scan_draws(
    step: Callable[[_Carry, Output, Array, Array], tuple[_Carry, PyTree]],
    start: Callable[[Output], _Carry],
    key: Array,
    model: Resolved,
    ensemble: TrainState,
    batch: Batch,
    plan: Plan,
    each: int | Array,
) -> tuple[_Carry, Any]:
    """Fold `step(carry, outputs [W, R, N, ...], member, its draws so far)` over all chunks.

    A member's last chunk may run past its `each` draws. `start` makes the first carry from a
    chunk of zeros. What `step` keeps under a fixed plan is given as [S, R, N, ...].
    """
    chunks, posterior = plan.chunks or -(-each // plan.width), Ensemble(model.posterior)

    @jax.jit  # traced once, for the shapes and for the loop
    def outputs(member: Array, done: Array) -> Output:
        params, hyper = (ensemble.params, member), take(ensemble.hyper, member)
        numbers = member * each + done + jnp.arange(plan.width)
        hyper, cases = model.prediction_rates(hyper), of_member(batch, member)
        return draw_batch(key, model, params, cases, hyper, numbers, plan.noise_samples, posterior)

    def body(carry: _Carry, chunk: Array) -> tuple[_Carry, PyTree]:
        place = (jnp.int32(chunk // chunks), jnp.int32(chunk % chunks * plan.width))
        return step(carry, outputs(*place), *place)

    shapes = jax.eval_shape(outputs, jnp.int32(0), jnp.int32(0))
    first = start(jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes))
    count = count_members(ensemble) * chunks
    if plan.chunks is None:
        return jax.lax.fori_loop(0, count, lambda i, carry: body(carry, i)[0], first), None
    carry, kept = jax.lax.scan(body, first, jnp.arange(count))

    def in_order(leaf: Array) -> Array:
        by_member = (count_members(ensemble), chunks * plan.width)
        used = leaf.reshape(*by_member, *leaf.shape[2:])[:, : plan.draws]
        return jax.lax.collapse(used, 0, 2)

    return carry, jax.tree.map(in_order, kept)


def cases_third(leaf: Any) -> Any:
    """[N, S, R, ...] → [S, R, N, ...]."""
    return leaf.transpose(1, 2, 0, *range(3, leaf.ndim))
