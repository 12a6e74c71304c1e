"""Reading one case with what was learnt of the variables, and drawing how far each reading is
believed: β = sigmoid(z), z = μ + σ ε."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from uajax.ops import doubt, pooling, series
from uajax.ops.attention import reparameterise
from uajax.ops.doubt import Doubt, Habits
from uajax.ops.pooling import Readings, Terms
from uajax.ops.series import Scales, Series, pick
from uajax.types import Batch

_NOISE_DRAWS = 64
_MOST_NOISY = 32
_LEAST_SCORE = -35.0  # any less, and a gradient would overflow
_MAD = 0.6745  # of a normal distribution, in standard deviations
_LARGEST_AMOUNT, _LARGEST_OFFSET = 30.0, 6.0  # in spreads


class Survey(NamedTuple):
    """Of V variables, and then the time and S static inputs, which have scales too.

    Attributes:
        scales: of all V + 1 + S.
        habits: of the variables.
        place: each variable's number among the P that are pooled, or P. As floats, like all
            that stands among a model's parameters.
        pooled: the variable at each of those places.
        is_flag: 1 for a static input that is only ever 0 or 1.
    """

    scales: Scales
    habits: Habits
    place: Float[Array, " V"]
    pooled: Float[Array, " P"]
    is_flag: Float[Array, " S"]

    def as_params(self) -> dict[str, PyTree]:
        """As nested dictionaries."""
        return self._asdict() | {"scales": self.scales._asdict(), "habits": self.habits._asdict()}

    @classmethod
    def of_params(cls, params: dict[str, PyTree]) -> "Survey":
        """The inverse of `as_params`."""
        own = jax.tree.map(jnp.asarray, params)
        return cls(**own | {"scales": Scales(**own["scales"]), "habits": Habits(**own["habits"])})

    def share_of_window(self, time: Array) -> Array:
        """t, which for evenly spread training times runs from 0 to 1."""
        column = len(self.place)
        return 0.5 + (time - self.scales.median[column]) / (4 * self.scales.spread[column])


def read(survey: Survey, case: Batch, *, causal: bool) -> tuple[Series, Readings, Doubt]:
    """One case's measurements in order, what pooling needs of them, and the doubt of each.

    Their steps are those that `case.times` ends. If `causal`, none is judged by a later one.
    """
    own, scales = series.as_series(case.x, case.mask, len(survey.place)), survey.scales
    median, spread = pick(scales.median, own.variable), pick(scales.spread, own.variable)
    levels = series.level(scales, own.variable, own.value)
    time = jnp.clip(survey.share_of_window(own.time), -1e3, 1e3)
    doubted = doubt.doubt(survey.habits, own, levels, time, causal=causal)
    if own.error is not None:
        doubted = doubt.with_stated_error(doubted, own.error * _MAD / spread)
    score = series.look_up(scales.scores, own.variable, levels)
    distance = jnp.clip((own.value - median) / spread, -_LARGEST_AMOUNT, _LARGEST_AMOUNT)
    (before, follows), chance_before = (
        own.neighbour(score, -1),
        own.neighbour(doubted.chance, -1)[0],
    )
    pair = jnp.where(follows, (1 - doubted.chance) * (1 - chance_before), 0)
    place = pick(survey.place, own.variable).astype(jnp.int32)
    readings = Readings(
        place=jnp.where(own.real, place, len(survey.pooled)),
        step=step_of(own.time, case.times),
        time=time,
        score=score,
        amount=(median + distance * spread) / (jnp.abs(median) + spread),
        offset=_MAD * jnp.clip(distance, -_LARGEST_OFFSET, _LARGEST_OFFSET),
        pair=pair,
        jump=pair * jnp.abs(score - before),
    )
    return own, readings, doubted


def step_of(time: Float[Array, " M"], ends: Float[Array, " T"] | None) -> Int[Array, " M"]:
    """The first step that ends at or after each time; T if none does. Padding steps are NaN."""
    if ends is None:
        return jnp.zeros(time.shape, jnp.int32)
    ends = jnp.nan_to_num(jnp.asarray(ends, jnp.float32), nan=-jnp.inf)
    is_long = isinstance(ends.shape[0], int) and ends.shape[0] > 32
    method = "scan" if is_long else "compare_all"
    return jnp.searchsorted(jax.lax.cummax(ends), time, method=method).astype(jnp.int32)


def believed(score: Float[Array, " M"]) -> Float[Array, " M"]:
    """β = sigmoid(z)."""
    return 1 / (1 + jnp.exp(-jnp.maximum(score, _LEAST_SCORE)))


class Trust(NamedTuple):
    """β of M readings: `usual` without noise, and `drawn` for those that are `chosen` to have any.

    Most readings have next to no σ. Only the first few that are doubted are drawn, so that all the
    others are pooled once for all draws. Where every reading has a σ, `chosen` is None.
    """

    usual: Float[Array, " M"]
    chosen: Int[Array, " K"] | None
    drawn: Float[Array, " K"]

    @classmethod
    def draw(
        cls, key: Array | None, own: Series, doubted: Doubt, scale: Array | float, *, of_all: bool
    ) -> "Trust":
        """With σ times `scale`. A reading's ε follows its time and variable, and not its place.
        Without a key there is no noise, and a doubted reading is left out unless `scale` is 0."""
        is_doubted, chosen = (doubted.chance > doubt.DOUBTED) & (doubted.sigma > 0), None
        mu, sigma, time, variable, is_drawn = *doubted[1:], own.time, own.variable, own.real
        if not of_all:
            earliness = jnp.where(is_doubted, -jax.lax.stop_gradient(own.time), -jnp.inf)
            padded = jnp.pad(earliness, (0, _MOST_NOISY), constant_values=-jnp.inf)
            earliness, chosen = jax.lax.top_k(padded, _MOST_NOISY)
            is_doubted = is_drawn = earliness > -jnp.inf
            chosen = jnp.where(is_drawn, chosen, 0)
            mu, sigma, time, variable = (pick(part, chosen) for part in (mu, sigma, time, variable))
        if key is None:
            score = jnp.where(is_doubted & (scale > 0), _LEAST_SCORE, mu)
        else:
            noise = jax.random.normal(key, (_NOISE_DRAWS,), jnp.float32)
            epsilon = pick(noise, series.mix(time, variable) % _NOISE_DRAWS)
            score = reparameterise(mu, epsilon, sigma, jnp.float32(scale))
        usual = believed(doubted.mu)
        if chosen is not None:
            usual = usual.at[chosen].min(jnp.where(is_drawn, 0, 1).astype(usual.dtype))
        return cls(usual, chosen, jnp.where(is_drawn, believed(score), 0))

    @property
    def whole(self) -> Float[Array, " M"]:
        """Each reading's β in this draw."""
        return self.drawn if self.chosen is None else self.usual.at[self.chosen].add(self.drawn)

    def sums(self, terms: Terms) -> Float[Array, "T P W"]:
        """Σ β x."""
        drawn = terms.sums(self.drawn, self.chosen)
        return drawn if self.chosen is None else terms.sums(self.usual) + drawn


def static_columns(static: Array | None) -> Float[Array, " S"]:
    """One case's static inputs as one row."""
    return jnp.zeros(0, jnp.float32) if static is None else jnp.asarray(static, "float32").ravel()


def read_static(survey: Survey, static: Array | None) -> Float[Array, "S 5"]:
    """φ(u) of each static input, or a flag itself; and whether it is known."""
    value = static_columns(static)
    known, columns = jnp.isfinite(value), len(survey.place) + 1 + jnp.arange(len(value), dtype="i4")
    value = jnp.where(known, value, 0)
    as_flag = jnp.pad(jnp.clip(value, 0, 1)[:, None] * 2, ((0, 0), (0, pooling.BASIS - 1)))
    as_number = pooling.basis(series.normal_score(survey.scales, columns, value))
    values = jnp.where(survey.is_flag[:, None] > 0, as_flag, as_number)
    return jnp.pad(values, ((0, 0), (0, 1)), constant_values=1) * known[:, None]
