"""`fit`: train one model on arrays, with validation and early stopping."""

import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree

from uajax._runtime.batching import take
from uajax._runtime.keys import for_mesh
from uajax.errors import DivergedError, UajaxError
from uajax.inference.objective import Bound, Objective
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.training.arrays import choose_splits, gather_cases
from uajax.training.epoch import Recipe
from uajax.training.loop import Callback, Schedule
from uajax.training.members import Members, fresh_state
from uajax.training.optimizers import Optimizer
from uajax.training.progress import History, Progress
from uajax.types import Batch, Hyper, Model, TrainState


def fit(
    key: Array,
    model: Model,
    train: Batch,
    validation: Batch | float = 0.2,
    *,
    hyper: Hyper | None = None,
    params: PyTree = None,
    start: TrainState | Progress | None = None,
    epochs: int = 100,
    patience: int = 10,
    batch_size: int = 64,
    averaging: float = 0.99,
    optimizer: Optimizer = optax.adam,
    likelihood: Likelihood = Bernoulli(),
    samples: int = 1,
    noise_samples: int | None = None,
    bound: Bound = "elbo",
    callback: Callback | None = None,
    progress: bool = True,
) -> tuple[TrainState, History]:
    """Minimise `negative_elbo`, and return the best epoch's state and the history.

    Args:
        key: seeds the parameters, the split, the order of cases and all noise.
        model: a Flax module, or an apply function together with `params`.
        train: the training cases, with their `weights` if any.
        validation: your own validation cases, or the share of `train` to hold out, by subject.
        hyper: by default `start`'s, or `Hyper()`.
        params: parameters to start from, or a function that makes them from a key.
        start: a state from `init` to train on, or a callback's `Progress` to resume exactly.
        epochs: the most epochs in all, resumed ones included.
        patience: stop after this many epochs without a better validation loss.
        batch_size: cases in a step. The last batch of an epoch is padded.
        averaging: the decay of a running average of the parameters, which is what is validated
            and returned; 0 for none.
        optimizer: an Optax factory that takes the learning rate, or a finished optimiser.
        likelihood: see `negative_elbo`.
        samples: see `negative_elbo`.
        noise_samples: see `negative_elbo`.
        bound: see `negative_elbo`.
        callback: called with the `Progress` after each epoch; returning True stops training.
        progress: whether to show progress on standard error.

    Raises:
        DivergedError: if the loss blows up or stops being finite.
    """
    if isinstance(start, TrainState) and params is not None:
        raise UajaxError("`start` has parameters already; give it or `params`")
    if isinstance(start, Progress) and hyper is not None:
        own = take(start.state.hyper, 0)
        if not np.array_equal(np.array(hyper, np.float32), own):
            raise UajaxError(
                "a resumed training keeps its `hyper`; start from a state to change it"
            )
    init_key, split_key, train_key = jax.random.split(for_mesh(key), 3)
    data, given = gather_cases(model, train, validation, likelihood)
    (split,) = choose_splits(split_key, data, given)
    recipe = Recipe(
        Objective(model, likelihood, samples, noise_samples, bound), optimizer, averaging
    )
    resumed = start if isinstance(start, Progress) else None
    if isinstance(start, Progress):
        start = take(start.state, 0)
    elif start is None:
        start = fresh_state(init_key, recipe, data, split, hyper or Hyper(), params)
    elif hyper is not None:
        start = start._replace(hyper=Hyper(*map(np.float32, hyper)))
    schedule = Schedule(epochs, patience, batch_size)
    members = Members.team(recipe, schedule, data, [(split, train_key, start)])
    done = members.train(resumed, callback=callback, show=progress)
    raise_if_diverged(done)
    return take(done.best, 0), take(done.history, np.s_[:, 0])


def raise_if_diverged(progress: Progress) -> None:
    """Raise `DivergedError` if any member has diverged."""
    epoch, member = np.nonzero(np.isinf(progress.history.validation_loss))
    if epoch.size:
        rate = progress.state.hyper.learning_rate[member[0]]
        raise DivergedError(
            f"the loss diverged in epoch {epoch[0] + 1}; lower the learning rate (it is {rate:g}) "
            "or the penalty, and check that the inputs are scaled and that classes count from 0"
        )
