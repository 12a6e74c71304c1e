"""The epoch of a model with a linear readout: steps on the ELBO, then Newton and evidence steps."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, PyTree

from uajax._runtime.batching import size, stack, take, with_ids
from uajax._runtime.chunks import cut, take_chunk
from uajax._runtime.devices import put
from uajax._runtime.threads import side_by_side
from uajax.core.loop import Epoch, Hook, Recipe, report_steps
from uajax.core.progress import History, Progress
from uajax.core.refitting import Refitter
from uajax.core.shared_step import shared_step
from uajax.core.splits import Split
from uajax.core.step import train_step
from uajax.likelihoods import with_exact_gradient
from uajax.types import Batch, TrainState

# An epoch is one pass over the cases, within these bounds. σ's network needs its steps however few
# the cases are, and with very many the heads have settled long before a pass ends.
_STEPS = (48, 96)


def refitter(
    recipe: Recipe, data: Batch, split: Split, params: PyTree, batch_size: int
) -> Refitter:
    """That of one member."""
    data, objective = with_ids(jax.device_get(data)), recipe.objective
    cases = size(data)
    data = data._replace(
        weights=np.asarray(np.ones(cases) if data.weights is None else data.weights, np.float32),
        subjects=np.arange(cases) if data.subjects is None else data.subjects,
    )
    likelihood = with_exact_gradient(objective.likelihood)
    return Refitter(objective.model, likelihood, data, split, params, batch_size)  # type: ignore[arg-type]


def evidence_epoch(
    recipe: Recipe,
    data: Batch,
    splits: Sequence[Split],
    keys: Sequence[Array],
    batch_size: int,
    hook: Hook | None = None,
) -> Epoch:
    """The epoch of members that each have a split of `data` and a key."""
    refitters: dict[int, Refitter] = {}

    def one(member: int, state: TrainState, number: int) -> tuple[TrainState, PyTree, History]:
        key, split, own = keys[member], splits[member], refitters[member]
        if not number:
            state = state._replace(params=own.refit(key, state.params)[0])
        rng = np.random.default_rng([*np.asarray(jax.random.key_data(key)), number])
        before, (state, infos) = state.step, _steps(rng, key, state, own, split, recipe)
        if hook:
            report_steps(hook, before, infos)
        info = jax.tree.map(np.mean, infos)
        loss = np.float32(np.inf)
        if np.isfinite(info.loss) and all(
            np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)
        ):
            params, nll = own.refit(key, state.params)
            state, loss = (
                state._replace(params=params),
                np.float32(nll if np.isfinite(nll) else np.inf),
            )
        # σ is part of the model, so an epoch is also the better for finding faults.
        criterion = loss + state.hyper.sigma_weight * info.sigma_kl
        criterion = np.where(np.isfinite(loss), criterion, loss)
        return (
            state,
            state.params,
            History(info.loss, loss, info.sigma_mean, info.sigma_std, criterion),
        )

    def epoch(now: Progress, running: np.ndarray) -> tuple[TrainState, PyTree, History]:
        is_first, states = not refitters, {n: take(now.state, n) for n in running}
        for n in states.keys() - refitters.keys():
            refitters[n] = refitter(recipe, data, splits[n], states[n].params, batch_size)
        jobs = [partial(one, n, state, now.epoch) for n, state in states.items()]
        # The first member compiles for all. A hook and other processes need the members in order.
        alone = len(jobs) if hook or jax.process_count() > 1 else int(is_first)
        entries = max(own.entries for own in refitters.values())
        return stack([*(job() for job in jobs[:alone]), *side_by_side(jobs[alone:], entries)])

    return epoch


def _steps(
    rng: np.random.Generator,
    key: Array,
    state: TrainState,
    own: Refitter,
    split: Split,
    recipe: Recipe,
) -> tuple[TrainState, PyTree]:
    """The state after an epoch's steps, and the figures of each."""
    data = own.data._replace(subjects=None)
    chunks: list[tuple[np.ndarray, int]] = []
    while len(chunks) < _STEPS[0]:
        chunks += cut(data, rng.permutation(split.train), own.chunk)
    chunks = chunks[: _STEPS[1]]
    cases = np.mean([np.sum(rows >= 0) for rows, _ in chunks])
    options = {
        **recipe.objective._replace(likelihood=own.likelihood)._asdict(),
        "optimizer": recipe.optimizer,
        "num_train": np.float32(data.weights[split.train].sum()),
        "total_weight": np.float32(cases * data.weights[split.train].mean()),
    }
    state, infos = put(state), []
    for chunk in chunks:
        if own.share.held is None:
            state, info = train_step(key, state=state, batch=take_chunk(data, *chunk), **options)
        else:
            state, info = shared_step(key, state, data, chunk, own.share.held, **options)
        infos.append(info)
    state, infos = jax.device_get((state, infos))
    return state, stack(infos)
