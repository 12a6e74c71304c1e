"""An epoch of gradient steps and its validation, as a single compiled program."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from uajax._runtime.arithmetic import at_least_float32
from uajax._runtime.batching import concatenate, size, take, with_ids
from uajax._runtime.chunks import chunked, filled, take_weighted
from uajax._runtime.compiling import tuned
from uajax._runtime.devices import put, split, ways
from uajax._runtime.threads import map_in_threads
from uajax._runtime.tuning import tuning
from uajax.inference.contract import resolve
from uajax.inference.objective import LossInfo, Objective, combine, log_likelihoods, usable_cases
from uajax.inference.sampling import draw_batch
from uajax.training.loop import Epoch
from uajax.training.optimizers import Optimizer
from uajax.training.progress import History, Progress, with_params
from uajax.training.splits import Split
from uajax.training.step import train_step
from uajax.types import Batch, TrainState

_VALIDATION_DRAWS = 2
_VALIDATION_NOISE_DRAWS = 2
_BLOW_UP = 1e3


class Recipe(NamedTuple):
    """What is fixed when an epoch is compiled. `fit` documents the fields."""

    objective: Objective
    optimizer: Optimizer = optax.adam
    averaging: float = 0.0


class EpochInputs(NamedTuple):
    """One member's arrays. Its rows of the data are `chunked` into batches."""

    key: Any
    state: TrainState
    average: PyTree
    train_rows: Any
    validation_rows: Any


def gradient_epoch(
    recipe: Recipe, data: Batch, splits: Sequence[Split], keys: Sequence[Array], batch_size: int
) -> Epoch:
    """The epoch of members that each have a split of `data` and a key."""
    data = with_ids(data)._replace(subjects=None)
    if data.weights is None:
        data = data._replace(weights=np.ones(size(data), np.float32))
    data, batch_size = put(data), min(batch_size, size(data))
    generator = jax.random.key_impl(keys[0])
    seeds = np.stack([jax.random.key_data(key) for key in keys])
    together = min(tuning().members * ways("members"), len(splits))

    def batches(rows: Sequence[np.ndarray]) -> np.ndarray:
        count = -(-max(map(len, rows)) // batch_size)
        return np.stack([chunked(own, batch_size, count) for own in rows])

    validation_rows = batches([own.validation for own in splits])

    def epoch(now: Progress, running: np.ndarray) -> tuple[TrainState, PyTree, History]:
        orders = [
            np.random.default_rng([*seed, now.epoch]).permutation(own.train)
            for seed, own in zip(seeds, splits, strict=True)
        ]
        inputs = EpochInputs(seeds, now.state, now.average, batches(orders), validation_rows)

        def run(group: np.ndarray) -> PyTree:
            chosen = take(inputs, group)
            key = jax.random.wrap_key_data(chosen.key, impl=generator)
            return tuned(epoch_kernel, recipe=recipe)(chosen._replace(key=key), data)

        results = map_in_threads(run, list(filled(chunked(running, together))))
        return take(concatenate(results), slice(len(running)))

    return epoch


@partial(jax.jit, static_argnames="recipe")
def epoch_kernel(
    members: EpochInputs, data: Batch, *, recipe: Recipe
) -> tuple[TrainState, PyTree, History]:
    """Train and validate each member along the leading axis: states, averages and figures."""

    def one(member: EpochInputs) -> tuple[TrainState, PyTree, History]:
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


def _train(
    key: Array, member: EpochInputs, data: Batch, recipe: Recipe
) -> tuple[TrainState, PyTree, LossInfo]:
    model, averaging = resolve(recipe.objective.model), recipe.averaging
    counts = jnp.sum(member.train_rows >= 0, axis=1)
    step_on = partial(
        train_step,
        optimizer=recipe.optimizer,
        num_train=jnp.sum(counts),
        **recipe.objective._asdict(),
    )
    mean_weight = jnp.mean(
        usable_cases(model, data)[1][member.train_rows], where=member.train_rows >= 0
    )

    def step(old: tuple[TrainState, PyTree], rows: Array) -> tuple[PyTree, LossInfo]:
        step_key, total = jax.random.fold_in(key, 0), mean_weight * jnp.sum(rows >= 0, dtype=float)
        batch = take_weighted(data, rows)
        state, info = step_on(key=step_key, state=old[0], batch=batch, total_weight=total)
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


def _validate(
    key: Array, state: TrainState, member: EpochInputs, data: Batch, recipe: Recipe
) -> Array:
    """A label's NLL under the Monte-Carlo mean. Every epoch uses the same draws, to be fair."""
    model, likelihood = resolve(recipe.objective.model), recipe.objective.likelihood
    hyper = model.prediction_rates(state.hyper)
    draws = jnp.arange(_VALIDATION_DRAWS if model.draws_weights else 1)
    noise_draws = _VALIDATION_NOISE_DRAWS * model.noise_samples

    def sums(rows: Array) -> tuple[Array, Array]:
        batch, weights = usable_cases(model, take_weighted(data, rows))
        own = jax.random.fold_in(key, 0)
        logits = draw_batch(own, model, state.params, batch, hyper, draws, noise_draws).logits
        log_lik = log_likelihoods(likelihood, logits.reshape(-1, *logits.shape[2:]), batch)
        known = jnp.ones(batch.y.shape) if batch.label_mask is None else batch.label_mask
        labels = jnp.sum(known.reshape(len(rows), -1), axis=1, dtype=weights.dtype)
        mixed = jnp.sum(combine(log_lik, "multi-sample"), axis=1)
        return -jnp.sum(weights * mixed), jnp.sum(weights * labels)

    losses, weights = jax.lax.map(sums, member.validation_rows)
    return jnp.sum(losses) / jnp.sum(weights)
