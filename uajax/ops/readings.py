"""Reading one case with what was learnt of the variables, and drawing how far each reading is
believed: β = sigmoid(z), z = μ + σ ε."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from uajax.ops import doubt, pooling, series
from uajax.ops.attention import reparameterise
from uajax.ops.doubt import Doubt, Habits
from uajax.ops.pooling import Readings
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
        arrays = jax.tree.map(jnp.asarray, params)
        return cls(
            **arrays | {"scales": Scales(**arrays["scales"]), "habits": Habits(**arrays["habits"])}
        )

    def share_of_window(self, time: Array) -> Array:
        """t, which for evenly spread training times runs from 0 to 1."""
        column = len(self.place)
        return 0.5 + (time - self.scales.median[column]) / (4 * self.scales.spread[column])


def read(survey: Survey, case: Batch, *, causal: bool) -> tuple[Series, Readings, Doubt]:
    """One case's measurements in order, what pooling needs of them, and the doubt of each.

    Their steps are those that `case.times` ends. If `causal`, none is judged by a later one.
    """
    ordered, scales = series.as_series(case.x, case.mask, len(survey.place)), survey.scales
    median, spread = pick(scales.median, ordered.variable), pick(scales.spread, ordered.variable)
    levels = series.level(scales, ordered.variable, ordered.value)
    time = jnp.clip(survey.share_of_window(ordered.time), -1e3, 1e3)
    doubted = doubt.doubt(survey.habits, ordered, levels, time, causal=causal)
    if ordered.error is not None:
        doubted = doubt.with_stated_error(doubted, ordered.error * _MAD / spread)
    score = series.look_up(scales.scores, ordered.variable, levels)
    distance = jnp.clip((ordered.value - median) / spread, -_LARGEST_AMOUNT, _LARGEST_AMOUNT)
    (before, follows), chance_before = (
        ordered.neighbour(score, -1),
        ordered.neighbour(doubted.chance, -1)[0],
    )
    pair = jnp.where(follows, (1 - doubted.chance) * (1 - chance_before), 0)
    place = pick(survey.place, ordered.variable).astype(jnp.int32)
    readings = Readings(
        place=jnp.where(ordered.real, place, len(survey.pooled)),
        step=step_of(ordered.time, case.times),
        time=time,
        score=score,
        amount=(median + distance * spread) / (jnp.abs(median) + spread),
        offset=_MAD * jnp.clip(distance, -_LARGEST_OFFSET, _LARGEST_OFFSET),
        pair=pair,
        jump=pair * jnp.abs(score - before),
    )
    return ordered, readings, doubted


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


class Noisy(NamedTuple):
    """The K readings whose β is drawn.

    Most readings have next to no σ. Only the first few that are doubted are `chosen`, so that all
    the others are pooled once for all draws. Where every reading has a σ, `chosen` is None.
    """

    chosen: Int[Array, " K"] | None
    real: Bool[Array, " K"]
    is_doubted: Bool[Array, " K"]
    mu: Float[Array, " K"]
    sigma: Float[Array, " K"]
    tag: UInt32[Array, " K"]  # picks a reading's ε by its time and variable, and not by its place

    @classmethod
    def of(cls, readings: Series, doubted: Doubt, *, of_all: bool) -> "Noisy":
        """Those of one case."""
        is_doubted = (doubted.chance > doubt.DOUBTED) & (doubted.sigma > 0)
        fields = doubted.mu, doubted.sigma, readings.time, readings.variable
        real, chosen = readings.real, None
        if not of_all:
            earliness = jnp.where(is_doubted, -jax.lax.stop_gradient(readings.time), -jnp.inf)
            padded = jnp.pad(earliness, (0, _MOST_NOISY), constant_values=-jnp.inf)
            earliness, chosen = jax.lax.top_k(padded, _MOST_NOISY)
            is_doubted = real = earliness > -jnp.inf
            chosen = jnp.where(real, chosen, 0)
            fields = jax.tree.map(lambda field: pick(field, chosen), fields)
        mu, sigma, time, variable = fields
        return cls(chosen, real, is_doubted, mu, sigma, series.mix(time, variable) % _NOISE_DRAWS)

    def draw(self, key: Array | None, scale: Array | float) -> Float[Array, " K"]:
        """Their β, with σ times `scale`. Without a key there is no noise, and unless `scale` is 0
        a doubted reading gets the β that it mostly has not."""
        if key is None:
            opposite = jnp.where(self.mu > 0, _LEAST_SCORE, doubt.SURE)
            score = jnp.where(self.is_doubted & (scale > 0), opposite, self.mu)
        else:
            epsilon = pick(jax.random.normal(key, (_NOISE_DRAWS,), jnp.float32), self.tag)
            score = reparameterise(self.mu, epsilon, self.sigma, jnp.float32(scale))
        return jnp.where(self.real, believed(score), 0)

    def with_others(self, drawn: Float[Array, " K"], doubted: Doubt) -> Float[Array, " M"]:
        """Every reading's β, where theirs is `drawn`."""
        if self.chosen is None:
            return drawn
        places = jnp.where(self.real, self.chosen, doubted.mu.shape[0])
        return believed(doubted.mu).at[places].set(drawn, mode="drop")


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
