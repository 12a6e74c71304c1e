"""Attention over each variable's own readings: c = Σ_i α_i φ(u_i), and how that splits again.

A *head* scores reading i by μ = a u_i + b t_i, from its normal score u and its time t, and
α = softmax(μ + log β) within the variable, where β is how far the reading is believed.

All of a variable's summary follows from sums Σ_i β_i x_i of each reading's `terms` x_i. Those do
not depend on the noise, so the draws share them; and a reading's contribution is linear in them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from uajax._runtime.arithmetic import asinh
from uajax.ops.series import pick, sums_at

# (a, b) of the mean, the highest, the lowest, the last, the first and the late readings.
HEADS = np.array([(0, 0), (4, 0), (-4, 0), (0, 60), (0, -60), (0, 6)], np.float32)
# φ(u) is the score, its size, and how far it lies in each tail. Each is the larger of two lines.
_LINES = np.array([(1, 0, 1, 0), (1, 0, -1, 0), (1, -1.2, 0, 0), (-1, -1.2, 0, 0)], np.float32)
BASIS = len(_LINES)
_ONE = np.array([(0, 1, 0, 1)], np.float32)
# After the heads, a summary has the mean jump, the standard deviation, the sum and the mean of the
# values; and then whether, how often and how lately the variable was measured.
OF_VALUES, OF_PRESENCE = 4, 3
MEASURED, COUNT = -3, -2
_PLAIN_TERMS = 8
_CONTRAST = 0.5
_FADING = 3.0
_NEVER = 1e6  # a time
_EVEN_SHARE = 0.05  # what every reading adds when a jump, a spread or a sum is shared out


class Readings(NamedTuple):
    """M readings.

    Attributes:
        place: which of the P pooled variables it is of; P or more for none.
        step: the first step whose prediction knows it.
        time: t, which runs from about 0 to about 1.
        score: u.
        amount: its value over its variable's usual size.
        offset: its distance from its variable's median, which unlike u is linear in the value.
        pair: 1 if it follows a reading of the same variable, unless either is a fault.
        jump: `pair` times the size of the change in u.
    """

    place: Int[Array, " M"]
    step: Int[Array, " M"]
    time: Float[Array, " M"]
    score: Float[Array, " M"]
    amount: Float[Array, " M"]
    offset: Float[Array, " M"]
    pair: Float[Array, " M"]
    jump: Float[Array, " M"]


class Terms(NamedTuple):
    """What pooling needs of M readings, before it is known how far each is believed.

    Attributes:
        mass: e^μ of each head.
        basis: φ(u), and 1.
        plain: 1, u, u², the amount and its size, the offset, the pair and the jump.
        cell: the reading's step and variable as one number, or the number of cells for none.
        ends: the latest time in each cell, and minus the earliest. μ counts time from them, so
            that e^μ stays in range.
    """

    mass: Float[Array, "M H"]
    basis: Float[Array, "M 5"]
    plain: Float[Array, "M 8"]
    cell: Int[Array, " M"]
    ends: Float[Array, "T P 2"]

    def sums(self, trust: Float[Array, " M"]) -> Float[Array, "T P W"]:
        """Σ β x within each step, where x is e^μ (φ(u), 1) for each head and then `plain`."""
        steps, count, _ = self.ends.shape
        of_heads = (trust[:, None] * self.mass)[:, :, None] * self.basis[:, None]
        sums = [
            sums_at(part, self.cell, steps * count + 1)[:-1].reshape(steps, count, -1)
            for part in (of_heads, trust[:, None] * self.plain)
        ]
        return jnp.concatenate(sums, axis=2)

    def few_sums(self, trust: Float[Array, " M"]) -> Float[Array, "T P W"]:
        """`sums` as a product of matrices, which for a few readings in many draws is quicker."""
        steps, count, _ = self.ends.shape
        shares = trust * (self.cell == jnp.arange(steps * count, dtype=jnp.int32)[:, None])
        return (shares @ self.values).reshape(steps, count, -1)

    @property
    def values(self) -> Float[Array, "M W"]:
        """x."""
        return jnp.c_[jax.lax.collapse(self.mass[:, :, None] * self.basis[:, None], 1), self.plain]

    def only(self, chosen: Int[Array, " K"]) -> "Terms":
        """Those of the chosen readings."""
        return Terms._make([*(pick(part, chosen) for part in self[:-1]), self.ends])


def _larger_line(u: Array, lines: np.ndarray) -> Array:
    return jnp.maximum(
        u[..., None] * lines[:, 0] + lines[:, 1], u[..., None] * lines[:, 2] + lines[:, 3]
    )


def basis(u: Float[Array, "*M"]) -> Float[Array, "*M B"]:
    """φ(u)."""
    return _larger_line(u, _LINES)


def terms(heads: Float[Array, "H 2"], readings: Readings, steps: int, count: int) -> Terms:
    """For so many steps, and `count` pooled variables."""
    real, cells = (readings.place < count) & (readings.step < steps), steps * count
    cell, t, u = (
        jnp.where(real, readings.step * count + readings.place, cells),
        readings.time,
        readings.score,
    )
    never = jnp.full((cells + 1, 2), -_NEVER, t.dtype).at[cell]
    ends = never.max(jnp.stack([t, -t], 1), mode="promise_in_bounds", wrap_negative_indices=False)
    latest, earliest = pick(ends, cell).T
    a, b = heads.T
    mu = a * u[:, None] + b * jnp.where(b >= 0, (t - latest)[:, None], (t + earliest)[:, None])
    plain = jnp.ones_like(u), u, u * u, readings.amount, jnp.abs(readings.amount), *readings[-3:]
    with_one = _larger_line(u, np.r_[_LINES, _ONE])
    return Terms(
        jnp.exp(mu), with_one, jnp.stack(plain, 1), cell, ends[:-1].reshape(steps, count, 2)
    )


_Running = tuple[Array, Array]  # sums, and their ends


def so_far(
    heads: Float[Array, "H 2"], sums: Float[Array, "T P W"], ends: Float[Array, "T P 2"]
) -> tuple[Float[Array, "T P W"], Float[Array, "T P 2"]]:
    """From the sums within each step, those over it and all before it. It is a running log-sum-exp,
    so the cost is linear in the steps."""
    b = jnp.pad(jnp.repeat(heads[:, 1], BASIS + 1), (0, _PLAIN_TERMS))
    later, earlier = jnp.where(b >= 0, b, 0), jnp.where(b < 0, b, 0)

    def merge(old: _Running, new: _Running) -> tuple[_Running, _Running]:
        both = jnp.maximum(old[1], new[1])
        first, second = (
            part * jnp.exp(later * (at - both)[:, :1] - earlier * (at - both)[:, 1:])
            for part, at in (old, new)
        )
        merged = first + second, both
        return merged, merged

    return jax.lax.scan(merge, (jnp.zeros_like(sums[0]), ends[0]), (sums, ends))[1]


def _parts(sums: Array) -> tuple[Array, Array, tuple[Array, ...]]:
    """Each head's Σ β e^μ φ and Σ β e^μ, and the plain sums."""
    of_heads = sums[..., :-_PLAIN_TERMS].reshape(
        *sums.shape[:-1], (sums.shape[-1] - _PLAIN_TERMS) // (BASIS + 1), BASIS + 1
    )
    return (
        of_heads[..., :BASIS],
        of_heads[..., BASIS:] + 1e-18,
        jnp.unstack(sums[..., -_PLAIN_TERMS:], axis=-1),
    )


def summarise(
    sums: Float[Array, "T P W"], ends: Float[Array, "T P 2"], now: Float[Array, " T"]
) -> Float[Array, "T P entries"]:
    """Each variable's summary at each time `now`. What follows its values is 0 if it has none."""
    weighted, mass, (number, total, squares, amount, _, offset, pairs, jumps) = _parts(sums)
    measured, share = jnp.minimum(number, 1), 1 / (number + 1e-12)
    spread = jnp.sqrt(jax.nn.relu(squares * share - (total * share) ** 2) + 1e-3)
    of_values = 2 * jumps / jnp.maximum(pairs, 1), 2 * spread, asinh(amount), offset * share
    values = jnp.concatenate([jax.lax.collapse(weighted / mass, 2), jnp.stack(of_values, -1)], -1)
    lately = 2 * measured * jnp.exp(-_FADING * jax.nn.relu(now[:, None] - ends[..., 0]))
    presence = jnp.stack([measured, jnp.log(1 + number), lately], axis=-1)
    return jnp.concatenate([values * measured[..., None], presence], axis=-1)


def contrasts(heads: int) -> Float[np.ndarray, "entries entries"]:
    """The matrix that replaces each head but the first by its difference from the first, which
    removes most of their correlation. It leaves the rest of a summary alone."""
    mixing = np.eye(heads, dtype=np.float32)
    mixing[0, 1:] = -1
    mixing[:, 1:] *= _CONTRAST
    whole = np.eye(heads * BASIS + OF_VALUES + OF_PRESENCE, dtype=np.float32)
    whole[: heads * BASIS, : heads * BASIS] = np.kron(mixing, np.eye(BASIS))
    return whole


