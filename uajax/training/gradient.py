"""A step's gradient, summed over parts of the batch when there are many samples.

What the backward pass keeps grows with samples × cases. On a CPU a part's share of it stays in the
cache. Noise follows a case's id, so the sum is the whole batch's gradient up to rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax._runtime.batching import size, take, with_ids
from uajax._runtime.compiling import on_cpu, tuned_jit
from uajax._runtime.devices import has_mesh
from uajax.inference.objective import Bound, LossInfo, negative_elbo, usable_cases
from uajax.likelihoods import Likelihood
from uajax.types import Batch, Model, TrainState

_ROWS = 150  # samples × cases in a part


class Inputs(NamedTuple):
    """The arrays of a step."""

    key: Array
    state: TrainState
    batch: Batch
    num_train: Any
    total_weight: Any


class Loss(NamedTuple):
    """`negative_elbo` with the options that are fixed when a step is compiled."""

    model: Model
    samples: int
    noise_samples: int | None
    bound: Bound
    likelihood: Likelihood

    def value(self, inputs: Inputs, params: Any) -> tuple[Array, LossInfo]:
        """The step's loss at `params`."""
        return negative_elbo(
            jax.random.fold_in(inputs.key, inputs.state.step),
            params=params,
            batch=inputs.batch,
            hyper=inputs.state.hyper,
            num_train=inputs.num_train,
            total_weight=inputs.total_weight,
            **self._asdict(),
        )


def parts(batch: Batch, samples: int, shares: int = 1) -> np.ndarray:
    """The cases of each part as [shares, parts in each, cases]; −1 is padding."""
    cases = size(batch)
    if samples == 1 or cases * samples <= 2 * _ROWS or has_mesh() or not on_cpu():
        return np.arange(cases)[None, None]
    shares = min(shares, cases)
    each = -(-cases // (shares * max(_ROWS // samples, 1)))
    rows = np.arange(shares * each * -(-cases // (shares * each)))
    return np.where(rows < cases, rows, -1).reshape(shares, each, -1)


def whole_gradient(loss: Loss, inputs: Inputs) -> tuple[Any, LossInfo]:
    """The gradient and the figures, within one program."""
    (rows,) = parts(inputs.batch, loss.samples)
    if len(rows) > 1:
        return merge([gradient_of_parts(loss, inputs, rows)])
    return jax.grad(loss.value, 1, has_aux=True)(inputs, inputs.state.params)


@tuned_jit("loss")
def gradient_of_parts(loss: Loss, inputs: Inputs, rows: Array) -> tuple[Any, LossInfo, Array]:
    """The gradient that the parts `rows` [P, n] add, and each one's figures and weight."""
    batch, weights = usable_cases(loss.model, with_ids(inputs.batch))
    state, total = inputs.state, inputs.total_weight
    inputs = inputs._replace(total_weight=jnp.sum(weights) if total is None else total)

    def add(gradient: Any, own: Array) -> tuple[Any, Any]:
        part = take(batch, own)._replace(weights=jnp.where(own >= 0, weights[own], 0))
        share = jnp.sum(own >= 0, dtype=jnp.float32) / len(weights)  # of the penalty
        hyper = state.hyper._replace(penalty=share * state.hyper.penalty)
        chosen = inputs._replace(batch=part, state=state._replace(hyper=hyper))
        new, info = jax.grad(loss.value, 1, has_aux=True)(chosen, state.params)
        return jax.tree.map(jnp.add, gradient, new), (info, jnp.sum(part.weights))

    gradient, figures = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, state.params), rows)
    return gradient, *figures


def merge(shares: list[Any]) -> tuple[Any, LossInfo]:
    """The whole batch's gradient and figures, from results of `gradient_of_parts`."""
    gradient = jax.tree.map(lambda *own: sum(own), *(share[0] for share in shares))
    info, weights = jax.tree.map(lambda *own: jnp.concatenate(own), *(s[1:] for s in shares))
    weights /= jnp.maximum(jnp.sum(weights), 1e-30)
    mean = weights @ info.sigma_mean
    variance = weights @ (info.sigma_std**2 + (info.sigma_mean - mean) ** 2)
    summed = jax.tree.map(jnp.sum, info)
    return gradient, summed._replace(sigma_mean=mean, sigma_std=jnp.sqrt(variance))
