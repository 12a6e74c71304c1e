"""What is fitted to any trained model: a Gaussian around its weights, and a line on its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from uajax.core.posteriors import Posterior
from uajax.ops.laplace import mirrored_normal
from uajax.types import Output

_TERMS = ("logits", "bias", "contributions", "static_contributions", "output_noise")


class Fitted(NamedTuple):
    """Takes the place of a model's `params` in a state.

    Attributes:
        params: the model's own.
        root: for each of their leaves, None if it is fixed, or else its rows [*shape, P] of a
            square root of the covariance.
        line: the slope and shift of the logits.
        step: in one weight draw, how far each leaf lies from its mean.
    """

    params: PyTree
    root: list[Any] | None = None
    line: tuple[Any, Any] | None = None
    step: list[Any] | None = None


def as_fitted(params: PyTree) -> Fitted:
    """With nothing fitted, if it is a model's own."""
    return params if isinstance(params, Fitted) else Fitted(params)


@dataclass(frozen=True)
class Around:
    """A model's own posterior, and the Gaussian if one was fitted."""

    within: Posterior

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        if not isinstance(params, Fitted):
            return self.within.sample(key, number, params)
        drawn = Fitted(self.within.sample(key, number, params.params), line=params.line)
        if params.root is None:
            return drawn
        shape = jax.tree.leaves(params.root)[0].shape[-1:]
        epsilon = mirrored_normal(jax.random.fold_in(key, 2**31), number, shape)
        return drawn._replace(step=jax.tree.map(lambda rows: rows @ epsilon, params.root))


def of_chosen(
    function: Callable[[PyTree], Any], params: PyTree, marks: list[Any]
) -> tuple[Callable[[list[Any]], Any], list[Any]]:
    """`function` as one of the leaves whose mark is not None, and those leaves."""
    leaves, structure = jax.tree.flatten(params)

    def of(chosen: list[Any]) -> Any:
        merged = [old if new is None else new for old, new in zip(leaves, chosen, strict=True)]
        return function(jax.tree.unflatten(structure, merged))

    return of, [None if m is None else jnp.asarray(x) for x, m in zip(leaves, marks, strict=True)]


def apply_fitted(apply: Callable[[PyTree], Output], fitted: Fitted) -> Output:
    """The output in one draw. The model is made linear in the drawn weights, which changes nothing
    for a last layer; for an earlier one, it is the model that the curvature describes."""

    def terms(params: PyTree) -> tuple[dict[str, Any], Output]:
        output = apply(params)
        return {
            name: part for name in _TERMS if (part := getattr(output, name)) is not None
        }, output

    if fitted.step is None:
        found, output = terms(fitted.params)
    else:
        of, mean = of_chosen(terms, fitted.params, fitted.step)
        step = jax.tree.map(lambda part, like: part.astype(like.dtype), fitted.step, mean)
        found, change, output = jax.jvp(of, (mean,), (step,), has_aux=True)
        found = jax.tree.map(jnp.add, found, change)
    for name, term in found.items() if fitted.line else ():
        slope, shift = (jnp.broadcast_to(part, jnp.shape(term)) for part in fitted.line or ())
        found[name] = slope * term + (shift if name in ("logits", "bias") else 0)
    return output._replace(**found)


def with_line(params: PyTree, slope: ArrayLike, shift: ArrayLike) -> Fitted:
    """An ensemble's parameters whose logits are slope · logits + shift."""
    fitted, (slope, shift) = as_fitted(params), np.broadcast_arrays(slope, shift)
    shape = (len(jax.tree.leaves(params)[0]), *slope.shape)
    old_slope, old_shift = (np.asarray(part).T for part in fitted.line or (1.0, 0.0))
    line = slope[..., None] * old_slope, slope[..., None] * old_shift + shift[..., None]
    new_slope, new_shift = (np.broadcast_to(part.T, shape).astype(np.float32) for part in line)
    return fitted._replace(line=(new_slope, new_shift))
