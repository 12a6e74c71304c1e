"""The variables that are too many to pool, such as thousands of codes: each reading adds a term of
its own to the logit. Cost and memory follow the readings, whatever the number of codes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from uajax._runtime.sums import Chunks, call
from uajax.ops.newton import LogLikelihood, derivatives
from uajax.ops.series import Series

FEATURES = 3
FOLDS = 5
_STEPS = 40
_START = 0.1  # the prior's variance
_FIRMNESS = 2.0


class Codes(NamedTuple):
    """M readings: their variable, the step that first knows them, and their features."""

    variable: Int[Array, "*N M"]
    step: Int[Array, "*N M"]
    features: Float[Array, "*N M 3"]

    def logits(self, weights: Float[Array, "V 3 K"], steps: int) -> Float[Array, "T K"]:
        """One case's sum of terms at each step."""
        return jnp.cumsum(jax.ops.segment_sum(self.terms(weights), self.step, steps), axis=0)

    def terms(self, weights: Float[Array, "V 3 K"]) -> Float[Array, "M K"]:
        """Each reading's."""
        return jnp.sum(self.features[..., None] * weights[self.variable], axis=-2)


def features(
    series: Series, score: Float[Array, " M"], used: Bool[Array, " M"], *, causal: bool
) -> Float[Array, "M 3"]:
    """Terms that add up to whether a code occurs, the log of its count, and its mean normal score.
    If `causal`, each score is divided by the count so far."""
    place = jnp.arange(score.shape[0], dtype=jnp.int32)
    rank = place - jax.lax.cummax(jnp.where(series.first, place, 0))
    ends = jnp.where(series.neighbour(place, 1)[1], score.shape[0], place)
    count = rank + 1 + (0 if causal else jax.lax.cummin(ends, reverse=True) - place)
    more = jnp.log((rank + 1) / jnp.maximum(rank, 1))
    found = jnp.stack([series.first, more, score / count], axis=1).astype(jnp.float32)
    return jnp.where(used[:, None], found, 0)


class CodedCases(NamedTuple):
    """Cases' codes, their labels [N, T, ...] as rows, and the fold that each is held out of."""

    codes: Codes
    y: Array
    known: Array
    weight: Float[Array, "N T"]
    fold: UInt32[Array, " N"]


class CodeFit(NamedTuple):
    """Fits that each leave out a fold, and last the one to all cases.

    The last row is the constant's. `variance` is the prior's, and `curvature` only the diagonal of
    the loss's.
    """

    weights: Float[Array, "rows 3 folds C"]
    variance: Float[Array, "rows 3 folds C"]
    curvature: Float[Array, "rows 3 folds C"]
    gradient: Float[Array, "rows 3 folds C"]
    direction: Float[Array, "rows 3 folds C"]

    @property
    def spread(self) -> Float[Array, "rows 3 folds C"]:
        """The posterior's standard deviation."""
        return jax.lax.rsqrt(self.curvature + 1 / self.variance)


def fit_codes(
    cases: Chunks, log_likelihood: LogLikelihood, variables: int, bias: Float[Array, " C"]
) -> CodeFit:
    """By preconditioned conjugate gradients. The evidence gives each code a prior of its own, so
    that a few may matter much."""

    def step(number: Array, fit: CodeFit) -> CodeFit:
        sums = cases.total(_sums, fit.weights, log_likelihood=log_likelihood)
        fit = call(_new_direction, fit, *sums, number)
        bend = cases.total(_bend, fit.weights, fit.direction, log_likelihood=log_likelihood)
        return call(_advance, fit, bend)

    return cases.repeat(step, _STEPS, call(_start, bias, variables=variables))


def _start(bias: Array, *, variables: int) -> CodeFit:
    zeros = jnp.zeros((variables + 1, FEATURES, FOLDS + 1, len(bias)), jnp.float32)
    return CodeFit(zeros.at[-1, 0].set(bias), (zeros + _START).at[-1].set(1e4), zeros, zeros, zeros)


