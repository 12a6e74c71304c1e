"""The models that one compiled program trains: an ensemble, a sweep's group, or a single one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from uajax._runtime.batching import concatenate, size, stack, with_ids
from uajax.training.epoch import Recipe
from uajax.training.splits import Split
from uajax.training.step import init
from uajax.types import Batch, Hyper, TrainState


class Schedule(NamedTuple):
    """When to stop, and how many cases make a step."""

    epochs: int
    patience: int
    batch_size: int


class Members(NamedTuple):
    """Fresh models, each with its own key, rows of `data`, state and team.

    A team's members keep the epoch with their lowest mean validation loss. For folds of one model
    that is far less noisy than each fold's own best.
    """

    recipe: Recipe
    schedule: Schedule
    data: Batch
    splits: Sequence[Split]
    keys: Sequence[Array]
    states: TrainState
    teams: np.ndarray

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
    def signature(self) -> tuple[Any, ...]:
        """What members must have in common to be joined."""
        leaves, structure = jax.tree.flatten((self.data, self.states))
        shapes = tuple((leaf.shape[1:], leaf.dtype.kind) for leaf in leaves)
        return self.recipe, self.schedule, structure, shapes


def fresh_state(
    key: Array, recipe: Recipe, data: Batch, split: Split, hyper: Hyper, params: Any = None
) -> TrainState:
    """`init` on a split's training cases. They are chosen by weight, so it compiles once."""
    weights = np.bincount(split.train, minlength=size(data)).astype(np.float32)
    own = data._replace(weights=weights if data.weights is None else weights * data.weights)
    options = {"optimizer": recipe.optimizer, "likelihood": recipe.likelihood}
    return init(key, recipe.model, own, hyper=hyper, params=params, **options)  # type: ignore[arg-type]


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
