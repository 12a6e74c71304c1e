"""`sweep`: `fit` for every point of a grid."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree

from uajax._runtime.batching import as_batch, size, take, with_ids
from uajax._runtime.keys import for_mesh
from uajax._runtime.locks import one_at_a_time
from uajax.core.cases import check_cases, choose_splits, gather_cases, is_feed, is_share
from uajax.core.checkpoints import describe
from uajax.core.contract import resolve
from uajax.core.fit import fit
from uajax.core.forms import as_model, options_of, variant
from uajax.core.loop import Recipe, Schedule
from uajax.core.members import Members, fresh_state
from uajax.core.objective import Bound, Objective
from uajax.core.optimizers import Optimizer, is_finished, without_schedule
from uajax.core.progress import Callback, Progress
from uajax.core.sameness import warn_if_unread
from uajax.core.solving import RATES
from uajax.core.splits import Split
from uajax.core.sweep import Grid, Point, points, train_groups
from uajax.errors import UajaxError
from uajax.faults import Faults, as_tuple
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.runs.folder import SWEEP
from uajax.runs.run import Run
from uajax.studies.sweeps import Metrics, Sweep, Trained, named_metrics, predict_rows, run_sweep
from uajax.types import Batch, Hyper, Model, Prediction

_OF_OBJECTIVE = ("samples", "noise_samples", "bound", "faults")
_OF_FIT = ("seed", "batch_size", "patience", "optimizer", "averaging", *_OF_OBJECTIVE)


@one_at_a_time
def sweep(
    key: Array,
    model: Model,
    train: Batch,
    validation: Batch | float = 0.2,
    *,
    grid: Grid,
    folds: int = 1,
    hyper: Hyper | None = None,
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
    test: Batch | None = None,
    metrics: Metrics = (),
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
        model: see `fit`. The class of an NNX or Equinox module is built for each member, with
            `rngs` or `key`; fix its other arguments with `functools.partial`. An instance gives
            all the same first weights.
        train: a `Batch`.
        validation: a `Batch`, or the share of `train` to hold out.
        grid: lists of values by name. `seed` and the fields of `hyper`, those of `Hyper.extend`
            too, are mapped within one compiled program. A group is made for each value of a Linen
            module's fields, a class's arguments, a function's further keyword arguments
            (which a function `params` also gets if it names them), `batch_size`, `patience`,
            `optimizer`, `samples`, `noise_samples`, `bound`, `faults` and `averaging`. A Linen
            field with one of those names is not swept. A list of grids gives their points in turn.
        folds: above 1, each combination is cross-validated on this many folds, by subject.
        test: labelled cases on which each member is scored too. They choose nothing.
        metrics: further columns of the table: functions of (prediction, labels), or names of
            `evaluate`'s metrics. Give one, a list, or a dictionary by the columns' names.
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
    taken = {*_OF_FIT, *without_schedule(optimizer, hyper or Hyper())[1]._fields}
    of_model = [name for name in options_of(model) if name not in taken]
    members = points(grid, {*taken, *of_model}, folds, not is_share(validation))
    named = named_metrics(metrics, members)
    folder = SWEEP.open(out, resume=resume, overwrite=overwrite)
    key, models = for_mesh(key), []
    first = variant(key, model, None, _chosen(members[0], of_model))[0]
    data, given = gather_cases(first, train, validation, likelihood)
    if test is not None:
        check_cases(first, jax.device_get(as_batch(test)), likelihood, is_all=False)
    is_solved = resolve(first).closed_form_fit is not None
    common = hyper or (RATES if is_solved else Hyper())
    base: Point = {"samples": samples, "noise_samples": noise_samples, "bound": bound}
    base |= {"faults": faults, "optimizer": optimizer, "averaging": averaging}
    base |= {"epochs": epochs, "patience": patience, "batch_size": batch_size}

    def drawn(point: Point) -> tuple[Array, Split, Model, PyTree]:
        """A member's key, its cases, its model, and the parameters that it starts from."""
        seeded = jax.random.fold_in(key, point["seed"]) if "seed" in point else key
        init_key, split_key, _ = jax.random.split(seeded, 3)
        split = choose_splits(split_key, data, given, folds)[point.get("fold", 0)]
        return seeded, split, *variant(init_key, model, params, _chosen(point, of_model))

    def solved(point: Point) -> Trained:
        """A member that is fitted in closed form. Its fold is chosen by weight, so all members
        share their compiled programs."""
        seeded, split, built, start = drawn(point)
        weights = np.bincount(split.train, minlength=size(data))
        cases = data._replace(weights=weights if data.weights is None else weights * data.weights)
        held = take(with_ids(data), split.validation)
        options = base | _chosen(point, base)
        options |= {"likelihood": likelihood, "params": start}
        rates = common._replace(**_chosen(point, common._fields))
        state, history = fit(seeded, built, cases, held, hyper=rates, progress=False, **options)
        history = take(jax.device_get(history), np.s_[:, None])
        run = Run(built, state, history=history, likelihood=likelihood)
        return Trained(run, predict_rows(run, held), float(np.nanmin(history.validation_loss)))

    if is_solved:
        each = partial(enumerate, map(solved, members))
        return run_sweep(members, each, folder, resume=resume, test=test, metrics=named)

    def team(point: Point) -> Members:
        seeded, split, built, start = drawn(point)
        init_key, _, train_key = jax.random.split(seeded, 3)
        models.append(built)
        options = base | _chosen(point, base)
        if "learning_rate" in point and is_finished(options["optimizer"]):
            raise UajaxError(
                "a finished optimiser ignores the swept learning rate; give a factory, such as "
                "optax.adam itself"
            )
        rates = common._replace(**_chosen(point, common._fields))
        scheduled, rates = without_schedule(options["optimizer"], rates)
        options["faults"] = as_tuple(options["faults"])
        objective = Objective(as_model(built), likelihood, **_chosen(options, _OF_OBJECTIVE))
        recipe = Recipe(objective, scheduled, options["averaging"])
        state = fresh_state(init_key, recipe, data, split, rates, start)
        schedule = Schedule(**_chosen(options, Schedule._fields))
        return Members.team(recipe, schedule, data, [(split, train_key, state)])

    teams = [team(point) for point in members]
    varied = [name for name in common._fields if any(name in point for point in members)]
    warn_if_unread(models[0], take(teams[0].states, 0), data, varied)

    def finish(number: int, done: Progress) -> tuple[Run, tuple[Prediction, np.ndarray]]:
        run = Run(models[number], take(done.best, 0), history=done.history, likelihood=likelihood)
        return run, predict_rows(run, take(with_ids(data), teams[number].splits[0].validation))

    def trained() -> Iterator[tuple[int, Trained]]:
        description = [describe(team.recipe) for team in teams]
        for number, done in train_groups(
            teams, description, folder, resume=resume, callback=callback, show=progress
        ):
            waited = teams[number].schedule.patience
            yield number, Trained.after_epochs(done.history, waited, partial(finish, number, done))

    return run_sweep(members, trained, folder, resume=resume, test=test, metrics=named)


def _chosen(point: Point, names: Iterable[str]) -> Point:
    return {name: point[name] for name in names if name in point}
