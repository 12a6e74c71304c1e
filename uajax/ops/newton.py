"""Fitting logits that are linear in their weights: Newton's method, with the evidence setting the
prior. The first feature is a constant. Each logit has its own curvature and posterior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from uajax._runtime.sums import Chunks, LabelRows, call
from uajax.ops import laplace

# Of a row: its logits, those at the start of the step, its label, and where that is known.
LogLikelihood = Callable[[Array, Array, Array, Array], Array]
_Scale = tuple[Array, Array] | None  # a real outcome's freedom and least noise
_STEP_SIZES = np.array([1, 0.5, 0.2, 0.05, 0], np.float32)
_PROBES = 16
_ROUNDS = 2  # of the evidence, for each pass over the rows


class Prior(NamedTuple):
    """A weight's variance is its `base` times a factor from each of its K `groups`.

    Attributes:
        base: [C, F]. The constant's is ignored.
        groups: [K, C, F], numbers of factors. Those of the first kind are each a logit's own.
        firmness: [G], for `laplace.by_evidence`.
        widest: [C], the largest variance that the prior may give a logit.
        penalty: divides the variances that the evidence chose.
        signs: [C, F], 1 or −1 where a weight must have that sign, and else 0.
    """

    base: Float[Array, "C F"]
    groups: Int[Array, "K C F"]
    firmness: Float[Array, " G"]
    widest: Float[Array, " C"]
    penalty: Float[Array, ""]
    signs: Float[Array, "C F"]


class Linear(NamedTuple):
    """A fit.

    Attributes:
        weights: the posterior's mean.
        root: a square root of its covariance.
        variance: the prior's.
        factors: of the prior.
        curvature: of the loss, before `temper`.
        temper: what a label counts for, which is less than 1 where a subject's labels agree.
        freedom: the number of weights that the data determined, for each unit of the rows' weight.
        probes: a few draws from the posterior.
        loss: the mean negative log-likelihood.
    """

    weights: Float[Array, "C F"]
    root: Float[Array, "C F F"]
    variance: Float[Array, "C F"]
    factors: Float[Array, " G"]
    curvature: Float[Array, "C F F"]
    temper: Float[Array, ""]
    freedom: Float[Array, " C"]
    probes: Float[Array, "C F probes"]
    loss: Float[Array, ""]


class _Sums(NamedTuple):
    gradient: Float[Array, "C F"]
    curvature: Float[Array, "C F F"]
    apart: Float[Array, ""]  # squared gradients along the probes, row by row
    together: Float[Array, ""]  # and subject by subject
    weight: Float[Array, ""]


def derivatives(
    log_likelihood: LogLikelihood,
    logits: Float[Array, "N C"],
    y: Array,
    known: Array,
    weight: Float[Array, " N"],
) -> tuple[Float[Array, "N C"], Float[Array, "N C"]]:
    """Each row's weighted gradient of the log-likelihood in its logits, and its curvature."""

    def one(at: Array, y: Array, known: Array) -> tuple[Array, Array]:
        def gradient(point: Array) -> tuple[Array, Array]:
            return (found := jax.grad(log_likelihood)(point, at, y, known)), found

        hessian, slope = jax.jacfwd(gradient, has_aux=True)(at)
        return slope, jax.nn.relu(-jnp.diag(hessian))

    weight = weight[:, None]
    slope, bend = jax.vmap(one)(logits, y, known)
    return jnp.where(weight > 0, weight * slope, 0), jnp.where(weight > 0, weight * bend, 0)


