"""A step's loss and its gradient, on the whole batch or as a sum over chunks of it.

Noise follows a case's id, so the sum is the whole batch's gradient up to rounding.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from uajax._runtime.batching import with_ids
from uajax._runtime.chunks import take_weighted
from uajax.core.contract import resolve
from uajax.core.forms import overlay
from uajax.core.objective import LossInfo, Objective, estimate, usable_cases
from uajax.types import Batch, TrainState


class StepInputs(NamedTuple):
    """The arrays of a step, as `train_step` describes them."""

    key: Array
    state: TrainState
    batch: Batch
    num_train: int | Array
    total_weight: float | Array | None = None


def step_loss(
    trained: PyTree, inputs: StepInputs, objective: Objective
) -> tuple[Array, tuple[LossInfo, PyTree]]:
    """The step's loss at these trained parameters, its parts, and the carried arrays after it."""
    key, state, batch, num_train, total_weight = inputs
    form = resolve(objective.model).form
    carried = form.split(state.params)[1]
    key, params = jax.random.fold_in(key, state.step), form.join(trained, carried)
    info, new = estimate(key, params, batch, state.hyper, num_train, total_weight, objective)
    return info.loss, (info, overlay(carried, new or {}))


def whole_gradient(
    inputs: StepInputs, objective: Objective
) -> tuple[PyTree, tuple[LossInfo, PyTree]]:
    """`step_loss`'s gradient at the state's parameters, and the rest of its result."""
    trained = resolve(objective.model).form.split(inputs.state.params)[0]
    return jax.grad(step_loss, has_aux=True)(trained, inputs, objective)


@partial(jax.jit, static_argnames="objective")
def chunk_gradient(
    inputs: StepInputs, rows: Int[Array, " chunk"], *, objective: Objective
) -> tuple[PyTree, tuple[LossInfo, Array]]:
    """What the cases at `rows` add to the gradient; and their figures and total weight."""
    batch, weights = usable_cases(resolve(objective.model), with_ids(inputs.batch))
    chunk, hyper = take_weighted(batch._replace(weights=weights), rows), inputs.state.hyper
    share = jnp.sum(rows >= 0, dtype=jnp.float32) / len(weights)
    own = inputs._replace(
        batch=chunk,
        state=inputs.state._replace(hyper=hyper._replace(penalty=share * hyper.penalty)),
        total_weight=jnp.sum(weights) if inputs.total_weight is None else inputs.total_weight,
    )
    gradient, (info, _) = whole_gradient(own, objective)
    return gradient, (info, jnp.sum(chunk.weights))


def merge_figures(info: LossInfo, weights: Float[Array, " chunks"]) -> LossInfo:
    """The whole batch's figures, from those of its chunks."""
    weights /= jnp.maximum(jnp.sum(weights), 1e-30)
    mean = weights @ info.sigma_mean
    variance = weights @ (info.sigma_std**2 + (info.sigma_mean - mean) ** 2)
    return jax.tree.map(jnp.sum, info)._replace(sigma_mean=mean, sigma_std=jnp.sqrt(variance))
