"""Faults to test uncertainty with. Training draws none of them, though it has their relatives."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uajax.data import Dataset


def remove(data: Dataset, share: float) -> Dataset:
    """Each measurement is lost with this chance; a larger share loses the same ones and more."""
    kept = np.random.default_rng(1).random(len(data.events.value)) >= share
    return replace(data, events=data.events.where(kept))


def add_noise(data: Dataset, level: float) -> Dataset:
    """Gaussian noise of `level` times each variable's robust standard deviation."""
    value = data.events.value.copy()
    noise = np.random.default_rng(2).normal(size=len(value))
    for rows in data.rows_by_variable():
        low, high = np.quantile(value[rows], [0.25, 0.75])
        value[rows] += level * (high - low) / 1.349 * noise[rows]
    return replace(data, events=data.events._replace(value=value))


# What a faulty value becomes. The default model was designed on the first two families.
FAULTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "in the wrong field": lambda v, rng: rng.permutation(v),
    "multiplied or divided by 2 to 10": lambda v, rng: (
        v * rng.uniform(2, 10, len(v)) ** rng.choice([-1, 1], len(v))
    ),
    "decimal point moved": lambda v, rng: v * 10.0 ** rng.choice([-1, 1], len(v)),
}


def with_faults(
    data: Dataset, family: str, share: float = 0.05, *, seed: int = 3
) -> tuple[Dataset, np.ndarray]:
    """Each value is struck with this chance. Also gives which values were changed."""
    rng, value = np.random.default_rng(seed), data.events.value.copy()
    struck = rng.random(len(value)) < share
    value[struck] = FAULTS[family](value[struck], rng)
    return replace(data, events=data.events._replace(value=value)), value != data.events.value
