"""Monte-Carlo prediction: p(y | x) ≈ (1/S) Σ_s p(y | x, z̃_s), with dropout on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from uajax.batching import check_times, map_chunks, size, take, with_ids
from uajax.compiling import on_cpu, tuned_jit
from uajax.errors import UajaxError
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.sampling import draw_batch, for_prediction, mean_over_steps
from uajax.types import Batch, Hyper, Model, Output, Prediction, TrainState
from uajax.uncertainty import stable_mean


class Plan(NamedTuple):
    """How the draws are cut up: each member makes `chunks` vmapped sets of `width` weight draws."""

    chunks: int
    width: int
    noise_samples: int


class _Moments(NamedTuple):
    """Running means over weight draws, so that memory does not grow with their number."""

    mean: Array
    variance: Array
    entropy: Array
    sigma: Array


def predict(
    key: Array,
    model: Model,
    state: TrainState,
    batch: Batch,
    *,
    samples: int = 30,
    noise_samples: int = 4,
    temperature: float | Array = 1.0,
    likelihood: Likelihood = Bernoulli(),
    return_samples: bool = False,
    batch_size: int | None = None,
) -> Prediction:
    """Average the model's probabilities over weight draws and attention noise.

    It is compiled, and works inside `jit` and `vmap` too. A case's result depends on the key and
    on its id, but not on the other cases or on `batch_size`.

    Args:
        key: seeds dropout and attention noise.
        model: a Flax module or an apply function.
        state: its parameters and `Hyper`; a single model's or an ensemble's.
        batch: the cases. Labels are not used.
        samples: S, the weight draws. An ensemble shares them out, rounding up.
        noise_samples: R, the noise draws under each weight draw. `epistemic` averages them
            first, so 1/R of the noise's share still counts in it.
        temperature: divides each sample's logit before probabilities are averaged.
        likelihood: turns logits into what is averaged.
        return_samples: also give every sample's logit (before the temperature) and weights.
        batch_size: the cases computed at a time, which bounds memory.
    """
    if isinstance(temperature, int | float) and not temperature > 0:
        raise UajaxError(f"the temperature is {temperature}; it must be above 0")
    members = as_members(state)
    plan = make_plan(samples, noise_samples, members)
    function = partial(
        _predict_chunk, model=model, plan=plan, likelihood=likelihood, keep=return_samples
    )
    chunk = batch_size or default_chunk(size(batch))
    result = map_chunks(function, (key, members, temperature), inputs_only(batch), chunk)
    logits, weights = jax.tree.map(cases_third, (result.logits, result.weights))
    return result._replace(logits=logits, weights=weights)


def inputs_only(batch: Batch) -> Batch:
    """The fields that a prediction may depend on."""
    batch = with_ids(batch)
    check_times(batch)
    return Batch(batch.x, mask=batch.mask, static=batch.static, times=batch.times, ids=batch.ids)


def as_members(state: TrainState) -> tuple[Any, Hyper]:
    """Parameters and hyperparameters with a leading member axis."""
    step = jnp.shape(state.step)
    hyper = Hyper(*(jnp.broadcast_to(jnp.asarray(h, jnp.float32), step) for h in state.hyper))
    return (state.params, hyper) if step else take((state.params, hyper), None)


def make_plan(samples: int, noise_samples: int, members: tuple[Any, Hyper]) -> Plan:
    """Share the weight draws among the members, in chunks of one size."""
    if samples < 1 or noise_samples < 1:
        raise UajaxError("the number of samples must be at least 1")
    each = -(-samples // len(members[1].dropout))
    widest = 6 if on_cpu() else 64
    width = max(w for w in range(1, widest + 1) if each % w == 0)
    return Plan(each // width, width, noise_samples)


def default_chunk(cases: int) -> int:
    """Few sizes, so few compilations; on a CPU, small enough to stay in the cache."""
    return 8 if cases <= 8 else 64 if on_cpu() or cases <= 64 else 1024


def cases_third(leaf: Any) -> Any:
    """[N, S, R, ...] → [S, R, N, ...]."""
    return leaf.transpose(1, 2, 0, *range(3, leaf.ndim))


def scan_draws(
    step: Callable[[Any, Output, Array], tuple[Any, Any]],
    start: Callable[[Output], Any],
    key: Array,
    model: Model,
    members: tuple[Any, Hyper],
    batch: Batch,
    plan: Plan,
) -> tuple[Any, Any]:
    """Fold `step(carry, outputs [W, R, N, ...], chunk's number)` over all chunks of draws.

    `start` makes the first carry from a chunk of zeros. What `step` keeps is given as
    [N, S, R, ...].
    """

    def outputs(chunk: Array) -> Output:
        params, hyper = take(members, chunk // plan.chunks)
        hyper = for_prediction(model, hyper)
        numbers = chunk * plan.width + jnp.arange(plan.width)
        return draw_batch(key, model, params, batch, hyper, numbers, plan.noise_samples)

    chunks = jnp.arange(len(members[1].dropout) * plan.chunks)
    outputs = jax.jit(outputs)  # traced once, for the shapes and for the scan
    zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(outputs, chunks[0]))
    carry, kept = jax.lax.scan(lambda c, i: step(c, outputs(i), i), start(zeros), chunks)
    return carry, jax.tree.map(lambda x: jnp.moveaxis(jax.lax.collapse(x, 0, 2), 2, 0), kept)


@tuned_jit("model", "plan", "likelihood", "keep")
def _predict_chunk(
    shared: Any, batch: Batch, *, model: Model, plan: Plan, likelihood: Likelihood, keep: bool
) -> Prediction:
    key, members, temperature = shared
    entropy = jax.vmap(likelihood.entropy)

    def moments(outputs: Output) -> _Moments:
        probs = jax.vmap(jax.vmap(jax.vmap(likelihood.mean)))(outputs.logits / temperature)
        per_draw = jax.vmap(stable_mean)(probs)
        mean = stable_mean(per_draw)
        sigma = jnp.zeros(size(batch))
        if outputs.sigma is not None:
            sigma = jnp.mean(mean_over_steps(outputs.sigma, batch.mask), axis=(0, 1))
        variance = jnp.mean((probs - mean[None, None]) ** 2, axis=(0, 1))
        return _Moments(mean, variance, stable_mean(jax.vmap(entropy)(per_draw)), sigma)

    def step(old: _Moments, outputs: Output, index: Array) -> tuple[_Moments, Any]:
        new, share = moments(outputs), 1 / (index + 1).astype(old.mean.dtype)
        merged = jax.tree.map(lambda a, b: a + (b - a) * share, old, new)
        between = share * (1 - share) * (new.mean - old.mean) ** 2
        kept = (outputs.logits, outputs.weights) if keep else (None, None)
        return merged._replace(variance=merged.variance + between), kept

    def start(outputs: Output) -> _Moments:
        return jax.tree.map(jnp.zeros_like, moments(outputs))

    total, kept = scan_draws(step, start, key, model, members, batch, plan)
    whole = entropy(total.mean)
    epistemic = jnp.where(
        total.variance.reshape(*whole.shape, -1).any(-1), whole - total.entropy, 0
    )
    epistemic = jnp.maximum(epistemic, 0)
    std = jnp.sqrt(total.variance)
    return Prediction(total.mean, std, whole - epistemic, epistemic, total.sigma, *kept)
