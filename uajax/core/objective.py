"""The training objective: the paper's ELBO, and the multi-sample bound beside it."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from uajax._checks import checked_hyper
from uajax._runtime.batching import (
    as_batch,
    has_measurements,
    real_steps,
    size,
    steps_shape,
    with_ids,
)
from uajax._runtime.keys import for_mesh, for_vmap
from uajax.core.contract import Resolved
from uajax.core.fitted import as_fitted
from uajax.core.sampling import as_model_takes, draw_batch, mean_over_steps
from uajax.errors import UajaxError, warn
from uajax.faults import Fault, Faults, as_tuple, with_damage
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.ops import score_function_surrogate
from uajax.types import Batch, Hyper, Model, TrainState

Bound = Literal["elbo", "multi-sample"]
_OF_FAULTS = 2**31  # beyond any draw's number, which is folded into the same key


class LossInfo(NamedTuple):
    """The parts of a loss, and the mean and spread of σ over the batch's real steps."""

    loss: Array
    nll: Array
    penalty: Array
    sigma_kl: Array
    sigma_mean: Array
    sigma_std: Array


class Objective(NamedTuple):
    """A model, and the options of `negative_elbo` that are fixed when a program is compiled."""

    model: Model
    likelihood: Likelihood = Bernoulli()
    samples: int = 1
    noise_samples: int | None = None
    bound: Bound = "elbo"
    faults: tuple[Fault, ...] = ()


def negative_elbo(
    key: Array,
    model: Model,
    params: PyTree,
    batch: Batch,
    hyper: Hyper,
    *,
    num_train: int | Array | None = None,
    total_weight: float | Array | None = None,
    samples: int = 1,
    noise_samples: int | None = None,
    bound: Bound = "elbo",
    likelihood: Likelihood = Bernoulli(),
    faults: Faults = None,
) -> tuple[Array, LossInfo]:
    """−L / N, where L = Σ_n log p(y_n | z̃_n, x_n) − λ‖M‖², estimated on a batch.

    If the batch has a `damaged` copy, `hyper.sigma_weight` times the KL divergence of its σ
    from `batch.sigma_prior` is added; without one this is exactly the paper's objective.
    The gradient is unbiased: by reparameterisation for Gaussian scores, and by the score
    function with a leave-one-out baseline for discrete weights.

    Args:
        key: seeds dropout and attention noise.
        model: a Flax module or an apply function.
        params: M. The leaves with two or more axes are penalised, unless the model has a
            `squared_norm(params)` of its own.
        batch: the cases; their log-likelihoods are averaged with `batch.weights`.
        hyper: λ, the dropout rate and the noise scale.
        num_train: N, the size of the training set; by default the batch is all of it.
        total_weight: divides the weighted sum; by default the sum of the batch's weights. For a
            minibatch give its cases times the training set's mean weight, as `fit` does, or rare
            heavy cases count for too little.
        samples: weight draws for each case.
        noise_samples: noise draws under each; by default the model's `noise_samples`, or 1.
        bound: "elbo" is (1/K) Σ_k log p(y | z̃_k); "multi-sample" is log (1/K) Σ_k p(y | z̃_k),
            which scores the mixture that prediction uses.
        likelihood: p(y | logits).
        faults: one or several functions, such as those of `uajax.faults`, that make the damaged
            copy. σ's prior then grows with each step's distance from the intact one.

    Returns:
        The loss and its parts, as `jax.grad(..., has_aux=True)` takes them.
    """
    objective = Objective(model, likelihood, samples, noise_samples, bound, as_tuple(faults))
    if isinstance(params, TrainState):
        raise UajaxError("negative_elbo takes parameters; give state.params and state.hyper")
    arrays = (key, params, as_batch(batch), checked_hyper(hyper), num_train, total_weight)
    info, _ = estimate(*arrays, objective)
    return info.loss, info


