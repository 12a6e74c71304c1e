"""Damaged copies of training records, which teach σ how far a record can be trusted.

Three families are used: gaps, values swapped in from other cases, and spikes. Random removal,
additive noise and wrong units are kept out, so that they can test what σ has learned.
"""

from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.preprocessing import Preprocessor
from uajax.types import Batch

_INTACT_SIGMA = 0.3
_GROWTH = 0.35


def with_damage(
    rng: np.random.Generator, batch: Batch, data: Dataset, preprocessor: Preprocessor
) -> Batch:
    """Add each case's damaged twin, and a σ prior that grows with the twin's distance from it."""
    damaged = preprocessor.series(_damage(rng, data, preprocessor))
    distance = np.sqrt(np.sum((damaged - batch.x) ** 2, axis=(2, 3)))
    return batch._replace(damaged=damaged, sigma_prior=_INTACT_SIGMA + _GROWTH * distance)


def _damage(rng: np.random.Generator, data: Dataset, preprocessor: Preprocessor) -> Dataset:
    events, cases = data.events, len(data)
    family = rng.choice(["intact", "gaps", "swaps", "spikes"], cases)
    strength = rng.random(cases)

    def struck(name: str, most: float, chance: np.ndarray) -> np.ndarray:
        return chance < (most * strength * (family == name))[events.case]

    step = np.maximum(preprocessor.step_of(events.time), 0)
    per_cell = rng.random((cases, preprocessor.steps, len(data.variables)), np.float32)
    per_cell = per_cell[events.case, step, events.variable]
    per_event = rng.random(len(events.value))
    swapped, spiked = struck("swaps", 0.7, per_event), struck("spikes", 0.06, per_cell)

    value = events.value.copy()
    for name, rows in zip(data.variables, data.rows_by_variable(), strict=True):
        if name in preprocessor.scales and rows.size:
            scale, swap, spike = preprocessor.scales[name], rows[swapped[rows]], rows[spiked[rows]]
            value[swap] = events.value[rng.choice(rows, swap.size)]
            size = rng.choice([-1, 1], spike.size) * rng.uniform(0.5, 3, spike.size)
            value[spike] += size * (scale.high - scale.low)
    kept = ~struck("gaps", 0.9, per_cell)
    return replace(data, events=events._replace(value=value).where(kept))
