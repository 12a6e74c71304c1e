"""How the layers' σ reaches training and prediction, and how the noise scale reaches them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Bool, Float


class Report(NamedTuple):
    """One call of a layer: σ's factors for each query and key, and its mask if it has one."""

    of_query: Float[Array, "B N T 1"]
    of_key: Float[Array, "B N 1 S"]
    mask: Bool[Array, "#B #N #T #S"] | None


class _Listener(NamedTuple):
    trace: object
    noise_scale: Any
    reports: list[Report]


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(noise_scale: Any) -> Iterator[list[Report]]:
    """The reports of the layers that are called inside, whose noise is multiplied by this scale."""
    token = _listener.set(own := _Listener(get_opaque_trace_state(), noise_scale, []))
    try:
        yield own.reports
    finally:
        _listener.reset(token)


def report(own: Report) -> Any:
    """Hand in a layer's σ, and get the noise scale. No array can cross into or out of a
    transformation, such as a scan, so a layer inside one says nothing and gets 1."""
    if not (listener := _listener.get()) or listener.trace != get_opaque_trace_state():
        return 1.0
    listener.reports.append(own)
    return listener.noise_scale


def sigma_by_step(reports: list[Report], steps: int) -> Float[Array, " T"]:
    """Each key's σ, averaged over real queries, heads and the layers that have a key for each step.
    If none has, it is one σ for the case."""
    own = [each for each in reports if each.of_key.shape[-1] == steps]
    means = []
    for of_query, of_key, mask in own or reports:
        asks, seen = (None if mask is None else jnp.any(mask, a, keepdims=True) for a in (3, 2))
        sigma = _mean(of_query, asks, (2,)) * of_key
        means.append(_mean(sigma, seen, (0, 1) if own else (0, 1, 3)).ravel())
    return jnp.mean(jnp.stack(means), axis=0)


def _mean(x: Array, real: Array | None, axes: tuple[int, ...]) -> Array:
    real = jnp.broadcast_to(True if real is None else real, x.shape)
    count = jnp.maximum(jnp.sum(real, axes, x.dtype, keepdims=True), 1)
    return jnp.sum(x, axes, keepdims=True, where=real) / count
