"""One epoch of training and validation as a single compiled program."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from uajax._runtime.batching import take
from uajax._runtime.compiling import tuned_jit
from uajax._runtime.devices import split, ways
from uajax.inference.objective import Bound, combine, log_likelihoods, usable_cases
from uajax.inference.sampling import at_least_float32, draw_batch, for_prediction
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.training.optimizers import Optimizer
from uajax.training.progress import History, with_params
from uajax.training.step import train_step
from uajax.types import Batch, Model, TrainState

_VALIDATION_DRAWS = 2
_VALIDATION_NOISE_DRAWS = 2
_BLOW_UP = 1e3


class Recipe(NamedTuple):
    """What is fixed when an epoch is compiled. `fit` documents the fields."""

    model: Model
    optimizer: Optimizer = optax.adam
    likelihood: Likelihood = Bernoulli()
    samples: int = 1
    noise_samples: int | None = None
    bound: Bound = "elbo"
    averaging: float = 0.0


class Member(NamedTuple):
    """One model's inputs to an epoch. Rows index the data, a batch to a line; −1 is padding."""

    key: Any
    state: TrainState
    average: Any
    train_rows: Any
    validation_rows: Any


@tuned_jit("recipe")
def run_epoch(members: Member, data: Batch, recipe: Recipe) -> tuple[TrainState, Any, History]:
    """Train and validate each member along the leading axis: states, averages and figures."""

    def one(member: Member) -> tuple[TrainState, Any, History]:
        train_key, validation_key = jax.random.split(member.key)
        state, average, info = _train(train_key, member, data, recipe)
        loss = _validate(validation_key, with_params(state, average), member, data, recipe)
        loss = jnp.where(jnp.isfinite(loss) & jnp.isfinite(info.loss), loss, jnp.inf)
        figures = History(info.loss, loss, info.sigma_mean, info.sigma_std, loss)
        return state, average, figures

    if len(members.train_rows) == 1:
        return take(one(take(members, 0)), None)
    axis = "members" if ways("members") > 1 else None
    return jax.vmap(one, spmd_axis_name=axis)(split(members, "members"))


def _rows(data: Batch, rows: Array) -> Batch:
    batch = take(data, jnp.where(rows >= 0, rows, jnp.maximum(rows[0], 0)))
    return batch._replace(weights=jnp.where(rows >= 0, batch.weights, 0))


def _train(key: Array, member: Member, data: Batch, recipe: Recipe) -> tuple[TrainState, Any, Any]:
    options = recipe._asdict()
    model, averaging = options.pop("model"), options.pop("averaging")
    counts = jnp.sum(member.train_rows >= 0, axis=1)
    options["num_train"] = jnp.sum(counts)
    mean_weight = jnp.mean(
        usable_cases(model, data)[1][member.train_rows], where=member.train_rows >= 0
    )

    def step(old: tuple[TrainState, Any], rows: Array) -> tuple[tuple[TrainState, Any], Any]:
        step_key, total = jax.random.fold_in(key, 0), mean_weight * jnp.sum(rows >= 0, dtype=float)
        state, info = train_step(
            step_key, model, old[0], _rows(data, rows), total_weight=total, **options
        )
        age = state.step.astype(jnp.float32)
        rate = 1 - jnp.minimum(averaging, age / (age + 9))
        average = jax.tree.map(at_least_float32, state.params)
        if averaging:
            average = optax.incremental_update(average, old[1], rate)
        # A member with fewer cases than the others sits out the last batches.
        return jax.tree.map(partial(jnp.where, rows[0] >= 0), (state, average), old), info

    (state, average), infos = jax.lax.scan(step, (member.state, member.average), member.train_rows)
    info = jax.tree.map(partial(jnp.average, weights=counts.astype(jnp.float32)), infos)
    blown_up = info.loss > _BLOW_UP * jnp.maximum(jnp.abs(infos.loss[0]), 1)
    return state, average, info._replace(loss=jnp.where(blown_up, jnp.inf, info.loss))


def _validate(key: Array, state: TrainState, member: Member, data: Batch, recipe: Recipe) -> Array:
    """A label's NLL under the Monte-Carlo mean. Every epoch uses the same draws, to be fair."""
    model, hyper = recipe.model, for_prediction(recipe.model, state.hyper)
    draws = jnp.arange(_VALIDATION_DRAWS if getattr(model, "mc_dropout", True) else 1)
    noise_draws = _VALIDATION_NOISE_DRAWS * getattr(model, "noise_samples", 1)

    def sums(rows: Array) -> tuple[Array, Array]:
        batch, weights = usable_cases(model, _rows(data, rows))
        own = jax.random.fold_in(key, 0)
        logits = draw_batch(own, model, state.params, batch, hyper, draws, noise_draws).logits
        log_lik = log_likelihoods(recipe.likelihood, logits.reshape(-1, *logits.shape[2:]), batch)
        known = jnp.ones(batch.y.shape) if batch.label_mask is None else batch.label_mask
        labels = jnp.sum(known.reshape(len(rows), -1), axis=1, dtype=weights.dtype)
        mixed = jnp.sum(combine(log_lik, "multi-sample"), axis=1)
        return -jnp.sum(weights * mixed), jnp.sum(weights * labels)

    losses, weights = jax.lax.map(sums, member.validation_rows)
    return jnp.sum(losses) / jnp.sum(weights)
