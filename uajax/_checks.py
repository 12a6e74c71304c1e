"""The checks of what public functions are given: probabilities, labels, states and `Hyper`.

Arrays may be lists, NumPy, pandas or JAX arrays of any real type. A column [N, 1] stands for [N].
What is being traced keeps being so, and only its shape can be checked.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uajax.errors import UajaxError
from uajax.types import Hyper, TrainState

_ROUNDING = 1e-5


def is_known(values: Any) -> bool:
    """Whether an array has values now, and is not being traced."""
    return not isinstance(values, jax.core.Tracer)


def numbers(values: Any, name: str) -> Any:
    """As floats of at least 32 bits, with NaN for pandas' NA. Only what is traced stays in JAX."""
    if not all(map(is_known, jax.tree.leaves(values))):
        array = jnp.asarray(values)
        return array.astype(np.float32) if array.dtype != np.float64 else array
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        is_pandas = hasattr(values, "isna") and np.asarray(values).dtype == object
        plain = values.to_numpy(float, na_value=np.nan) if is_pandas else np.asarray(values)
        is_narrow = jnp.issubdtype(plain.dtype, jnp.floating) and plain.dtype.itemsize <= 4
        return plain.astype(np.float32 if is_narrow else float, copy=False)
    except (TypeError, ValueError) as error:
        raise UajaxError(f"{name} is not an array of real numbers ({error})") from error


def flat(values: Any, name: str, ndim: int = 1) -> Any:
    """`numbers`, without a last axis of length 1 after the `ndim` that are wanted."""
    array = numbers(values, name)
    return array[..., 0] if array.shape[ndim:] == (1,) else array


def for_each(values: Any, name: str, shape: tuple[int, ...], *, or_one: bool = False) -> Any:
    """`numbers` of this shape. Any other would be broadcast into a wrong answer."""
    array = flat(values, name, len(shape))
    if array.shape != shape and not (or_one and array.size == 1):
        raise UajaxError(
            f"{name} has shape {array.shape}; give one for each case, in the shape {shape}"
        )
    return array if array.shape == shape else array.reshape(())


def check_range(probs: Any) -> None:
    """Refuse numbers that are no probabilities."""
    if is_known(probs) and np.any(np.abs(probs - 0.5) > 0.5 + _ROUNDING):
        raise UajaxError("probs must lie between 0 and 1; give probabilities, not logits")


def probabilities(probs: Any, *, any_scale: bool = False) -> Any:
    """[N] for the positive class, or [N, C]. With `any_scale` they may be scores or logits."""
    array = flat(probs, "probs")
    if array.ndim not in (1, 2):
        raise UajaxError(f"probs has shape {array.shape}; give probs [N] or [N, C]")
    if not any_scale:
        check_range(array)
    return array


def class_labels(labels: Any, shape: tuple[int, ...], classes: int) -> Any:
    """A class's number for each case, as floats."""
    y = for_each(labels, "labels", shape)
    if not y.size:
        raise UajaxError("labels is empty; give at least one case")
    if is_known(y) and not np.isin(y, range(classes)).all():
        raise UajaxError(
            f"some labels are no class's number; recode them, to one label from 0 to {classes - 1} "
            "for each case"
        )
    return y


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
