"""Any Optax optimiser in the one form that a training step calls."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import optax
from jaxtyping import PyTree

from uajax.errors import UajaxError
from uajax.types import Hyper

# A factory such as `optax.adam`, which is given the traced learning rate, or a finished optimiser.
Optimizer: TypeAlias = Callable[[Any], optax.GradientTransformation] | optax.GradientTransformation


def is_finished(optimizer: Optimizer) -> bool:
    """Whether it has a learning rate of its own, and so ignores `Hyper`'s."""
    return hasattr(optimizer, "update")


def transformation(optimizer: Any, hyper: Hyper) -> optax.GradientTransformationExtraArgs:
    """It takes extra arguments, and its state holds keys as plain arrays, which NumPy can keep."""
    try:
        own = optimizer if is_finished(optimizer) else optimizer(hyper.learning_rate)
    except jax.errors.TracerBoolConversionError:
        raise UajaxError(
            "the optimiser's factory tests its learning rate, which is traced; for a schedule "
            "write `lambda rate: optax.adam(lambda step: rate * schedule(step))`"
        ) from None
    own = optax.with_extra_args_support(own)

    def update(
        gradient: PyTree, state: PyTree, params: PyTree, **extra: Any
    ) -> tuple[PyTree, PyTree]:
        state = jax.tree.map(_wrap_key, jax.eval_shape(own.init, params), state)
        updates, state = own.update(gradient, state, params, **extra)
        return updates, _unwrap_keys(state)

    return optax.GradientTransformationExtraArgs(lambda p: _unwrap_keys(own.init(p)), update)


def _is_key(leaf: PyTree) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def _unwrap_keys(state: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _wrap_key(like: PyTree, leaf: PyTree) -> PyTree:
    return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf
