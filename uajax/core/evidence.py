"""The Laplace posterior of a linear readout, with the prior's scales set by the evidence.

In units of the prior, an output's precision is I + U diag(λ) Uᵀ. All outputs share the basis U,
which subspace iteration keeps on the stiffest directions, so a step's cost is linear in the rows,
the weights and the outputs. This runs on the host: it is a few large products, with no compiling.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from uajax._runtime.threads import blas_threads
from uajax.core.features import Features
from uajax.likelihoods import Likelihood, widest_prior

_PULL = 2.0  # weights' worth of evidence that a group's scale is 1
_DAMPING = 0.1
_BIAS_PRECISION = 0.01
_ITERATIONS = 8
_MOST_LEVERAGE = 0.9


class Design(NamedTuple):
    """The labelled rows that a readout is fitted to or scored on.

    Attributes:
        features: less the posterior's `mean`.
        y: the labels, 0 where unknown.
        known: where they are known.
        weights: each row's weight in the fit; 0 for a row that is only scored.
        subjects: numbered from 0. A subject's rows are not independent.
    """

    features: Features
    y: np.ndarray
    known: Bool[np.ndarray, "N ..."]
    weights: Float[np.ndarray, " N"]
    subjects: Int[np.ndarray, " N"]


class Readout(NamedTuple):
    """The mean weights in the features' units, the logits at the features' mean, and the
    `posterior` that `ops.readout.Laplace` describes."""

    weights: Float[np.ndarray, "W C"]
    bias: Float[np.ndarray, " C"]
    posterior: PyTree


class Logits(NamedTuple):
    """Each row's logits under the posterior."""

    mean: Float[np.ndarray, "N C"]
    variance: Float[np.ndarray, "N C"]