def _logits(cases: CodedCases, weights: Array) -> Float[Array, "N T folds C"]:
    flat, steps = jax.lax.collapse(weights, 2), cases.weight.shape[1]
    found = jax.vmap(lambda codes: codes.logits(flat, steps))(cases.codes) + flat[-1, 0]
    return found.reshape(*cases.weight.shape, *weights.shape[2:])


def _derivatives(
    cases: CodedCases, weights: Array, log_likelihood: LogLikelihood
) -> tuple[Array, Array]:
    def one_fold(logits: Array, fold: Array) -> tuple[Array, Array]:
        weight = cases.weight * (cases.fold != fold)[:, None]
        # A case's steps say much the same, so together they count as one label.
        weight /= jnp.maximum(jnp.sum(weight > 0, axis=1, keepdims=True), 1)
        flat = jax.tree.map(
            lambda leaf: jax.lax.collapse(leaf, 0, 2), (logits, cases.y, cases.known, weight)
        )
        found = derivatives(log_likelihood, *flat)
        return found[0].reshape(logits.shape), found[1].reshape(logits.shape)

    folds = jnp.arange(FOLDS + 1, dtype=jnp.uint32)
    return jax.vmap(one_fold, (2, 0), 2)(_logits(cases, weights), folds)


def _sums(
    cases: CodedCases, weights: Array, *, log_likelihood: LogLikelihood
) -> tuple[Array, Array]:
    slope, bend = _derivatives(cases, weights, log_likelihood)
    squared = cases._replace(codes=cases.codes._replace(features=cases.codes.features**2))
    (gradient,), (curvature,) = (
        jax.vjp(lambda w, coded=coded: _logits(coded, w), weights)[1](values)
        for coded, values in ((cases, slope), (squared, bend))
    )
    return gradient, curvature


def _new_direction(fit: CodeFit, gradient: Array, curvature: Array, number: Array) -> CodeFit:
    gamma = (curvature * fit.variance / (1 + curvature * fit.variance))[:-1]
    squares = fit.weights[:-1] ** 2
    level = (squares.sum(axis=0) + _START) / (gamma.sum(axis=0) + 1)
    of_code = (squares + _FIRMNESS * level) / (gamma + _FIRMNESS)
    is_due = (number % 4 == 3) & (number < _STEPS - 6)
    variance = jnp.where(is_due, fit.variance.at[:-1].set(jnp.clip(of_code, 1e-8, 9)), fit.variance)
    gradient -= fit.weights / variance
    inverse = 1 / (curvature + 1 / variance)
    keep = _dot(inverse * gradient, gradient - fit.gradient) / (
        _dot(inverse * fit.gradient, fit.gradient) + 1e-20
    )
    direction = inverse * gradient + jnp.where(is_due, 0, jnp.clip(keep, 0, 2)) * fit.direction
    return CodeFit(fit.weights, variance, curvature, gradient, direction)


def _dot(first: Array, second: Array) -> Float[Array, "folds 1"]:
    return jnp.sum(first * second, axis=(0, 1, 3))[:, None]


def _bend(
    cases: CodedCases, weights: Array, direction: Array, *, log_likelihood: LogLikelihood
) -> tuple[Array, Array]:
    change = _logits(cases, direction)
    bend = _derivatives(cases, weights, log_likelihood)[1]
    return _dot(bend, change**2), _dot(bend, change**4)


def _advance(fit: CodeFit, bends: tuple[Array, Array]) -> CodeFit:
    bend, fourth = bends
    size = _dot(fit.gradient, fit.direction) / (
        bend + _dot(fit.direction**2, 1 / fit.variance) + 1e-20
    )
    # The quadratic holds only while the logits move by about one.
    size /= jnp.maximum(jnp.abs(size) * jnp.sqrt(fourth / (bend + 1e-20)), 1)
    return fit._replace(weights=fit.weights + size * fit.direction)
