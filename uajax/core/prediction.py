"""Monte-Carlo prediction: p(y | x) ≈ (1/S) Σ_s p(y | x, z̃_s), with dropout on."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from uajax._checks import checked_state
from uajax._runtime.batching import has_measurements, inputs_only, real_steps, take
from uajax._runtime.buckets import map_buckets, with_steps
from uajax._runtime.chunks import map_chunks
from uajax._runtime.compiling import is_traced, tuned
from uajax._runtime.devices import put
from uajax._runtime.planning import Plan
from uajax.core.contract import resolve
from uajax.core.draws import (
    after_encoding,
    as_ensemble,
    cases_third,
    count_members,
    plan_draws,
    scan_draws,
)
from uajax.core.forms import as_model
from uajax.core.intervals import Doubt
from uajax.core.moments import Moments, Tally
from uajax.core.sameness import warn_if_frozen, warn_if_unread
from uajax.core.sampling import as_model_takes, mean_over_steps
from uajax.errors import UajaxError
from uajax.likelihoods import Bernoulli, Likelihood, is_real
from uajax.types import Batch, Model, Output, Prediction, TrainState


def predict(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    samples: int | Array = 30,
    noise_samples: int = 4,
    dropout: float | Array | None = None,
    noise_scale: float | Array | None = None,
    temperature: float | Array = 1.0,
    likelihood: Likelihood | None = None,
    return_samples: bool = False,
    batch_size: int | None = None,
) -> Prediction:
    """Average the model's probabilities over weight draws and attention noise.

    It is compiled, and works inside `jit`, `vmap` and `grad` too. `samples`, `dropout`,
    `noise_scale` and `temperature` can change without a new compilation, and can be vmapped.
    Matrices are multiplied in full precision on every device.
    A case's result depends on the key and on its id, but not on the other cases or `batch_size`.

    Args:
        key: seeds dropout and attention noise.
        model: a Flax module or an apply function.
        state: its parameters and `Hyper`; a single model's or an ensemble's.
        batch: the cases. Labels are not used.
        samples: S, the weight draws. An ensemble shares them out, rounding up.
        noise_samples: R, the noise draws under each weight draw. `epistemic` averages them
            first, so 1/R of the noise's share still counts in it.
        dropout: replaces the state's rate.
        noise_scale: likewise.
        temperature: divides each sample's logit before probabilities are averaged.
        likelihood: the one it was fitted with; needed only if the model has several logits.
        return_samples: also give every sample's logit (before the temperature) and weights.
            Their number is then part of the compiled program.
        batch_size: the most cases computed at a time. A large model gets fewer, to bound memory.
    """
    _check(temperature, "temperature", lambda t: t > 0, "above 0")
    if is_real(likelihood):
        _check(temperature, "temperature", lambda t: t == 1, "1 for a real outcome")
    _check_rates(dropout, noise_scale)
    changes = {"dropout": dropout, "noise_scale": noise_scale}
    model, hyper = as_model(model), checked_state(state).hyper
    hyper = hyper._replace(**{k: v for k, v in changes.items() if v is not None})
    ensemble = as_ensemble(state._replace(hyper=hyper))
    fixed = return_samples or is_traced((key, ensemble, batch, temperature))
    if isinstance(samples, jax.core.Tracer):
        if return_samples:
            raise UajaxError("samples can be returned only if their number is not traced")
        fixed = False
    batch = as_model_takes(resolve(model), inputs_only(batch))
    plan, each, chunk = plan_draws(
        model, ensemble, batch, samples, noise_samples, batch_size, fixed=fixed, with_terms=False
    )
    encodes = resolve(model).encode_once is not None
    options = {"model": model, "plan": plan, "likelihood": likelihood, "keep": return_samples}
    kernel = tuned(predict_kernel, brief=encodes, **options)
    if encodes and not return_samples:
        kernel = after_encoding(kernel, model)
    shared = key, ensemble, each, temperature
    if has_measurements(batch):
        result = _by_length(kernel, shared, batch, chunk, per_step=resolve(model).per_step)
    else:
        result = map_chunks(kernel, shared, batch, chunk)
    warn_if_frozen(resolve(model), ensemble, batch, result)
    logits, weights = jax.tree.map(cases_third, (result.logits, result.weights))
    return result._replace(logits=logits, weights=weights)


def _by_length(
    kernel: Callable[..., Prediction], shared: PyTree, batch: Batch, most: int, *, per_step: bool
) -> Prediction:
    """For `Measurements`, whose cases are padded only to others of about their length."""

    def like_batch(found: Prediction, chunk: Batch, real: slice) -> Prediction:
        found, samples = take(found, real), {}
        for name in ("logits", "weights"):
            samples[name] = values = getattr(found, name)
            if values is not None and per_step:
                samples[name] = with_steps(values, batch.times.shape[1], 3)
            elif (
                values is not None
                and name == "weights"
                and values.shape[3:] == chunk.x.value.shape[1:]
            ):
                samples[name] = with_steps(values, batch.x.value.shape[1], 3)
        if not per_step:
            return found._replace(**samples)
        rest = found._replace(logits=None, weights=None, draws=None)
        rest = jax.tree.map(lambda values: with_steps(values, batch.times.shape[1], 1), rest)
        return rest._replace(draws=found.draws, **samples)

    traced = is_traced((shared, batch))
    function = partial(kernel, *(shared if traced else put(shared)))
    found = map_buckets(function, batch, most, like_batch, per_step=per_step, traced=traced)
    cases, parts = zip(*found, strict=True)
    order, xp = np.argsort(np.concatenate(cases)), jnp if traced else np
    return jax.tree.map(lambda *leaves: xp.concatenate(leaves)[order], *parts)


def predict_grid(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    noise_scale: ArrayLike,
    dropout: ArrayLike,
    **options: Any,
) -> Prediction:
    """`predict`, which takes the `options`, at every pair of a noise scale and a dropout rate.

    It is one vmapped call, with the same random numbers for all pairs. Every field of the result
    has two leading axes, [noise scales, dropout rates].
    """
    scales, rates = (np.ravel(values).astype(np.float32) for values in (noise_scale, dropout))
    if not (scales.size and rates.size):
        raise UajaxError("give at least one noise scale and one dropout rate")
    for scale, rate in product(scales.tolist(), rates.tolist()):
        _check_rates(rate, scale)
    axes = {"noise_scale": scales, "dropout": rates}
    warn_if_unread(model, state, batch, [name for name, values in axes.items() if len(values) > 1])

    def one(scale: Any, rate: Any) -> Prediction:
        return predict(key, model, state, batch, noise_scale=scale, dropout=rate, **options)

    return jax.device_get(jax.vmap(jax.vmap(one, (None, 0)), (0, None))(scales, rates))


def _check_rates(dropout: object, noise_scale: object) -> None:
    _check(dropout, "dropout rate", lambda rate: 0 <= rate < 1, "at least 0 and below 1")
    _check(noise_scale, "noise scale", lambda scale: 0 <= scale < float("inf"), "at least 0")


def _check(value: object, name: str, accepts: Callable[[float], bool], wanted: str) -> None:
    if isinstance(value, list | tuple):
        raise UajaxError(f"the {name} is a list; give a number, or use uajax.predict_grid")
    if isinstance(value, int | float) and not accepts(value):
        raise UajaxError(f"the {name} is {value}; it must be {wanted}")


@partial(jax.jit, static_argnames=("model", "plan", "likelihood", "keep"))
@jax.default_matmul_precision("highest")  # or a case's result would depend on the size of its chunk
def predict_kernel(
    key: Array,
    ensemble: TrainState,
    each: int | Array,
    temperature: float | Array,
    batch: Batch,
    *,
    model: Model,
    plan: Plan,
    likelihood: Likelihood | None = None,
    keep: bool = False,
) -> Prediction:
    """`predict` on all of `batch` at once, with `each` weight draws by each member.

    Samples that it should `keep` have cases first.
    """
    resolved, scoring = resolve(model), likelihood or Bernoulli()

    def moments(outputs: Output, used: Array) -> tuple[Moments, Doubt]:
        sigma = _mean_sigma(outputs, batch, resolved.per_step)
        doubt = Doubt.of(scoring, outputs, temperature, used, resolved.per_step)
        return Moments.of(scoring, outputs.logits, temperature, sigma, used), doubt

    def start(outputs: Output) -> tuple[Tally, Doubt]:
        if likelihood is None and outputs.logits.ndim > 3 + resolved.per_step:
            raise UajaxError(
                "this model has several logits; give the likelihood it was fitted with"
            )
        like, doubt = moments(outputs, jnp.ones(plan.width, bool))
        return Tally.start(like), jax.tree.map(jnp.zeros_like, doubt)

    def step(old: PyTree, outputs: Output, member: Array, done: Array) -> tuple[PyTree, PyTree]:
        used = done + jnp.arange(plan.width) < each
        (new, doubt), count, before = moments(outputs, used), jnp.sum(used), member * each + done
        merged = old[0].add(new, count, done, before), old[1].add(doubt, count, before)
        return merged, (outputs.logits, outputs.weights) if keep else (None, None)

    (tally, doubt), kept = scan_draws(step, start, key, resolved, ensemble, batch, plan, each)
    logits, weights = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 2, 0), kept or (None, None))
    result = tally.prediction(scoring, count_members(ensemble), each)
    if (
        shared := resolved.shared_draws
    ):  # whose noise is drawn anew only for each group of weight draws
        groups = jnp.asarray(count_members(ensemble) * -(-each // shared), result.mean.dtype)
        noise = tally.total.noise / (groups * max(plan.noise_samples - 1, 1))
        result = result._replace(standard_error=jnp.sqrt(result.standard_error**2 + noise))
    result = doubt.interval(result, scoring, plan.noise_samples, nested=not shared)
    return result._replace(logits=logits, weights=weights)


def _mean_sigma(outputs: Output, batch: Batch, per_step: bool) -> Float[Array, "W N ..."]:
    """σ's mean over each case's steps or, for a prediction at each step, over those so far."""
    if outputs.sigma is None:
        shape = outputs.logits.shape
        return jnp.zeros((shape[0], *shape[2 : 4 if per_step else 3]), outputs.logits.dtype)
    sigma = jnp.mean(outputs.sigma, axis=1)
    if not per_step:
        return mean_over_steps(sigma, batch)
    if sigma.shape[2] != (length := outputs.logits.shape[3]):
        sigma = jnp.repeat(jnp.mean(sigma, axis=2, keepdims=True), length, axis=2)
    real = real_steps(batch)
    real = jnp.broadcast_to(True if real is None else real, sigma.shape).astype(bool)
    steps = jnp.maximum(jnp.cumsum(real, axis=-1), 1).astype(sigma.dtype)
    return jnp.cumsum(jnp.where(real, sigma, 0), axis=-1) / steps
