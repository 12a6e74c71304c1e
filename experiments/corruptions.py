"""Faults to test uncertainty with. Training draws none of them, though it has their relatives."""

from dataclasses import replace

import numpy as np

from uajax.data import Dataset

# What a value becomes when it is charted in another common unit: (factor, offset).
WRONG_UNITS = {
    "Temp": (1.8, 32.0),  # °F
    "HR": (1 / 60, 0.0),  # beats a second
    "SysABP": (0.1333, 0.0),  # kPa
    "NIMAP": (0.1333, 0.0),  # kPa
}


def remove(data: Dataset, share: float) -> Dataset:
    """Each measurement is lost with this chance; a larger share loses the same ones and more."""
    chance = np.random.default_rng(1).random(len(data.events.value))
    return replace(data, events=data.events.where(chance >= share))


def add_noise(data: Dataset, level: float) -> Dataset:
    """Gaussian noise of `level` times each variable's robust standard deviation."""
    value = data.events.value.copy()
    noise = np.random.default_rng(2).normal(size=len(value))
    for rows in data.rows_by_variable():
        low, high = np.quantile(value[rows], [0.25, 0.75])
        value[rows] += level * (high - low) / 1.349 * noise[rows]
    return replace(data, events=data.events._replace(value=value))


def wrong_unit(data: Dataset, variable: str) -> tuple[Dataset, np.ndarray]:
    """One variable in the wrong unit throughout, and which cases have a value of it."""
    factor, offset = WRONG_UNITS[variable]
    events = data.events
    own = events.variable == data.variables.index(variable)
    value = np.where(own, events.value * factor + offset, events.value)
    affected = np.bincount(events.case[own], minlength=len(data)) > 0
    return replace(data, events=events._replace(value=value)), affected
