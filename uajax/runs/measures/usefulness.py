"""What acting on a risk achieves, and whether its level and spread are right.

`scored` is [N, 2]: each row's risk, and the threshold at or above which it raises an alert.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_NEWTON_STEPS = 12
_SETTLED = 0.01  # the error after a step is about its square
_EDGE = 1e-7


def _mean(values: Array, weights: Array | None, among: Array | float = 1.0) -> Array:
    counts = jnp.broadcast_to(among * (1.0 if weights is None else weights), values.shape)
    return jnp.sum(counts * values) / jnp.sum(counts)


def _alerts(scored: Float[Array, "N 2"]) -> Array:
    return (scored[:, 0] >= scored[:, 1]).astype(scored.dtype)


def sensitivity(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """The share of the positives that raise an alert."""
    return _mean(_alerts(scored), weights, labels)


def specificity(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """The share of the negatives that raise none."""
    return _mean(1 - _alerts(scored), weights, 1 - labels)


def ppv(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """The share of the alerts that are positives; NaN if there is none."""
    return _mean(labels, weights, _alerts(scored))


def net_benefit(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """(TP − FP · t / (1 − t)) / N, at the threshold t (Vickers and Elkin 2006)."""
    odds = scored[:, 1] / jnp.maximum(1 - scored[:, 1], _EDGE)
    return _mean(_alerts(scored) * (labels - (1 - labels) * odds), weights)


def observed_expected(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """The number of positives over the sum of the risks."""
    return _mean(labels, weights) / _mean(scored[:, 0], weights)


def calibration_slope(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """b in the logistic regression of y on a + b · logit(risk) (Cox 1958)."""
    logits = _logits(scored)
    x = jnp.stack([jnp.ones_like(logits), logits - jnp.mean(logits)])
    return 1 + _logistic(x, logits, labels, weights)[1]


def calibration_intercept(scored: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """a in that regression with b held at 1, which is calibration in the large."""
    return _logistic(jnp.ones_like(scored[None, :, 0]), _logits(scored), labels, weights)[0]


def _logits(scored: Array) -> Array:
    return jax.scipy.special.logit(jnp.clip(scored[:, 0], _EDGE, 1 - _EDGE))


def _logistic(x: Float[Array, "K N"], offset: Array, y: Array, weights: Array | None) -> Array:
    """The coefficients by Newton's method, from 0; NaN where the likelihood has no maximum."""
    counts = jnp.ones_like(y) if weights is None else weights

    def improve(old: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        p = jax.nn.sigmoid(offset + old[0] @ x)
        slope, bend = x @ (counts * (y - p)), (x * (counts * p * (1 - p))[None]) @ x.T
        step = jnp.linalg.solve(bend, slope)
        # A step that moves the logits by more than 2 or so can overshoot.
        size = jnp.sqrt(step**2 @ jnp.mean(x**2, axis=1))
        return old[0] + step / jnp.maximum(size / 2, 1), size, old[2] + 1

    start = jnp.zeros(len(x), y.dtype), jnp.ones((), y.dtype), jnp.int32(0)
    found, last, _ = jax.lax.while_loop(
        lambda old: (old[1] > _SETTLED) & (old[2] < _NEWTON_STEPS), improve, start
    )
    return jnp.where(last <= _SETTLED, found, jnp.nan)
