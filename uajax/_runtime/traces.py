"""Traced programs on disk, so that a command need not trace what an earlier one did.

JAX's own cache holds compiled programs, but finds one only after tracing it again, which takes the
default model longer than running it. Only the command line keeps traces, and only those that
nothing but uajax's own source and their arguments' shapes decide.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import FunctionType

import jax
import jaxlib
import numpy as np
from jaxtyping import Array, PyTree

from uajax._runtime.devices import has_mesh
from uajax._runtime.files import write_atomically

_CHECKSUM_BYTES = 32
_folder: Path | None = None
_code_at_start = ""


class _NotOursError(Exception):
    """A value whose name and fields may not say all that it does."""


def keep_traces_in(folder: Path) -> None:
    """For the rest of this process."""
    global _folder, _code_at_start
    _folder, _code_at_start = folder, _code()


def from_disk(
    program: Callable[..., PyTree], made_of: object, arrays: PyTree
) -> Callable[..., PyTree] | None:
    """`program` for arrays of these shapes, from its kept trace, which is made if there is none.
    It is a function of the static values that it is `made_of`. None if it cannot be kept."""
    if _folder is None or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    if has_mesh() or jax.process_count() > 1:
        return None
    leaves, structure = jax.tree.flatten(arrays)
    try:
        about = _described(made_of), str(structure), [str(jax.typeof(leaf)) for leaf in leaves]
    except _NotOursError:
        return None
    settings = jax.default_backend(), sorted(jax.config.values.items())
    digest = hashlib.sha256(repr((about, settings, _code_at_start)).encode()).hexdigest()
    path = _folder / f"{digest}-trace"
    kinds = [jax.random.key_impl(leaf) if _is_key(leaf) else None for leaf in leaves]

    def of_leaves(*plain: Array) -> PyTree:
        leaves = [
            leaf if kind is None else jax.random.wrap_key_data(leaf, impl=kind)
            for leaf, kind in zip(plain, kinds, strict=True)
        ]
        return program(*jax.tree.unflatten(structure, leaves))

    _name_results()
    if (trace := _read(path)) is None:
        trace = jax.export.export(jax.jit(of_leaves))(*_plain(arrays))
        if _code() == _code_at_start:  # or this process may hold some of each version
            content = bytes(trace.serialize())
            with suppress(OSError):  # a cache that cannot be written costs only time
                write_atomically(path, hashlib.sha256(content).digest() + content)

    def traced(*arrays: PyTree) -> PyTree:
        return trace.call(*_plain(arrays))

    traced.__name__ = program.__name__
    return traced


def _read(path: Path) -> jax.export.Exported | None:
    """None unless the file is there and whole."""
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return jax.export.deserialize(bytearray(content))
    return None


def _is_key(leaf: object) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def _plain(arrays: PyTree) -> list[Array]:
    """A serialised program can take no Philox key, but it can take its numbers."""
    return [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(arrays)]


def _described(value: object) -> object:
    if value is None or type(value) in (bool, int, float, str):
        return value
    kind = getattr(value, "__wrapped__", value)
    kind = kind if isinstance(kind, FunctionType) else type(value)
    name = f"{kind.__module__}.{kind.__qualname__}"
    if kind is not tuple and (not name.startswith("uajax.") or "<" in name):
        raise _NotOursError
    if isinstance(value, tuple):
        return name, [_described(part) for part in value]
    if isinstance(kind, FunctionType):
        return name
    if is_dataclass(value) and not hasattr(value, "apply"):  # a Flax module has hidden state
        return name, [_described(getattr(value, field.name)) for field in fields(value)]
    raise _NotOursError


def _code() -> str:
    """A hash of uajax's source, and of the versions of what it is traced with."""
    digest = hashlib.sha256(f"{jax.__version__} {jaxlib.__version__} {np.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with suppress(OSError):  # an editor's link, or an upgrade under way
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _name_results() -> None:
    """A trace names the tuples that its results come in."""
    for kind in tuple.__subclasses__():
        if kind.__module__.startswith("uajax.") and hasattr(kind, "_fields"):
            name = f"{kind.__module__}.{kind.__qualname__}"
            with suppress(ValueError):  # it has a name already
                jax.export.register_namedtuple_serialization(kind, serialized_name=name)
