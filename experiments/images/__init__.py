"""Attention over patches of cluttered digits."""
