"""Traced programs on disk, so that a command need not trace what an earlier one did.

JAX's own cache holds compiled programs, but finds one only after tracing it again, which takes the
default model longer than running it. Only the command line keeps traces, and only those that
nothing but uajax's own source and their arguments' shapes decide.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import FunctionType

import jax
import jaxlib
from jaxtyping import Array, PyTree

from uajax._runtime.devices import has_mesh
from uajax._runtime.files import write_atomically

_folder: Path | None = None


class _NotOursError(Exception):
    """A value whose name and fields may not say all that it does."""


def keep_traces_in(folder: Path) -> None:
    """For the rest of this process."""
    global _folder
    _folder = folder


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
    digest = hashlib.sha256(repr((about, settings, _code())).encode()).hexdigest()
    path = _folder / f"{digest}-trace"
    kinds = [jax.random.key_impl(leaf) if _is_key(leaf) else None for leaf in leaves]

    def of_leaves(*plain: Array) -> PyTree:
        leaves = [
            leaf if kind is None else jax.random.wrap_key_data(leaf, impl=kind)
            for leaf, kind in zip(plain, kinds, strict=True)
        ]
        return program(*jax.tree.unflatten(structure, leaves))

    _name_results()
    if path.is_file():
        trace = jax.export.deserialize(bytearray(path.read_bytes()))
    else:
        trace = jax.export.export(jax.jit(of_leaves))(*_plain(arrays))
        with suppress(OSError):  # a cache that cannot be written costs only time
            write_atomically(path, bytes(trace.serialize()))

    def traced(*arrays: PyTree) -> PyTree:
        return trace.call(*_plain(arrays))

    traced.__name__ = program.__name__
    return traced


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


@cache
def _code() -> list[object]:
    """What Python itself goes by, to tell whether a source file has changed."""
    files = {path: path.stat() for path in sorted(Path(__file__).parents[1].rglob("*.py"))}
    sources = [(str(path), found.st_size, found.st_mtime_ns) for path, found in files.items()]
    return [jax.__version__, jaxlib.__version__, *sources]


def _name_results() -> None:
    """A trace names the tuples that its results come in."""
    for kind in tuple.__subclasses__():
        if kind.__module__.startswith("uajax.") and hasattr(kind, "_fields"):
            name = f"{kind.__module__}.{kind.__qualname__}"
            with suppress(ValueError):  # it has a name already
                jax.export.register_namedtuple_serialization(kind, serialized_name=name)