def fit_linear(
    rows: Chunks,
    log_likelihood: LogLikelihood,
    prior: Prior,
    start: Float[Array, "C F"],
    *,
    steps: int,
    temper: Float[Array, ""] | float = 1.0,
    least_noise: Float[Array, ""] | None = None,
) -> Linear:
    """Take so many Newton `steps` from the weights `start`.

    A real outcome has a `least_noise`, and its second logit is the log of its scale. That variance
    is added to each squared residual, or the fit could pass through one label and shrink the scale
    there without end.
    """

    def step(number: Array, fit: Linear) -> Linear:
        arrays = fit.weights, None if least_noise is None else (fit.freedom[0], least_noise)
        sums = rows.total(_sums, *arrays, fit.probes, log_likelihood=log_likelihood)
        new = call(_newton_step, fit, sums, prior, number, number == steps - 1)
        values = rows.total(_along, *arrays, new.weights, log_likelihood=log_likelihood)
        return call(_best_step, fit.weights, new, values, sums.weight)

    count, width = start.shape
    square, probes = (np.zeros((count, width, last), "f4") for last in (width, _PROBES))
    factors, freedom = np.ones(len(prior.firmness), "f4"), np.zeros(count, "f4")
    first = start, square, prior.base, factors, square, temper * np.float32(1), freedom, probes
    return rows.repeat(step, steps, Linear._make((*first, np.float32(0))))


def _with_scale(log_likelihood: LogLikelihood, scale: _Scale) -> LogLikelihood:
    if scale is None:
        return log_likelihood
    freedom, least = scale

    def adjusted(logits: Array, at: Array, y: Array, known: Array) -> Array:
        # Residuals are too small by the weights fitted to them, and so would the scale be.
        more = freedom * (logits[-1] - at[-1]) - least * jnp.exp(-2 * logits[-1]) / 2
        return log_likelihood(logits, at, y, known) + more

    return adjusted


def _sums(
    rows: LabelRows, weights: Array, scale: _Scale, probes: Array, *, log_likelihood: LogLikelihood
) -> _Sums:
    log_likelihood = _with_scale(log_likelihood, scale)
    slope, bend = derivatives(log_likelihood, rows.x @ weights.T, rows.y, rows.known, rows.weight)
    gradient = slope.T @ rows.x
    along = slope[..., None] * jnp.einsum("nf,cfk->nck", rows.x, probes)
    by_subject = jax.ops.segment_sum(along, rows.subject, len(along))
    curvature = jax.lax.map(lambda bends: laplace.curvature(rows.x, bends), bend.T)
    return _Sums(gradient, curvature, jnp.sum(along**2), jnp.sum(by_subject**2), rows.weight.sum())


def _variance(prior: Prior, factors: Array) -> Array:
    return (prior.base * jnp.prod(factors[prior.groups], axis=0)).at[:, 0].set(0)


def _newton_step(fit: Linear, sums: _Sums, prior: Prior, number: Array, is_last: Array) -> Linear:
    """The best weights under the quadratic that these sums describe, and the prior for them."""
    agreement = jnp.where(sums.together > 0, sums.apart / sums.together, fit.temper)
    temper = jnp.minimum(agreement, 1)
    curvature = temper * sums.curvature
    pull = temper * sums.gradient + jnp.einsum("cfg,cg->cf", curvature, fit.weights)
    sizes = jnp.diagonal(curvature, axis1=1, axis2=2) / (curvature[:, :1, 0] + 1e-30)

    def solve(turn: Array, fit: Linear) -> Linear:
        variance = _variance(prior, fit.factors)
        excess = jnp.maximum(jnp.sum(variance * sizes, axis=1) / prior.widest, 1)
        factors = fit.factors / jnp.ones_like(fit.factors).at[prior.groups[0]].max(excess[:, None])
        penalty = jnp.where(is_last, jnp.maximum(prior.penalty, 1e-3), 1)
        variance = (_variance(prior, factors) / penalty).at[:, 0].set(100 * prior.widest)
        # A weight that takes the wrong sign is left out from then on.
        is_out = (prior.signs * fit.weights < 0) | ((prior.signs != 0) & (fit.variance == 0))
        variance = jnp.where(is_out, 0, variance)
        root = jax.vmap(laplace.posterior_root)(curvature, variance)
        weights = jnp.einsum("cfg,cg->cf", root, jnp.einsum("cfg,cf->cg", root, pull))
        gamma = laplace.determined(root, variance).at[:, 0].set(0)
        squares = (weights**2 / jnp.maximum(variance, 1e-30)).at[:, 0].set(0)
        for groups in prior.groups:
            found = laplace.by_evidence(factors, groups, squares, gamma, prior.firmness)
            change = (
                jnp.ones_like(factors).at[groups].set(jnp.clip(found / factors, 0.05, 20)[groups])
            )
            change = jnp.where(is_last, 1, jnp.clip(factors * change, 1e-8, 1e8) / factors)
            factors, squares = factors * change, squares / change[groups]
        freedom = jnp.minimum(gamma.sum(axis=1) / (temper * sums.weight), 0.9)
        return fit._replace(
            weights=weights, root=root, variance=variance, factors=factors, freedom=freedom
        )

    has_signs = jnp.any(prior.signs != 0)
    fit = jax.lax.fori_loop(0, jnp.where(is_last & ~has_signs, 1, _ROUNDS), solve, fit)
    noise = np.random.default_rng(0).standard_normal(fit.probes.shape[1:], np.float32)
    return fit._replace(curvature=sums.curvature, temper=temper, probes=fit.root @ noise)


