"""The three forms of a model: a function, a Linen module and an NNX module.

A model's `params` hold all of its arrays, so they are averaged, swept and saved as one tree. The
optimiser sees the trained ones. The others, such as batch statistics, are carried along.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import errors
from jaxtyping import Array, PyTree

from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Model

# The mapped axis over a batch's cases, across which batch normalisation takes its statistics.
CASES = "cases"
# A model without MC dropout predicts "plainly".
Mode = Literal["training", "sampling", "plainly"]
_MISFITS = (
    errors.ScopeParamNotFoundError,
    errors.ScopeParamShapeError,
    errors.ScopeCollectionNotFound,
    errors.ScopeVariableNotFoundError,
)


class Function:
    """`model(params, keys, case, hyper)`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def given_params(self) -> PyTree:
        """The parameters that the model comes with, if any."""
        return None

    def as_params(self, given: PyTree) -> PyTree:
        """Given parameters in the form that a state holds."""
        return given

    def init(self, key: Array, keys: Keys, case: Batch, hyper: Hyper) -> PyTree:
        """Fresh parameters for cases of this shape."""
        raise UajaxError("an apply function cannot make its parameters; give `params`")

    def split(self, params: PyTree) -> tuple[PyTree, dict[Any, Any]]:
        """The trained arrays and the carried ones."""
        return params, {}

    def join(self, trained: PyTree, carried: dict[Any, Any]) -> PyTree:
        """The inverse of `split`."""
        return trained

    def call(self, params: PyTree, keys: Keys, *inputs: Any, mode: Mode) -> tuple[Any, Any]:
        """The model's result, and those of the carried arrays that it changed."""
        return self.model(params, keys, *inputs), {}


class Linen(Function):
    """Its parameters are the collection "params" or, if it needs others, all of its variables."""

    def _streams(self, keys: Keys) -> dict[str, Array] | None:
        if keys.noise.shape != keys.dropout.shape:  # it takes whole batches
            return None
        # Linen falls back on "params" for a stream of any other name.
        return {**keys._asdict(), "params": jax.random.fold_in(keys.dropout, 2**31)}

    def init(self, key: Array, keys: Keys, case: Batch, hyper: Hyper) -> PyTree:
        with nn.intercept_methods(partial(_intercept, "plainly")):
            rngs = {**(self._streams(keys) or {}), "params": key}
            variables = self.model.init(rngs, keys, case, hyper)
        params = variables.get("params", {})
        try:
            if len(variables) > 1:  # the others may only have been sown
                jax.eval_shape(partial(self.call, mode="plainly"), params, keys, case, hyper)
        except (errors.FlaxError, UajaxError):
            return variables
        return params

    def split(self, params: PyTree) -> tuple[PyTree, dict[Any, Any]]:
        if not _is_variables(params) or len(params) == 1:
            return params, {}
        return params["params"], {name: own for name, own in params.items() if name != "params"}

    def join(self, trained: PyTree, carried: dict[Any, Any]) -> PyTree:
        return {"params": trained, **carried} if carried else trained

    def call(self, params: PyTree, keys: Keys, *inputs: Any, mode: Mode) -> tuple[Any, Any]:
        variables = params if _is_variables(params) else {"params": params}
        carried = self.split(params)[1]
        mutable = [name for name in carried if mode == "training" or name != "batch_stats"]
        try:
            with nn.intercept_methods(partial(_intercept, mode)):
                result, new = self.model.apply(
                    variables, keys, *inputs, rngs=self._streams(keys), mutable=mutable
                )
        except _MISFITS as error:
            cause = str(error).split(" (https:")[0]
            raise UajaxError(
                f"the parameters do not fit this model and data; give all of its variables: {cause}"
            ) from None
        return result, changed(new, carried)


def _is_variables(params: PyTree) -> bool:
    return isinstance(params, Mapping) and isinstance(params.get("params"), Mapping)


def _intercept(mode: Mode, method: Callable[..., Any], args: Any, options: Any, at: Any) -> Any:
    """Tell Flax's dropout and batch normalisation the mode."""
    layer, is_call = at.module, at.method_name == "__call__"
    if is_call and isinstance(layer, nn.Dropout) and mode == "plainly":
        return args[0] if args else options["inputs"]
    if not (is_call and isinstance(layer, nn.BatchNorm)):
        return method(*args, **options)
    before, x = (layer.use_running_average, layer.axis), args[0] if args else options["x"]
    frozen = mode != "training" or any((*args[1:], options.get("use_running_average"), before[0]))
    vars(layer).update(use_running_average=frozen, axis=from_the_end(layer.axis, x))
    try:
        mask = options.get("mask")
        return method(x, mask=mask) if frozen else across_cases(method, x, mask)
    finally:
        vars(layer).update(use_running_average=before[0], axis=before[1])


def from_the_end(axes: Any, x: Array) -> tuple[int, ...]:
    """Axes that stay the same when one is added in front."""
    return tuple(int(axis) % x.ndim - x.ndim for axis in np.ravel(axes))


def across_cases(normalise: Callable[..., Array], x: Array, mask: Array | None) -> Array:
    """A module sees one case, and batch normalisation needs them all. It is run once, on all."""
    mask = None if mask is None else jax.lax.all_gather(jnp.broadcast_to(mask, x.shape), CASES)
    return normalise(jax.lax.all_gather(x, CASES), mask=mask)[jax.lax.axis_index(CASES)]


def changed(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
    """The entries of nested dictionaries that are other objects than they were."""
    found = {
        name: changed(new[name], own) or None if isinstance(own, Mapping) else new[name]
        for name, own in old.items()
        if name in new and new[name] is not own
    }
    return {name: own for name, own in found.items() if own is not None}


def overlay(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> dict[Any, Any]:
    """Nested dictionaries with these entries added or replaced."""
    both = {k: overlay(old[k], v) for k, v in new.items() if isinstance(old.get(k), Mapping)}
    return {**old, **new, **both}


def is_nnx(model: object) -> bool:
    """Whether it is an NNX module. NNX is slow to import, and whoever has one has done so."""
    return "flax.nnx" in sys.modules and isinstance(model, sys.modules["flax.nnx"].Module)


def is_nnx_class(model: object) -> bool:
    """Whether it is the class of an NNX module, perhaps with some arguments given."""
    own = model.func if isinstance(model, partial) else model
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(own, type) and issubclass(own, nnx.Module)


def as_model(model: Model) -> Model:
    """In a form that keys compiled programs by what it computes."""
    if isinstance(model, type) or is_nnx_class(model) or not callable(model):
        raise UajaxError(
            f"the model is {model!r}; give an instance of a module that has "
            "`__call__(keys, case, hyper)`, or a function of (params, keys, case, hyper)"
        )
    if (isinstance(model, nn.Module) or is_nnx(model)) and not _takes_three(type(model).__call__):
        raise UajaxError(
            f"{type(model).__name__} must be called as (keys, case, hyper); wrap it in a module "
            "that is, and that gives it case.x"
        )
    if not is_nnx(model):
        return model
    from uajax.core.nnx_form import Nnx

    return Nnx(model)


@cache
def _takes_three(call: Any) -> bool:
    try:
        inspect.signature(call).bind(*[None] * 4)
    except TypeError:
        return False
    return True


def form_of(model: Model) -> Function:
    """The form that suits it."""
    if isinstance(model := as_model(model), Function):
        return model
    return Linen(model) if isinstance(model, nn.Module) else Function(model)