class Fitter:
    """Newton and evidence steps on one design, whose features it recentres in place."""

    def __init__(
        self, design: Design, likelihood: Likelihood, is_scalar: bool, groups: np.ndarray
    ) -> None:
        self.design, self.groups = design, groups
        self._options: dict[str, Any] = {"likelihood": likelihood, "is_scalar": is_scalar}

    def _call(self, function: PyTree, logits: Logits) -> tuple[np.ndarray, ...]:
        """At two points that have the logits' mean and variance. Rows are padded to few sizes."""
        rows, outputs = logits.mean.shape
        signs = np.random.default_rng(0).choice(np.array([-1, 1], "f4"), (rows, outputs))
        step = signs * np.sqrt(logits.variance)
        points = np.stack([logits.mean + step, logits.mean - step], axis=1).astype(np.float32)
        index = np.arange(max(1 << (rows - 1).bit_length(), 512)) % rows
        result = function(
            points[index], self.design.y[index], self.design.known[index], **self._options
        )
        return tuple(np.asarray(part)[:rows] for part in result)

    def log_probs(self, logits: Logits) -> np.ndarray:
        """[N]: the log of each row's mean probability."""
        first, second = self._call(_slopes, logits)[0].T
        return np.logaddexp(first, second) - np.log(2)

    def surprise(self, classes: int | None) -> np.ndarray:
        """[N]: the size of each row's gradient at the logits that fit all labels alike."""
        _, y, known, *_ = self.design
        base = self._options["likelihood"].base_logits(
            jnp.asarray(y), jnp.asarray(known, "float32"), classes
        )
        mean = np.tile(np.asarray(base).reshape(-1), (len(y), 1))
        return np.linalg.norm(self._call(_slopes, Logits(mean, 0 * mean))[1], axis=1) + 1e-6

    def step(self, readout: Readout, variance: np.ndarray | None) -> tuple[Readout, np.ndarray]:
        """The posterior for the present prior, and each row's variance under it."""
        x, weights, own = (
            self.design.features,
            self.design.weights[:, None],
            dict(readout.posterior),
        )
        mean = x.times(readout.weights) + readout.bias
        if variance is None:
            variance = self._variances(own, self._projected(own))[0] * own["basis"].any()
        logits = Logits(mean, variance)
        slope, bend = self._call(_slopes, logits)[1], weights * self._call(_bends, logits)[0]
        shared = (
            np.mean(bend / (bend.mean(axis=0) + 1e-30), axis=1, keepdims=True) + 1e-12 * weights
        )
        # Centred like this, the features are independent of the bias under the posterior.
        shift = x.weighted_sum(shared[:, 0]) / shared.sum()
        x.subtract(shift)
        own["mean"] = own["mean"] + shift

        own["scale"] = np.sqrt(
            np.prod(own["relevance"][self.groups], axis=0)[:, None] * own["level"]
        )
        scale = own["scale"][:, :1] / np.sqrt(own["level"][0])
        # Where labels can be told apart perfectly, the evidence would widen the prior for ever.
        prior = x.column_squares(weights[:, 0] / weights.sum()) @ own["scale"] ** 2
        narrower = np.minimum(widest_prior(self._options["likelihood"]) / (prior + 1e-30), 1)
        own["level"], own["scale"] = own["level"] * narrower, own["scale"] * np.sqrt(narrower)
        basis = own["basis"]
        if not basis.any():
            basis = np.random.default_rng(0).standard_normal(basis.shape, np.float32)
        basis = _orthonormal(scale * x.gram_times(shared, scale * basis))
        projected = x.times(scale * basis)
        rotation = _eigenvectors(projected.T @ (shared * projected))
        own["basis"], projected = basis @ rotation, projected @ rotation

        curvature = (projected**2).T @ bend * own["level"]
        own["temper"] = self._temper(
            projected, slope, own["level"] / (1 + own["temper"] * curvature)
        )
        own["curvature"] = own["temper"] * curvature
        own["bias_spread"] = (own["temper"] * bend.sum(axis=0) + _BIAS_PRECISION) ** -0.5
        self._bend = own["temper"] * bend
        variance = self._variances(own, projected)[0]
        readout = Readout(readout.weights, readout.bias + shift @ readout.weights, own)
        return self._climb(readout, Logits(mean, variance)), variance

    def _temper(self, projected: np.ndarray, slope: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """What a row counts for. Where a subject's rows pull the weights the same way, they say
        less than so many independent ones; the sandwich variance tells how much less."""
        weights, subjects = self.design.weights, self.design.subjects
        if subjects.max() + 1 == len(subjects) and np.isin(weights, (0, 1)).all():
            return np.ones((), np.float32)
        alone = weights @ np.sum(slope**2 * (projected**2 @ spread), axis=1)
        together = sum(
            np.sum(self._by_subject((weights * own)[:, None] * projected) ** 2 @ spread[:, c])
            for c, own in enumerate(slope.T)
        )
        return np.clip(
            (alone + 1e-30) / (together + 1e-30), 0, 1 / weights[weights > 0].min()
        ).astype(np.float32)

    def _by_subject(self, values: np.ndarray) -> np.ndarray:
        from scipy.sparse import csc_array

        subjects = self.design.subjects
        ones = np.ones(len(subjects), np.float32)
        return csc_array((ones, subjects, np.arange(len(subjects) + 1))) @ values

    def _projected(self, own: PyTree) -> np.ndarray:
        return self.design.features.times(
            own["scale"][:, :1] / np.sqrt(own["level"][0]) * own["basis"]
        )

    def _variances(self, own: PyTree, projected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each row's logits; and the part from outside the basis, where the prior holds."""
        x, scale = self.design.features, own["scale"][:, 0] ** 2 / own["level"][0]
        outside = np.maximum(x.row_squares(scale) - np.sum(projected**2, axis=1), 0)
        outside = outside[:, None] * own["level"] + own["bias_spread"] ** 2
        return projected**2 @ (own["level"] / (1 + own["curvature"])) + outside, outside

    def _climb(self, readout: Readout, logits: Logits) -> Readout:
        """The mean that maximises the ELBO. In the posterior's own units that is nearly a sphere,
        so L-BFGS's first step there is Newton's."""
        from scipy.optimize import minimize

        x, own = self.design.features, readout.posterior
        weights, start = own["temper"] * self.design.weights, readout.weights / own["scale"]
        shrink = (1 + own["curvature"]) ** -0.5 - 1

        def root(v: np.ndarray) -> np.ndarray:
            return v + own["basis"] @ (shrink * (own["basis"].T @ v))

        def moved(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            step = flat.astype(np.float32).reshape(-1, start.shape[1])
            return start + root(step[1:]), readout.bias + own["bias_spread"] * step[0]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            w, bias = moved(flat)
            mean = x.times(own["scale"] * w) + bias
            value, slope = self._call(_slopes, logits._replace(mean=mean))
            slope = weights[:, None] * slope
            prior = (np.sum(w**2, dtype=float) + _BIAS_PRECISION * bias @ bias) / 2
            gradient = [
                own["bias_spread"] * (_BIAS_PRECISION * bias - slope.sum(axis=0)),
                root(w - own["scale"] * x.weighted_sum(slope)),
            ]
            total = prior - weights.astype(float) @ value.mean(axis=1)
            return np.nan_to_num(total, nan=1e30, posinf=1e30), np.vstack(gradient).ravel().astype(
                float
            )

        zeros, options = (
            np.zeros(start.size + start.shape[1]),
            {"maxiter": _ITERATIONS, "ftol": 1e-6},
        )
        with np.errstate(all="ignore"):  # a line search may try a step that overflows
            w, bias = moved(minimize(loss, zeros, jac=True, method="L-BFGS-B", options=options).x)
        return Readout(own["scale"] * w, bias, own)

    def reweigh(self, readout: Readout) -> Readout:
        """MacKay's update after a `step`: a group's variance is multiplied by its weights' sum of
        squares, in units of the prior, over the number of them that the data determines."""
        own, x = readout.posterior, self.design.features
        squares, curvature = own["basis"] ** 2, own["curvature"]
        whole = np.stack([x.column_squares(bend) for bend in self._bend.T], axis=1)
        # Outside the basis λ is small, so λ / (1 + λ) is about λ.
        outside = np.maximum(whole * own["scale"] ** 2 - squares @ curvature, 0)
        determined = squares @ (curvature / (1 + curvature)) + outside / (1 + outside)
        fit, relevance = (readout.weights / own["scale"]) ** 2, own["relevance"].copy()
        for depth, groups in enumerate(self.groups):
            ids = np.unique(groups)
            size, count = (np.bincount(groups, part.sum(axis=1))[ids] for part in (fit, determined))
            pull = _PULL / relevance[ids] if depth else _DAMPING
            factor = np.ones_like(relevance)
            factor[ids] = (size + pull) / (count + (_PULL if depth else _DAMPING))
            relevance, fit = relevance * factor, fit / factor[groups][:, None]
        level = own["level"]
        if len(level) > 1:
            level = (level * fit.sum(axis=0) + _DAMPING) / (determined.sum(axis=0) + _DAMPING)
        return readout._replace(posterior={**own, "relevance": relevance, "level": level})

    def left_out(self, readout: Readout) -> Logits:
        """Each row's logits had its subject not been trained on, by one Newton step back."""
        x, own = self.design.features, readout.posterior
        projected = self._projected(own)
        variance, outside = self._variances(own, projected)
        logits = Logits(x.times(readout.weights) + readout.bias, variance)
        weights, subjects = own["temper"] * self.design.weights[:, None], self.design.subjects
        slope, bend = (
            weights * self._call(_slopes, logits)[1],
            weights * self._call(_bends, logits)[0],
        )
        pull = outside * slope
        for c, spread in enumerate((own["level"] / (1 + own["curvature"])).T):
            step = self._by_subject(slope[:, c, None] * projected) * spread
            pull[:, c] += np.einsum("nr,nr->n", projected, step[subjects])
        leverage = self._by_subject(bend * pull**2) / (self._by_subject(slope * pull) + 1e-30)
        rest = 1 - leverage.clip(0, _MOST_LEVERAGE)[subjects]
        return Logits(logits.mean - pull / rest, variance / rest)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    from scipy.linalg import qr

    with blas_threads(0):
        return qr(columns[:, ::-1], mode="economic", check_finite=False)[0]


def _eigenvectors(matrix: np.ndarray) -> np.ndarray:
    with blas_threads(0):
        return np.linalg.eigh(matrix)[1]


def _log_prob(
    likelihood: Likelihood, is_scalar: bool, logits: Array, y: Array, known: Array
) -> Array:
    return jnp.sum(likelihood.log_prob(logits[0] if is_scalar else logits, y), where=known)


@partial(jax.jit, static_argnames=("likelihood", "is_scalar"))
def _slopes(
    points: Float[Array, "N 2 C"], y: Array, known: Array, likelihood: Likelihood, is_scalar: bool
) -> tuple[Array, Array]:
    """log p at each point, and its gradient averaged over them."""
    one = jax.value_and_grad(partial(_log_prob, likelihood, is_scalar))
    value, slope = jax.vmap(jax.vmap(one, (0, None, None)))(points, y, known)
    return value, slope.mean(axis=1)


@partial(jax.jit, static_argnames=("likelihood", "is_scalar"))
def _bends(
    points: Float[Array, "N 2 C"], y: Array, known: Array, likelihood: Likelihood, is_scalar: bool
) -> tuple[Array]:
    """The diagonal of −log p's Hessian, averaged over the points."""

    def one(row: tuple[Array, Array, Array]) -> Array:
        hessian = jax.vmap(jax.hessian(partial(_log_prob, likelihood, is_scalar)), (0, None, None))(
            *row
        )
        return jax.nn.relu(-jnp.diagonal(hessian, axis1=1, axis2=2)).mean(axis=0)

    return (jax.lax.map(one, (points, y, known), batch_size=512),)
