"""Any Optax optimiser in the one form that a training step calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from uajax._checks import checked_hyper
from uajax.errors import UajaxError
from uajax.types import Hyper, TrainState

# A factory such as `optax.adam`, which is given the traced learning rate, or a finished optimiser.
Factory: TypeAlias = Callable[..., optax.GradientTransformation]
Optimizer: TypeAlias = Factory | optax.GradientTransformation


def is_finished(optimizer: Optimizer) -> bool:
    """Whether it has a learning rate of its own, and so ignores `Hyper`'s."""
    return hasattr(optimizer, "update")


@dataclass(frozen=True)
class Scheduled:
    """A factory whose learning rate multiplies a schedule."""

    factory: Factory
    schedule: optax.Schedule

    def __call__(self, rate: jax.Array) -> optax.GradientTransformation:
        return self.factory(lambda step: rate * self.schedule(step))


def without_schedule(optimizer: Optimizer, hyper: Hyper) -> tuple[Optimizer, Hyper]:
    """A schedule is no array, so it moves from `hyper` to the optimiser, and leaves a rate of 1."""
    if isinstance(hyper, Hyper) and callable(schedule := hyper.learning_rate):
        if is_finished(optimizer):
            raise UajaxError("a finished optimiser ignores the schedule; give a factory instead")
        optimizer, hyper = Scheduled(optimizer, schedule), hyper._replace(learning_rate=1.0)
    return optimizer, checked_hyper(hyper, is_one=True)


def first_step(optimizer: Optimizer) -> jax.Array:
    """A state holds arrays alone, and two optimisers' can look alike. So one of any but the usual
    optimiser counts its steps in an unsigned type, which copying, stacking and tracing all keep."""
    return jnp.zeros((), jnp.int32 if optimizer is optax.adam else jnp.uint32)


def optimizer_of(state: TrainState | None, given: Optimizer | None) -> Optimizer:
    """The one that is given, or else Adam if the state was made with that."""
    if given is None and state is not None and jax.typeof(state.step).dtype == jnp.uint32:
        raise UajaxError(
            "this state was made with an optimiser or a schedule of your own; give the same one "
            "here, as `optimizer`"
        )
    return optax.adam if given is None else given


def transformation(optimizer: Optimizer, hyper: Hyper) -> optax.GradientTransformationExtraArgs:
    """It takes extra arguments, and its state holds keys as plain arrays, which NumPy can keep."""
    try:
        finished = optimizer if is_finished(optimizer) else optimizer(hyper.learning_rate)
    except jax.errors.TracerBoolConversionError:
        raise UajaxError(
            "the optimiser's factory tests its learning rate, which is traced; for a schedule "
            "write `lambda rate: optax.adam(lambda step: rate * schedule(step))`"
        ) from None
    finished = optax.with_extra_args_support(finished)

    def update(
        gradient: PyTree, state: PyTree, params: PyTree, **extra: object
    ) -> tuple[PyTree, PyTree]:
        like = jax.eval_shape(finished.init, params)
        if jax.tree.structure(like) != jax.tree.structure(state):  # type: ignore[operator]
            raise UajaxError(
                "the state is not of this optimiser; make one that is with uajax.init(key, model, "
                "batch, params=state.params, optimizer=...)"
            )
        state = jax.tree.map(_wrap_key, like, state)
        updates, state = finished.update(gradient, state, params, **extra)
        return updates, _unwrap_keys(state)

    return optax.GradientTransformationExtraArgs(lambda p: _unwrap_keys(finished.init(p)), update)


def _is_key(leaf: PyTree) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def _unwrap_keys(state: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _wrap_key(like: PyTree, leaf: PyTree) -> PyTree:
    return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf
