"""The training loop: a `scan` over `train_step`, epochs around it, and early stopping.

An epoch is a sequence of blocks, and a block is one compiled scan over its batches. Cases in memory
are a single block, and a feed gives a block for each batch.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree
from tqdm import tqdm

from uajax._runtime.arithmetic import at_least_float32
from uajax._runtime.batching import concatenate, size, take, with_ids
from uajax._runtime.chunks import chunked, filled, take_weighted
from uajax._runtime.compiling import tuned
from uajax._runtime.devices import put, split, ways
from uajax._runtime.threads import map_in_threads
from uajax._runtime.tuning import tuning
from uajax.core.cases import Feed
from uajax.core.contract import resolve
from uajax.core.objective import LossInfo, Objective, combine, log_likelihoods, usable_cases
from uajax.core.optimizers import Optimizer
from uajax.core.progress import Callback, History, Progress, with_params
from uajax.core.sampling import as_model_takes, draw_batch
from uajax.core.splits import Split
from uajax.core.step import train_step
from uajax.types import Batch, TrainState

Hook = Callable[[int, dict[str, float]], object]
# Trains the members of these numbers for one more epoch, and gives their states, the parameters
# that are validated and kept, and their figures. The loop averages their `criterion` by team.
Epoch = Callable[[Progress, np.ndarray], tuple[TrainState, PyTree, History]]

_VALIDATION_DRAWS = 2
_VALIDATION_NOISE_DRAWS = 2
_BLOW_UP = 1e3


class Recipe(NamedTuple):
    """What is fixed when an epoch is compiled. `fit` documents the fields."""

    objective: Objective
    optimizer: Optimizer = optax.adam
    averaging: float = 0.0


class Schedule(NamedTuple):
    """When to stop, and how many cases make a step."""

    epochs: int
    patience: int
    batch_size: int


class Block(NamedTuple):
    """Cases, and each member's batches as rows of them. Padding is −1."""

    data: Batch
    rows: Int[np.ndarray, "members batches cases"]


