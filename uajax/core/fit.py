"""`fit`: train one model on arrays or on a feed of batches, with validation and early stopping."""

from pathlib import Path

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from uajax._runtime.batching import as_batch, take, with_ids
from uajax._runtime.compiling import is_traced, tuned
from uajax._runtime.files import Destination
from uajax._runtime.keys import for_mesh
from uajax._runtime.locks import one_at_a_time
from uajax.core.cases import (
    Feed,
    Source,
    check_cases,
    choose_splits,
    gather_cases,
    is_feed,
    is_share,
)
from uajax.core.checkpoints import Header, Resumable, describe, fingerprint
from uajax.core.contract import resolve
from uajax.core.forms import as_model
from uajax.core.loop import FromFeeds, Hook, Recipe, Schedule, validation_sums
from uajax.core.members import Members, check_rates, fresh_state
from uajax.core.objective import Bound, Objective
from uajax.core.optimizers import Optimizer, optimizer_of, without_schedule
from uajax.core.progress import Callback, History, Progress
from uajax.core.solving import RATES, history_of, solve_batch
from uajax.core.splits import Split
from uajax.core.step import check_trainable, init
from uajax.errors import DivergedError, UajaxError
from uajax.faults import Faults, as_tuple
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.types import Batch, Hyper, Model, TrainState

CHECKPOINT = "fit.npz"
_TRAINING = Destination("training", (CHECKPOINT,))


class _Usual(float):
    """A default that can be told from the same value given."""


@one_at_a_time
def fit(
    key: Array,
    model: Model,
    train: Batch | Source,
    validation: Batch | Source | float | None = _Usual(0.2),
    *,
    num_train: int | None = None,
    hyper: Hyper | None = None,
    params: PyTree = None,
    start: TrainState | Progress | None = None,
    epochs: int = 100,
    patience: int = 10,
    batch_size: int = 64,
    averaging: float = 0.99,
    optimizer: Optimizer | None = None,
    likelihood: Likelihood = Bernoulli(),
    samples: int = 1,
    noise_samples: int | None = None,
    bound: Bound = "elbo",
    faults: Faults = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    on_step: Hook | None = None,
    progress: bool = True,
) -> tuple[TrainState, History]:
    """Minimise `negative_elbo`, and return the best epoch's state and the history.

    `EventAttention` is fitted in closed form, to all of `train`, and takes none of the options of
    gradient steps. Its history has one entry, whose validation loss leaves each subject out. That
    fit works under `jit`, and under `vmap` over keys, `hyper` and the cases' weights.

    Args:
        key: seeds the parameters, the split, the order of cases and all noise.
        model: a Linen, NNX or Equinox module, or an apply function together with `params`.
        train: the training cases, with their `weights` if any. Or a feed: a function that gives
            one epoch's batches, or a dataset that can be gone through again, such as Grain's.
        validation: your own validation cases, or the share of `train` to hold out, by subject.
            With None every epoch runs, and the last is kept. A feed has none unless you give
            cases or another feed.
        num_train: the number of cases in a feed's epoch, against which the penalty is weighed.
        hyper: by default `start`'s, or `Hyper()`.
        params: parameters to start from, or a function that makes them from a key.
        start: a state from `init` to train on, or a callback's `Progress` to resume exactly.
        epochs: the most epochs in all, resumed ones included.
        patience: stop after this many epochs without a better validation loss.
        batch_size: cases in a step. The last batch of an epoch is padded. A feed has its own.
        averaging: the decay of a running average of the parameters, which is what is validated
            and returned; 0 for none.
        optimizer: an Optax factory that takes the learning rate, or a finished optimiser; by
            default `optax.adam`. A `start` needs the one that it was made with.
        likelihood: see `negative_elbo`.
        samples: see `negative_elbo`.
        noise_samples: see `negative_elbo`.
        bound: see `negative_elbo`.
        faults: damage each step's cases, to train σ; see `uajax.faults`.
        out: a folder for a checkpoint after each epoch.
        resume: go on from the checkpoint in `out`. Only `epochs` may differ; a change inside a
            function, an optimiser or a feed is not noticed.
        overwrite: replace a checkpoint that `out` already holds.
        callback: called with the `Progress` after each epoch; returning True stops training.
        on_step: called with each step's number and a dictionary of its `LossInfo`. An epoch on
            arrays is one compiled program, so its calls come when it ends.
        progress: whether to show progress on standard error.

    Raises:
        DivergedError: if the loss blows up or stops being finite.
    """
    folder = _TRAINING.open(out, resume=resume, overwrite=overwrite)
    is_solved = resolve(model).closed_form_fit is not None
    if is_solved:
        if is_feed(train) or is_feed(validation):
            raise UajaxError("this model is fitted to all cases at once; give it one Batch")
        hyper = hyper or (RATES if start is None else None)
        if start is None and params is None and not resolve(model).needs_steps:
            rates = hyper or RATES
            return _in_closed_form(key, model, train, validation, rates, likelihood, optimizer)  # type: ignore[arg-type]
    resumed = start if isinstance(start, Progress) else None
    state = take(start.state, 0) if isinstance(start, Progress) else start
    if state is not None:
        check_trainable(state)
        if params is not None and not resumed:
            raise UajaxError("`start` has parameters already; give it or `params`")
    is_scheduled = callable(getattr(hyper, "learning_rate", None))
    optimizer = optimizer_of(None if is_scheduled else state, optimizer)
    optimizer, rates = without_schedule(optimizer, hyper or (state.hyper if state else Hyper()))
    if state is not None:
        rates = type(rates)(*map(np.float32, rates))
        if resumed and not np.array_equal(rates, state.hyper):
            raise UajaxError(
                "a resumed training keeps its `hyper`; start from a state to change it"
            )
        state = state._replace(hyper=rates)
    model, schedule = as_model(model), Schedule(epochs, patience, batch_size)
    objective = Objective(model, likelihood, samples, noise_samples, bound, as_tuple(faults))
    recipe = Recipe(objective, optimizer, averaging)
    init_key, split_key, train_key = jax.random.split(for_mesh(key), 3)

    if is_feed(train):
        feeds, first = _feeds(train, validation, num_train, objective, batch_size)
        state = state or init(
            init_key,
            model,
            first,
            hyper=rates,
            params=params,
            optimizer=optimizer,
            likelihood=likelihood,
        )
        unsplit = Split(np.arange(0), np.arange(0))
        members = Members.team(recipe, schedule, Batch(None), [(unsplit, train_key, state)])
        members = members._replace(feeds=feeds)
    else:
        if num_train is not None or is_feed(validation):
            raise UajaxError("num_train and a feed for validation go with a feed for training")
        data, given = gather_cases(model, train, validation, likelihood)
        (split,) = choose_splits(split_key, data, given)
        if is_solved and state is None and params is None:
            params = solve_batch(init_key, model, take(data, split.train), rates, likelihood)[0]
        state = state or fresh_state(init_key, recipe, data, split, rates, params)
        members = Members.team(recipe, schedule, data, [(split, train_key, state)])

    header = {"fit": folder and fingerprint([members], (describe(recipe), num_train))}
    path = folder and folder / CHECKPOINT
    training = Resumable.open(members, path, header, resume=resume, difference=_difference)
    if resumed and resumed.epoch > training.start.epoch:
        training = training._replace(start=resumed)
    training.write(training.start)
    done = training.train(callback=callback, hook=on_step, show=progress, check=raise_if_diverged)
    best = take(done.best, 0)
    if is_solved:  # the steps moved what the readout's posterior rests on
        cases = take(data, split.train)
        best = best._replace(
            params=solve_batch(key, model, cases, rates, likelihood, params=best.params)[0]
        )
    return best, take(done.history, np.s_[:, 0])


