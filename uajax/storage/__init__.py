"""Saved runs and checkpoints: versioned JSON and NPZ. Loading never runs code."""

from uajax.storage.runs import can_save, load, save

__all__ = ["can_save", "load", "save"]
