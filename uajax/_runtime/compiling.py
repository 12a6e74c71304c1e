"""`jax.jit` with the compiler options that suit small recurrent models on a CPU."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
import jax.numpy as jnp

from uajax._runtime.devices import allow_philox, gather
from uajax.errors import UajaxError

# Eigen multiplies small matrices faster than YNNPACK does, and XLA stops at 256 bits by itself.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_prefer_vector_width": 512}


def on_cpu() -> bool:
    """Whether computations run on a CPU by default."""
    return jax.default_backend() == "cpu"


def is_traced(tree: Any) -> bool:
    """Whether a leaf is being traced by `vmap` or `grad`, or the caller by `jit`."""
    leaves = [*jax.tree.leaves(tree), jnp.negative(0)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def check_hashable(model: Any) -> None:
    """A model keys its compiled programs."""
    try:
        hash(model)
    except TypeError as error:
        raise UajaxError(f"the model must be hashable; make its lists tuples ({error})") from None


@cache
def _is_known(name: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: 0).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def tuned_jit(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator like `jax.jit`. JAX takes compiler options only for the outermost program."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def whole(*args: Any, **kwargs: Any) -> Any:
            return gather(function(*args, **kwargs))

        @cache
        def outermost(cpu: bool) -> Callable[..., Any]:
            options = {k: v for k, v in _CPU_OPTIONS.items() if cpu and _is_known(k, v)}
            return jax.jit(whole, static_argnames=static_argnames, compiler_options=options)

        inner = jax.jit(function, static_argnames=static_argnames)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            allow_philox()
            return (inner if is_traced((args, kwargs)) else outermost(on_cpu()))(*args, **kwargs)

        return call

    return decorate
