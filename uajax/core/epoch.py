"""An epoch of gradient steps and its validation, as a single compiled program."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from uajax._runtime.batching import concatenate, size, take, with_ids
from uajax._runtime.chunks import chunked, filled, take_weighted
from uajax._runtime.compiling import tuned
from uajax._runtime.devices import put, split, ways
from uajax._runtime.threads import map_in_threads
from uajax._runtime.tuning import tuning
from uajax.core.contract import resolve
from uajax.core.loop import Epoch, Hook, report_steps
from uajax.core.objective import LossInfo, Objective, combine, log_likelihoods, usable_cases
from uajax.core.optimizers import Optimizer
from uajax.core.progress import History, Progress, averaged, with_params
from uajax.core.sampling import draw_batch
from uajax.core.splits import Split
from uajax.core.step import train_step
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
    recipe: Recipe,
    data: Batch,
    splits: Sequence[Split],
    keys: Sequence[Array],
    batch_size: int,
    hook: Hook | None = None,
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
        state, average, figures, infos = take(concatenate(results), slice(len(running)))
        first = take(infos, np.s_[0, : int(state.step[0] - now.state.step[running[0]])])
        report_steps(hook, now.state.step[running[0]], first)
        return state, average, figures

    return epoch


@partial(jax.jit, static_argnames="recipe")
def epoch_kernel(
    members: EpochInputs, data: Batch, *, recipe: Recipe
) -> tuple[TrainState, PyTree, History, LossInfo]:
    """Train and validate each member along the leading axis: states, averages, the epoch's figures
    and each step's."""

    def one(member: EpochInputs) -> tuple[TrainState, PyTree, History, LossInfo]:
        train_key, validation_key = jax.random.split(member.key)
        state, average, infos = _train(train_key, member, data, recipe)

        def sums(rows: Array) -> Array:
            kept, batch = with_params(state, average), take_weighted(data, rows)
            return validation_sums(validation_key, kept, batch, objective=recipe.objective)

        held = jax.lax.map(sums, member.validation_rows) if len(member.validation_rows) else None
        counts = jnp.sum(member.train_rows >= 0, axis=1)
        return state, average, epoch_figures(infos, counts, held), infos

    if len(members.train_rows) == 1:
        return take(one(take(members, 0)), None)
    axis = "members" if ways("members") > 1 else None
    return jax.vmap(one, spmd_axis_name=axis)(split(members, "members"))


def _train(
    key: Array, member: EpochInputs, data: Batch, recipe: Recipe
) -> tuple[TrainState, PyTree, LossInfo]:
    model, spare = resolve(recipe.objective.model), None
    counts = jnp.sum(member.train_rows >= 0, axis=1)
    if model.carries(member.state.params):  # copies of one case would skew batch statistics
        spare = member.train_rows[0, jnp.arange(member.train_rows.shape[1]) % counts[0]]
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
        batch = take_weighted(data, rows, spare)
        state, info = step_on(key=step_key, state=old[0], batch=batch, total_weight=total)
        new = state, averaged(state, old[1], recipe.averaging)
        # A member with fewer cases than the others sits out the last batches.
        return jax.tree.map(partial(jnp.where, rows[0] >= 0), new, old), info

    (state, average), infos = jax.lax.scan(step, (member.state, member.average), member.train_rows)
    return state, average, infos


def epoch_figures(infos: LossInfo, counts: Array, held: Array | None) -> History:
    """From each step's figures and number of cases, and each batch's `validation_sums`."""
    info = jax.tree.map(partial(jnp.average, weights=counts.astype(jnp.float32)), infos)
    blown_up = info.loss > _BLOW_UP * jnp.maximum(jnp.abs(infos.loss[0]), 1)
    trained = jnp.where(blown_up, jnp.inf, info.loss)
    loss = jnp.nan * trained if held is None else jnp.divide(*jnp.sum(held, axis=0))
    loss = jnp.where(jnp.isfinite(trained) & (held is None or jnp.isfinite(loss)), loss, jnp.inf)
    return History(trained, loss, info.sigma_mean, info.sigma_std, loss)


def validation_sums(key: Array, state: TrainState, batch: Batch, *, objective: Objective) -> Array:
    """The labels' summed NLL under the Monte-Carlo mean, and their total weight. Every epoch uses
    the same draws, to be fair."""
    model, key = resolve(objective.model), jax.random.fold_in(key, 0)
    hyper = model.prediction_rates(state.hyper)
    draws = jnp.arange(_VALIDATION_DRAWS if model.draws_weights else 1)
    noise_draws = _VALIDATION_NOISE_DRAWS * model.noise_samples
    batch, weights = usable_cases(model, batch)
    logits = draw_batch(key, model, state.params, batch, hyper, draws, noise_draws).logits
    log_lik = log_likelihoods(objective.likelihood, jax.lax.collapse(logits, 0, 2), batch)
    known = jnp.ones(batch.y.shape) if batch.label_mask is None else batch.label_mask
    labels = jnp.sum(known.reshape(len(weights), -1), axis=1, dtype=weights.dtype)
    mixed = jnp.sum(combine(log_lik, "multi-sample"), axis=1)
    return jnp.stack([-jnp.sum(weights * mixed), jnp.sum(weights * labels)])
