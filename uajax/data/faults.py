"""Faults put into training measurements, from which σ learns what a wrong reading looks like.

Three families are drawn: a single reading displaced, a reading swapped in from another case, and
a stretch of a series displaced as one. No value is multiplied, rounded, retyped or given noise, so
that those faults can test what σ has learnt.
"""

import numpy as np

from uajax.data.measurements import Series

_SPIKES, _SWAPS, _STRETCHES = 0.025, 0.005, 0.02  # shares of readings, readings and series
_LEAST, _MOST = 1.0, 4.5  # a displacement, in levels


def displace(rng: np.random.Generator, series: Series, level: np.ndarray) -> np.ndarray:
    """The levels with faults."""

    def shifts(count: int) -> np.ndarray:
        return rng.choice([-1.0, 1.0], count) * rng.uniform(_LEAST, _MOST, count)

    damaged, chance, count = level.copy(), rng.random(len(level)), len(series.first)
    spikes = np.flatnonzero(chance < _SPIKES)
    damaged[spikes] += shifts(len(spikes))

    by_variable = np.argsort(series.events.variable.astype(np.uint16), kind="stable")
    sizes = np.bincount(series.events.variable)
    swaps = np.flatnonzero(chance > 1 - _SWAPS)
    own = series.events.variable[swaps]
    other = level[by_variable[(np.cumsum(sizes) - sizes)[own] + rng.integers(sizes[own])]]
    damaged[swaps] = np.where(np.abs(other - level[swaps]) > _LEAST, other, level[swaps])

    # Half of the stretches are whole series. A stretch has no odd neighbours, so it must lie far
    # enough out to be told by the range alone.
    struck = np.flatnonzero(rng.random(count) < _STRETCHES)
    ends = np.sort(rng.random((2, len(struck))), axis=0)
    ends = np.where(rng.random(len(struck)) < 0.5, [[0.0], [1.0]], ends)
    begin, end = series.first[struck] + (ends * series.length[struck]).round().astype(int)
    for low, high, shift in zip(begin, end, shifts(len(struck)), strict=True):
        damaged[low:high] += shift + np.sign(shift) * _LEAST
    return damaged
