"""Choosing the default model's prototypes among the embedded rows, by sums over chunks."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from uajax._runtime.sums import Chunks, LabelRows, call
from uajax.ops import prototypes
from uajax.ops.series import mix

_PROTOTYPES = 768
_NEIGHBOURS = 10  # subjects in a prototype, so that none is one patient's record


def choose_prototypes(key: Array, rows: Chunks, width: int) -> dict[str, Array]:
    """Each is the mean of the ten subjects nearest to a random row."""
    count = max(min(_PROTOTYPES, rows.size // 2), 1)
    salt = call(_salt, key)
    _, seeds, labelled = rows.total(_seeds, salt, merge=_first_seeds, count=count, width=width)
    nearest = rows.total(_nearest, seeds, merge=_nearest_of_both)
    return call(_centres, rows.total(_members, seeds, nearest), labelled)


def _salt(key: Array) -> Array:
    return jax.random.bits(key, dtype=jnp.uint32)


def _seeds(rows: LabelRows, salt: Array, *, count: int, width: int) -> tuple[Array, Array, Array]:
    luck = jnp.where(rows.weight > 0, (mix(rows.tag, salt) >> 8).astype(jnp.float32), -1)
    luck, chosen = jax.lax.top_k(jnp.pad(luck, (0, count), constant_values=-1), count)
    return luck, rows.x[chosen, :width], jnp.sum(rows.weight > 0)


def _first_seeds(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    xp = first[0].__array_namespace__()
    luck, seeds = (xp.concatenate(pair) for pair in zip(first[:2], second[:2], strict=True))
    chosen = xp.argsort(-luck, stable=True)[: len(first[0])]
    return luck[chosen], seeds[chosen], first[2] + second[2]


def _by_subject(rows: LabelRows, seeds: Array) -> tuple[Array, Array]:
    """Each row's distance from each seed, and each subject's least."""
    apart = prototypes.distances(rows.x[:, : seeds.shape[1]], seeds)
    apart = jnp.where(rows.weight[:, None] > 0, apart, 1e30)
    return apart, jnp.minimum(jax.ops.segment_min(apart, rows.subject, len(apart)), 1e30)


def _nearest(rows: LabelRows, seeds: Array) -> Float[Array, "M 11"]:
    least = jnp.pad(_by_subject(rows, seeds)[1].T, ((0, 0), (0, _NEIGHBOURS)), constant_values=1e30)
    return -jax.lax.top_k(-least, _NEIGHBOURS + 1)[0]


def _nearest_of_both(first: Array, second: Array) -> Array:
    xp = first.__array_namespace__()
    return xp.sort(xp.concatenate([first, second], axis=1), axis=1)[:, : first.shape[1]]


def _members(rows: LabelRows, seeds: Array, nearest: Array) -> Float[Array, "M sums"]:
    apart, least = _by_subject(rows, seeds)
    # The tenth fades into the eleventh, so that rounding cannot make a prototype jump.
    tenth, next_one = nearest[:, -2], jnp.minimum(nearest[:, -1], 1e6)
    share = jnp.clip((next_one + 1e-3 - apart) / (jnp.abs(next_one - tenth) + 1e-3), 0, 1)
    share = jnp.where(tenth > 1e6, apart < 1e6, share) * (apart <= least[rows.subject])
    return share.T @ jnp.pad(rows.x[:, : seeds.shape[1]], ((0, 0), (0, 1)), constant_values=1)


def _centres(sums: Array, labelled: Array) -> dict[str, Array]:
    active = (jnp.arange(len(sums)) < labelled // 2).astype(jnp.float32)
    centres = active[:, None] * sums[:, :-1] / jnp.maximum(sums[:, -1:], 1e-30)
    return {"prototypes": centres, "whitening": prototypes.whitening(centres, active)}