def _along(
    rows: LabelRows, old: Array, scale: _Scale, new: Array, *, log_likelihood: LogLikelihood
) -> Float[Array, " sizes"]:
    log_likelihood = _with_scale(log_likelihood, scale)
    at, change = rows.x @ old.T, rows.x @ (new - old).T

    def gain(size: Array) -> Array:
        values = jax.vmap(log_likelihood)(at + size * change, at, rows.y, rows.known)
        return jnp.sum(rows.weight * values, where=rows.weight > 0)

    return jax.vmap(gain)(jnp.asarray(_STEP_SIZES))


def _best_step(old: Array, fit: Linear, values: Array, weight: Array) -> Linear:
    """The whole step, unless that overshoots. Near the top, rounding must not choose."""
    tried = jnp.where(fit.variance > 0, old + _STEP_SIZES[:, None, None] * (fit.weights - old), 0)
    squares = jnp.sum(tried**2 / jnp.maximum(fit.variance, 1e-30), axis=(1, 2))
    objective = jnp.nan_to_num(fit.temper * values - squares / 2, nan=-jnp.inf)
    best = jnp.argmax(objective >= objective.max() - 1e-3 * jnp.abs(objective.max()))
    return fit._replace(weights=tried[best], loss=-values[best] / weight)


def left_out(
    rows: LabelRows, fit: Linear, shaped: Float[Array, "C F G"], *, log_likelihood: LogLikelihood
) -> tuple[Float[Array, "N C"], Float[Array, "N C"]]:
    """Each row's logits had its subject been left out of the fit, and their posterior variance.

    It is one Newton step back, which along its direction allows for the curvature that goes too.
    `shaped` is a root of any further covariance of the weights, from labels that shaped the
    features.
    """
    logits = rows.x @ fit.weights.T
    slope, bend = derivatives(log_likelihood, logits, rows.y, rows.known, fit.temper * rows.weight)

    def by_subject(values: Array) -> Array:
        return jax.ops.segment_sum(values, rows.subject, len(values))[rows.subject]

    def one(of_logit: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        root, slope, bend = of_logit
        whitened = rows.x @ root
        posterior = whitened[:, : len(root)]
        direction = by_subject(slope[:, None] * whitened)
        change = jnp.sum(whitened * direction, axis=1)
        leverage = by_subject(bend * change**2) / (jnp.sum(direction**2, axis=1) + 1e-30)
        return change / (1 - jnp.minimum(leverage, 0.95)), jnp.sum(posterior**2, axis=1)

    roots = jnp.concatenate([fit.root, shaped], axis=2)
    change, variance = jax.lax.map(one, (roots, slope.T, bend.T))
    return logits - change.T, variance.T
