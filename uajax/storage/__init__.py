"""Saved runs and checkpoints: versioned JSON and NPZ. Loading never runs code."""

from uajax.storage.runs import load, save

__all__ = ["load", "save"]
