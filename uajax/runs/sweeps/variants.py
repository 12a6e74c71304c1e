"""The static options of a model that a sweep can vary, and the model for some values of them."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
from jaxtyping import Array, PyTree

from uajax.core.forms import is_nnx, is_nnx_class
from uajax.types import Model


@dataclass(frozen=True)
class _Bound:
    """`functools.partial`, but equal for equal options, so that members share a program."""

    func: Any
    options: tuple[tuple[str, Any], ...]

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.options)

    def __call__(self, *args: Any) -> Any:
        return self.func(*args, **self.keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "func":
            raise AttributeError(name)
        return getattr(self.func, name)  # such as `per_step`


def options_of(model: Model, taken: Collection[str]) -> list[str]:
    """A Linen module's fields, an NNX class's arguments, or a function's beyond the usual four."""
    if isinstance(model, nn.Module):
        return [
            f.name for f in dataclasses.fields(model) if f.name not in ("parent", "name", *taken)
        ]
    if is_nnx(model):
        return []  # changing an attribute would not rebuild its layers
    return [name for name in _arguments(model)[0 if is_nnx_class(model) else 4 :] if name != "rngs"]


def variant(
    key: Array, model: Any, params: PyTree, options: Mapping[str, Any]
) -> tuple[Model, PyTree]:
    """The model with these options; and `params`, which as a function gets those that it names."""
    if inspect.isfunction(params):
        own = {name: options[name] for name in _arguments(params)[1:] if name in options}
        params = partial(params, **own)
    if is_nnx_class(model):
        from flax import nnx

        return model(**options, rngs=nnx.Rngs(key)), params
    if options and isinstance(model, nn.Module):
        return model.clone(**options), params
    return _Bound(model, tuple(options.items())) if options else model, params


def _arguments(function: Any) -> list[str]:
    function = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    if isinstance(function, partial) and isinstance(function.func, type):
        return _arguments(function.func)[len(function.args) :]
    found = inspect.signature(function).parameters.values()
    return [
        a.name
        for a in found
        if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY) and a.name != "self"
    ]
