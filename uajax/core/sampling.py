"""Running a model on a batch under nested weight draws and noise draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from uajax._runtime.arithmetic import at_least_float32
from uajax._runtime.batching import has_measurements, real_steps
from uajax._runtime.compiling import is_traced
from uajax._runtime.devices import split
from uajax._runtime.keys import for_mesh, for_vmap
from uajax.core.contract import Resolved
from uajax.core.forms import CASES
from uajax.core.posteriors import Posterior
from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Measurements, Output

_OF_POSTERIOR = np.uint32(2**32 - 1)  # beyond any draw's number, which is folded into the same key
_folded = jax.vmap(jax.random.fold_in, (None, 0))


def as_model_takes(model: Resolved, batch: Batch) -> Batch:
    """For a model that is fitted in closed form, an array [N, T, F] becomes `Measurements`."""
    if model.closed_form_fit is None or has_measurements(batch):
        return batch
    if np.ndim(batch.x) != 3 or np.shape(batch.mask) not in ((), batch.x.shape[:2]):
        raise UajaxError("the model takes Measurements, or x of shape [N, T, F] and a mask [N, T]")
    xp = jnp if is_traced(batch) else np
    cases, steps, variables = batch.x.shape
    real = xp.ones((cases, steps), bool) if batch.mask is None else xp.asarray(batch.mask, bool)
    times = xp.cumsum(real, axis=1) if batch.times is None else batch.times
    times = xp.where(real, times, np.nan).astype("float32")
    variable = xp.broadcast_to(xp.repeat(xp.arange(variables), steps), (cases, steps * variables))
    value = xp.swapaxes(batch.x, 1, 2).reshape(cases, -1).astype("float32")
    x = Measurements(xp.tile(times, (1, variables)), variable.astype("int32"), value)
    return batch._replace(x=x, mask=None, times=times)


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
    cases = split(cases, "batch")
    of_posterior = jax.random.fold_in(key, _OF_POSTERIOR)
    apply = partial(model.apply, training=training)

    def weight_draw(number: Array) -> Output:
        weights, of_draw = (
            posterior.sample(of_posterior, number, params),
            jax.random.fold_in(key, number),
        )

        def one_case(case: Batch) -> Output:
            if model.shared_draws:
                # The noise follows the first number alone, so the attention is computed once.
                of_case = jax.random.fold_in(jax.random.fold_in(key, numbers[0]), case.ids)
                dropout, noise = of_draw, _folded(of_case, jnp.arange(noise_samples))
            else:
                keys = _folded(jax.random.fold_in(of_draw, case.ids), jnp.arange(noise_samples + 1))
                dropout, noise = keys[0], keys[1:]
            # Only the noise key is mapped, so what does not use it, like an LSTM, runs once.
            drawn = jax.vmap(lambda of_noise: apply(weights, Keys(dropout, of_noise), case, hyper))(
                noise
            )
            return _in_pairs(drawn, hyper) if model.draws_unmeasured and not training else drawn

        return jax.vmap(one_case, axis_name=CASES)(cases)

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


def _in_pairs(drawn: Output, hyper: Hyper) -> Output:
    """One case's R noise draws, with output noise of plus and minus one standard deviation in turn.

    All weight draws share these few, so plain ones would miss its mean and its variance widely.
    """
    number = np.arange(len(drawn.logits))
    turn = ((-1) ** number).astype(np.float32).reshape(-1, *[1] * (drawn.logits.ndim - 1))
    spread = jnp.float32(hyper.noise_scale) * jnp.sqrt(drawn.unmeasured)
    noise = turn * jnp.sign(drawn.output_noise[number - number % 2]) * spread
    return drawn._replace(logits=drawn.logits - drawn.output_noise + noise, output_noise=noise)


def mean_over_steps(
    values: Float[Array, "*draws N places"], batch: Batch
) -> Float[Array, "*draws N"]:
    """The mean over the real steps or slots, or 0 if none is. Values of other places all count."""
    masks = (real_steps(batch), batch.mask)
    mask = next((given for given in masks if np.shape(given)[-1:] == values.shape[-1:]), None)
    if mask is None:
        return jnp.mean(values, axis=-1)
    real = jnp.broadcast_to(mask.astype(bool), values.shape)
    steps = jnp.maximum(jnp.sum(real, axis=-1), 1).astype(values.dtype)
    return jnp.sum(values, axis=-1, where=real) / steps
