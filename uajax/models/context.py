"""The context c of `EventAttention`: measurements pooled by head, being measured, and the rest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from uajax._runtime.arithmetic import held
from uajax.models.doubt import doubt
from uajax.models.listing import Listing
from uajax.models.unmeasured import PRESENCE
from uajax.ops import attend_segments
from uajax.ops.readout import STRIDE
from uajax.ops.segments import merge_so_far
from uajax.types import TIME_STEPS

# Each head's start, (a, b): the mean, the highest, the lowest, the last, the first, the late ones.
_STARTS = ((0, 0), (3, 3), (-3, 3), (0, 60), (0, -30), (0, 6))
HEADS = {"learnt": _STARTS, "fixed": _STARTS, "mean": _STARTS[:1]}
_HEAD_PRIOR = (1.5, 5.0, 10.0)  # the standard deviations of a, b and c around the start
BASIS = 4
_TAIL = 1.2

SIGMA_PER_DOUBT = 6.0
# Of μ, for each unit of doubt. It must outweigh what a head gives for being extreme or late, and it
# is so many σ that the noise undoes all of it once in 250 draws.
_DISCOUNT = 16.0
# Passing over one reading of many costs little, but a variable's only one may be a real extreme. So
# against the empty slot, the discount and σ are this much smaller.
_MILDER = 0.125
_EMPTY = 0.5  # the empty slot weighs as much as this many trusted readings

_FADING = 3.0  # how fast "lately" fades, in units of `Measurements.time`
_STATIC_GAIN = 2.0  # a static input has no heads to share its prior with
_TIME_KNOTS = np.linspace(0, 1, 13, dtype=np.float32) ** 2


class Shape(NamedTuple):
    """The sizes of a context's parts: pooled values, presence, static inputs and time."""

    variables: int
    heads: int
    statics: int
    static_width: int
    per_step: bool

    @property
    def _parts(self) -> list[tuple[int, ...]]:
        return [
            (self.variables, self.heads, BASIS),
            (self.variables, PRESENCE),
            (self.statics, self.static_width),
            ((len(_TIME_KNOTS) - 1) * self.per_step,),
        ]

    @property
    def size(self) -> int:
        """D."""
        return sum(int(np.prod(part)) for part in self._parts)

    def parts(self, array: Any) -> list[Any]:
        """The four parts of [N, D, ...], each in its own shape."""
        ends = np.cumsum([0, *(np.prod(part) for part in self._parts)])
        return [
            array[:, low:high].reshape(len(array), *part, *array.shape[2:])
            for low, high, part in zip(ends, ends[1:], self._parts, strict=False)
        ]

    def by_variable(
        self, c: Float[np.ndarray, "N W"], weights: Float[np.ndarray, "W C"]
    ) -> Float[np.ndarray, "N V C"]:
        """Each variable's part of wᵀc."""
        (pooled, presence, *_), own = self.parts(c), self.parts(weights[None])
        return np.einsum("nvhb,vhbc->nvc", pooled, own[0][0]) + np.einsum(
            "nvk,vkc->nvc", presence, own[1][0]
        )

    @property
    def gates(self) -> Int[np.ndarray, " D"]:
        """The variable whose trust multiplies each entry, or V for none."""
        return np.minimum(np.arange(self.size) // (self.heads * BASIS), self.variables)

    def groups(self, weights: int) -> Int[np.ndarray, "4 W"]:
        """A weight's prior variance is the product of a scale for each of its four groups: single
        or pair, its input, its head and its basis function. Groups are numbered as one list."""
        inputs, heads = self.variables + self.statics, self.heads + PRESENCE
        groups = np.tile([[1], [inputs + 1], [heads + 1], [BASIS + 1]], weights)
        groups[:, : self.size] = [[0], [inputs], [heads], [BASIS]]
        pooled, presence, static, _ = self.parts(groups[:, : self.size])
        pooled[1:] = np.indices(pooled.shape[1:])
        presence[1:3] = np.indices(presence.shape[1:]) + np.array([0, self.heads])[:, None, None]
        static[1] = self.variables + np.arange(self.statics)[:, None]
        return groups + np.cumsum([0, 2, inputs + 2, heads + 2])[:, None]


class Pooled(NamedTuple):
    """Attention over M measurements, at each of S steps: all T of them, or else one for the case.

    Attributes:
        context: Σ_i α_hi φ(u_i).
        trust: the share of a variable's attention that does not go to the empty slot.
        presence: whether, how often and how lately each variable was measured.
        values: φ(u).
        mu: the scores' means.
        sigma: their standard deviation.
        weights: α among the measurements of one step.
        own: the log-sum-exp of those measurements' scores.
        total: the same of all up to the step.
    """

    context: Float[Array, "N S V H B"]
    trust: Float[Array, "N S V"]
    presence: Float[Array, "N S V 3"]
    values: Float[Array, "M B"]
    mu: Float[Array, "M H"]
    sigma: Float[Array, " M"]
    weights: Float[Array, "M H"]
    own: Float[Array, "N S V H"]
    total: Float[Array, "N S V H"]

    def coverage(self, items: Listing) -> Float[Array, "N S V 4"]:
        """`presence` and the time, since few readings mean less early in a case than late."""
        time = jnp.log1p(TIME_STEPS * jax.nn.relu(items.now[:, : self.presence.shape[1]]))
        time = jnp.broadcast_to(time[..., None], self.trust.shape)
        return jnp.concatenate([self.presence, time[..., None]], axis=-1)

    def weights_at(self, steps: Int[Array, " N"], items: Listing) -> Float[Array, "M H"]:
        """α in each row's prediction at its last real step."""
        if self.own.shape[1] == 1:
            return self.weights
        row, own = items.row, items.measurements
        lead = self.own[row, own.step, own.variable] - self.total[row, steps[row], own.variable]
        return self.weights * jnp.exp(jnp.minimum(lead, 0))


def basis(u: Float[Array, " M"]) -> Float[Array, "M B"]:
    """φ(u): the score, its size, and how far it lies in each tail."""
    return jnp.stack([u, jnp.abs(u), jax.nn.relu(u - _TAIL), jax.nn.relu(-u - _TAIL)]).T


def pool_measurements(
    keys: Array | None,
    params: PyTree,
    items: Listing,
    starts: tuple[tuple[int, int], ...],
    noise_scale: float | Array,
    *,
    per_step: bool,
) -> Pooled:
    """Draw each head's attention within each variable. `keys` has one for each row, if any."""
    own, (rows, steps) = items.measurements, items.mask.shape
    variables, steps = len(params["heads"]), steps if per_step else 1
    # A step cannot know where its case will end, so there b is a rate and c is not used.
    t = own.time if per_step else own.time - 0.5
    prior = np.array(_HEAD_PRIOR, np.float32) * np.array([1, 1, not per_step], np.float32)
    start = np.pad(np.array(starts, np.float32), ((0, 0), (0, 1)))[None]
    heads = start + STRIDE * params["heads"] * prior[None, None]
    # One more head has no preference, so its mass is the number of readings that are believed.
    heads = jnp.pad(heads, ((0, 0), (0, 1), (0, 0)))
    harshness = np.array([[1] * len(starts) + [_MILDER]], np.float32)
    a, b, c = (held(part)[own.variable] for part in jnp.unstack(heads, axis=2))
    discount = sigma = jnp.zeros_like(t)
    if "doubt" in params:
        doubted = held(doubt(params["doubt"], own))
        discount, sigma = _DISCOUNT * doubted, SIGMA_PER_DOUBT * doubted
    elif "sigma" in params:
        sigma = jax.nn.softplus(params["sigma"])[own.variable]
    mu = a * own.score[:, None] + (b + c * t[:, None]) * t[:, None] - harshness * discount[:, None]
    values = basis(own.score)
    segments = ((own.step if per_step else 0) * rows + items.row) * variables + own.variable
    grid, count = (steps, rows, variables), steps * rows * variables
    pooled, weights, mass = attend_segments(
        None if keys is None else jax.vmap(jax.random.fold_in)(keys[items.row], items.rank),
        mu,
        harshness * sigma[:, None] * noise_scale,
        values,
        segments,
        count,
        mask=items.real,
        return_residual=True,
    )
    pooled, mass = pooled.reshape(*grid, -1, BASIS), mass.reshape(*grid, -1)
    pooled, total = merge_so_far(pooled, mass) if per_step else (pooled, mass)
    trust = jax.nn.sigmoid(total[..., -1] - float(np.log(_EMPTY)))

    number = jax.ops.segment_sum(items.real.astype(jnp.float32), segments, count).reshape(grid)
    latest = jax.ops.segment_max(jnp.where(items.real, own.time, -jnp.inf), segments, count)
    number, latest = jnp.cumsum(number, axis=0), jax.lax.cummax(latest.reshape(grid), axis=0)
    lately = 2 * jnp.exp(-_FADING * jax.nn.relu(items.now.T[:steps, :, None] - latest))
    presence = jnp.stack([jnp.minimum(number, 1), jnp.log1p(number), lately], axis=-1)
    by_step = (pooled[..., :-1, :], trust, presence, mass[..., :-1], total[..., :-1])
    pooled, trust, presence, mass, total = (part.swapaxes(0, 1) for part in by_step)
    return Pooled(pooled, trust, presence, values, mu[:, :-1], sigma, weights[:, :-1], mass, total)


def context(
    pooled: Pooled, items: Listing, static: Array | None, centre: Float[Array, " D"], shape: Shape
) -> tuple[Float[Array, "N S D"], Float[Array, "N S gates"]]:
    """c, and the gates by which its entries were multiplied after they were centred."""
    rows, steps = pooled.trust.shape[:2]
    usual = shape.parts(centre[None])[0][None]
    parts = [(pooled.context - usual) * pooled.trust[..., None, None], pooled.presence]
    if static is not None:
        static = _STATIC_GAIN * jnp.asarray(static, jnp.float32).reshape(rows, 1, -1)
        parts.append(jnp.broadcast_to(static, (rows, steps, static.shape[-1])))
    if shape.per_step:
        low, width = _TIME_KNOTS[None, None, :-1], np.diff(_TIME_KNOTS)[None, None]
        parts.append(jnp.clip((items.times[..., None] - low) / width, 0, 1))
    pools, *others = (part.reshape(rows, steps, -1) for part in parts)
    rest = jnp.concatenate(others, axis=-1) - centre[None, None, pools.shape[-1] :]
    gates = jnp.pad(pooled.trust, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    return jnp.concatenate([pools, rest], axis=-1), gates