class InMemory:
    """The blocks of members that each have a split of `data`, and a key that shuffles it."""

    def __init__(
        self, data: Batch, splits: Sequence[Split], keys: Sequence[Array], batch_size: int
    ) -> None:
        data = with_ids(data)._replace(subjects=None)
        if data.weights is None:
            data = data._replace(weights=np.ones(size(data), np.float32))
        self.num_train = np.array([len(part.train) for part in splits], np.int32)
        self._data, self._splits, self._batch_size = put(data), splits, min(batch_size, size(data))
        self._seeds = [np.asarray(jax.random.key_data(key)) for key in keys]

    def training(self, epoch: int, members: np.ndarray) -> Iterator[Block]:
        """One block, in an order that depends on the member and the epoch alone."""
        rngs = [np.random.default_rng([*self._seeds[m], epoch]) for m in members]
        orders = [r.permutation(self._splits[m].train) for r, m in zip(rngs, members, strict=True)]
        yield self._block(orders, self.num_train.max())

    def validation(self, epoch: int, members: np.ndarray) -> Iterator[Block]:
        """One block, or none."""
        if most := max(len(part.validation) for part in self._splits):
            yield self._block([self._splits[m].validation for m in members], most)

    def _block(self, rows: Sequence[np.ndarray], most: int) -> Block:
        """Padded to the `most` rows that any member has, so that all share one program."""
        count = -(-most // self._batch_size)
        return Block(self._data, np.stack([chunked(r, self._batch_size, count) for r in rows]))


class FromFeeds:
    """The blocks of one member whose batches come one at a time."""

    def __init__(self, training: Feed, validation: Feed | None, num_train: int) -> None:
        self.num_train = np.array([num_train], np.float32)
        self._training, self._validation = training, validation

    def training(self, epoch: int, members: np.ndarray) -> Iterator[Block]:
        """A block for each batch."""
        return self._blocks(self._training, epoch)

    def validation(self, epoch: int, members: np.ndarray) -> Iterator[Block]:
        """Likewise."""
        return self._blocks(self._validation, epoch)

    def _blocks(self, feed: Feed | None, epoch: int) -> Iterator[Block]:
        for batch, cases in feed.batches(epoch) if feed else ():
            yield Block(put(batch), chunked(np.arange(cases), size(batch))[None])


class _Learner(NamedTuple):
    """One member within an epoch. `seen` is the total weight and number of its cases so far."""

    state: TrainState
    average: PyTree
    seen: Float[Array | np.ndarray, " 2"]


def run_epochs(
    epoch: Epoch,
    progress: Progress,
    schedule: Schedule,
    teams: np.ndarray,
    *,
    callback: Callback | None = None,
    show: bool = True,
) -> Progress:
    """Go on from `progress` until every member has stopped or the epochs are used up."""
    with _Bar(schedule.epochs, progress.epoch, show) as bar:
        while progress.epoch < schedule.epochs:
            active = progress.active(schedule.patience)
            if not active.any():
                break
            results = epoch(progress, np.flatnonzero(active))
            state, average, figures = take(results, np.maximum(np.cumsum(active) - 1, 0))
            progress = progress.advance(active, state, average, _by_team(figures, teams))
            stop = callback is not None and callback(progress)
            bar.report(progress)
            if isinstance(stop, bool | np.bool_ | jax.Array) and stop:
                break
    return progress


def gradient_epoch(
    recipe: Recipe, cases: InMemory | FromFeeds, keys: Sequence[Array], hook: Hook | None = None
) -> Epoch:
    """The epoch of members that each have a key."""
    seeds = np.stack([jax.random.key_data(key) for key in keys])
    together = min(tuning().members * ways("members"), len(keys))
    train = tuned(_for_members, of_one=_train_block, recipe=recipe)
    validate = tuned(_for_members, of_one=_validate_block, recipe=recipe)

    def of_group(now: Progress, members: np.ndarray) -> tuple[_Learner, PyTree, PyTree]:
        key = jax.random.wrap_key_data(seeds[members], impl=jax.random.key_impl(keys[0]))
        seen = np.zeros((len(members), 2), np.float32)
        learner = put(_Learner(*take((now.state, now.average), members), seen))
        steps, num_train = [], cases.num_train[members]
        for data, rows in cases.training(now.epoch, members):
            before = learner.state.step
            learner, infos = train(data, key, learner, rows, num_train)
            counts = np.sum(rows >= 0, axis=2)
            steps.append((infos, counts))
            if hook:  # which waits for the block
                first = take(jax.device_get(infos), (0, counts[0] > 0))
                report_steps(hook, np.asarray(before)[0], first)
        blocks = cases.validation(now.epoch, members)
        return learner, steps, [validate(data, key, learner, rows) for data, rows in blocks]

    def epoch(now: Progress, running: np.ndarray) -> tuple[TrainState, PyTree, History]:
        groups = list(filled(chunked(running, together)))
        results = concatenate(map_in_threads(partial(of_group, now), groups))
        learner, steps, sums = take(results, slice(len(running)))
        infos, counts = jax.tree.map(lambda *parts: np.hstack(parts), *steps)
        return learner.state, learner.average, _figures(infos, counts, sums)

    return epoch


def _for_members(
    data: Batch, *members: PyTree, of_one: Callable[..., PyTree], recipe: Recipe
) -> PyTree:
    """`of_one` for each member along the leading axis."""
    one = partial(of_one, recipe, data)
    if len(members[0]) == 1:
        return take(one(*take(members, 0)), None)
    axis = "members" if ways("members") > 1 else None
    return jax.vmap(one, spmd_axis_name=axis)(*split(members, "members"))


def _train_block(
    recipe: Recipe,
    data: Batch,
    key: Array,
    learner: _Learner,
    batches: Int[Array, "batches cases"],
    num_train: Array,
) -> tuple[_Learner, LossInfo]:
    """A step on each batch, and the figures of each."""
    model, real, spare = resolve(recipe.objective.model), batches >= 0, None
    if model.carries(learner.state.params):  # copies of one case would skew batch statistics
        spare = batches[0, jnp.arange(batches.shape[1]) % jnp.sum(real[0])]
    # Over a batch's own weight, rare heavy cases would count for too little.
    weight = jnp.sum(usable_cases(model, data)[1][batches], where=real)
    seen = learner.seen + jnp.array([weight, jnp.sum(real)], jnp.float32)
    step_on = partial(
        train_step,
        jax.random.fold_in(jax.random.split(key)[0], 0),
        optimizer=recipe.optimizer,
        num_train=num_train,
        **recipe.objective._asdict(),
    )

    def step(old: tuple[TrainState, PyTree], rows: Array) -> tuple[PyTree, LossInfo]:
        total = seen[0] / seen[1] * jnp.sum(rows >= 0, dtype=float)
        batch = take_weighted(data, rows, spare)
        state, info = step_on(state=old[0], batch=batch, total_weight=total)
        new = state, _averaged(state, old[1], recipe.averaging)
        # A member with fewer cases than the others sits out the last batches.
        return jax.tree.map(partial(jnp.where, rows[0] >= 0), new, old), info

    (state, average), infos = jax.lax.scan(step, (learner.state, learner.average), batches)
    return _Learner(state, average, seen), infos


def _averaged(state: TrainState, average: PyTree, decay: float) -> PyTree:
    """The running average of the parameters after this state's step. It forgets its start fast."""
    new, age = jax.tree.map(at_least_float32, state.params), state.step.astype(jnp.float32)
    rate = 1 - jnp.minimum(decay, age / (age + 9))

    def mix(latest: Array, old: Array) -> Array:
        is_real = jnp.issubdtype(latest.dtype, jnp.inexact)
        return optax.incremental_update(latest, old, rate) if is_real else latest

    return jax.tree.map(mix, new, average) if decay else new


def _validate_block(
    recipe: Recipe, data: Batch, key: Array, learner: _Learner, batches: Int[Array, "batches cases"]
) -> Float[Array, " 2"]:
    key, state = jax.random.split(key)[1], with_params(learner.state, learner.average)

    def sums(rows: Array) -> Array:
        return validation_sums(key, state, take_weighted(data, rows), recipe.objective)

    return jnp.sum(jax.lax.map(sums, batches), axis=0)


def validation_sums(key: Array, state: TrainState, batch: Batch, objective: Objective) -> Array:
    """The labels' summed NLL under the Monte-Carlo mean, and their total weight. Every epoch uses
    the same draws, to be fair."""
    model, key = resolve(objective.model), jax.random.fold_in(key, 0)
    hyper = model.prediction_rates(state.hyper)
    draws = jnp.arange(_VALIDATION_DRAWS if model.draws_weights else 1)
    noise_draws = _VALIDATION_NOISE_DRAWS * model.noise_samples
    batch, weights = usable_cases(model, as_model_takes(model, batch))
    logits = draw_batch(key, model, state.params, batch, hyper, draws, noise_draws).logits
    log_lik = log_likelihoods(objective.likelihood, jax.lax.collapse(logits, 0, 2), batch)
    known = jnp.ones(batch.y.shape) if batch.label_mask is None else batch.label_mask
    labels = jnp.sum(known.reshape(len(weights), -1), axis=1, dtype=weights.dtype)
    mixed = jnp.sum(combine(log_lik, "multi-sample"), axis=1)
    return jnp.stack([-jnp.sum(weights * mixed), jnp.sum(weights * labels)])


@np.errstate(all="ignore")  # a diverged member's figures are not finite
def _figures(infos: LossInfo, counts: np.ndarray, sums: list[np.ndarray]) -> History:
    """The members' epoch, from each step's figures and cases, and each validation block's sums."""
    info = jax.tree.map(partial(np.average, axis=1, weights=counts), infos)
    blown_up = info.loss > _BLOW_UP * np.maximum(np.abs(infos.loss[:, 0]), 1)
    trained = np.where(blown_up, np.inf, info.loss)
    loss = np.divide(*np.sum(sums, axis=0).T) if sums else np.full(len(trained), np.nan)
    loss = np.where(np.isfinite(trained) & (not sums or np.isfinite(loss)), loss, np.inf)
    return History(*np.array([trained, loss, info.sigma_mean, info.sigma_std, loss], np.float32))


def report_steps(hook: Hook, before: int, infos: LossInfo) -> None:
    """Tell the hook of the steps that followed `before` others; `infos` has a row for each."""
    for number, row in enumerate(zip(*infos, strict=True), start=int(before) + 1):
        hook(number, dict(zip(LossInfo._fields, map(float, row), strict=True)))


def _by_team(figures: History, teams: np.ndarray) -> History:
    """A team stops by its mean criterion, and diverges as one."""
    loss = figures.validation_loss
    pooled = np.array([figures.criterion[teams == team].mean() for team in teams])
    loss = np.where(np.isinf(pooled), pooled, loss)
    return figures._replace(validation_loss=loss, criterion=pooled)


class _Bar(tqdm):
    """A progress bar on a terminal, and a line for each epoch in a log."""

    def __init__(self, total: int, done: int, show: bool) -> None:
        super().__init__(total=total, initial=done, unit="epoch", disable=None if show else True)
        self._log = show and self.disable

    def report(self, progress: Progress) -> None:
        last = take(progress.history, -1)
        ran = np.isfinite(last.train_loss) & ~np.isinf(last.validation_loss)
        ran = ran if ran.any() else np.isinf(last.validation_loss)
        loss, validation, mean, std = (
            np.mean(figure[ran])
            for figure in (last.train_loss, last.validation_loss, last.sigma_mean, last.sigma_std)
        )
        text = f"loss {loss:.4f}" + (
            "" if np.isnan(validation) else f", validation {validation:.4f}"
        )
        text += f", sigma {mean:.3f} +- {std:.3f}" if mean else ""
        if not ran.all():
            text += f", {ran.sum()} of {len(ran)} members"
        if self._log:
            print(f"epoch {progress.epoch}: {text}", file=sys.stderr)
        self.set_postfix_str(text, refresh=False)
        self.update()
