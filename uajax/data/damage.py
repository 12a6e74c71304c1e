"""Damaged copies of training records, which teach σ how far a record can be trusted.

Three families are used: gaps, values swapped in from other cases, and artefacts that shift a
variable for a while. Random removal, Gaussian noise and wrong units are never drawn, so that
they can test what σ has learned; `docs/retain.md` says how near they come to these.
"""

from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.preprocessing import Preprocessor
from uajax.types import Batch

_INTACT_SIGMA = 0.3
_GROWTH = 0.5
_BLOCKS = (2, 4, 8, 16)


def with_damage(
    rng: np.random.Generator, batch: Batch, data: Dataset, preprocessor: Preprocessor
) -> Batch:
    """Add each case's damaged twin, and a σ prior that grows with the twin's distance from it."""
    damaged = preprocessor.series(_damage(rng, data, preprocessor), preprocessor.lengths(data))
    distance = np.empty(damaged.shape[:2], np.float32)
    for t in range(preprocessor.steps):  # a step at a time, to bound memory
        distance[:, t] = np.sqrt(np.sum((damaged[:, t] - batch.x[:, t]) ** 2, axis=(1, 2)))
    return batch._replace(damaged=damaged, sigma_prior=_INTACT_SIGMA + _GROWTH * distance)


def _damage(rng: np.random.Generator, data: Dataset, preprocessor: Preprocessor) -> Dataset:
    events, cases = data.events, len(data)
    family = rng.choice(["intact", "gaps", "swaps", "artefacts"], cases)
    strength = rng.random(cases)

    def struck(name: str, most: float, chance: np.ndarray) -> np.ndarray:
        return chance < (most * strength * (family == name))[events.case]

    # Gaps and artefacts strike blocks of one variable, whose length differs from case to case.
    blocks = rng.choice(_BLOCKS, cases)[events.case]
    share = (events.time - preprocessor.start) / preprocessor.hours
    block = np.clip(share * blocks, 0, blocks - 1).astype(int)
    features = {name: f for f, name in enumerate(preprocessor.scales)}
    feature = np.array([features.get(name, 0) for name in data.variables])[events.variable]
    grid, cell = (cases, max(_BLOCKS), len(features)), (events.case, block, feature)
    per_block = rng.random(grid, np.float32)[cell]
    per_event = rng.random(len(events.value))
    swapped, shifted = struck("swaps", 0.7, per_event), struck("artefacts", 0.1, per_block)
    shift = (rng.choice([-1, 1], grid) * rng.uniform(0.5, 3, grid))[cell]

    value = events.value.copy()
    for name, rows in zip(data.variables, data.rows_by_variable(), strict=True):
        if name in preprocessor.scales and rows.size:
            scale, swap, off = preprocessor.scales[name], rows[swapped[rows]], rows[shifted[rows]]
            value[swap] = events.value[rng.choice(rows, swap.size)]
            value[off] += shift[off] * (scale.high - scale.low)
    kept = ~struck("gaps", 0.9, per_block)
    return replace(data, events=events._replace(value=value).where(kept))
