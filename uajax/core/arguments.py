"""Naming what is often given in the place of a state or of `Hyper`."""

import numpy as np

from uajax.errors import UajaxError
from uajax.types import Hyper, TrainState


def checked_state(state: object) -> TrainState:
    """Refuse all but a `TrainState`."""
    if not isinstance(state, TrainState):
        raise UajaxError(
            f"the state is a {type(state).__name__}; give the TrainState that init or fit made "
            "(fit also gives a history), or a run's `state`. Parameters alone lack the dropout "
            "rate: make their state with uajax.init(key, model, batch, params=params)"
        )
    checked_hyper(state.hyper)
    return state


def checked_hyper(hyper: object, *, is_one: bool = False) -> Hyper:
    """Refuse all but a `Hyper` of numbers or, unless it `is_one` model's, of arrays."""
    if not isinstance(hyper, Hyper):
        raise UajaxError(f"hyper is a {type(hyper).__name__}; give uajax.Hyper(...)")
    for name, value in hyper._asdict().items():
        if isinstance(value, list | tuple) or (is_one and np.ndim(value)):
            raise UajaxError(
                f"Hyper.{name} takes one value; to try several, write "
                f"uajax.sweep(key, model, batch, grid={{{name!r}: [...]}})"
            )
        if callable(value) or isinstance(value, str | None):
            raise UajaxError(
                f"Hyper.{name} is {value!r}, and must be a number. Only the learning rate can be "
                "a schedule, and only in fit or sweep; give init and train_step "
                "optimizer=optax.adam(schedule), or use state._replace(hyper=...) between steps"
            )
    return hyper
