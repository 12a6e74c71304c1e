"""Calling a jitted kernel with the compiler options that suit the device."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from jaxtyping import PyTree

from uajax._runtime.devices import gather
from uajax._runtime.traces import from_disk
from uajax._runtime.tuning import tuning

_T = TypeVar("_T")
_Options = tuple[tuple[str, Any], ...]
_LOOKING_UP = threading.Lock()


def is_traced(tree: PyTree) -> bool:
    """Whether a leaf is being traced by `vmap` or `grad`, or the caller by `jit`."""
    leaves = [*jax.tree.leaves(tree), jnp.negative(0)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def tuned(kernel: Callable[..., _T], *, brief: bool = False, **static: object) -> Callable[..., _T]:
    """`kernel` with its static arguments given, as a function of its arrays.

    It is `brief` if compiling it takes longer than all its calls, as in the default model.
    JAX takes compiler options only for the outermost program, so inside another it gets none.
    A pytree that `holds_arrays`, such as a run's baseline hazards, is passed as data all the same,
    so that new values need no new program.
    """
    data = {name: value for name, value in static.items() if getattr(value, "holds_arrays", False)}
    if data:
        rest = {name: value for name, value in static.items() if name not in data}
        return partial(tuned(_with_data, brief=brief, of=kernel, **rest), data)

    def call(*arrays: PyTree) -> _T:
        if is_traced(arrays):
            return kernel(*arrays, **static)
        options = tuning().compiler_options + (tuning().brief_options if brief else ())
        with _LOOKING_UP:  # or two threads would each make a program
            program = _outermost(kernel, tuple(static.items()), options)
        return program(*arrays)

    return call


def _with_data(data: PyTree, *arrays: PyTree, of: Callable[..., _T], **static: object) -> _T:
    return getattr(of, "__wrapped__", of)(*arrays, **data, **static)  # its own jit would hash them


@lru_cache(256)
def _outermost(kernel: Callable[..., _T], static: _Options, options: _Options) -> Callable[..., _T]:
    def program(*arrays: PyTree) -> _T:
        return gather(kernel(*arrays, **dict(static)))

    program.__name__ = kernel.__name__  # which profiles show
    jit = partial(jax.jit, compiler_options=_known(options))
    plain, ready = jit(program), dict[object, Callable[..., _T]]()
    locks = defaultdict[object, threading.Lock](threading.Lock)

    def once_compiled(*arrays: PyTree) -> _T:
        """Two threads that meet new shapes at once would both compile them."""
        leaves, structure = jax.tree.flatten(arrays)
        shapes = structure, *((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)
        if shapes not in ready:
            with locks[shapes]:
                if shapes not in ready:
                    kept = from_disk(program, (kernel, static), arrays)
                    compiled = plain if kept is None else jit(kept, in_shardings=_device())
                    result, ready[shapes] = compiled(*arrays), compiled
                    return result
        return ready[shapes](*arrays)

    return once_compiled


def _device() -> Sharding:
    """A kept trace's results are tied to their device, and as arguments would compile anew."""
    return jax.device_put(0).sharding


@cache
def _known(options: _Options) -> dict[str, Any]:
    """XLA's options come and go between releases."""
    try:
        jax.jit(jax.lax.optimization_barrier).lower(0).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return {} if len(options) == 1 else _known(options[:1]) | _known(options[1:])
    return dict(options)
