"""The models that one compiled program trains: an ensemble, a sweep's group, or a single one."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from uajax._runtime.batching import concatenate, size, stack, with_ids
from uajax.core.loop import FromFeeds, Hook, InMemory, Recipe, Schedule, gradient_epoch, run_epochs
from uajax.core.progress import Callback, Progress
from uajax.core.splits import Split
from uajax.core.step import init
from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, TrainState


class Members(NamedTuple):
    """Fresh models, each with its own key, rows of `data`, state and team.

    A team's members keep the epoch with their lowest mean validation loss. For folds of one model
    that is far less noisy than each fold's own best. A single member may learn from `feeds`
    in place of `data`.
    """

    recipe: Recipe
    schedule: Schedule
    data: Batch
    splits: Sequence[Split]
    keys: Sequence[Array]
    states: TrainState
    teams: np.ndarray
    feeds: FromFeeds | None = None

    @classmethod
    def team(
        cls,
        recipe: Recipe,
        schedule: Schedule,
        data: Batch,
        members: Sequence[tuple[Split, Array, TrainState]],
    ) -> "Members":
        """One team, from each member's split, training key and state."""
        splits, keys, states = zip(*members, strict=True)
        return cls(recipe, schedule, data, splits, keys, stack(list(states)), np.zeros(len(keys)))

    @property
    def signature(self) -> tuple[object, ...]:
        """What members must have in common to be joined."""
        leaves, structure = jax.tree.flatten((self.data, self.states))
        shapes = tuple((leaf.shape[1:], leaf.dtype.kind) for leaf in leaves)
        return self.recipe, self.schedule, structure, shapes

    def train(
        self,
        start: Progress | None = None,
        *,
        callback: Callback | None = None,
        hook: Hook | None = None,
        show: bool = True,
    ) -> Progress:
        """Train, from `start` if given, until every member has stopped or the epochs run out."""
        recipe, schedule = self.recipe, self.schedule
        _check_options(recipe, schedule, self.states.hyper)
        source = self.feeds or InMemory(self.data, self.splits, self.keys, schedule.batch_size)
        epoch = gradient_epoch(recipe, source, self.keys, hook)
        start = start or Progress.start(self.states)
        return run_epochs(epoch, start, schedule, self.teams, callback=callback, show=show)


def _check_options(recipe: Recipe, schedule: Schedule, hyper: Hyper) -> None:
    """Refuse counts, and the members' rates, that are out of range."""
    if min(*schedule, recipe.objective.samples) < 1 or not 0 <= recipe.averaging < 1:
        raise UajaxError("epochs, patience, batch size and samples must be ≥ 1, and averaging < 1")
    check_rates(hyper)


def check_rates(hyper: Hyper) -> None:
    """Refuse rates that are out of range."""
    for name, values in zip(Hyper._fields, map(np.atleast_1d, hyper), strict=False):
        limit = 1 if "dropout" in name else np.inf
        for value in values[~((values >= 0) & (values < limit))]:
            raise UajaxError(f"{name} is {value:g}; it must be at least 0 and below {limit}")


def fresh_state(
    key: Array, recipe: Recipe, data: Batch, split: Split, hyper: Hyper, params: PyTree = None
) -> TrainState:
    """`init` on a split's training cases. They are chosen by weight, so it compiles once."""
    weights = np.bincount(split.train, minlength=size(data)).astype(np.float32)
    cases = data._replace(weights=weights if data.weights is None else weights * data.weights)
    model, likelihood = recipe.objective.model, recipe.objective.likelihood
    return init(
        key,
        model,
        cases,
        hyper=hyper,
        params=params,
        optimizer=recipe.optimizer,
        likelihood=likelihood,
    )


def join(parts: Sequence[Members]) -> Members:
    """Several teams of one signature as one set. Data that they share is held once."""
    batches = {id(part.data): with_ids(part.data) for part in parts}
    starts = dict(zip(batches, np.cumsum([0, *map(size, batches.values())]), strict=False))
    splits = [
        Split(*(rows + starts[id(part.data)] for rows in split))
        for part in parts
        for split in part.splits
    ]
    data = list(batches.values())
    return parts[0]._replace(
        data=data[0] if len(data) == 1 else concatenate(data),
        splits=splits,
        keys=[key for part in parts for key in part.keys],
        states=concatenate([part.states for part in parts]),
        teams=np.repeat(np.arange(len(parts)), [len(part.keys) for part in parts]),
    )