def attention(
    terms: Terms, trust: Float[Array, " M"], sums: Float[Array, "P W"]
) -> Float[Array, " M"]:
    """α, averaged over the heads, for terms of one step."""
    shares = jnp.pad(1 / _parts(sums)[1][..., 0], ((0, 1), (0, 0)))
    return trust * jnp.mean(terms.mass * pick(shares, terms.cell), axis=1)


def contributions(
    terms: Terms,
    trust: Float[Array, " M"],
    sums: Float[Array, "P W"],
    summary: Float[Array, "P entries"],
    centre: Float[Array, "P entries"],
    slopes: Float[Array, "P entries C"],
) -> Float[Array, "M C"]:
    """Each reading's part of gᵀ(summary − centre), over the entries that follow values.

    Of a head that is α_i (φ(u_i) − centre) · g. The jump, the spread and the sum are shared in
    proportion to what each reading adds to them.
    """
    _, mass, plain = _parts(sums)
    number, total, squares, _, size, _, _, jumps = (part[:, None] for part in plain)
    width, measured = mass.shape[1] * BASIS, summary[:, MEASURED, None]
    g = (measured[..., None] * slopes[:, :width]).reshape(*mass.shape[:2], BASIS, -1) / mass[
        ..., None
    ]
    usual = jnp.sum(g * centre[:, :width].reshape(*g.shape[:3], 1), axis=2, keepdims=True)
    of_heads = jax.lax.collapse(jnp.concatenate([g, -usual], axis=2), 1, 3)

    whole = ((summary - measured * centre)[..., None] * slopes)[:, width:]
    even, mean = _EVEN_SHARE * number + 1e-30, total / (number + 1e-12)
    jump, amount = whole[:, 0] / (jumps + even), whole[:, 2] / (size + even)
    spread = whole[:, 1] / (squares - 2 * mean * total + mean**2 * number + even)
    offset = measured * slopes[:, width + 3] / (number + 1e-12)
    each = (
        _EVEN_SHARE * (jump + spread + amount)
        + mean**2 * spread
        - centre[:, width + 3, None] * offset
    )
    rest = each, -2 * mean * spread, spread, 0 * each, amount, offset, 0 * each, jump
    factors = jnp.pad(jnp.concatenate([of_heads, jnp.stack(rest, 1)], 1), ((0, 1), (0, 0), (0, 0)))

    def add(found: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
        return found + term[0][:, None] * pick(term[1], terms.cell), None

    # A term at a time: gathering all factors for every reading would take W times the memory.
    start = jnp.zeros((trust.shape[0], slopes.shape[2]), trust.dtype)
    return trust[:, None] * jax.lax.scan(add, start, (terms.values.T, factors.swapaxes(0, 1)))[0]
