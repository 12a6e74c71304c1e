"""What is learnt of the variables before any label is seen.

The survey is made of weighted sums alone, so a case of weight zero affects nothing in it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from uajax._runtime.sums import Chunks, call
from uajax.ops import doubt, series
from uajax.ops.readings import Survey, static_columns
from uajax.ops.series import Scales, pick, sums_at
from uajax.types import Batch

_DIGITS = 256  # a median is found a byte at a time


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
    median, shift = _from_ordered_bits(search.median), (24 - 8 * (number % 4)).astype(jnp.uint32)

    def counts(column: Array, value: Array, weight: Array) -> Array:
        value = jnp.where(number < 4, value, jnp.abs(value - pick(median, column)))
        bits = series.ordered_bits(value) >> shift
        counted = (bits >> 8 == pick(search.digits, column)) & ((number < 4) | (value > 0))
        digit = (bits % _DIGITS).astype(jnp.int32)
        return sums_at(weight * counted, column * _DIGITS + digit, len(median) * _DIGITS)

    of_values, of_times, of_static = (counts(*part) for part in _columns(batch, variables))
    return (of_values + of_times + of_static).reshape(-1, _DIGITS)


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
    @jax.jit  # vmap is quicker over a traced program than over Python
    def one(case: Batch) -> tuple[Array, Array]:
        ordered = series.as_series(case.x, case.mask, variables)
        levels = series.level(scales, ordered.variable, ordered.value)
        distance, compared, _ = doubt.against_neighbours(ordered, levels, causal=causal)
        terms = (
            jnp.minimum(distance, 1.5),
            compared,
            ordered.real & (ordered.value == 0),
            ordered.first,
        )
        return ordered.variable, case.weights * jnp.stack(terms, axis=1)

    variable, terms = jax.vmap(one)(batch)
    columns = _columns(batch, variables)
    (column, value, of_value), _, (_, static, weight) = columns
    hashes = sums_at(of_value, doubt.value_hash(column, value), variables * series.BINS)
    of_values, of_times, of_static = (
        series.histogram(places, series.level(scales, places, numbers), weights, len(scales.median))
        for places, numbers, weights in columns
    )
    return {
        "hashes": hashes.reshape(variables, -1),
        "of_series": sums_at(terms, variable, variables),
        "not_flag": jnp.sum(weight * (static != 0) * (static != 1), axis=0),
        "counts": of_values + of_times + of_static,
    }


def _conclude(
    scales: Scales, sums: dict[str, Array], *, pooled: int, first: tuple[int, ...]
) -> Survey:
    distance, compared, zeros, cases = sums["of_series"].T
    variables = jnp.arange(len(cases), dtype=jnp.int32)
    zero_level = series.level(scales, variables, jnp.zeros_like(cases))
    habits = doubt.habits(
        sums["counts"][: len(cases)], sums["hashes"], zero_level, zeros, distance, compared
    )
    place, chosen = variables.astype(jnp.float32), variables
    if pooled < len(cases):
        # A code without values has little to pool.
        merit = cases * jnp.where(jnp.sum(sums["hashes"] > 0, axis=1) > 1, 5, 1)
        chosen = jax.lax.top_k(merit.at[np.array(first, int)].set(jnp.inf), pooled)[1]
        place = jnp.full_like(place, pooled).at[chosen].set(place[:pooled])
    scales = scales._replace(scores=series.score_table(sums["counts"]))
    return Survey(
        scales,
        habits,
        place,
        chosen.astype(jnp.float32),
        (sums["not_flag"] == 0).astype(jnp.float32),
    )
