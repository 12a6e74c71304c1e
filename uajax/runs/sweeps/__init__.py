"""Grids of models, trained in as few compiled programs as their shapes allow."""
