"""`sweep`: `fit` for every point of a grid."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import optax
from jax import Array
from jaxtyping import PyTree

from uajax._runtime.batching import take
from uajax._runtime.keys import for_mesh
from uajax._runtime.locks import one_at_a_time
from uajax.core.arguments import checked_hyper
from uajax.core.arrays import choose_splits, gather_cases, is_share
from uajax.core.epoch import Recipe
from uajax.core.feeds import is_feed
from uajax.core.forms import as_model
from uajax.core.grid import Grid, points
from uajax.core.groups import SWEEP, train_groups
from uajax.core.loop import Callback, Schedule
from uajax.core.members import Members, fresh_state
from uajax.core.objective import Bound, Objective
from uajax.core.optimizers import Optimizer, is_finished, without_schedule
from uajax.core.sameness import warn_if_unread
from uajax.errors import UajaxError
from uajax.faults import Faults, as_tuple
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.runs.run import Run
from uajax.runs.sweeps.results import Sweep, cell_text, conclude, row_of
from uajax.runs.sweeps.variants import options_of, variant
from uajax.types import Batch, Hyper, Model

_OF_OBJECTIVE = ("samples", "noise_samples", "bound", "faults")
_OF_RECIPE = ("optimizer", "averaging")
_OWN = ("seed", "batch_size", "patience", *_OF_OBJECTIVE, *_OF_RECIPE)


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
    faults: Faults = None,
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
        model: see `fit`. The class of an NNX module is built for each member, with `rngs`; fix its
            other arguments with `functools.partial`. An instance gives all the same first weights.
        train: a `Batch`.
        validation: a `Batch`, or the share of `train` to hold out.
        grid: lists of values by name. `seed` and the fields of `hyper`, those of `Hyper.extend`
            too, are mapped within one compiled program. A group is made for each value of a Linen
            module's fields, an NNX class's arguments, a function's further keyword arguments
            (which a function `params` also gets if it names them), `batch_size`, `patience`,
            `optimizer`, `samples`, `noise_samples`, `bound`, `faults` and `averaging`. A Linen
            field with one of those names is not swept.
        folds: above 1, each combination is cross-validated on this many folds, by subject.
        out: a folder for checkpoints, the table, a plot, and each member's run.
        resume: go on from the checkpoints in `out`. Only `epochs` may differ; a change inside a
            function or an optimiser is not noticed.
        overwrite: replace a sweep that `out` already holds.
        callback: called with a group's `Progress` after each epoch; True stops that group.
    """
    if validation is None or is_feed(train) or is_feed(validation):
        raise UajaxError(
            "a sweep holds its cases in memory and ranks by validation; give a Batch, and another "
            "or a share such as 0.2"
        )
    if callable(getattr(hyper, "learning_rate", None)) and grid.keys() & {
        "learning_rate",
        "optimizer",
    }:
        raise UajaxError("with a schedule, sweep `optimizer` over finished ones that each have it")
    optimizer, hyper = without_schedule(optimizer, hyper)
    taken = {*_OWN, *hyper._fields}
    of_model = options_of(model, taken)
    members = points(grid, {*taken, *of_model}, folds, not is_share(validation))
    folder = SWEEP.open(out, resume=resume, overwrite=overwrite)
    first = {name: members[0][name] for name in of_model if name in members[0]}
    key, models = for_mesh(key), []
    data, given = gather_cases(variant(key, model, None, first)[0], train, validation, likelihood)
    base = {"samples": samples, "noise_samples": noise_samples, "bound": bound, "faults": faults}

    def team(point: dict[str, Any]) -> Members:
        def chosen(names: Iterable[str]) -> dict[str, Any]:
            return {name: point[name] for name in names if name in point}

        own = jax.random.fold_in(key, point["seed"]) if "seed" in point else key
        init_key, split_key, train_key = jax.random.split(own, 3)
        split = choose_splits(split_key, data, given, folds)[point.get("fold", 0)]
        built, start = variant(init_key, model, params, chosen(of_model))
        models.append(built)
        options: dict[str, Any] = base | chosen(_OF_OBJECTIVE)
        options["faults"] = as_tuple(options["faults"])
        objective = Objective(as_model(built), likelihood, **options)
        recipe = Recipe(objective, optimizer, averaging)._replace(**chosen(_OF_RECIPE))
        if "learning_rate" in point and is_finished(recipe.optimizer):
            raise UajaxError(
                "a finished optimiser ignores the swept learning rate; give a factory, such as "
                "optax.adam itself"
            )
        rates = hyper._replace(**chosen(hyper._fields))
        state = fresh_state(init_key, recipe, data, split, checked_hyper(rates), start)
        schedule = Schedule(epochs, patience, batch_size)._replace(**chosen(Schedule._fields))
        return Members.team(recipe, schedule, data, [(split, train_key, state)])

    teams, results = [team(point) for point in members], {}
    varied = [name for name in hyper._fields if name in grid]
    warn_if_unread(models[0], take(teams[0].states, 0), data, varied)
    description = [_describe(team.recipe) for team in teams]
    trained = train_groups(
        teams, description, folder, resume=resume, callback=callback, show=progress
    )
    for number, done in trained:
        row = row_of(number, members[number], done.history, teams[number].schedule.patience)
        state = take(done.best, 0)
        run = Run(models[number], state, history=done.history, likelihood=likelihood)
        results[number] = row, None if row["status"] == "diverged" else run
    return conclude(list(members[0]), results, folder)


def _describe(recipe: Recipe) -> list[str]:
    """A recipe without the addresses of its functions, which change from process to process."""
    model, *options, faults = recipe.objective
    options += faults
    texts = (str(cell_text(part)) for part in (model, recipe.optimizer, *options, recipe.averaging))
    return [re.sub(r" at 0x[0-9a-f]+", "", text, flags=re.IGNORECASE) for text in texts]
