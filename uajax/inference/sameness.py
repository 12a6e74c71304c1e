"""Noticing a model that draws random numbers, but the same ones in every sample."""

from functools import lru_cache

import jax
import numpy as np
from jax.extend.core import Jaxpr, Var, jaxprs_in_params
from jaxtyping import PyTree, PyTreeDef

from uajax.errors import warn
from uajax.inference.contract import Resolved
from uajax.inference.draws import one_draw, shapes_of_one
from uajax.types import Batch, Prediction, TrainState


def warn_if_frozen(model: Resolved, ensemble: TrainState, batch: Batch, made: Prediction) -> None:
    """An ensemble's members differ even then, so the scatter within them counts too."""
    if model.takes_batches or isinstance(made.std, jax.core.Tracer):
        return
    is_still = not np.any(made.std) or not np.any(made.standard_error)
    if is_still and _ignores_its_keys(model, *shapes_of_one(ensemble, batch)):
        warn(
            "all samples are equal, so every uncertainty is 0: the model draws random numbers, "
            "but not from the keys that it is given. Use keys.noise and keys.dropout, or give an "
            "NNX module itself as the model, whose streams are then reseeded"
        )


@lru_cache(64)
def _ignores_its_keys(model: Resolved, tree: PyTreeDef, shapes: tuple[PyTree, ...]) -> bool:
    keys = tuple(jax.random.split(jax.random.key(0), 3))
    traced = jax.make_jaxpr(lambda keys, inputs: one_draw(model, keys, *inputs))
    jaxpr = traced(keys, jax.tree.unflatten(tree, shapes)).jaxpr
    return _draws_without(jaxpr, set(jaxpr.invars[: len(keys)]))


def _draws_without(jaxpr: Jaxpr, keyed: set[Var]) -> bool:
    """Whether any random bits do not depend on the `keyed` variables."""
    for equation in jaxpr.eqns:
        marks = [isinstance(own, Var) and own in keyed for own in equation.invars]
        if equation.primitive.name == "random_bits" and not any(marks):
            return True
        for inner in jaxprs_in_params(equation.params):
            is_call = equation.primitive.name == "jit"  # a loop may carry a key to any argument
            pairs = zip(inner.invars, marks if is_call else [any(marks)] * len(inner.invars))  # noqa: B905
            if _draws_without(inner, {own for own, mark in pairs if mark}):
                return True
        keyed.update(equation.outvars if any(marks) else ())
    return False
