"""A step of training on a chunk whose cases are held by several processes."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from uajax._runtime.chunks import take_chunk
from uajax._runtime.compiling import tuned
from uajax._runtime.processes import total
from uajax.core.objective import LossInfo, Objective
from uajax.core.optimizers import Optimizer
from uajax.core.step import StepInputs, step_kernel, whole_gradient
from uajax.types import Batch, TrainState

_gradient_kernel = partial(jax.jit, static_argnames="objective")(whole_gradient)


def shared_step(
    key: Array,
    state: TrainState,
    data: Batch,
    chunk: tuple[Int[np.ndarray, " chunk"], int],
    held: Bool[np.ndarray, " N"],
    *,
    optimizer: Optimizer,
    num_train: Any,
    total_weight: Any,
    **options: Any,
) -> tuple[TrainState, LossInfo]:
    """`train_step` on one of `cut`'s chunks. Each process differentiates its `held` cases' part of
    the loss, and all apply the sum of the gradients."""
    (rows, room), objective, hyper = chunk, Objective(**options), state.hyper
    own = np.where(held[rows], rows, -1)
    share = np.float32(1)
    if data.damaged is not None:  # whose loss is a mean over the chunk's measurements
        mine, everyone = (data.damaged.count[r[r >= 0]].sum() for r in (own, rows))
        share = np.float32(mine / max(everyone, 1))
    part = hyper._replace(
        penalty=hyper.penalty / np.float32(jax.process_count()),
        sigma_weight=hyper.sigma_weight * share,
    )
    batch = take_chunk(data, own, room)
    inputs = StepInputs(key, state._replace(hyper=part), batch, num_train, total_weight)
    gradient, (info, _) = jax.device_get(tuned(_gradient_kernel, objective=objective)(inputs))
    figures = (info._replace(sigma_kl=share * info.sigma_kl), batch.weights.sum())
    place = np.arange(jax.process_count()) == jax.process_index()
    summed = total((gradient, jax.tree.map(lambda figure: figure * place, figures)))
    kernel = tuned(step_kernel, objective=objective, optimizer=optimizer)
    return kernel(inputs._replace(state=state), summed)
