"""How the layers' σ reaches training and prediction, and how the noise scale reaches them.

Neither is among a model's arguments or results, and no side channel can carry an array across a
`scan` or a `jit`. So a layer gives both a name in the traced program, where it does nothing, and
`listen` runs that program with the scale filled in and the σ taken out.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PyTree

from uajax.errors import warn

_Result = TypeVar("_Result")
# For each call of a layer: each key's mean σ, and for how many cases and heads the key is real.
Heard = list[Float[Array, "*calls 2 S"]]

_SIGMA, _NOISE_SCALE = "uajax.sigma", "uajax.noise_scale"


class Report(NamedTuple):
    """One call of a layer: σ's factors for each query and key, and its mask if it has one."""

    of_query: Float[Array, "B N T 1"]
    of_key: Float[Array, "B N 1 S"]
    mask: Bool[Array, "#B #N #T #S"] | None


def report(call: Report) -> Array:
    """Hand in a layer's σ, and get the noise scale, which is 1 if nobody listens."""
    of_query, of_key, mask = call
    asks, seen = (True if mask is None else jnp.any(mask, a, keepdims=True) for a in (3, 2))
    sigma = _mean(of_query, asks, (2,))[0][:, :, None] * of_key
    checkpoint_name(jnp.stack(_mean(sigma, seen, (0, 1, 2))), _SIGMA)
    return checkpoint_name(jnp.ones((), jnp.float32), _NOISE_SCALE)


def _mean(x: Array, real: ArrayLike, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Of the real entries; and their number."""
    real = jnp.broadcast_to(real, x.shape)
    count = jnp.sum(real, axes, x.dtype)
    return jnp.sum(x, axes, where=real) / jnp.maximum(count, 1), count


def sigma_by_step(heard: Heard, steps: int) -> Float[Array, " T"]:
    """Each key's σ, averaged over real queries, heads and the layers that have a key for each step.
    If none has, it is one σ for the case."""
    calls = [each.reshape(-1, *each.shape[-2:]).swapaxes(0, 1) for each in heard]
    means = [sigma for sigma, _ in calls if sigma.shape[1] == steps] or [
        (jnp.sum(sigma * count, axis=1) / jnp.maximum(jnp.sum(count, axis=1), 1))[:, None]
        for sigma, count in calls
    ]
    return jnp.mean(jnp.concatenate(means), axis=0)


def listen(function: Callable[[], _Result], noise_scale: ArrayLike) -> tuple[_Result, Heard]:
    """The function's result under this noise scale, and what its layers reported."""
    if not _has_layers():  # which spares every other model a second trace
        result = function()
        if not _has_layers():  # the function itself may have imported them
            return result, []
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    leaves, heard = _run(program, noise_scale)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves), heard


def _has_layers() -> bool:
    return "uajax.layers.heads" in sys.modules


def _run(
    program: ClosedJaxpr, noise_scale: ArrayLike, *arguments: Array
) -> tuple[list[Array], Heard]:
    jaxpr, heard = program.jaxpr, []
    values = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *arguments], strict=True)
    )

    def read(atoms: Sequence[Var | Literal]) -> list[Array]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        results, more = _step(jaxpr, equation, noise_scale, read(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
        heard += more
    return [jnp.asarray(leaf) for leaf in read(jaxpr.outvars)], heard


def _step(
    jaxpr: Jaxpr, equation: JaxprEqn, noise_scale: ArrayLike, inputs: list[Array]
) -> tuple[Sequence[Array], Heard]:
    kind, params = equation.primitive.name, equation.params
    if _name(equation) == _SIGMA:
        return inputs, inputs
    if _name(equation) == _NOISE_SCALE:
        return [inputs[0] * jnp.asarray(noise_scale, jnp.float32)], []
    if _holds_a_layer(equation):
        if kind == "jit":
            return _run(params["jaxpr"], noise_scale, *inputs)
        if kind == "scan":
            return _scan(equation, noise_scale, inputs)
        if kind == "remat2":
            inner = partial(_run, ClosedJaxpr(params["jaxpr"], ()), noise_scale)
            return jax.checkpoint(inner, policy=params["policy"])(*inputs)
        warn(f"a layer inside a {kind} reports no σ, and ignores the noise scale")
    pairs = zip(equation.invars, inputs, strict=True)
    given = {atom: value for atom, value in pairs if isinstance(atom, Var)}
    alone = jaxpr.replace(constvars=[], invars=[*given], outvars=equation.outvars, eqns=[equation])
    return jax.core.eval_jaxpr(alone, (), *given.values()), []


def _scan(
    equation: JaxprEqn, noise_scale: ArrayLike, inputs: list[Array]
) -> tuple[Sequence[Array], Heard]:
    params, inner = equation.params, equation.params["jaxpr"].jaxpr
    # The arguments are shared, carried and stacked, and the results carried and stacked. Releases
    # of JAX record their numbers differently, but only the stacked ones have a further axis.
    carried = _unstacked(equation.outvars, inner.outvars)
    shared = _unstacked(equation.invars, inner.invars) - carried

    def body(carry: list[Array], x: PyTree) -> tuple[list[Array], PyTree]:
        results, heard = _run(params["jaxpr"], noise_scale, *inputs[:shared], *carry, *x)
        return results[:carried], (results[carried:], heard)

    start, xs = inputs[shared : shared + carried], inputs[shared + carried :]
    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    carry, stacked = jax.lax.scan(body, start, xs, **options)
    ys, heard = stacked
    return [*carry, *ys], heard


def _unstacked(outer: Sequence[Var | Literal], inner: Sequence[Var | Literal]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))  # type: ignore[attr-defined]


def _name(equation: JaxprEqn) -> str | None:
    return equation.params["name"] if equation.primitive.name == "name" else None


def _holds_a_layer(equation: JaxprEqn) -> bool:
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return _name(equation) == _SIGMA or any(map(_holds_a_layer, inner))
