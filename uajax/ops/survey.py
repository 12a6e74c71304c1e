"""What is learnt of the variables before any label is seen, and how a case is read with that.

The survey is made of weighted sums alone, so a case of weight zero affects nothing in it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from uajax._runtime.arithmetic import softplus
from uajax._runtime.sums import Chunks, call
from uajax.ops import doubt, pooling, series
from uajax.ops.doubt import Doubt, Habits
from uajax.ops.pooling import Readings
from uajax.ops.series import Scales, Series
from uajax.types import Batch

_DIGITS = 256  # a median is found a byte at a time
_NOISE_DRAWS = 64
_LEAST_TRUST = -35.0  # as a logarithm; any less and a gradient would overflow
_MAD = 0.6745  # of a normal distribution, in standard deviations
_LARGEST_AMOUNT = 30.0  # in spreads


class Survey(NamedTuple):
    """Of V variables, and then the time and S static inputs, which have scales too.

    Attributes:
        scales: of all V + 1 + S.
        habits: of the variables.
        place: each variable's number among the P that are pooled, or P. As floats, like all
            that stands among a model's parameters.
        is_flag: 1 for a static input that is only ever 0 or 1.
    """

    scales: Scales
    habits: Habits
    place: Float[Array, " V"]
    is_flag: Float[Array, " S"]

    def as_params(self) -> dict[str, PyTree]:
        """As nested dictionaries."""
        return self._asdict() | {"scales": self.scales._asdict(), "habits": self.habits._asdict()}

    @classmethod
    def of_params(cls, params: dict[str, PyTree]) -> "Survey":
        """The inverse of `as_params`."""
        own = jax.tree.map(jnp.asarray, params)
        return cls(Scales(**own["scales"]), Habits(**own["habits"]), own["place"], own["is_flag"])

    def share_of_window(self, time: Array) -> Array:
        """t, which for evenly spread training times runs from 0 to 1."""
        column = len(self.place)
        return 0.5 + (time - self.scales.median[column]) / (4 * self.scales.spread[column])


def read(survey: Survey, case: Batch, *, causal: bool) -> tuple[Series, Readings, Doubt]:
    """One case's measurements in order, what pooling needs of them, and the doubt of each.

    Their steps are those that `case.times` ends. If `causal`, none is judged by a later one.
    """
    own, scales = series.as_series(case.x, case.mask, len(survey.place)), survey.scales
    levels = series.level(scales, own.variable, own.value)
    time, spread = (
        jnp.clip(survey.share_of_window(own.time), -1e3, 1e3),
        scales.spread[own.variable],
    )
    median = scales.median[own.variable]
    bounded = jnp.clip(own.value - median, -_LARGEST_AMOUNT * spread, _LARGEST_AMOUNT * spread)
    readings = Readings(
        place=jnp.where(own.real, survey.place.astype(jnp.int32)[own.variable], len(survey.place)),
        step=step_of(own.time, case.times),
        time=time,
        score=series.look_up(scales.scores, own.variable, levels),
        amount=(median + bounded) / (jnp.abs(median) + spread),
        follows=own.real & ~own.first,
    )
    doubted = doubt.doubt(survey.habits, own, levels, time, causal=causal)
    if own.error is not None:
        doubted = doubt.with_stated_error(doubted, own.error * _MAD / spread)
    return own, readings, doubted


def step_of(time: Float[Array, " M"], ends: Float[Array, " T"] | None) -> Int[Array, " M"]:
    """The first step that ends at or after each time; T if none does. Padding steps are NaN."""
    if ends is None:
        return jnp.zeros(time.shape, jnp.int32)
    ends = jnp.nan_to_num(jnp.asarray(ends, jnp.float32), nan=-jnp.inf)
    is_long = isinstance(ends.shape[0], int) and ends.shape[0] > 32
    method = "scan" if is_long else "compare_all"
    return jnp.searchsorted(jax.lax.cummax(ends), time, method=method).astype(jnp.int32)


def log_trust(
    key: Array | None, own: Series, mu: Float[Array, " M"], sigma: Float[Array, " M"]
) -> Float[Array, " M"]:
    """log β = log sigmoid(z), z = μ + σ ε. A reading's ε follows its time and variable, and not
    its place. Without a key ε is 0."""
    if key is not None:
        noise = jax.random.normal(key, (_NOISE_DRAWS,), jnp.float32)
        mu += sigma * noise[series.mix(own.time, own.variable) % _NOISE_DRAWS]
    return jnp.maximum(-softplus(-mu), _LEAST_TRUST)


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


def survey(
    cases: Chunks, variables: int, pooled: int, *, causal: bool, first: tuple[int, ...] = ()
) -> Survey:
    """Of weighted training cases. The `pooled` variables are those that come `first`, and then
    those that the most cases have."""
    columns = variables + 1 + cases.total(_static_weights).shape[0]
    search = _Search(*np.zeros((2, columns), np.uint32), *np.zeros((2, columns), np.float32))

    def step(number: Array, search: _Search) -> _Search:
        counts = cases.total(_digit_counts, search, number, variables=variables)
        return call(_next_digit, search, number, counts)

    search = cases.repeat(step, 8, search)
    scales = call(_median_and_spread, search)
    sums = cases.total(_sums, scales, variables=variables, causal=causal)
    return call(_conclude, scales, sums, pooled=pooled, first=first)


class _Search(NamedTuple):
    """Two weighted medians by radix selection: of the values in four passes, and then of their
    distances from that, zero left out. `rank` is the weight that is still to be passed."""

    median: UInt32[Array, " C"]
    digits: UInt32[Array, " C"]
    rank: Float[Array, " C"]
    weight: Float[Array, " C"]


def _from_ordered_bits(bits: Array) -> Array:
    plain = jnp.where(bits >> 31 == 1, bits ^ jnp.uint32(2**31), ~bits)
    return jnp.nan_to_num(jax.lax.bitcast_convert_type(plain, jnp.float32))


def _static_weights(batch: Batch) -> Float[Array, " S"]:
    return batch.weights @ jnp.isfinite(_static(batch)).astype(jnp.float32)


def _static(batch: Batch) -> Float[Array, "N S"]:
    return jax.vmap(static_columns, axis_size=len(batch.weights))(batch.static)


def _columns(batch: Batch, variables: int) -> list[tuple[Array, Array, Array]]:
    """The column, the value and the weight of every measurement, time and static input."""
    time, variable, value, real = series.cleaned(batch.x, batch.mask, variables)
    weights, static = batch.weights[:, None], _static(batch)
    of_static = variables + 1 + jnp.indices(static.shape, jnp.int32)[1]
    return [
        (variable, value, weights * real),
        (jnp.full_like(variable, variables), time, weights * real),
        (of_static, jnp.nan_to_num(static), weights * jnp.isfinite(static)),
    ]


def _digit_counts(batch: Batch, search: _Search, number: Array, *, variables: int) -> Array:
    counts = jnp.zeros(len(search.rank) * _DIGITS, jnp.float32)
    median, shift = _from_ordered_bits(search.median), (24 - 8 * (number % 4)).astype(jnp.uint32)
    for column, value, weight in _columns(batch, variables):
        value = jnp.where(number < 4, value, jnp.abs(value - median[column]))
        bits = series.ordered_bits(value) >> shift
        counted = (bits >> 8 == search.digits[column]) & ((number < 4) | (value > 0))
        digit = (bits % _DIGITS).astype(jnp.int32)
        counts = counts.at[column * _DIGITS + digit].add(weight * counted)
    return counts.reshape(-1, _DIGITS)


def _next_digit(search: _Search, number: Array, counts: Float[Array, "C digits"]) -> _Search:
    passed = jnp.cumsum(counts, axis=1)
    weight = jnp.where(number % 4 == 0, passed[:, -1], search.weight)
    rank = jnp.minimum(jnp.where(number % 4 == 0, weight / 2, search.rank), passed[:, -1])
    digit = jnp.argmax((passed >= rank[:, None] * (1 - 1e-5)) & (counts > 0), axis=1)
    rank -= jnp.take_along_axis(passed - counts, digit[:, None], axis=1)[:, 0]
    digits = search.digits << 8 | digit.astype(jnp.uint32)
    median = jnp.where(number == 3, digits, search.median)
    return _Search(median, jnp.where(number == 3, 0, digits), rank, weight)


def _median_and_spread(search: _Search) -> Scales:
    median = _from_ordered_bits(search.median)
    spread = jnp.where(search.weight > 0, _from_ordered_bits(search.digits), jnp.abs(median) + 1)
    return Scales(median, jnp.maximum(spread, 1e-30), jnp.zeros((len(median), 0), jnp.float32))


def _sums(batch: Batch, scales: Scales, *, variables: int, causal: bool) -> dict[str, Array]:
    def one(case: Batch) -> Array:
        own = series.as_series(case.x, case.mask, variables)
        levels = series.level(scales, own.variable, own.value)
        distance, compared, _ = doubt.against_neighbours(own, levels, causal=causal)
        terms = jnp.minimum(distance, 1.5), compared, own.real & (own.value == 0), own.first
        return own.variable, case.weights * jnp.stack(terms, axis=1)

    variable, terms = jax.vmap(one)(batch)
    columns = _columns(batch, variables)
    _, static, weight = columns[-1]
    return {
        "of_series": jnp.zeros((variables, 4), jnp.float32).at[variable].add(terms),
        "not_flag": jnp.sum(weight * (static != 0) * (static != 1), axis=0),
        "counts": sum(
            series.histogram(
                column, series.level(scales, column, value), weight, len(scales.median)
            )
            for column, value, weight in columns
        ),
    }


def _conclude(
    scales: Scales, sums: dict[str, Array], *, pooled: int, first: tuple[int, ...]
) -> Survey:
    distance, compared, zeros, cases = sums["of_series"].T
    variables = jnp.arange(len(cases), dtype=jnp.int32)
    zero_level = series.level(scales, variables, jnp.zeros_like(cases))
    habits = doubt.habits(sums["counts"][: len(cases)], zero_level, zeros, distance, compared)
    place = variables.astype(jnp.float32)
    if pooled < len(cases):
        # A code without values has little to pool.
        varies = sums["counts"][: len(cases)].max(axis=1) < 0.999 * sums["counts"][
            : len(cases)
        ].sum(axis=1)
        chosen = jax.lax.top_k(
            (cases * (1 + 4 * varies)).at[np.array(first, int)].set(jnp.inf), pooled
        )[1]
        place = jnp.full_like(place, pooled).at[chosen].set(place[:pooled])
    scales = scales._replace(scores=series.score_table(sums["counts"]))
    return Survey(scales, habits, place, (sums["not_flag"] == 0).astype(jnp.float32))
