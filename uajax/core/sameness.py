"""Noticing a model that ignores its keys or a rate, so that what should differ is the same."""

from collections.abc import Sequence
from functools import lru_cache

import jax
import numpy as np
from jaxtyping import Array, PyTree, PyTreeDef

from uajax._runtime.batching import inputs_only
from uajax._runtime.jaxprs import draws_without, last_used
from uajax.core.contract import Resolved, resolve
from uajax.core.draws import as_ensemble, one_draw, shapes_of_one
from uajax.errors import warn
from uajax.types import Batch, Model, Prediction, TrainState


def warn_if_frozen(model: Resolved, ensemble: TrainState, batch: Batch, made: Prediction) -> None:
    """An ensemble's members differ even then, so the scatter within them counts too."""
    if model.shared_draws or isinstance(made.std, jax.core.Tracer):
        return
    is_still = not np.any(made.std) or not np.any(made.standard_error)
    if is_still and _ignores_its_keys(model, *shapes_of_one(ensemble, batch)):
        warn(
            "all samples are equal, so every uncertainty is 0: the model draws random numbers, "
            "but not from the keys that it is given. Use keys.noise and keys.dropout, or give an "
            "NNX module itself as the model, whose streams are then reseeded"
        )


def warn_if_unread(model: Model, state: TrainState, batch: Batch, names: Sequence[str]) -> None:
    """Of fields of `Hyper` that are varied, those that only the model can read."""
    names = [name for name in names if name not in ("learning_rate", "penalty", "sigma_weight")]
    if not names or (resolved := resolve(model)).closed_form_fit:
        return
    inputs = jax.tree.unflatten(*shapes_of_one(as_ensemble(state), inputs_only(batch)))
    keys = jax.random.split(jax.random.key(0), 3)

    def logits(rates: list[Array], state: TrainState, case: Batch) -> Array:
        hyper = state.hyper._replace(**dict(zip(names, rates, strict=True)))
        return one_draw(resolved, keys, state._replace(hyper=hyper), case).logits

    read = last_used(jax.make_jaxpr(logits)([0.0] * len(names), *inputs).jaxpr)
    for name in (name for number, name in enumerate(names) if number not in read):
        warn(f"the model does not read hyper.{name}, so all values of it give the same result")


@lru_cache(64)
def _ignores_its_keys(model: Resolved, tree: PyTreeDef, shapes: tuple[PyTree, ...]) -> bool:
    keys = tuple(jax.random.split(jax.random.key(0), 3))
    traced = jax.make_jaxpr(lambda keys, inputs: one_draw(model, keys, *inputs))
    jaxpr = traced(keys, jax.tree.unflatten(tree, shapes)).jaxpr
    return draws_without(jaxpr, set(jaxpr.invars[: len(keys)]))