def estimate(
    key: Array,
    params: PyTree,
    batch: Batch,
    hyper: Hyper,
    num_train: int | Array | None,
    total_weight: float | Array | None,
    objective: Objective,
) -> tuple[LossInfo, PyTree]:
    """`negative_elbo`'s figures, and the carried arrays that the pass changed."""
    model, likelihood, samples, noise_samples, bound, faults = objective
    if bound not in ("elbo", "multi-sample"):
        raise UajaxError(f"bound is {bound!r}; use 'elbo' or 'multi-sample'")
    resolved = Resolved(model)  # not cached, since here a model may close over traced values
    batch = as_model_takes(resolved, batch)
    if faults and has_measurements(batch):
        raise UajaxError("faults damage arrays of steps, not Measurements; give none")
    if faults:
        batch = with_damage(jax.random.fold_in(for_vmap(for_mesh(key)), _OF_FAULTS), batch, faults)
    batch, weights = usable_cases(resolved, with_ids(batch))
    draw = partial(draw_batch, key, resolved, params, hyper=hyper, training=True)
    noise_samples = noise_samples or resolved.noise_samples
    outputs = draw(batch, numbers=jnp.arange(samples), noise_samples=noise_samples)
    outputs = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), outputs)

    def average(per_case: Array, total: float | Array | None = None) -> Array:
        total = jnp.sum(weights) if total is None else total
        return jnp.sum(weights * per_case) / jnp.maximum(total, 1e-30)

    log_lik = jnp.sum(log_likelihoods(likelihood, outputs.logits, batch), axis=-1)
    value = combine(log_lik, bound)
    if outputs.log_prob is not None:
        value += _discrete_surrogate(log_lik, outputs.log_prob, bound)
    nll = -average(value, total_weight)
    cases = jnp.asarray(size(batch) if num_train is None else num_train, nll.dtype)
    trained = resolved.form.split(as_fitted(params).params)[0]
    penalty = hyper.penalty * resolved.squared_norm(trained) / cases

    kl = mean = std = jnp.zeros_like(nll)
    if (sigma := outputs.sigma) is not None:

        def pooled(values: Array, total: float | Array | None = None) -> Array:
            return average(jnp.mean(mean_over_steps(values, batch), axis=0), total)

        mean = pooled(sigma)
        std = jnp.sqrt(jax.lax.stop_gradient(pooled((sigma - mean) ** 2)))
        if batch.sigma_prior is not None:
            # Only σ is read, so the compiler drops the rest of this pass.
            twins = batch._replace(x=batch.damaged)
            sigma = draw(twins, numbers=jnp.array([samples]), noise_samples=1).sigma[0]
            prior = batch.sigma_prior
            if prior.shape[1] != sigma.shape[2]:
                prior = mean_over_steps(prior, batch)[:, None] + 1e-6
            kl = pooled(sigma_divergence(sigma, prior[None]), total_weight)
    elif batch.sigma_prior is not None:
        warn(
            "the model gives no σ, so the damaged cases teach it nothing; return Output(logits, "
            "sigma=...), or use a layer of uajax.layers"
        )
    loss = nll + penalty + hyper.sigma_weight * kl
    carried = jax.tree.map(_pooled_state, jax.lax.stop_gradient(outputs.carried))
    return LossInfo(loss, nll, penalty, kl, mean, std), carried


def _pooled_state(each: Array) -> Array:
    """One array from those [K, N, ...] of every sample and case: their mean, or of counts one."""
    if not jnp.issubdtype(each.dtype, jnp.inexact):
        return each[0, 0]
    return each[0, 0] + jnp.mean(each - each[:1, :1], axis=(0, 1))


