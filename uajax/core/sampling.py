"""Running a model on a batch under nested weight draws and noise draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Shaped

from uajax._runtime.arithmetic import at_least_float32
from uajax._runtime.devices import split
from uajax._runtime.keys import for_mesh, for_vmap
from uajax.core.contract import Resolved
from uajax.core.forms import CASES
from uajax.core.posteriors import Posterior
from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Output

_OF_POSTERIOR = np.uint32(2**32 - 1)  # beyond any draw's number, which is folded into the same key
_folded = jax.vmap(jax.random.fold_in, (None, 0))


def draw_batch(
    key: Array,
    model: Resolved,
    params: PyTree,
    batch: Batch,
    hyper: Hyper,
    numbers: Int[Array, " S"],
    noise_samples: int,
    posterior: Posterior | None = None,
    *,
    training: bool = False,
) -> Output:
    """Every case in the weight draws of these `numbers`, with R noise draws each: [S, R, N, ...].

    Keys depend on the key, the draw's number and the case's id, and on nothing else. `posterior`
    replaces the model's own.
    """
    key, posterior = for_vmap(for_mesh(key)), posterior or model.posterior
    cases = batch._replace(y=None, label_mask=None, damaged=None, sigma_prior=None)
    cases = cases if model.takes_batches else split(cases, "batch")
    of_posterior = jax.random.fold_in(key, _OF_POSTERIOR)
    apply = partial(model.apply, training=training)

    def on_whole_batch(number: Array) -> Output:
        weights, dropout = (
            posterior.sample(of_posterior, number, params),
            jax.random.fold_in(key, number),
        )
        # The noise follows the first number alone, so the attention is computed once for all.
        own = _folded(jax.random.fold_in(key, numbers[0]), cases.ids)
        keys = jax.vmap(_folded, (0, None), 1)(own, jnp.arange(noise_samples))
        return jax.vmap(lambda noise: apply(weights, Keys(dropout, noise), cases, hyper))(keys)

    def weight_draw(number: Array) -> Output:
        weights, shared = (
            posterior.sample(of_posterior, number, params),
            jax.random.fold_in(key, number),
        )

        def one_case(case: Batch) -> Output:
            own = jax.random.fold_in(shared, case.ids)
            keys = _folded(own, jnp.arange(noise_samples + 1))
            dropout = keys[0]
            # Only the noise key is mapped, so what does not use it, like an LSTM, runs once.
            return jax.vmap(lambda noise: apply(weights, Keys(dropout, noise), case, hyper))(
                keys[1:]
            )

        return jax.vmap(one_case, axis_name=CASES)(cases)

    if model.takes_batches:
        return jax.vmap(on_whole_batch)(numbers)
    outputs = split(jax.vmap(weight_draw)(split(numbers, "samples")), "samples", "batch")
    if outputs.sigma is not None and outputs.sigma.ndim == 3:  # one for the whole case
        outputs = outputs._replace(sigma=outputs.sigma[..., None])
    if outputs.sigma is not None and outputs.sigma.ndim != 4:
        raise UajaxError(
            f"Output.sigma has shape {outputs.sigma.shape[3:]}; average it to one for each step"
        )
    # Running means stall in half precision.
    logits, sigma = jax.tree.map(at_least_float32, (outputs.logits, outputs.sigma))
    outputs = outputs._replace(logits=logits, sigma=sigma)
    return jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 1, 2), outputs)


def mean_over_steps(
    values: Float[Array, "*draws N places"], mask: Shaped[Array, "N T"] | None
) -> Float[Array, "*draws N"]:
    """The mean over the real steps; 0 if there is none. Values of other places all count."""
    if mask is None or mask.shape[-1] != values.shape[-1]:
        return jnp.mean(values, axis=-1)
    real = jnp.broadcast_to(mask.astype(bool), values.shape)
    steps = jnp.maximum(jnp.sum(real, axis=-1), 1).astype(values.dtype)
    return jnp.sum(values, axis=-1, where=real) / steps
