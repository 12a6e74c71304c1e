"""Monte-Carlo prediction: p(y | x) ≈ (1/S) Σ_s p(y | x, z̃_s), with dropout on."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from uajax._runtime.batching import map_chunks
from uajax._runtime.compiling import is_traced, tuned_jit
from uajax.errors import UajaxError
from uajax.inference.draws import (
    Plan,
    as_members,
    cases_third,
    inputs_only,
    make_plan,
    scan_draws,
)
from uajax.inference.sampling import mean_over_steps
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.types import Batch, Model, Output, Prediction, TrainState
from uajax.uncertainty import stable_mean


class _Moments(NamedTuple):
    """Running means over weight draws, so that memory does not grow with their number."""

    mean: Array
    variance: Array
    entropy: Array
    sigma: Array
    residual: Array  # the likelihood's own variance, for a real outcome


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
    if hasattr(likelihood, "variance"):
        _check(temperature, "temperature", lambda t: t == 1, "1 for a real outcome")
    _check(dropout, "dropout rate", lambda rate: 0 <= rate < 1, "at least 0 and below 1")
    _check(noise_scale, "noise scale", lambda scale: 0 <= scale < float("inf"), "at least 0")
    changes = {"dropout": dropout, "noise_scale": noise_scale}
    hyper = state.hyper._replace(**{k: v for k, v in changes.items() if v is not None})
    members = as_members(state._replace(hyper=hyper))
    fixed = return_samples or is_traced((key, members, batch, temperature))
    if isinstance(samples, jax.core.Tracer):
        if return_samples:
            raise UajaxError("samples can be returned only if their number is not traced")
        fixed = False
    batch = inputs_only(batch)
    plan, each, chunk = make_plan(
        model, members, batch, samples, noise_samples, batch_size, fixed=fixed
    )
    function = partial(
        _predict_chunk, model=model, plan=plan, given=likelihood, keep=return_samples
    )
    result = map_chunks(function, (key, members, temperature, each), batch, chunk)
    logits, weights = jax.tree.map(cases_third, (result.logits, result.weights))
    return result._replace(logits=logits, weights=weights)


def _check(value: Any, name: str, accepts: Any, wanted: str) -> None:
    if isinstance(value, int | float) and not accepts(value):
        raise UajaxError(f"the {name} is {value}; it must be {wanted}")


@tuned_jit("model", "plan", "given", "keep")
def _predict_chunk(
    shared: Any, batch: Batch, *, model: Model, plan: Plan, given: Likelihood | None, keep: bool
) -> Prediction:
    key, members, temperature, each = shared
    likelihood = given or Bernoulli()

    def moments(outputs: Output, used: Array) -> tuple[_Moments, Array]:
        """Over a chunk's used draws; and the variance of those draws' own means."""
        over_all = _each(likelihood.mean, 3)(outputs.logits / temperature)
        per_draw = jax.vmap(stable_mean)(over_all)
        mean = stable_mean(per_draw, used)
        noise = jnp.mean((over_all - per_draw[:, None]) ** 2, axis=1)
        scatter = stable_mean((per_draw - mean[None]) ** 2, used)
        residual = jnp.zeros_like(per_draw)
        if is_real := hasattr(likelihood, "variance"):
            residual = jnp.mean(_each(likelihood.variance, 3)(outputs.logits), axis=1)
        entropy = _each(likelihood.entropy, 2)(residual + noise if is_real else per_draw)
        parts = (noise, entropy, _mean_sigma(model, outputs, batch), residual)
        noise, *rest = (stable_mean(part, used) for part in parts)
        return _Moments(mean, scatter + noise, *rest), scatter

    def step(carry: Any, outputs: Output, member: Array, done: Array) -> tuple[Any, Any]:
        old, own_mean, squares = carry
        used = done + jnp.arange(plan.width) < each
        new, scatter = moments(outputs, used)
        count, own, before = (
            n.astype(new.mean.dtype) for n in (jnp.sum(used), done, member * each + done)
        )
        share, own_share = count / (before + count), count / (own + count)
        merged = jax.tree.map(lambda a, b: a + (b - a) * share, old, new)
        between = share * (1 - share) * (new.mean - old.mean) ** 2
        # The members are fixed, so only the scatter within each is Monte-Carlo error.
        squares += count * scatter + own * own_share * (new.mean - own_mean) ** 2
        own_mean = jnp.where(done == 0, new.mean, own_mean + (new.mean - own_mean) * own_share)
        kept = (outputs.logits, outputs.weights) if keep else None
        return (merged._replace(variance=merged.variance + between), own_mean, squares), kept

    def start(outputs: Output) -> Any:
        if given is None and outputs.logits.ndim > 3 + getattr(model, "per_step", False):
            raise UajaxError(
                "this model has several logits; give the likelihood it was fitted with"
            )
        zeros = jax.tree.map(jnp.zeros_like, moments(outputs, jnp.ones(plan.width, bool))[0])
        return zeros, zeros.mean, zeros.mean

    (total, _, squares), kept = scan_draws(step, start, key, model, members, batch, plan, each)
    return _summarise(total, squares, len(members[1].dropout), each, likelihood, kept)


def _each(function: Any, axes: int) -> Any:
    return function if not axes else _each(jax.vmap(function), axes - 1)


def _mean_sigma(model: Model, outputs: Output, batch: Batch) -> Array:
    """[W, N], or for a model that predicts at each step [W, N, T]: the mean of σ so far."""
    per_step = getattr(model, "per_step", False)
    if outputs.sigma is None:
        shape = outputs.logits.shape
        return jnp.zeros((shape[0], *shape[2 : 4 if per_step else 3]))
    sigma = jnp.mean(outputs.sigma, axis=1)
    if not per_step:
        return mean_over_steps(sigma, batch.mask)
    real = jnp.broadcast_to(True if batch.mask is None else batch.mask, sigma.shape).astype(bool)
    steps = jnp.maximum(jnp.cumsum(real, axis=-1), 1).astype(sigma.dtype)
    return jnp.cumsum(jnp.where(real, sigma, 0), axis=-1) / steps


def _summarise(
    total: _Moments, squares: Array, members: int, each: Any, likelihood: Likelihood, kept: Any
) -> Prediction:
    is_real, variance = hasattr(likelihood, "variance"), total.variance + total.residual
    whole = jax.vmap(likelihood.entropy)(variance if is_real else total.mean)
    varies = total.variance.reshape(*whole.shape, -1).any(-1)
    epistemic = jnp.maximum(jnp.where(varies, whole - total.entropy, 0), 0)
    draws = jnp.asarray(members * each, total.mean.dtype)
    # One draw for each member cannot tell the two scatters apart, so both count.
    error = jnp.where(each > 1, squares / (draws - members) / draws, total.variance / (draws - 1))
    return Prediction(
        total.mean,
        jnp.sqrt(total.variance),
        whole - epistemic,
        epistemic,
        total.sigma,
        logits=kept and kept[0],
        weights=kept and kept[1],
        standard_error=jnp.sqrt(jnp.where(draws > 1, error, jnp.nan)),
        draws=jnp.full(len(whole), members * each, jnp.int32),
        scale=jnp.sqrt(variance) if is_real else None,
    )
