"""Any model's parameters as numbered arrays and JSON, and back into a template."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from uajax._runtime.archives import as_type
from uajax._runtime.batching import take
from uajax.core.fitted import Fitted, as_fitted
from uajax.core.forms import form_of, is_module, library_of
from uajax.errors import UajaxError, name_some, warn
from uajax.types import Model

OWN, _UNNAMED = "own", "unnamed"
_PLAIN = (bool, int, float, str)
_MODES = ("deterministic", "use_running_average")  # which `train()` and `eval()` switch


def describe(model: Model | None) -> dict[str, Any]:
    """Its name, and those of its attributes and its layers' that are plain values or functions."""
    found = dict(getattr(model, "keywords", None) or getattr(model, "__dict__", {}))
    if library_of(model) == "flax.nnx":
        from flax import nnx

        layers = [(path, node) for path, node in nnx.iter_graph(model) if is_module(node)]
        found = {"/".join(map(str, (*p, k))): v for p, m in layers for k, v in vars(m).items()}
    options = {
        name: value if type(value) in _PLAIN else value.__name__
        for name, value in found.items()
        if type(value) in _PLAIN or (callable(value) and hasattr(value, "__name__"))
        if not (last := name.rpartition("/")[2]).startswith("_") and last not in _MODES
    }
    inner = getattr(model, "func", model)
    name = _UNNAMED if model is None else getattr(inner, "__name__", type(inner).__name__)
    return {"type": OWN, "name": name, "options": options}


def pack(params: PyTree) -> tuple[dict[str, Any], dict[str, Any]]:
    """An ensemble's parameters as their layout, and as nested arrays."""
    fitted = as_fitted(params)
    leaves, structure = jax.tree.flatten(fitted.params)
    try:
        tree = _skeleton(jax.tree.unflatten(structure, range(len(leaves))))
    except TypeError:
        tree = None
    layout = {"tree": tree, "types": [leaf.dtype.name for leaf in leaves]}
    parts = {"own": leaves, "root": fitted.root or (), "line": fitted.line or ()}
    arrays = {
        name: {str(n): leaf for n, leaf in enumerate(part) if leaf is not None}
        for name, part in parts.items()
    }
    return {**layout, "shapes": _shapes(take(fitted.params, 0))}, arrays


def unpack(layout: Mapping[str, Any], arrays: Mapping[str, Any], like: PyTree) -> PyTree:
    """The inverse of `pack`. `like` has one member's structure, if that is known."""
    leaves = [as_type(arrays["own"][str(n)], jnp.dtype(t)) for n, t in enumerate(layout["types"])]
    if like is not None:
        ours, theirs = layout["shapes"], _shapes(like)
        if odd := [path for path in ours | theirs if ours.get(path) != theirs.get(path)]:
            texts = (f"{p} is {ours.get(p, 'absent')}, not {theirs.get(p, 'absent')}" for p in odd)
            raise UajaxError(f"holds another model ({name_some(texts)}); build it as it was saved")
        params = jax.tree.unflatten(jax.tree.structure(like), leaves)
    elif layout["tree"] is None:
        raise UajaxError("holds parameters in a class of your own; give an example as `params`")
    else:
        params = _filled(layout["tree"], leaves)
    root, line = arrays.get("root"), arrays.get("line")
    root, line = (
        root and [root.get(str(n)) for n in range(len(leaves))],
        line and (line["0"], line["1"]),
    )
    return Fitted(params, root, line) if root or line else params


def template_params(saved: Mapping[str, Any], model: Model | None, params: PyTree) -> PyTree:
    """What the saved parameters must look like, if `model` or `params` can tell."""
    if model is None:
        raise UajaxError(
            f"holds a model of your own, {saved['name']}, and loading runs no code; in Python, "
            "give one to uajax.load(path, model=...)"
        )
    then, now = ({"name": d["name"], **d["options"]} for d in (saved, describe(model)))
    odd = [f"{name} was {then[name]!r}" for name in now if then.get(name, now[name]) != now[name]]
    if odd and saved["name"] != _UNNAMED:
        warn(f"the model differs from the one that was saved, whose {name_some(odd)}")
    return form_of(model).given_params() if params is None else params


def with_weights(model: Model, params: PyTree) -> Model:
    """A copy that holds a single member's values, if the model is of a kind that holds any."""
    if not is_module(model) or len(jax.tree.leaves(params)[0]) > 1:
        return model
    return form_of(model).with_values(take(as_fitted(params).params, 0))


def _shapes(params: PyTree) -> dict[str, list[int]]:
    return {
        jax.tree_util.keystr(place, simple=True, separator="/"): list(np.shape(leaf))
        for place, leaf in jax.tree.leaves_with_path(params)
    }


def _skeleton(tree: Any) -> Any:
    """Of dictionaries, lists and tuples whose leaves are numbers."""
    if tree is None or type(tree) is int:
        return {"leaf": tree}
    if isinstance(tree, Mapping) and all(type(key) in (str, int) for key in tree):
        return {"dict": [[key, _skeleton(child)] for key, child in tree.items()]}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [_skeleton(child) for child in tree]}
    raise TypeError(type(tree))


def _filled(skeleton: Any, leaves: list[Any]) -> PyTree:
    ((kind, content),) = skeleton.items()
    if kind == "leaf":
        return None if content is None else leaves[content]
    if kind == "dict":
        return {key: _filled(child, leaves) for key, child in content}
    return (tuple if kind == "tuple" else list)(_filled(child, leaves) for child in content)
