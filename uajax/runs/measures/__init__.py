"""Metrics that only a study needs, as pure functions that the bootstrap can weight."""
