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
from uajax.inference.contract import resolve
from uajax.inference.objective import LossInfo, Objective, negative_elbo, usable_cases
from uajax.types import Batch, TrainState


class StepInputs(NamedTuple):
    """The arrays of a step, as `train_step` describes them."""

    key: Array
    state: TrainState
    batch: Batch
    num_train: int | Array
    total_weight: float | Array | None = None


def step_loss(params: PyTree, inputs: StepInputs, objective: Objective) -> tuple[Array, LossInfo]:
    """The step's loss at `params`."""
    return negative_elbo(
        jax.random.fold_in(inputs.key, inputs.state.step),
        params=params,
        batch=inputs.batch,
        hyper=inputs.state.hyper,
        num_train=inputs.num_train,
        total_weight=inputs.total_weight,
        **objective._asdict(),
    )


def whole_gradient(inputs: StepInputs, objective: Objective) -> tuple[PyTree, LossInfo]:
    """The gradient at the state's parameters, and the loss's parts."""
    return jax.grad(step_loss, has_aux=True)(inputs.state.params, inputs, objective)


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
    gradient, info = whole_gradient(own, objective)
    return gradient, (info, jnp.sum(chunk.weights))


def merge_figures(info: LossInfo, weights: Float[Array, " chunks"]) -> LossInfo:
    """The whole batch's figures, from those of its chunks."""
    weights /= jnp.maximum(jnp.sum(weights), 1e-30)
    mean = weights @ info.sigma_mean
    variance = weights @ (info.sigma_std**2 + (info.sigma_mean - mean) ** 2)
    return jax.tree.map(jnp.sum, info)._replace(sigma_mean=mean, sigma_std=jnp.sqrt(variance))
