"""`fit`: train one model on arrays, with validation and early stopping."""

import jax
import numpy as np
import optax
from jax import Array

from uajax.batching import check_times, concatenate, size, stack, take, with_ids
from uajax.data.splits import Split, hold_out
from uajax.errors import DivergedError, UajaxError
from uajax.likelihoods import Bernoulli, Likelihood
from uajax.objective import Bound
from uajax.training.epoch import Recipe
from uajax.training.loop import Callback, Schedule, train_members
from uajax.training.progress import History, Progress
from uajax.training.step import Optimizer, init
from uajax.types import Batch, Hyper, Model, TrainState


def fit(
    key: Array,
    model: Model,
    train: Batch,
    validation: Batch | float = 0.2,
    *,
    hyper: Hyper | None = None,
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
        model: a Flax module, or an apply function together with `start`.
        train: the training cases, with their `weights` if any.
        validation: your own validation cases, or the share of `train` to hold out, by subject.
        hyper: by default `start`'s, or `Hyper()`.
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
    init_key, split_key, train_key = jax.random.split(key, 3)
    data, split = _join(split_key, jax.device_get(train), jax.device_get(validation))
    _check(data, likelihood)
    check_times(data)
    if start is None:
        own = take(data, split.train)
        start = init(init_key, model, own, optimizer=optimizer, likelihood=likelihood)
    if isinstance(start, TrainState):
        if hyper is not None:
            start = start._replace(hyper=Hyper(*map(np.float32, hyper)))
        start = Progress.start(stack([start]))
    recipe = Recipe(model, optimizer, likelihood, samples, noise_samples, bound, averaging)
    schedule = Schedule(epochs, patience, batch_size)
    done = train_members(
        [train_key], recipe, start, data, [split], schedule, callback=callback, show=progress
    )
    raise_if_diverged(done)
    return take(done.best, 0), take(done.history, np.s_[:, 0])


def raise_if_diverged(progress: Progress) -> None:
    """Raise `DivergedError` if any member has diverged."""
    epoch, member = np.nonzero(np.isinf(progress.history.validation_loss))
    if epoch.size:
        rate = progress.state.hyper.learning_rate[member[0]]
        raise DivergedError(
            f"the loss diverged in epoch {epoch[0] + 1}; lower the learning rate (it is {rate:g}) "
            "or the penalty, and check that the inputs are scaled"
        )


def _join(key: Array, train: Batch, validation: Batch | float) -> tuple[Batch, Split]:
    cases = size(train)
    if train.y is None:
        raise UajaxError("the training batch has no labels; give Batch(x, y)")
    if validation is None:
        raise UajaxError("early stopping needs validation; give a Batch, or a share such as 0.2")
    if not isinstance(validation, Batch):
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        subjects = np.arange(cases) if train.subjects is None else train.subjects
        return train, hold_out(rng, subjects, train.y, float(validation))
    parts = [
        _with_defaults(train, train, validation),
        _with_defaults(validation, train, validation),
    ]
    shapes = [jax.tree.map(lambda leaf: leaf.shape[1:], part) for part in parts]
    differing = [name for name, a, b in zip(Batch._fields, *shapes, strict=True) if a != b]
    if differing:
        raise UajaxError(
            f"the training and validation batches differ in {', '.join(differing)}; give both "
            "the same fields, padded to the same number of steps"
        )
    return concatenate(parts), Split(np.arange(cases), cases + np.arange(size(validation)))


def _with_defaults(batch: Batch, *both: Batch) -> Batch:
    """Fill in the optional fields that the other batch has, where a default is plain."""
    batch = with_ids(batch)._replace(subjects=None)
    cases = size(batch)
    defaults = {
        "weights": lambda: np.ones(cases, np.float32),
        "label_mask": lambda: np.ones(np.shape(batch.y), bool),
        "mask": lambda: np.ones(batch.x.shape[:2], bool),
        "damaged": lambda: batch.x,
        "sigma_prior": lambda: np.ones(batch.x.shape[:2], np.float32),
    }
    for name, default in defaults.items():
        if getattr(batch, name) is None and any(getattr(b, name) is not None for b in both):
            batch = batch._replace(**{name: default()})
    return batch


def _check(data: Batch, likelihood: Likelihood) -> None:
    y = data.y if data.label_mask is None else data.y[data.label_mask.astype(bool)]
    if not np.isfinite(y).all():
        raise UajaxError("a label is NaN; mark the known labels with Batch.label_mask")
    if isinstance(likelihood, Bernoulli) and not (y.size and 0 <= y.min() < y.max() <= 1):
        raise UajaxError(f"the labels are {np.unique(y)[:4]}; a binary outcome needs 0s and 1s")
    if data.weights is not None and not (np.all(data.weights >= 0) and np.any(data.weights)):
        raise UajaxError("example weights must be at least 0, and not all 0")
    if isinstance(data.x, np.ndarray):
        bad = ~np.isfinite(data.x)
        if data.mask is not None and data.mask.shape == bad.shape[: data.mask.ndim]:
            bad[~data.mask.astype(bool)] = False
        if bad.any():
            raise UajaxError(
                f"x is not finite at {tuple(np.argwhere(bad)[0].tolist())}; impute missing "
                "values, or mark padding with Batch.mask"
            )
