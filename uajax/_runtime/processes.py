"""Exchanging results between the processes of `jax.distributed`. All must make the same calls."""

import json
from typing import Any

import jax
import numpy as np

from uajax._runtime import archives


def _stacked(array: np.ndarray) -> np.ndarray:
    """Each process's array of one shape. It travels as bytes, which JAX does not round."""
    from jax.experimental.multihost_utils import process_allgather

    raw = process_allgather(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return np.asarray(raw).view(array.dtype).reshape(jax.process_count(), *array.shape)


def from_each(value: Any) -> list[Any]:
    """Every process's value, made of JSON and arrays. A tuple may come back as a list."""
    if jax.process_count() == 1:
        return [value]
    raw = np.frombuffer(_encoded(value), np.uint8)
    sizes = _stacked(np.array(len(raw)))
    padded = _stacked(np.pad(raw, (0, sizes.max() - len(raw))))
    return [_decoded(sent[:size].tobytes()) for sent, size in zip(padded, sizes, strict=True)]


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
        object_hook=lambda node: arrays[node[" array"]] if " array" in node else node,
    )
