"""Running a model on one case under nested weight draws and noise draws."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from uajax._runtime.devices import split
from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Model, Output


def apply_model(model: Model, params: Any, keys: Keys, case: Batch, hyper: Hyper) -> Output:
    """Call a Flax module or an apply function on one case, with its label hidden."""
    case = case._replace(y=None, label_mask=None, damaged=None, sigma_prior=None)
    if isinstance(model, nn.Module):
        result = model.apply({"params": params}, keys, case, hyper, rngs=keys._asdict())
    else:
        result = model(params, keys, case, hyper)
    result = result if isinstance(result, Output) else Output(result)
    if result.sigma is not None and jnp.ndim(result.sigma) != 1:
        raise UajaxError(
            f"Output.sigma has shape {jnp.shape(result.sigma)}; average it to one for each step"
        )
    # Running means stall in half precision.
    logits, sigma = jax.tree.map(at_least_float32, (result.logits, result.sigma))
    return result._replace(logits=logits, sigma=sigma)


def at_least_float32(array: Any) -> Any:
    """A half-precision array as float32, and any other as it is."""
    return array.astype("float32") if array.dtype in (jnp.bfloat16, jnp.float16) else array


def _mappable(key: Array) -> Array:
    """Under `vmap` an RBG key's numbers depend on the other cases. Its first half is Threefry's."""
    if "rbg" not in str(jax.random.key_impl(key)):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="threefry2x32")


def draw(
    key: Array,
    model: Model,
    params: Any,
    case: Batch,
    hyper: Hyper,
    sample: Array,
    noise_samples: int,
) -> Output:
    """Weight draw number `sample` of one case, with `noise_samples` noise draws under it: [R, ...].

    The keys depend on the key, the sample's number and the case's id, and on nothing else. Only
    the noise key is mapped, so what does not use it, like RETAIN's LSTMs, runs once for all R.
    """
    own = jax.random.fold_in(jax.random.fold_in(_mappable(key), sample), case.ids)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(own, jnp.arange(noise_samples + 1))
    dropout_key = keys[0]

    def one(noise_key: Array) -> Output:
        return apply_model(model, params, Keys(dropout_key, noise_key), case, hyper)

    return jax.vmap(one)(keys[1:])


def draw_batch(
    key: Array,
    model: Model,
    params: Any,
    batch: Batch,
    hyper: Hyper,
    samples: Array,
    noise_samples: int,
) -> Output:
    """`draw` for each number in `samples` and each case: leaves are [S, R, N, ...]."""

    def one(sample: Array, case: Batch) -> Output:
        return draw(key, model, params, case, hyper, sample, noise_samples)

    over_cases: Callable[..., Output] = jax.vmap(one, (None, 0))
    outputs = jax.vmap(over_cases, (0, None))(split(samples, "samples"), split(batch, "batch"))
    outputs = split(outputs, "samples", "batch")
    return jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 1, 2), outputs)


def mean_over_steps(values: Array, mask: Array | None) -> Array:
    """The mean of `values` [..., N, T] over the real steps of `mask` [N, T]; 0 if there is none."""
    if mask is None:
        return jnp.mean(values, axis=-1)
    real = jnp.broadcast_to(mask.astype(bool), values.shape)
    steps = jnp.maximum(jnp.sum(real, axis=-1), 1).astype(values.dtype)
    return jnp.sum(values, axis=-1, where=real) / steps


def for_prediction(model: Model, hyper: Hyper) -> Hyper:
    """`hyper` without what applies in training only."""
    keep = hyper.dropout if getattr(model, "mc_dropout", True) else 0.0
    return hyper._replace(dropout=keep, input_dropout=0.0)
