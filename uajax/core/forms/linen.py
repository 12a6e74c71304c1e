"""A Linen module as a pure function of its variables and two keys."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from flax import errors
from flax.linen.module import InterceptorContext
from jaxtyping import Array, PyTree

from uajax.core.forms.function import (
    Carried,
    Function,
    Mode,
    Result,
    across_cases,
    changed,
    from_the_end,
)
from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Model

_MISFITS = (
    errors.ScopeParamNotFoundError,
    errors.ScopeParamShapeError,
    errors.ScopeCollectionNotFound,
    errors.ScopeVariableNotFoundError,
)


class Linen(Function):
    """Its parameters are the collection "params" or, if it needs others, all of its variables."""

    model: nn.Module

    def _streams(self, keys: Keys) -> dict[str, Array]:
        # Linen falls back on "params" for a stream of any other name.
        return {**keys._asdict(), "params": jax.random.fold_in(keys.dropout, 2**31)}

    def init(self, key: Array, keys: Keys, case: Batch, hyper: Hyper) -> PyTree:
        with nn.intercept_methods(partial(_intercept, "plainly")):
            rngs = {**self._streams(keys), "params": key}
            variables = self.model.init(rngs, keys, case, hyper)
        params = variables.get("params", {})
        try:
            if len(variables) > 1:  # the others may only have been sown
                jax.eval_shape(partial(self.call, mode="plainly"), params, keys, case, hyper)
        except (errors.FlaxError, UajaxError):
            return variables
        return params

    def split(self, params: PyTree) -> tuple[PyTree, Carried]:
        if not _is_variables(params) or len(params) == 1:
            return params, {}
        return params["params"], {name: tree for name, tree in params.items() if name != "params"}

    def join(self, trained: PyTree, carried: Carried) -> PyTree:
        return {"params": trained, **carried} if carried else trained

    def call(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper, *, mode: Mode) -> Result:
        variables = params if _is_variables(params) else {"params": params}
        carried = self.split(params)[1]
        mutable = [name for name in carried if mode == "training" or name != "batch_stats"]
        try:
            with nn.intercept_methods(partial(_intercept, mode)):
                result, new = self.model.apply(
                    variables, keys, case, hyper, rngs=self._streams(keys), mutable=mutable
                )
        except _MISFITS as error:
            cause = str(error).split(" (https:")[0]
            raise UajaxError(
                f"the parameters do not fit this model and data; give all of its variables: {cause}"
            ) from None
        return result, changed(new, carried)

    def options(self) -> list[str]:
        return [f.name for f in dataclasses.fields(self.model) if f.name not in ("parent", "name")]

    def with_options(self, options: Mapping[str, Hashable]) -> Model:
        return self.model.clone(**dict[str, Any](options))


def _is_variables(params: PyTree) -> bool:
    return isinstance(params, Mapping) and isinstance(params.get("params"), Mapping)


def _intercept(
    mode: Mode,
    method: Callable[..., PyTree],
    args: tuple[PyTree, ...],
    options: dict[str, Any],
    at: InterceptorContext,
) -> PyTree:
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
