"""`sweep`: `fit` for every point of a grid."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array
from jaxtyping import PyTree

from uajax._runtime.batching import take
from uajax._runtime.keys import for_mesh
from uajax._runtime.locks import one_at_a_time
from uajax.errors import UajaxError
from uajax.inference.objective import Bound, Objective
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.runs.run import Run
from uajax.runs.sweeps.results import Sweep, cell_text, conclude, row_of
from uajax.training.arrays import choose_splits, gather_cases
from uajax.training.epoch import Recipe
from uajax.training.grid import Grid, points
from uajax.training.groups import SWEEP, train_groups
from uajax.training.loop import Callback, Schedule
from uajax.training.members import Members, fresh_state
from uajax.training.optimizers import Optimizer, is_finished
from uajax.types import Batch, Hyper, Model

_OF_OBJECTIVE = ("samples", "noise_samples", "bound")
_OF_RECIPE = ("optimizer", "averaging")
_OWN = ("seed", "batch_size", "patience", *Hyper._fields, *_OF_OBJECTIVE, *_OF_RECIPE)
_OF_FLAX = ("parent", "name")


@one_at_a_time
def sweep(
    key: Array,
    model: Model,
    train: Batch,
    validation: Batch | float = 0.2,
    *,
    grid: Grid,
    folds: int = 1,
    hyper: Hyper = Hyper(),
    params: PyTree = None,
    epochs: int = 100,
    patience: int = 10,
    batch_size: int = 64,
    averaging: float = 0.99,
    optimizer: Optimizer = optax.adam,
    likelihood: Likelihood = Bernoulli(),
    samples: int = 1,
    noise_samples: int | None = None,
    bound: Bound = "elbo",
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Sweep:
    """Train a model for each combination of values, as `fit` would, whose options it shares.

    Each member stops early on its own, and one that diverges is reported and harms no other.

    Args:
        key: a member gets this key or, with a `seed`, `jax.random.fold_in(key, seed)`.
        model: see `fit`.
        train: see `fit`.
        validation: see `fit`.
        grid: lists of values by name. `seed` and the fields of `Hyper` are mapped within one
            compiled program. The fields of a Flax module, `batch_size`, `patience`, `optimizer`,
            `samples`, `noise_samples`, `bound` and `averaging` make a group for each value.
            A module's field with one of those names is not swept.
        folds: above 1, each combination is cross-validated on this many folds, by subject.
        out: a folder for checkpoints, the table, a plot, and the runs of models that can be saved.
        resume: go on from the checkpoints in `out`. Only `epochs` may differ; a change inside a
            function or an optimiser is not noticed.
        overwrite: replace a sweep that `out` already holds.
        callback: called with a group's `Progress` after each epoch; True stops that group.
    """
    of_model = []
    if isinstance(model, nn.Module):
        of_model = [f.name for f in dataclasses.fields(model) if f.name not in {*_OWN, *_OF_FLAX}]
    names = {*_OWN, *of_model}
    members = points(grid, names, folds, isinstance(validation, Batch))
    folder = SWEEP.open(out, resume=resume, overwrite=overwrite)
    data, given = gather_cases(model, train, validation, likelihood)
    key, base = for_mesh(key), Objective(model, likelihood, samples, noise_samples, bound)

    def team(point: dict[str, Any]) -> Members:
        def chosen(names: Iterable[str]) -> dict[str, Any]:
            return {name: point[name] for name in names if name in point}

        own = jax.random.fold_in(key, point["seed"]) if "seed" in point else key
        init_key, split_key, train_key = jax.random.split(own, 3)
        split = choose_splits(split_key, data, given, folds)[point.get("fold", 0)]
        objective = base._replace(**chosen(_OF_OBJECTIVE))
        if isinstance(model, nn.Module) and chosen(of_model):
            objective = objective._replace(model=model.clone(**chosen(of_model)))
        recipe = Recipe(objective, optimizer, averaging)._replace(**chosen(_OF_RECIPE))
        if "learning_rate" in point and is_finished(recipe.optimizer):
            raise UajaxError(
                "a finished optimiser ignores the swept learning rate; give a factory, such as "
                "optax.adam itself"
            )
        rates = hyper._replace(**chosen(Hyper._fields))
        state = fresh_state(init_key, recipe, data, split, rates, params)
        schedule = Schedule(epochs, patience, batch_size)._replace(**chosen(Schedule._fields))
        return Members.team(recipe, schedule, data, [(split, train_key, state)])

    teams, results = [team(point) for point in members], {}
    description = [_describe(team.recipe) for team in teams]
    trained = train_groups(
        teams, description, folder, resume=resume, callback=callback, show=progress
    )
    for number, done in trained:
        row = row_of(number, members[number], done.history, teams[number].schedule.patience)
        state = take(done.best, 0)
        own = teams[number].recipe.objective.model
        run = Run(own, state, history=done.history, likelihood=likelihood)
        results[number] = row, None if row["status"] == "diverged" else run
    return conclude(list(members[0]), results, folder)


def _describe(recipe: Recipe) -> list[str]:
    """A recipe without the addresses of its functions, which change from process to process."""
    model, *options = recipe.objective
    texts = (str(cell_text(part)) for part in (model, recipe.optimizer, *options, recipe.averaging))
    return [re.sub(r" at 0x[0-9a-f]+", "", text, flags=re.IGNORECASE) for text in texts]
