"""An NNX module as a pure function of its arrays and two keys."""

from functools import cache

import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from flax.typing import PathParts
from jaxtyping import Array, PyTree

from uajax.core.forms.function import (
    Carried,
    Function,
    Mode,
    Result,
    across_cases,
    changed,
    from_the_end,
    overlay,
)
from uajax.errors import UajaxError, name_some
from uajax.types import Batch, Hyper, Keys, Model, Output


class Nnx(Function):
    """Its parameters are its variables' values by path, as `nnx.update` takes them, but for the
    random streams. Modules of one structure are equal, whatever their values."""

    model: nnx.Module

    def __init__(self, model: nnx.Module) -> None:
        model = nnx.clone(model)
        nnx.pop(model, nnx.Intermediate)
        self.model, (self._graph, state) = model, nnx.split(model)
        flat = dict(nnx.to_flat_state(state))
        self._trained = frozenset(path for path, v in flat.items() if isinstance(v, nnx.Param))
        self._streams = tuple(
            (path, isinstance(v, nnx.RngKey), v.tag == "noise" or "noise_rngs" in path, v.shape)
            for path, v in flat.items()
            if isinstance(v, nnx.RngState)
        )
        self._paths = frozenset(flat) - {stream[0] for stream in self._streams}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nnx) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{type(self.model).__name__}({self._graph.attributes})"

    def __call__(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper) -> Array | Output:
        return self.call(params, keys, case, hyper, mode="sampling")[0]

    @property
    def _key(self) -> tuple[object, ...]:
        return self._graph, self._streams

    def given_params(self) -> PyTree:
        return _values(self.model)

    def as_params(self, given: PyTree) -> PyTree:
        if not isinstance(given, nnx.State):
            return given
        state = nnx.filter_state(given, nnx.Not((nnx.RngState, nnx.Intermediate)))
        return overlay(self.given_params(), nnx.to_pure_dict(state))

    def split(self, params: PyTree) -> tuple[PyTree, Carried]:
        flat = self._flat(params)
        carried = {path: value for path, value in flat.items() if path not in self._trained}
        return unflatten_dict({path: flat[path] for path in self._trained}), unflatten_dict(carried)

    def join(self, trained: PyTree, carried: Carried) -> PyTree:
        return overlay(trained, carried)

    def _flat(self, params: PyTree) -> dict[PathParts, Array]:
        flat = flatten_dict(params) if isinstance(params, dict) else {}
        if odd := flat.keys() ^ self._paths:
            places = name_some(sorted("/".join(map(str, path)) for path in odd))
            raise UajaxError(f"the parameters are not of this module; they differ at {places}")
        return flat

    def call(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper, *, mode: Mode) -> Result:
        flat = self._flat(params)
        # Each stream gets a key of its own, or two layers would draw the same numbers.
        for number, (path, is_key, is_noise, shape) in enumerate(self._streams):
            key = jax.random.fold_in(keys.noise if is_noise else keys.dropout, 2**31 + number)
            flat[path] = jax.random.split(key, shape) if is_key else jnp.zeros(shape, jnp.uint32)
        module = nnx.merge(self._graph, unflatten_dict(flat))
        norms = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.BatchNorm)]
        frozen = [mode != "training" or bool(norm.use_running_average) for norm in norms]
        (module.train if mode == "training" else module.eval)()
        module.set_attributes(deterministic=mode == "plainly", raise_if_not_found=False)
        for layer, is_frozen in zip(norms, frozen, strict=True):
            layer.use_running_average = is_frozen
            object.__setattr__(layer, "__class__", _across(type(layer)))
        before = self.split(_values(module))[1]
        result = module(keys, case, hyper)
        return result, changed(_values(module), before)

    def with_values(self, params: PyTree) -> Model:
        nnx.update(module := nnx.clone(self.model), jax.tree.map(jnp.asarray, params))
        return module

    def options(self) -> list[str]:
        return []  # changing an attribute would not rebuild its layers


@cache
def _across(kind: type[nnx.BatchNorm]) -> type:
    """A batch normalisation that takes its statistics across the cases."""

    def call(
        layer: nnx.BatchNorm,
        x: Array,
        use_running_average: bool | None = None,
        *,
        mask: Array | None = None,
    ) -> Array:
        if use_running_average or layer.use_running_average:
            return kind.__call__(layer, x, True, mask=mask)
        twin = object.__new__(kind)  # which shares the variables
        vars(twin).update(vars(layer), axis=from_the_end(layer.axis, x))
        return across_cases(twin, x, mask)

    return type(kind)(kind.__name__, (kind,), {"__call__": call})  # type: ignore[misc]


def _values(module: nnx.Module) -> Carried:
    return nnx.to_pure_dict(nnx.state(module, nnx.Not((nnx.RngState, nnx.Intermediate))))
