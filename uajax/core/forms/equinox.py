"""An Equinox module as a pure function of its arrays and two keys."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from uajax.core.forms.function import Carried, Function, Mode, Result
from uajax.errors import UajaxError
from uajax.types import Batch, Hyper, Keys, Model, Output


class Equinox(Function):
    """Its parameters are the module with its arrays alone, as `eqx.combine` takes them. Modules of
    one structure are equal, whatever their values."""

    def __init__(self, model: Model) -> None:
        self.model = model
        arrays, self._rest = eqx.partition(model, eqx.is_array)
        self._structure = jax.tree.structure(arrays)
        self._is_trained = jax.tree.map(eqx.is_inexact_array, arrays)
        self._key = self._structure, tuple(jax.tree.leaves((self._rest, self._is_trained)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equinox) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self._rest)

    def __call__(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper) -> Array | Output:
        return self.call(params, keys, case, hyper, mode="sampling")[0]

    def given_params(self) -> PyTree:
        return eqx.filter(self.model, eqx.is_array)

    def split(self, params: PyTree) -> tuple[PyTree, Carried]:
        trained, others = eqx.partition(params, self._is_trained)
        return trained, {"others": others} if jax.tree.leaves(others) else {}

    def join(self, trained: PyTree, carried: Carried) -> PyTree:
        return eqx.combine(trained, *carried.values())

    def call(self, params: PyTree, keys: Keys, case: Batch, hyper: Hyper, *, mode: Mode) -> Result:
        module = eqx.nn.inference_mode(self.with_values(params), mode == "plainly")
        return module(keys, case, hyper), {}

    def with_values(self, params: PyTree) -> Model:
        if jax.tree.structure(params) != self._structure:  # type: ignore[operator]
            raise UajaxError(
                "the parameters are not of this module; give eqx.filter(module, eqx.is_array)"
            )
        return eqx.combine(jax.tree.map(jnp.asarray, params), self._rest)

    def options(self) -> list[str]:
        return []  # changing a field would not rebuild its layers
