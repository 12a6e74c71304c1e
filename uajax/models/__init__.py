"""Flax Linen modules over the ops."""