def usable_cases(model: Resolved, batch: Batch) -> tuple[Batch, Float[Array, " N"]]:
    """The batch with its unknown labels and masked priors made harmless, and each case's weight."""
    if batch.y is None:
        raise UajaxError("the batch has no labels; give Batch(x, y)")
    if (batch.damaged is None) != (batch.sigma_prior is None):
        raise UajaxError("a Batch needs both `damaged` and `sigma_prior`, or neither")
    batch, per_step = jax.tree.map(jnp.asarray, batch), model.per_step
    if per_step and batch.y.shape[:2] != steps_shape(batch):
        raise UajaxError(f"the labels have shape {batch.y.shape}; give one for each step, [N, T]")
    for name, shape in (("weights", (size(batch),)), ("label_mask", batch.y.shape)):
        if (field := getattr(batch, name)) is not None and field.shape != shape:
            raise UajaxError(f"Batch.{name} has shape {field.shape}; it must have shape {shape}")
    weights = jnp.ones(size(batch)) if batch.weights is None else batch.weights.astype(float)
    if per_step and (real := real_steps(batch)) is not None:
        real = real.astype(bool).reshape(*real.shape, *[1] * (batch.y.ndim - 2))
        known = True if batch.label_mask is None else batch.label_mask.astype(bool)
        batch = batch._replace(label_mask=jnp.broadcast_to(real, batch.y.shape) & known)
    if batch.label_mask is not None:
        known = batch.label_mask.astype(bool)
        batch = batch._replace(y=jnp.where(known, batch.y, jnp.zeros_like(batch.y)))
        weights = jnp.where(jnp.any(known.reshape(len(known), -1), axis=1), weights, 0)
    if batch.sigma_prior is not None and batch.mask is not None:
        batch = batch._replace(sigma_prior=jnp.where(batch.mask, batch.sigma_prior, 1))
    return batch, weights


def log_likelihoods(
    likelihood: Likelihood, logits: Float[Array, "K N ..."], batch: Batch
) -> Float[Array, "K N labels"]:
    """log p(y_n | z̃_k); 0 where a label is unknown."""
    terms = jax.vmap(jax.vmap(likelihood.log_prob), (0, None))(logits, batch.y)
    if terms.shape[1:] != batch.y.shape:
        raise UajaxError(
            f"logits of shape {logits.shape[1:]} do not fit labels of shape {batch.y.shape}; "
            "check the model's output and the likelihood"
        )
    if batch.label_mask is not None:
        terms = jnp.where(batch.label_mask[None], terms, 0)
    return terms.reshape(*terms.shape[:2], -1)


def combine(log_lik: Float[Array, " K *rest"], bound: Bound) -> Float[Array, "*rest"]:
    """Reduce log p(y | z̃_k) over the first axis: the mean of logs, or the log of the mean."""
    if bound == "elbo":
        return jnp.mean(log_lik, axis=0)
    return jax.nn.logsumexp(log_lik, axis=0) - jnp.log(float(len(log_lik)))


def sigma_divergence(sigma: Array, prior: Array) -> Array:
    """KL(N(μ, σ²) ‖ N(μ, s²)) = (σ²/s² − 1) / 2 − log(σ/s), for a prior scale s."""
    ratio = jnp.maximum(sigma, 1e-6) / prior
    return (ratio**2 - 1) / 2 - jnp.log(ratio)


def _discrete_surrogate(
    log_lik: Float[Array, "K N"], log_prob: Float[Array, "K N"], bound: Bound
) -> Float[Array, " N"]:
    """Draw k's baseline is the bound with its term replaced by the others' mean (VIMCO; Mnih
    and Rezende 2016). A single draw has no baseline: unbiased still, but noisy."""
    draws = len(log_lik)
    others = (jnp.sum(log_lik, axis=0, keepdims=True) - log_lik) / max(draws - 1, 1)
    replaced = jnp.where(jnp.eye(draws, dtype=bool)[..., None], others[None], log_lik[:, None])
    reward = combine(log_lik, bound)[None]
    return jnp.sum(score_function_surrogate(log_prob, reward, combine(replaced, bound)), axis=0)
