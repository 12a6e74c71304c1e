"""Datasets: reading them, simulating them, and turning them into model inputs."""

from uajax.data.dataset import Dataset, Events
from uajax.data.preprocessing import Preprocessor
from uajax.data.readers import read
from uajax.data.simulation import Truth, simulate

__all__ = ["Dataset", "Events", "Preprocessor", "Truth", "read", "simulate"]
