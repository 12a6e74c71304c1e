"""The three forms of a model: a function, a Linen module and an NNX module.

A model's `params` hold all of its arrays, so they are averaged, swept and saved as one tree. The
optimiser sees the trained ones. The others, such as batch statistics, are carried along.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
from flax.errors import FlaxError, ScopeParamNotFoundError, ScopeParamShapeError
from jaxtyping import Array, PyTree

from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Model

# The mapped axis over a batch's cases, across which batch normalisation takes its statistics.
CASES = "cases"
# A model without MC dropout predicts "plainly".
Mode = Literal["training", "sampling", "plainly"]


class Function:
    """`model(params, keys, case, hyper)`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def given_params(self) -> PyTree:
        """The parameters that the model comes with, if any."""
        return None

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
        with nn.intercept_methods(partial(_across_cases, False)):
            rngs = {**(self._streams(keys) or {}), "params": key}
            variables = self.model.init(rngs, keys, case, hyper)
        params = variables.get("params", {})
        try:
            if len(variables) > 1:  # the others may only have been sown
                jax.eval_shape(partial(self.call, mode="plainly"), params, keys, case, hyper)
        except FlaxError:
            return variables
        return params

    def split(self, params: PyTree) -> tuple[PyTree, dict[Any, Any]]:
        if not _is_variables(params) or len(params) == 1:
            return params, {}
        return params["params"], {name: own for name, own in params.items() if name != "params"}

    def join(self, trained: PyTree, carried: dict[Any, Any]) -> PyTree:
        return {"params": trained, **carried} if carried else trained

    def call(self, params: PyTree, keys: Keys, *inputs: Any, mode: Mode) -> tuple[Any, Any]:
        variables, trains = (
            params if _is_variables(params) else {"params": params},
            mode == "training",
        )
        carried = self.split(params)[1]
        mutable = [name for name in carried if trains or name != "batch_stats"]
        try:
            with nn.intercept_methods(partial(_across_cases, trains)) if carried else nullcontext():
                result, new = self.model.apply(
                    variables, keys, *inputs, rngs=self._streams(keys), mutable=mutable
                )
        except (ScopeParamNotFoundError, ScopeParamShapeError) as error:
            cause = str(error).split(" (https:")[0]
            raise UajaxError(f"the parameters are not of this model and data: {cause}") from None
        return result, changed(new, carried)


def _is_variables(params: PyTree) -> bool:
    return isinstance(params, Mapping) and isinstance(params.get("params"), Mapping)


def _across_cases(
    trains: bool, method: Callable[..., Any], args: Any, options: Any, at: Any
) -> Any:
    """A module sees one case, so batch normalisation must be told of the rest, and the mode."""
    if not isinstance(layer := at.module, nn.BatchNorm) or at.method_name != "__call__":
        return method(*args, **options)
    options, before = dict(options), (layer.use_running_average, layer.axis_name)
    frozen = not trains or any((*args[1:2], options.pop("use_running_average", None), before[0]))
    vars(layer).update(use_running_average=frozen, axis_name=before[1] or CASES)
    try:
        return method(*args[:1], **options)
    finally:
        vars(layer).update(use_running_average=before[0], axis_name=before[1])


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
    if not is_nnx(model):
        return model
    from uajax.inference.nnx_form import Nnx

    return Nnx(model)


def form_of(model: Model) -> Function:
    """The form that suits it."""
    if isinstance(model := as_model(model), Function):
        return model
    return Linen(model) if isinstance(model, nn.Module) else Function(model)
