"""What training has done so far: enough to report on it, stop it or resume it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from uajax._runtime.arithmetic import at_least_float32
from uajax._runtime.batching import take
from uajax.types import TrainState


class History(NamedTuple):
    """Figures by epoch: [epochs], or [epochs, members] with NaN after a member has stopped.

    Attributes:
        train_loss: the mean objective, penalty included.
        validation_loss: the NLL of the Monte-Carlo mean; infinite once a member has diverged, and
            NaN without validation.
        sigma_mean: σ's mean over training cases and steps.
        sigma_std: its standard deviation.
        criterion: what early stopping goes by: the validation loss, or its mean over members
            that stop together.
    """

    train_loss: np.ndarray
    validation_loss: np.ndarray
    sigma_mean: np.ndarray
    sigma_std: np.ndarray
    criterion: np.ndarray

    @property
    def best_epoch(self) -> np.ndarray:
        """The index of the epoch that is kept: without validation, the last."""
        ran = _ran(self)
        later = np.where(ran, -np.cumsum(ran, axis=0), np.nan)
        return np.nanargmin(np.where(np.isnan(self.criterion), later, self.criterion), axis=0)

    @property
    def diverged(self) -> np.ndarray:
        """Whether the loss blew up or stopped being finite."""
        return np.isinf(self.validation_loss).any(axis=0)


class Progress(NamedTuple):
    """Training after an epoch, as NumPy arrays with a member axis.

    Attributes:
        state: the latest state.
        average: the running average of its parameters, which validation scores.
        best: the state of the best epoch, with the averaged parameters.
        history: the epochs so far.
    """

    state: TrainState
    average: PyTree
    best: TrainState
    history: History

    @classmethod
    def start(cls, states: TrainState) -> "Progress":
        """Before the first epoch."""
        states = jax.device_get(states)
        average = jax.tree.map(at_least_float32, states.params)
        empty = np.zeros((0, len(states.step)), np.float32)
        return cls(states, average, states, History(*[empty] * len(History._fields)))

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return len(self.history.train_loss)

    def select(self, members: np.ndarray) -> "Progress":
        """Some members' progress, up to the last epoch that any of them ran."""
        ran = _ran(self.history)[:, members].any(axis=1)
        history = History(*(figure[ran][:, members] for figure in self.history))
        return Progress(*take((self.state, self.average, self.best), members), history)

    def active(self, patience: int) -> np.ndarray:
        """Which members go on: those that improved in the last `patience` epochs."""
        if not self.epoch:
            return np.ones(len(self.state.step), bool)
        history = self.history
        running = _ran(history)[-1] & ~history.diverged
        return running & (self.epoch - 1 - history.best_epoch < patience)

    def advance(
        self, active: np.ndarray, state: TrainState, average: PyTree, figures: History
    ) -> "Progress":
        """Add an epoch, for the active members only."""
        rows = (np.where(active, figure, np.float32(np.nan)) for figure in figures)
        history = History(*(np.vstack(pair) for pair in zip(self.history, rows, strict=True)))
        sound = active & ~history.diverged
        improved = sound & (history.best_epoch == self.epoch)
        return Progress(
            _where(sound, state, self.state),
            _where(sound, average, self.average),
            _where(improved, with_params(state, average), self.best),
            history,
        )


# It is called after each epoch, and stops training by returning True.
Callback = Callable[[Progress], bool | None]


def _ran(history: History) -> np.ndarray:
    return ~(np.isnan(history.train_loss) & np.isnan(history.validation_loss))


def with_params(state: TrainState, average: PyTree) -> TrainState:
    """The state with averaged parameters, in the precision of its own."""
    return state._replace(
        params=jax.tree.map(lambda a, p: a.astype(p.dtype), average, state.params)
    )


def _where(chosen: np.ndarray, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(
        lambda a, b: np.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )
