"""A model as a plain function, which is the form that the others adapt a module to."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Model, Output

# The mapped axis over a batch's cases, across which batch normalisation takes its statistics.
CASES = "cases"
# A model without MC dropout predicts "plainly".
Mode = Literal["training", "sampling", "plainly"]
# Nested dictionaries of the arrays that training changes but does not optimise.
Carried: TypeAlias = dict[Any, PyTree]
Result: TypeAlias = tuple[Array | Output, Carried]


class Function:
    """`model(params, keys, case, hyper)`."""

    def __init__(self, model: Model) -> None:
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

    def split(self, params: PyTree) -> tuple[PyTree, Carried]:
        """The trained arrays and the carried ones."""
        return params, {}

    def join(self, trained: PyTree, carried: Carried) -> PyTree:
        """The inverse of `split`."""
        return trained

    def call(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper, *, mode: Mode) -> Result:
        """The model's result, and those of the carried arrays that it changed."""
        return self.model(params, keys, case, hyper), {}

    def with_values(self, params: PyTree) -> Model:
        """The module as a copy that holds these parameters, if it is of a kind that holds any."""
        return self.model

    def options(self) -> list[str]:
        """What a sweep can vary: the function's arguments beyond the usual four."""
        return arguments(self.model)[4:]

    def with_options(self, options: Mapping[str, Hashable]) -> Model:
        """The model with these values of its `options`."""
        return _Bound(self.model, tuple(options.items()))


@dataclass(frozen=True)
class _Bound:
    """`functools.partial`, but equal for equal options, so that members share a program."""

    func: Model
    options: tuple[tuple[str, Hashable], ...]

    @property
    def keywords(self) -> dict[str, Hashable]:
        return dict(self.options)

    def __call__(self, *args: PyTree) -> Array | Output:
        return self.func(*args, **self.keywords)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name == "func":
            raise AttributeError(name)
        return getattr(self.func, name)  # such as `per_step`


def arguments(function: Callable[..., object]) -> list[str]:
    """The names by which a function or a class can be given arguments."""
    if isinstance(function, partial) and isinstance(function.func, type):
        return arguments(function.func)[len(function.args) :]
    function = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    found = inspect.signature(function).parameters.values()
    named = (a.name for a in found if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY))
    return [name for name in named if name != "self"]


def from_the_end(axes: int | Sequence[int], x: Array) -> tuple[int, ...]:
    """Axes that stay the same when one is added in front."""
    return tuple(int(axis) % x.ndim - x.ndim for axis in np.ravel(axes))


def across_cases(normalise: Callable[..., Array], x: Array, mask: Array | None) -> Array:
    """A module sees one case, and batch normalisation needs them all. It is run once, on all."""
    mask = None if mask is None else jax.lax.all_gather(jnp.broadcast_to(mask, x.shape), CASES)
    return normalise(jax.lax.all_gather(x, CASES), mask=mask)[jax.lax.axis_index(CASES)]


def changed(new: Mapping[Any, PyTree], old: Mapping[Any, PyTree]) -> Carried:
    """The entries of nested dictionaries that are other objects than they were."""
    found = {
        name: changed(new[name], entry) or None if isinstance(entry, Mapping) else new[name]
        for name, entry in old.items()
        if name in new and new[name] is not entry
    }
    return {name: entry for name, entry in found.items() if entry is not None}


def overlay(old: Mapping[Any, PyTree], new: Mapping[Any, PyTree]) -> Carried:
    """Nested dictionaries with these entries added or replaced."""
    both = {k: overlay(old[k], v) for k, v in new.items() if isinstance(old.get(k), Mapping)}
    return {**old, **new, **both}
