"""Exchanging results between the processes of `jax.distributed`. All must make the same calls."""

import json
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool

from uajax._runtime import archives
from uajax._runtime.batching import concatenate, take

_T = TypeVar("_T")


def _stacked(array: np.ndarray) -> np.ndarray:
    """Each process's array of one shape. It travels as bytes, which JAX does not round."""
    from jax.experimental.multihost_utils import process_allgather

    raw = process_allgather(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return np.asarray(raw).view(array.dtype).reshape(jax.process_count(), *array.shape)


def total(tree: _T) -> _T:
    """Each leaf summed over the processes, to the same bits in each."""
    if jax.process_count() == 1:
        return tree
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
    sums = _stacked(np.concatenate([leaf.ravel() for leaf in leaves])).sum(axis=0)
    parts = np.split(sums, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(
        structure,
        [own.reshape(a.shape).astype(a.dtype) for own, a in zip(parts, leaves, strict=True)],
    )


def from_each(value: Any) -> list[Any]:
    """Every process's value, made of JSON and arrays. A tuple may come back as a list."""
    if jax.process_count() == 1:
        return [value]
    raw = np.frombuffer(_encoded(value), np.uint8)
    sizes = _stacked(np.array(len(raw)))
    padded = _stacked(np.pad(raw, (0, sizes.max() - len(raw))))
    return [_decoded(own[:size].tobytes()) for own, size in zip(padded, sizes, strict=True)]


def _encoded(value: Any) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {" array": name}

    text = json.dumps(value, default=set_aside)
    return archives.pack({"json": np.frombuffer(text.encode(), np.uint8), **arrays})


def _decoded(raw: bytes) -> Any:
    arrays = archives.unpack(raw)
    return json.loads(
        arrays["json"].tobytes(),
        object_hook=lambda own: arrays[own[" array"]] if " array" in own else own,
    )


class Share(NamedTuple):
    """Which of some rows this process holds: a mask, or None if no other shares them."""

    held: Bool[np.ndarray, " N"] | None = None

    def of(self, rows: np.ndarray) -> "Share":
        """Among the rows at these positions."""
        return self if self.held is None else Share(self.held[rows])

    def holds_any(self, rows: np.ndarray) -> bool:
        """Of the rows at these positions, where −1 is none."""
        return self.held is None or bool(self.held[rows[rows >= 0]].any())

    def own(self, tree: _T) -> _T:
        """The held rows of each leaf."""
        return tree if self.held is None else take(tree, self.held)

    def total(self, tree: _T) -> _T:
        """Sums over all rows, from those over the held ones."""
        return tree if self.held is None else total(tree)

    def whole(self, tree: _T) -> _T:
        """All rows of each leaf, from the held ones."""
        if self.held is None:
            return tree
        leaves, structure = jax.tree.flatten(tree)
        parts = concatenate(from_each([np.flatnonzero(self.held), *leaves]))
        return jax.tree.unflatten(structure, take(parts[1:], np.argsort(parts[0])))
