"""Datasets: reading them, simulating them, and turning them into model inputs."""

from uajax.data.arrays import from_arrays
from uajax.data.dataset import Dataset, Events, TimedLabels
from uajax.data.measurements import to_batch
from uajax.data.options import from_hours, to_hours
from uajax.data.preprocessing import Preprocessor
from uajax.data.readers import read, shards
from uajax.data.simulation import Truth, simulate

__all__ = [
    "Dataset",
    "Events",
    "Preprocessor",
    "TimedLabels",
    "Truth",
    "from_arrays",
    "from_hours",
    "read",
    "shards",
    "simulate",
    "to_batch",
    "to_hours",
]