def _in_closed_form(
    key: Array,
    model: Model,
    train: Batch,
    validation: Batch | float | None,
    hyper: Hyper,
    likelihood: Likelihood,
    optimizer: Optimizer | None,
) -> tuple[TrainState, History]:
    train, (optimizer, hyper) = (
        as_batch(train),
        without_schedule(optimizer_of(None, optimizer), hyper),
    )
    if not is_traced(train):
        check_cases(model, jax.device_get(train), likelihood)
    if not is_traced(hyper):
        check_rates(hyper)
    held = None if is_share(validation) else as_batch(validation)
    if is_share(validation) and not isinstance(validation, _Usual | None):
        if is_traced((key, train.y, train.subjects)):
            raise UajaxError("traced cases cannot be split; give validation cases, or weights of 0")
        (split,) = choose_splits(jax.random.split(key, 3)[1], train, float(validation))  # type: ignore[arg-type]
        train, held = (take(train, rows) for rows in split)
    params, left_out = solve_batch(key, model, train, hyper, likelihood)
    assert left_out is not None
    state = init(
        key, model, take(train, np.s_[:1]), hyper=hyper, params=params, optimizer=optimizer
    )
    history = history_of(left_out)
    if held is not None:
        objective = Objective(model, likelihood)
        total, weight = tuned(validation_sums, objective=objective)(key, state, with_ids(held))
        history = history._replace(
            validation_loss=(total / weight)[None], criterion=(total / weight)[None]
        )
    return state, history


def _feeds(
    train: Source,
    validation: Batch | Source | float | None,
    num_train: int | None,
    objective: Objective,
    batch_size: int,
) -> tuple[FromFeeds, Batch]:
    """The checked feeds, and the first training batch."""
    if is_share(validation) and not isinstance(validation, _Usual | None):
        raise UajaxError("a feed cannot be split; give validation cases, another feed or None")
    feed = Feed(train, objective)
    held = None if is_share(validation) else Feed(validation, objective, batch_size)
    first = feed.peek().batch
    if num_train is None or num_train < 1:
        raise UajaxError("a feed needs `num_train`, the number of cases in one epoch")
    return FromFeeds(feed, held, num_train), first


def _difference(saved: Header, header: Header) -> str | None:
    if saved.get("fit") == header["fit"]:
        return None
    return (
        "holds a training with another model, key, options or cases; resume with the same (only "
        "the epochs may rise)"
    )


def raise_if_diverged(progress: Progress) -> None:
    """Raise `DivergedError` if any member has diverged."""
    epoch, member = np.nonzero(np.isinf(progress.history.validation_loss))
    if epoch.size:
        rate = progress.state.hyper.learning_rate[member[0]]
        raise DivergedError(
            f"the loss diverged in epoch {epoch[0] + 1}; lower the learning rate (it is {rate:g}) "
            "or the penalty, and check that the inputs are scaled and that classes count from 0"
        )
