"""Grids of models, trained in as few compiled programs as their shapes allow."""

from uajax.sweeps.arrays import sweep
from uajax.sweeps.results import Sweep
from uajax.sweeps.runs import train_sweep

__all__ = ["Sweep", "sweep", "train_sweep"]
